"""`kchurn snapshot`."""

import asyncio
import shutil
import sys

from msgspec import structs

from kchurn.cli import console, flags
from kchurn.engine import headless, logs
from kchurn.engine.answer import answer
from kchurn.engine.gate import Allowance, Gate
from kchurn.engine.pipeline import Pipeline
from kchurn.model.errors import CannotObserve, WrongUsage
from kchurn.model.settings import Moment, Settings
from kchurn.model.snapshot import Snapshot
from kchurn.sources.cluster.credentials import Authenticator

MAX_REASONS = 20
SAID_TOPICS = "truncated", "unreadable", "no reads", "audit overlap", "namespace", "metrics", "absent"


def run(given: flags.Flags) -> int:
    """Returns the exit status."""
    gate = Gate(given["fail_on"], given["max_rate"], tuple(Allowance(*one) for one in given["allow"]))
    settings, query = structs.replace(flags.settings(given), gated=gate.armed), flags.query(given)
    logs.configure(settings, may_use_stderr=True)
    pipeline = Pipeline(settings)
    _observe(settings, pipeline, given)
    snapshot = answer(pipeline, query)
    console.print_result(_render(structs.replace(snapshot, loading=None), given))
    trips = list(gate.trips(pipeline, query, snapshot))
    blind_spots = list(gate.blind_spots(pipeline, snapshot))
    for topic, notice in snapshot.coverage.notices.items():
        if topic.startswith(SAID_TOPICS) and notice not in blind_spots:
            console.say(notice)
    for reason in [f"failed: {trip}" for trip in trips][:MAX_REASONS] + [
        f"could not tell: {spot}" for spot in blind_spots
    ]:
        console.say(reason)
    lines = snapshot.coverage.resources
    if not trips and lines and not any(line.detail or line.state == "gone" for line in lines) and not settings.files:
        raise CannotObserve(f"nothing could be watched: {lines[0].reason or 'the run ended before any list did'}")
    return 1 if trips else CannotObserve.exit_status if blind_spots else 0


def _observe(settings: Settings, pipeline: Pipeline, given: flags.Flags) -> None:
    if not settings.files:
        login = Authenticator(settings.login)
        timing = {"duration_seconds": given["duration"], "settle_seconds": given["settle"]}
        asyncio.run(headless.watch_cluster(settings, login, pipeline.feed, console.say, **timing))
        return
    if given["settle"]:
        if settings.files.since:
            raise WrongUsage("--settle and --since both say where to start in a file: give one.")
        settings = structs.replace(
            settings, files=structs.replace(settings.files, since=Moment("start", given["settle"]))
        )
    with console.progress_bar() as progress:
        headless.read_files(settings, pipeline.feed, progress)


def _render(snapshot: Snapshot, given: flags.Flags) -> str:
    if given["output"] == "table":
        from kchurn.views import table_report

        terminal = sys.stdout.isatty()
        return table_report.render(snapshot, shutil.get_terminal_size().columns if terminal else None, colour=terminal)
    if given["output"] == "markdown":
        from kchurn.views import markdown_report

        return markdown_report.render(snapshot, show_values=given["show_values"])
    from kchurn.views import json_report

    return json_report.render(snapshot)
