"""Sorts any number of requests by time, in bounded memory."""

import os
import tempfile
from bisect import bisect_left
from collections.abc import Iterator
from typing import IO, NamedTuple

import zstandard
from msgspec import msgpack

from kchurn.model.errors import CannotObserve
from kchurn.sources.audit.rows import TIME, Row, by_seconds

BATCH_ROWS = 200  # a merge holds about one batch of each run that overlaps the others in time
LEVEL = -5  # against level 1: half the time, for half as many bytes again

_DECODER = msgpack.Decoder(list[Row])


class _Batch(NamedTuple):
    """Where some sorted rows are in the file."""

    first_time: float
    offset: int
    length: int


class Spool:
    """Takes sorted runs of rows, and merges them as often as it is asked to."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None  # has no name, so nothing is left behind
        self._batches: list[_Batch] = []
        self._only_run: list[Row] = []

    def add(self, rows: list[Row], *, last: bool) -> None:
        """A log of one run never touches the disk."""
        if last and not self._file:
            self._only_run = rows
            return
        try:
            self._write(rows)
        except OSError as error:
            folder = tempfile.gettempdir()
            raise CannotObserve(f"cannot spool the log to {folder}: {error.strerror}. Set TMPDIR.") from None

    def merged(self) -> Iterator[list[Row]]:
        """Every row in order, some whole seconds at a time. A batch is read only when its time has come."""
        pending = list(self._only_run)
        carried = 0
        for batch in sorted(self._batches):
            # Sorting only once the rows have doubled keeps the work linear when many runs overlap.
            if len(pending) > 2 * carried:
                pending.sort()
                due = bisect_left(pending, (int(batch.first_time),))
                yield from by_seconds(pending[:due], least=BATCH_ROWS)
                del pending[:due]
                carried = len(pending)
            pending += self._read(batch)
        pending.sort()
        yield from by_seconds(pending, least=BATCH_ROWS)

    def _write(self, rows: list[Row]) -> None:
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        compressor = zstandard.ZstdCompressor(level=LEVEL)
        for start in range(0, len(rows), BATCH_ROWS):
            batch = rows[start : start + BATCH_ROWS]
            packed = compressor.compress(msgpack.encode(batch))
            self._batches.append(_Batch(batch[0][TIME], self._file.tell(), len(packed)))
            self._file.write(packed)
        self._file.flush()

    def _read(self, batch: _Batch) -> list[Row]:
        assert self._file
        return _DECODER.decode(zstandard.decompress(os.pread(self._file.fileno(), batch.length, batch.offset)))
