"""Names of files, as they go into a notice or a report."""

import os
from pathlib import Path


def shown_name(path: str | Path) -> str:
    """A file's name need not be UTF-8, and a report must be."""
    return os.fsencode(path).decode(errors="backslashreplace")
