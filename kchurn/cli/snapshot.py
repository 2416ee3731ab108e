"""`kchurn snapshot`."""

import shutil
import sys

from msgspec import structs

from kchurn.cli import console
from kchurn.cli.settings import Given, query_from, settings_from
from kchurn.engine import headless, logs
from kchurn.engine.gate import Gate, require_something_watched
from kchurn.engine.notices import notices
from kchurn.engine.pipeline import Pipeline
from kchurn.engine.snapshot_builder import build_snapshot
from kchurn.model.errors import CannotObserve
from kchurn.model.snapshot import Snapshot

PASSED = 0
GATE_TRIPPED = 1
MAX_TRIPS_SHOWN = 20  # a screenful of a CI log; the report has them all


def run(given: Given) -> int:
    """Returns the exit status."""
    gate = Gate(given["fail_on"], given["max_rate"])
    settings = structs.replace(
        settings_from(given),
        window_seconds=None,  # a report covers its whole run
        duration_seconds=given["duration"],
        settle_seconds=given["settle"],
        gated=gate.armed,
    )
    query = query_from(given)
    console.require_stdout()
    logs.configure(settings, may_use_stderr=True)
    pipeline = Pipeline(settings)
    with console.progress_bar() as progress:
        headless.run(settings, pipeline.feed, announce=console.say, progress=progress)
    snapshot = build_snapshot(pipeline, query)
    console.print_result(_render(structs.replace(snapshot, loading=None), given))

    trips = list(gate.trips(pipeline, query, snapshot))
    blind_spots = list(gate.blind_spots(pipeline, snapshot))
    for notice in notices(pipeline):
        if notice.text and notice.impact.is_announced and notice.text not in blind_spots:
            console.say(notice.text)
    status = gate_status(trips, blind_spots)
    if not trips and not settings.files:
        require_something_watched(snapshot.coverage.resources)
    return status


def gate_status(trips: list[str], blind_spots: list[str]) -> int:
    """Says why a gate failed or could not judge, and returns the exit status."""
    for trip in trips[:MAX_TRIPS_SHOWN]:
        console.say(f"failed: {trip}")
    for blind_spot in blind_spots:
        console.say(f"could not tell: {blind_spot}")
    if trips:
        return GATE_TRIPPED
    if blind_spots:
        return CannotObserve.exit_status
    return PASSED


def _render(snapshot: Snapshot, given: Given) -> str:
    if given["output"] == "table":
        from kchurn.views import table_report

        terminal = sys.stdout.isatty()
        return table_report.render(snapshot, shutil.get_terminal_size().columns if terminal else None, colour=terminal)
    if given["output"] == "markdown":
        from kchurn.views import markdown_report

        return markdown_report.render(snapshot, show_values=given["show_values"])
    from kchurn.views import json_report

    return json_report.render(snapshot)
