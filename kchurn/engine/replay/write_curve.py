"""How many writes a recording holds, over time."""

import math
from collections.abc import Mapping

MOST_STEPS = 2000  # 15 seconds each in eight hours, so a short burst still stands out


class WriteCurve:
    """Counts in equal steps of whole seconds."""

    def __init__(self, start: float, end: float) -> None:
        self.start = math.floor(start)
        seconds = math.floor(end) - self.start + 1
        self.step_seconds = max(math.ceil(seconds / MOST_STEPS), 1)
        self.steps = [0] * max(math.ceil(seconds / self.step_seconds), 1)
        self._end = end

    def add(self, writes_by_second: Mapping[int, int]) -> None:
        for second, writes in writes_by_second.items():
            if self.start <= second <= self._end:
                self.steps[(second - self.start) // self.step_seconds] += writes

    def between(self, earlier: float, later: float) -> int:
        """To the nearest step."""
        return sum(self.steps[self._index(earlier) : self._index(later)])

    def time_of(self, index: int) -> float:
        """When a step begins."""
        return self.start + index * self.step_seconds

    def _index(self, time: float) -> int:
        return max(round((time - self.start) / self.step_seconds), 0)
