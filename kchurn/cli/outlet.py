"""Writes to a stream from a thread, so that a reader who is slow or gone cannot hold up the watches."""

import os
import select
import threading
from collections import deque

BATCH_BYTES = 1 << 16  # what a pipe holds. Each write waits for the interpreter's lock, so a line at a time is slow
POLL_SECONDS = 0.2  # between looks at whether the reader has gone


class Outlet:
    """A queue of text, of bounded size, in front of a file descriptor."""

    def __init__(self, descriptor: int, capacity_bytes: int) -> None:
        self.error: OSError | None = None  # that ended the writing
        self._descriptor = descriptor
        self._capacity_bytes = capacity_bytes
        self._queue: deque[bytes] = deque()  # an item leaves once it is written
        self._queued_bytes = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def unwritten(self) -> int:
        return len(self._queue)

    @property
    def fullness(self) -> float:
        """From 0 to 1, or one item more."""
        return self._queued_bytes / self._capacity_bytes

    def put(self, text: str) -> None:
        """It never waits or refuses, so look at `fullness` first."""
        item = text.encode(errors="replace")
        with self._changed:
            self._queue.append(item)
            self._queued_bytes += len(item)
            self._changed.notify_all()

    def wait_until(self, *, fullness: float, seconds: float) -> bool:
        """Whether it came down to `fullness` in time, or never will since the writing has ended."""
        with self._changed:
            return self._changed.wait_for(lambda: bool(self.error) or self.fullness <= fullness, seconds)

    def _run(self) -> None:
        try:
            while True:
                if batch := self._next_batch():
                    self._write(b"".join(batch))
                    self._remove(batch)
                elif self._reader_has_gone():
                    raise BrokenPipeError
        except OSError as error:
            with self._changed:
                self.error = error
                self._changed.notify_all()

    def _next_batch(self) -> list[bytes]:
        batch = []
        size_bytes = 0
        with self._changed:
            self._changed.wait_for(lambda: self._queue, POLL_SECONDS)
            for item in self._queue:
                batch.append(item)
                size_bytes += len(item)
                if size_bytes >= BATCH_BYTES:
                    break
        return batch

    def _remove(self, batch: list[bytes]) -> None:
        with self._changed:
            for _ in batch:
                self._queued_bytes -= len(self._queue.popleft())
            self._changed.notify_all()

    def _write(self, content: bytes) -> None:
        while content:
            try:
                content = content[os.write(self._descriptor, content) :]
            except BlockingIOError:  # whoever shares the stream has made it non-blocking
                select.select([], [self._descriptor], [])

    def _reader_has_gone(self) -> bool:
        poller = select.poll()
        poller.register(self._descriptor, select.POLLOUT)
        return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))
