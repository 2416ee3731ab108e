"""A comparison as JSON, for a terminal, and as Markdown."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC

import msgspec
from msgspec import structs
from rich.padding import Padding
from rich.text import Text

from kchurn.model.outputs import ComparedFinding, ComparedRate, Comparison, Rate, RunInfo, Verdict
from kchurn.model.wording import duration, moment, number
from kchurn.views import json_report, markdown_report, masking, table_report
from kchurn.views.finding_text import Cause
from kchurn.views.markdown_report import bullets, code, escaped, prose
from kchurn.views.styled import FAINT, text
from kchurn.views.tables import Heading, Line, Table

MAX_RATE_ROWS = 15  # of each table; the JSON has the rest

_STYLES: dict[Verdict, str] = {
    "new": "bold red",
    "worse": "bold red",
    "unknown": "bold yellow",
    "same": "bold",
    "better": "bold green",
    "gone": "bold green",
}
_LABEL_WIDTH = len("unknown  ")


def as_json(comparison: Comparison) -> str:
    report = msgspec.to_builtins(comparison)
    report["findings"] = [{"change": one["change"], **one.pop("finding"), **one} for one in report["findings"]]
    return json_report.render(report)


def as_table(comparison: Comparison, width: int | None, *, colour: bool) -> str:
    console = table_report.new_console(width, colour=colour)
    prose_width = min(console.width, table_report.PROSE_WIDTH)
    with console.capture() as captured:
        for label, run in (("BEFORE", comparison.before), ("AFTER", comparison.after)):
            console.print(text((label.ljust(_LABEL_WIDTH), "bold"), f"{run.file}: {_run(run)}"), width=prose_width)
        console.print(Text(), text((_heading(comparison), "bold")), sep="\n")
        for one in _by_cause(comparison):
            label_text = (one.change.ljust(_LABEL_WIDTH), _STYLES[one.change])
            console.print(Text(), text(label_text, _title(one)), sep="\n", width=prose_width)
            for line in (text(one.finding.summary), text((_why(one), FAINT))):
                if line:
                    console.print(Padding(line, (0, 0, 0, _LABEL_WIDTH), expand=False), width=prose_width)
        for table in _tables(comparison):
            table_report.print_table(console, table)
        console.print()
        for note in comparison.notes:
            console.print(text(note), width=prose_width)
    return table_report.without_padding(captured.get())


def as_markdown(comparison: Comparison, *, show_values: bool = False) -> str:
    if not show_values:
        comparison = masking.masked(comparison)
    runs = (("Before", comparison.before), ("After", comparison.after))
    blocks = [
        "# kchurn comparison",
        bullets(f"{label}: {code(run.file)}, {escaped(_run(run))}" for label, run in runs),
        f"## {_heading(comparison)}",
        bullets(map(_markdown_finding, _by_cause(comparison))),
    ]
    for table in _tables(comparison):
        blocks += [f"## {table.title}", markdown_report.table_block(table)]
    if comparison.notes:
        blocks += ["## Notes", bullets(map(escaped, comparison.notes))]
    if not show_values:
        blocks.append(masking.NOTE)
    return markdown_report.joined(blocks)


def _by_cause(comparison: Comparison) -> list[ComparedFinding]:
    """Findings of one cause that fared alike are one entry, under the first's words."""
    alike: dict[tuple[str, str, bool], list[ComparedFinding]] = {}
    for one in comparison.findings:
        alike.setdefault((one.finding.cause or one.finding.id, one.change, one.finding.allowed), []).append(one)
    entries = []
    for first, *others in alike.values():
        patterns = Cause([first.finding, *(one.finding for one in others)]).patterns
        entries.append(structs.replace(first, finding=structs.replace(first.finding, pattern=patterns)))
    return entries


def _markdown_finding(one: ComparedFinding) -> str:
    lines = [f"**{one.change}** {escaped(_title(one))}", prose(one.finding.summary), escaped(_why(one))]
    return "\\\n  ".join(line for line in lines if line)


def _run(run: RunInfo) -> str:
    start = run.window.start.astimezone(UTC)  # PowerShell rewrites times in the local zone
    parts = [f"{duration(run.window.seconds)} from {moment(start)}", run.source.context]
    if run.source.namespaces:
        parts.append(f"-n {','.join(run.source.namespaces)}")
    return ", ".join(part for part in parts if part)


def _heading(comparison: Comparison) -> str:
    changes = Counter(one.change for one in _by_cause(comparison))
    if not changes:
        return "No findings in what either run saw"
    return "Findings: " + ", ".join(f"{amount} {change}" for change, amount in changes.items())


def _title(one: ComparedFinding) -> str:
    """For example `warning fight, 10 → 31 writes a minute`."""
    title = f"{one.finding.severity} {one.finding.pattern}"
    if one.finding.allowed:
        title += " (accepted)"
    rates = [number(side.per_minute) for side in (one.before, one.after) if side and side.per_minute]
    if not rates:
        return title
    return f"{title}, {'' if one.after else 'was '}{' → '.join(rates)} {one.unit} a minute"


def _why(one: ComparedFinding) -> str:
    return f"{one.why[0].upper()}{one.why[1:]}." if one.why else ""


def _tables(comparison: Comparison) -> Iterator[Table]:
    yield _table("resource", comparison.resources, total=[comparison.total])
    if comparison.writers:
        yield _table("writer", comparison.writers, total=[])


def _table(by: str, rates: Sequence[ComparedRate], *, total: Sequence[ComparedRate]) -> Table:
    title = f"Writes a minute by {by}"
    if len(rates) > MAX_RATE_ROWS:
        title += f" ({MAX_RATE_ROWS} of {number(len(rates))})"
    headings = [
        Heading("Before", "figure"),
        Heading("After", "figure"),
        Heading("Change", "words"),
        Heading(by.title()),
    ]
    shown = [*total, *rates[:MAX_RATE_ROWS]]
    return Table(title, headings, [Line([_rate(one.before), _rate(one.after), one.change, one.key]) for one in shown])


def _rate(rate: Rate | None) -> str:
    if not rate:
        return "not seen"
    if rate.at_most is None:
        return f"≥ {number(rate.at_least)}"
    if rate.per_minute is None:
        return f"{number(rate.at_least)} to {number(rate.at_most)}"
    return number(rate.per_minute)
