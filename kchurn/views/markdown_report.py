"""The snapshot as Markdown, fit to paste into an upstream bug report."""

import re
from collections.abc import Iterable, Iterator

from msgspec import structs

from kchurn import __version__
from kchurn.model.changes import DiffLine
from kchurn.model.findings import Finding
from kchurn.model.paths import is_private
from kchurn.model.snapshot import Row, Snapshot
from kchurn.model.wording import listing, printable, shorten
from kchurn.views import phrases, tables

DIFFED_ROWS, CHANGES_A_ROW, LINES_A_CHANGE = 10, 3, 12
MASK = "(masked)"

_QUOTING = ("values", "stable_text")  # the evidence that quotes a field


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|~&#!$]|(?<!\w)_|_(?!\w))", r"\\\1", printable(text))


def _code(text: str) -> str:
    text = printable(text)
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`" if text else ""


def _prose(text: str) -> str:
    """Advice, which has code spans of its own."""
    return "".join(_code(part) if n % 2 else _escaped(part) for n, part in enumerate(re.split(r"`([^`]+)`", text)))


def _fenced(lines: Iterable[str], language: str = "text") -> Iterator[str]:
    lines = [printable(line) for line in lines]
    fence = "`" * max([3, *(len(run) + 1 for line in lines for run in re.findall("`+", line))])
    yield from (fence + language, *lines, fence, "")


def render(snapshot: Snapshot, *, show_values: bool = False) -> str:
    window = snapshot.window
    lines = [
        "# kchurn report",
        "",
        f"- Source: {_escaped(phrases.source(snapshot))}",
        f"- Seen: {phrases.totals(snapshot)}, from {window.start:%Y-%m-%d %H:%M:%S} UTC, by kchurn {__version__}",
        "",
        "## Findings",
        "",
    ]
    for finding in snapshot.findings:
        lines += _finding(finding, show_values)
    lines += [] if snapshot.findings else ["None.", ""]
    for table in tables.tables(snapshot):
        lines += _table(table)
    lines += [] if snapshot.objects else [_escaped(phrases.nothing_reported(snapshot)), ""]
    if diffed := [row for row in snapshot.objects if row.recent_changes and not row.expected][:DIFFED_ROWS]:
        masked = "" if show_values else "ConfigMap data and env values are masked; `--show-values` shows them."
        lines += ["## Recent changes", "", *([masked, ""] if masked else [])]
        lines += [line for row in diffed for line in _changes(row, show_values)]
    if gaps := list(phrases.gaps(snapshot)):
        lines += ["## Not covered", "", *(f"- {_escaped(gap)}" for gap in gaps), ""]
    return "\n".join(lines)


def _finding(finding: Finding, show_values: bool) -> Iterator[str]:
    yield from (
        f"### {finding.severity.capitalize()}: {finding.pattern}",
        "",
        f"**Seen:** {_escaped(finding.summary)}.",
        "",
    )
    private = not show_values and any(is_private(finding.resource or "", field) for field in finding.fields)
    names = [_code(f"{key.resource} {key}") for key in finding.objects[:6]]
    more = f" and {finding.object_count - len(names):,} more" if finding.object_count > len(names) else ""
    yield from [f"- objects: {', '.join(names)}{more}"] if names else ()
    for label, values in (("writers", finding.writers), ("fields", finding.fields)):
        yield from [f"- {label}: {listing([_code(one) for one in values], 6)}"] if values else ()
    shown = {name: MASK if private and name in _QUOTING else figure for name, figure in finding.evidence.items()}
    yield from (f"- {_escaped(label)}: {_escaped(figure)}" for label, figure in phrases.evidence(shown))
    yield from ("", f"**Fix:** {_prose(finding.prose)}", "")
    if finding.snippet:
        yield from _fenced(finding.snippet.split("\n"), "sh" if finding.snippet.startswith("kubectl") else "yaml")


def _table(table: tables.Table) -> Iterator[str]:
    yield from (f"## {table.title}", "", f"| {' | '.join(table.columns)} |")
    yield "|" + "|".join("--:" if n < table.numbers else "---" for n in range(len(table.columns))) + "|"
    for row in table.rows:
        cells = (
            cell
            if n < table.numbers or table.columns[n] == "Change"
            else _escaped(cell)
            if "|" in cell
            else _code(cell)
            for n, cell in enumerate(row)
        )
        yield f"| {' | '.join(cells)} |"
    yield ""


def _masked(resource: str, line: DiffLine) -> DiffLine:
    """A whole container or list, when one is shown as a single value, has its env values inside."""
    whole = any(re.search(r'"env":', phrases.value(side)) for side in (line.old, line.new))
    return structs.replace(line, old=MASK, new=MASK + " ") if whole or is_private(resource, line.path) else line


def _changes(row: Row, show_values: bool) -> Iterator[str]:
    cost = phrases.row_cost(row)
    yield from (f"### {_escaped(row.kind)} {_code(str(row.key))}", "", *([f"Cost: {cost}", ""] if cost else []))
    lines = []
    for write in row.recent_changes[-CHANGES_A_ROW:]:
        lines.append(f"{write.time:%H:%M:%S}  {phrases.author(write)}  {phrases.what(write)}")
        for line in write.diff[:LINES_A_CHANGE]:
            lines.append(
                "  " + shorten(phrases.diff_text(line if show_values else _masked(row.resource, line)).rstrip(), 400)
            )
        lines += [f"  and {len(write.diff) - LINES_A_CHANGE} more"] if len(write.diff) > LINES_A_CHANGE else []
    yield from _fenced(lines)
