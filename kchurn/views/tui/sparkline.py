"""Counts over time, as bars."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean

_BARS = " ▁▂▃▄▅▆▇█"


def resample(counts: Sequence[int], cells: int, combine: Callable[[Sequence[int]], float] = fmean) -> list[float]:
    """Combines the counts that fall in each of `cells`, or takes the one count that it falls in."""
    edges = [cell * len(counts) // cells for cell in range(cells + 1)] if counts and cells > 0 else []
    return [combine(counts[start : max(end, start + 1)]) for start, end in pairwise(edges)]


def bars(heights: Sequence[float], rows: int = 1) -> list[str]:
    """The top row first. Anything above zero shows."""
    top = max(heights, default=0) or 1
    full = 8 * rows - 2 * (rows == 1)  # a single row stops short of the line above
    levels = [max(round(height / top * full), height > 0) for height in heights]
    return ["".join(_BARS[min(max(level - 8 * row, 0), 8)] for level in levels) for row in reversed(range(rows))]


def trend(counts: Sequence[int], width: int) -> str:
    """The last bucket is still filling, so it shows only once it has something and the others do not."""
    whole = counts[:-1] if any(counts[:-1]) else counts
    return bars(resample(whole, min(len(whole), width)))[0].rjust(width)
