"""Joins the stages and copies of each request into one, and sorts any number of requests by time in bounded memory."""

import math
import os
import tempfile
from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from datetime import datetime
from itertools import chain, islice
from operator import attrgetter, itemgetter
from typing import IO, NamedTuple

import zstandard
from msgspec import msgpack, structs

from kchurn.model.errors import CannotObserve
from kchurn.model.requests import Request
from kchurn.sources.audit.native import FIRST_STAGE, FIRST_YEAR, LAST_YEAR, WRITE_VERBS, AuditEvent
from kchurn.sources.audit.rows import (
    AUDIT_ID,
    IDENTITY_FIELDS,
    OPERATION,
    STAGES_TO_COME,
    TIME,
    URI,
    VERB,
    Row,
    Rows,
    by_seconds,
)
from kchurn.sources.redact import Digester

# A run is what is held in memory before it is sorted and spooled. Either limit keeps it under 40 MiB.
RUN_BYTES = 32 << 20
RUN_REQUESTS = 25_000

# An aggregated API server logs a request again, under the same auditID and by its own clock.
COPY_SECONDS = 1.0  # `Copies` looks no further back than the second before
MAX_COPIES = 2  # an auditID on more requests than this was scrubbed, or chosen by a client

_Identity = tuple[float, str, str, str]  # what the stages of one request share

BATCH_ROWS = 200  # a merge holds about one batch of each run that overlaps the others in time
COMPRESSION_LEVEL = -5  # against level 1: half the time, for half as many bytes again

_DECODER = msgpack.Decoder(list[Row])


class LoggedRequests:
    """Takes events in any order. After `finish`, it says what they cover, and gives `batches` as often as asked."""

    def __init__(self, digest: Digester | None) -> None:
        self.start = math.inf
        self.end = -math.inf
        self.verbs: set[str] = set()  # of requests for resources
        self.namespaced: dict[str, bool] = {}  # by resource
        self.has_unanswered_writes = False
        self._rows = Rows(digest)
        self._spool = Spool()
        self._runs = 0
        self._run = _Run()
        self._shared_ids: set[str] = set()

    def add(self, events: list[AuditEvent], size_bytes: int) -> None:
        """Events become rows at once, while they are still in the processor's cache."""
        run = self._run
        run.add(self._rows.pack(_without_answered_stages(events), self._runs))
        run.note_watches([event for event in events if event.verb == "watch"])
        run.size_bytes += size_bytes
        if run.size_bytes > RUN_BYTES or len(run) > RUN_REQUESTS:
            self._end_run(last=False)

    def finish(self) -> None:
        self._end_run(last=True)

    def batches(self) -> Iterator[list[Request]]:
        """The requests, some hundreds at a time."""
        copies = Copies(self._shared_ids)
        for rows in self._spool.merged():
            requests = self._rows.unpack(copies.leave_out(rows))
            for place in range(bisect_left(requests, self.start, key=attrgetter("time"))):
                requests[place] = _since(self.start, requests[place])
            yield requests

    def _end_run(self, *, last: bool) -> None:
        rows = self._run.sorted_rows()
        times = self._run.outermost_times(rows)
        self.start = min([self.start, *times])
        self.end = max([self.end, *times])
        self._shared_ids.update(self._run.shared_ids())
        self._take_stock(rows)
        self._run = _Run()
        self._runs += 1
        self._spool.add(rows, last=last)

    def _take_stock(self, rows: list[Row]) -> None:
        for entry in dict.fromkeys(map(itemgetter(OPERATION), rows)):
            operation = self._rows.operations.value_of(entry)
            resource = operation.resource
            if resource.startswith("/"):
                continue
            self.verbs.add(operation.verb)
            self.namespaced[resource] = operation.namespaced or self.namespaced.get(resource, False)
            self.has_unanswered_writes |= operation.verb in WRITE_VERBS and not operation.code


class _Run:
    """The latest stage so far of each request in one part of a log."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._by_id: dict[str, Row] = {}
        self._same_id: dict[_Identity, Row] = {}  # requests whose auditID another has taken
        self._watches_shown: dict[_Identity, datetime] = {}  # when the run first shows each

    def __len__(self) -> int:
        return len(self._by_id) + len(self._same_id)

    def add(self, rows: list[Row]) -> None:
        for row in rows:
            held = self._by_id.setdefault(row[AUDIT_ID], row)
            if held is row:
                continue
            identity = row[:IDENTITY_FIELDS]
            if identity == held[:IDENTITY_FIELDS]:
                self._by_id[row[AUDIT_ID]] = _later_stage(held, row)
            else:
                self._same_id[identity] = _later_stage(self._same_id.get(identity, row), row)

    def note_watches(self, watches: list[AuditEvent]) -> None:
        for watch in watches:
            if shown := watch.stage_time:
                identity = (watch.received.timestamp(), watch.id, watch.verb, watch.uri)
                self._watches_shown[identity] = min(shown, self._watches_shown.get(identity, shown))

    def sorted_rows(self) -> list[Row]:
        return sorted(chain(self._by_id.values(), self._same_id.values()))

    def shared_ids(self) -> list[str]:
        """The auditIDs that do not tell requests apart."""
        further_uses = Counter(row[AUDIT_ID] for row in self._same_id.values())
        return [audit_id for audit_id, uses in further_uses.items() if 1 + uses > MAX_COPIES]

    def outermost_times(self, sorted_rows: list[Row]) -> list[float]:
        """A watch that ends in the log may have begun long before it, and does not make the log any longer."""
        watches = self._watches_shown

        def first_time(rows: Iterable[Row]) -> Iterator[float]:
            return islice((row[TIME] for row in rows if row[:IDENTITY_FIELDS] not in watches), 1)

        times = [_time_in_log(shown, identity[TIME]) for identity, shown in watches.items()]
        return [*times, *first_time(sorted_rows), *first_time(reversed(sorted_rows))]


def _since(start: float, watch: Request) -> Request:
    """The part in the log of a watch that began before it."""
    seconds = watch.watched_seconds and watch.watched_seconds - (start - watch.time)
    return structs.replace(watch, time=start, watched_seconds=seconds)


def _later_stage(held: Row, row: Row) -> Row:
    return row if row[STAGES_TO_COME] < held[STAGES_TO_COME] else held


def _without_answered_stages(events: list[AuditEvent]) -> list[AuditEvent]:
    """Most first stages have a later one close behind them, and need no row."""
    answers = {event.id: event for event in events if event.stage != FIRST_STAGE}
    if len(answers) == len(events):  # the audit policy omits first stages
        return events
    return [
        event
        for event in events
        if event.stage != FIRST_STAGE
        or not (answer := answers.get(event.id))
        or answer.received != event.received
        or answer.uri != event.uri
        or answer.verb != event.verb
    ]


def _time_in_log(stage_time: datetime, received: float) -> float:
    return stage_time.timestamp() if FIRST_YEAR <= stage_time.year <= LAST_YEAR else received


class Copies:
    """Takes a log's rows in order of time, whole seconds at once. So a copy's original is in its batch or the last."""

    def __init__(self, shared: Container[str]) -> None:
        self._shared = shared
        self._last_batch: dict[str, Row] = {}  # the rows that were let through, by auditID

    def leave_out(self, rows: list[Row]) -> list[Row]:
        batch: dict[str, Row] = {}
        originals = []
        for row in rows:
            audit_id = row[AUDIT_ID]
            given = batch.get(audit_id) or self._last_batch.get(audit_id)
            if not (given and self._is_copy(row, given)):
                batch[audit_id] = row
                originals.append(row)
        self._last_batch = batch
        return originals

    def _is_copy(self, row: Row, given: Row) -> bool:
        if row[AUDIT_ID] in self._shared:
            return row[:IDENTITY_FIELDS] == given[:IDENTITY_FIELDS]
        same_path = row[URI].partition("?")[0] == given[URI].partition("?")[0]
        return row[VERB] == given[VERB] and same_path and row[TIME] - given[TIME] < COPY_SECONDS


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
        compressor = zstandard.ZstdCompressor(level=COMPRESSION_LEVEL)
        for start in range(0, len(rows), BATCH_ROWS):
            batch = rows[start : start + BATCH_ROWS]
            packed = compressor.compress(msgpack.encode(batch))
            self._batches.append(_Batch(batch[0][TIME], self._file.tell(), len(packed)))
            self._file.write(packed)
        self._file.flush()

    def _read(self, batch: _Batch) -> list[Row]:
        assert self._file
        return _DECODER.decode(zstandard.decompress(os.pread(self._file.fileno(), batch.length, batch.offset)))
