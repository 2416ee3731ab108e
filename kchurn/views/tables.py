"""The tables that both the terminal report and the Markdown report hold."""

from collections.abc import Iterator
from typing import NamedTuple

from kchurn.model.snapshot import Counters, Snapshot
from kchurn.model.wording import number, size
from kchurn.views import phrases

MAX_REQUEST_ROWS = 10


class Table(NamedTuple):
    title: str
    numbers: int  # how many of the first columns are figures
    columns: list[str]
    rows: list[list[str]]
    expected: list[bool] | None = None


def _figures(row: Counters) -> list[str]:
    return [number(row.per_minute), f"{row.writes:,}", size(row.bytes) if row.bytes else "?"]


def _summary(row: Counters, writers: str) -> list[str]:
    field = phrases.top_field(row)
    return [phrases.change(row) + " (expected)" * row.expected, writers, field.path if field else ""]


def tables(snapshot: Snapshot) -> Iterator[Table]:
    figures, summary = ["/min", "Writes", "Bytes"], ["Change", "Writer", "Top field"]
    if groups := snapshot.groups:
        rows = [
            [*_figures(one), f"{one.object_count:,}", one.key, *_summary(one, phrases.writers(one))] for one in groups
        ]
        yield Table("Groups", 4, [*figures, "Objects", "Group", *summary], rows, [one.expected for one in groups])
    if objects := snapshot.objects:
        rows = [
            [
                *_figures(row),
                row.kind,
                str(row.key),
                *_summary(row, phrases.writers(row) + (f" ({row.follows})" if row.follows else "")),
            ]
            for row in objects
        ]
        title = "Objects" + (
            f" (top {len(objects)} of {snapshot.totals.objects:,})" if snapshot.totals.objects > len(objects) else ""
        )
        yield Table(title, 3, [*figures, "Kind", "Object", *summary], rows, [row.expected for row in objects])
    if requests := snapshot.requests:
        rows = [
            [number(one.per_second), f"{one.count:,}", str(one.code or "?"), one.verb, one.resource]
            for one in requests[:MAX_REQUEST_ROWS]
        ]
        yield Table("Busiest requests", 3, ["/s", "Count", "Code", "Verb", "Resource"], rows)
    if clients := snapshot.clients:
        rows = [
            [
                number(one.per_second),
                f"{one.requests:,}",
                f"{one.noop_writes:,}",
                one.user,
                one.pod or "",
                one.user_agent.partition(" ")[0],
            ]
            for one in clients[:MAX_REQUEST_ROWS]
        ]
        yield Table("Busiest clients", 3, ["/s", "Requests", "No-ops", "User", "Pod", "Agent"], rows)
