"""Styled text for terminals. All text passes through `text`, so none of it can act as markup or as a control."""

import re

from rich.text import Text

from kchurn.model.changes import DiffLine
from kchurn.model.findings import Finding, Severity
from kchurn.model.snapshot import Counters
from kchurn.model.wording import common_prefix, printable, shorten
from kchurn.views import phrases

# The terminal's own colours, so that they suit its theme. Each only repeats what a word or a mark already says.
SEVERITIES: dict[Severity, str] = {"critical": "bold red", "warning": "bold yellow", "info": "cyan"}
FAINT, NAME, OLD, NEW, ANNOTATION = "dim", "cyan", "red", "green", "bold magenta"

CONTEXT_CHARACTERS = 24
MAX_VALUE_CHARACTERS = 300


def text(*parts: str | tuple[str, str] | Text) -> Text:
    line = Text()
    for part in parts:
        if isinstance(part, Text):
            line.append_text(part)
        else:
            line.append(*((printable(part),) if isinstance(part, str) else (printable(part[0]), part[1])))
    return line


def change(row: Counters) -> Text:
    label = phrases.change(row)
    return text((label, ANNOTATION if label.startswith("annotation") and not row.expected else ""))


def headline(finding: Finding) -> Text:
    style = SEVERITIES[finding.severity]
    return text(
        (f"{phrases.MARKS[finding.severity]} {finding.severity} {finding.pattern}", style), "  ", finding.summary
    )


def diff(line: DiffLine) -> Text:
    """The part of a value that changed is underlined, and long stretches that did not are cut."""
    path = (phrases.place(line) + "  ", NAME)
    if shown := phrases.one_side(line):
        return text(path, (shorten(shown, MAX_VALUE_CHARACTERS), NEW if line.op == "added" else OLD))
    if line.op in ("truncated", "unchanged") or line.old is line.new:
        return text((phrases.diff_text(line), FAINT))
    old, new = phrases.sides(line)
    if re.match(r"\d{4}-\d\d-\d\dT", old) and old[:11] == new[:11]:
        old, new = "…" + old[11:], "…" + new[11:]  # the same day
    start = common_prefix(old, new)
    end = common_prefix(old[start:][::-1], new[start:][::-1])
    if max(len(old), len(new)) < 10:
        start = end = 0

    def side(whole: str, colour: str) -> Text:
        before, middle, after = whole[:start], whole[start : len(whole) - end], whole[len(whole) - end :]
        before = "…" + before[-CONTEXT_CHARACTERS:] if len(before) > CONTEXT_CHARACTERS + 8 else before
        marked = (shorten(middle, MAX_VALUE_CHARACTERS), f"bold {colour}" + " underline" * bool(start or end))
        return text(before, marked, shorten(after, CONTEXT_CHARACTERS))

    return text(path, side(old, OLD), (" → ", FAINT), side(new, NEW))
