"""Writes the snapshot's JSON Schema from the model."""

import json
from pathlib import Path

from kchurn.views import json_report

PATH = Path(json_report.__file__).parents[1] / "snapshot.schema.json"

if __name__ == "__main__":
    PATH.write_text(json.dumps(json_report.schema(), indent=2) + "\n")
