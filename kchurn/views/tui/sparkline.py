"""Counts over time, as bars."""

from collections.abc import Sequence

_BARS = " ▁▂▃▄▅▆▇█"


def squeeze(counts: Sequence[int], width: int) -> tuple[list[float], int]:
    """At most `width` means of equally many counts, and how many. Grouping from the start keeps old bars still."""
    each = max(-(-len(counts) // max(width, 1)), 1)
    groups = [counts[start : start + each] for start in range(0, len(counts), each)]
    return [sum(group) / len(group) for group in groups], each


def bars(heights: Sequence[float], rows: int = 1) -> list[str]:
    """The top row first. Anything above zero shows."""
    top = max(heights, default=0) or 1
    full = 8 * rows - (rows == 1)  # a single row stops short of the line above
    levels = [max(round(height / top * full), height > 0) for height in heights]
    return ["".join(_BARS[min(max(level - 8 * row, 0), 8)] for level in levels) for row in reversed(range(rows))]


def trend(counts: Sequence[int], width: int) -> str:
    """The last bucket is still filling, so it shows only once it has something and the others do not."""
    whole = counts[:-1] if any(counts[:-1]) else counts
    return bars(squeeze(whole, width)[0])[0].rjust(width)
