"""Figures as people read them, the same in findings, reports and on the screen."""

import re
from collections.abc import Sequence

import humanize

# Controls, bidi overrides, line separators and surrogates: each would act on a terminal instead of showing.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")


def printable(text: str) -> str:
    """One line of text with everything that is not text written as an escape."""
    return UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def size(size_bytes: float) -> str:
    return f"{size_bytes:.0f} B" if size_bytes < 1000 else humanize.naturalsize(size_bytes).replace("kB", "KB")


def number(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 10 else f"{round(amount, 1 if amount >= 1 else 2):g}"


def count(amount: float, noun: str, plural: str | None = None) -> str:
    return f"{number(amount)} {noun if number(amount) == '1' else plural or noun + 's'}"


def duration(seconds: float) -> str:
    if seconds < 0.995:
        return f"{seconds * 1000:.0f} ms"
    for unit, unit_seconds in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * unit_seconds:
            return f"{number(seconds / unit_seconds)} {unit}"
    return f"{number(seconds)} s"


def listing(names: Sequence[str], most: int = 3) -> str:
    """`a`, `a and b`, or `a, b, c and 4 more`."""
    shown = list(names) if len(names) <= most else [*names[:most], f"{len(names) - most:,} more"]
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)


def common_prefix(one: str, other: str) -> int:
    """How many characters two texts share at the start. It halves, since they may be megabytes long."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low


def short_user(user: str) -> str:
    return user.removeprefix("system:serviceaccount:")


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
