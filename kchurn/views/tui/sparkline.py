"""Counts over time, as bars."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean

_BARS = " ▁▂▃▄▅▆▇█"
_LEVELS = len(_BARS) - 1  # in one row
_LEVELS_ALONE = _LEVELS - 2  # a single row stops short of the line above


def resample(counts: Sequence[float], cells: int, combine: Callable[[Sequence[float]], float] = fmean) -> list[float]:
    """Combines the counts that fall in each of `cells`, or takes the one count that it falls in."""
    if not counts or cells <= 0:
        return []
    edges = [cell * len(counts) // cells for cell in range(cells + 1)]
    return [combine(counts[start : max(end, start + 1)]) for start, end in pairwise(edges)]


def bars(heights: Sequence[float], rows: int = 1) -> list[str]:
    """The top row first. Anything above zero shows."""
    tallest = max(heights, default=0)
    full = _LEVELS * rows if rows > 1 else _LEVELS_ALONE
    levels = [max(round(height / tallest * full), 1) if height else 0 for height in heights]
    return ["".join(_bar(level - _LEVELS * row) for level in levels) for row in reversed(range(rows))]


def _bar(level: int) -> str:
    return _BARS[min(max(level, 0), _LEVELS)]


def trend(counts: Sequence[int], width: int) -> str:
    """The last bucket is still filling, so it shows only once it has something and the others do not."""
    whole = counts[:-1] if any(counts[:-1]) else counts
    [row] = bars(resample(whole, min(len(whole), width)))
    return row.rjust(width)
