"""What the watches share, so that together they are gentle on the API server and on this machine."""

import asyncio
import contextlib
import resource
import time

CONCURRENT_LISTS = 4
SPARE_FILES = 40  # for lists, the pulse, metrics, pipes and imports
OVERLOAD_SECONDS = 5  # of unbroken work; the server keeps about 75 s of history for a reader that lags
BUSY_SHARE = 0.85
DIFFED_SHARE = 0.15  # of the time, while overloaded


def _open_files() -> int:
    """Raises the limit as far as it is allowed to go: each watch is a connection, and macOS starts at 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 10_000:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (10_000 if hard < 0 else min(hard, 10_000), hard))
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return soft if soft > 0 else 10_000


class Limits:
    def __init__(self, list_budget_bytes: int) -> None:
        self.unspent_bytes = list_budget_bytes
        self.lists = asyncio.Semaphore(CONCURRENT_LISTS)
        self.open_files = _open_files()
        self.connections = asyncio.Semaphore(max(self.open_files - SPARE_FILES, 1))
        self._queue: list[tuple[tuple[int, float], asyncio.Event]] | None = []

    async def turn(self, rank: tuple[int, float]) -> None:
        """Waits until every resource has been sized, and then goes on in order of rank."""
        if self._queue is not None:
            self._queue.append((rank, called := asyncio.Event()))
            await called.wait()

    def call_turns(self) -> None:
        queue, self._queue = self._queue or [], None
        for _, called in sorted(queue, key=lambda waiting: waiting[0]):
            called.set()

    def spend(self, size_bytes: float) -> bool:
        affordable = size_bytes <= self.unspent_bytes
        self.unspent_bytes -= int(size_bytes) * affordable
        return affordable


class Overload:
    """Notices when events come faster than they can be diffed, and then says which to diff."""

    def __init__(self) -> None:
        self.active = False
        self.events = 0
        self.rate = self.busy_seconds = 0.0
        self._saturated_seconds = self._capacity = 0.0

    def skims(self) -> bool:
        return self.active and time.perf_counter() * 10 % 1 > DIFFED_SHARE

    def tick(self, seconds: float) -> bool:
        """Takes stock of the last `seconds`, and says whether `active` changed."""
        rate, busy, was_active = self.events / seconds, self.busy_seconds / seconds, self.active
        self.events, self.busy_seconds, self.rate = 0, 0.0, rate
        self._saturated_seconds = self._saturated_seconds + seconds if busy > BUSY_SHARE else 0
        if self.active:
            self.active = rate > 0.8 * self._capacity or busy > BUSY_SHARE
        elif self._saturated_seconds >= OVERLOAD_SECONDS:
            self.active, self._capacity = True, rate
        return self.active != was_active
