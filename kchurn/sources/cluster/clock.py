"""The time that events are stamped with."""

import time

# Both go on through a laptop's sleep: CLOCK_BOOTTIME on Linux, CLOCK_MONOTONIC on macOS.
_ELAPSED = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
STALL_SECONDS = 3  # ticks read the clock every second


class Clock:
    """The wall time at the start plus the time since, so that setting the system's clock changes no rate."""

    def __init__(self) -> None:
        self._offset = time.time() - time.clock_gettime(_ELAPSED)
        self._last = 0.0
        self.woke = 0.0  # when the process last came out of a stall, and so met a backlog

    def __call__(self) -> float:
        """Later at every call, so that times give the order of events."""
        now = max(round(self._offset + time.clock_gettime(_ELAPSED), 6), self._last + 1e-6)
        if self._last and now - self._last > STALL_SECONDS:
            self.woke = now
        self._last = now
        return now
