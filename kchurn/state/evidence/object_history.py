"""The latest writes to each object, which rules read and diffs are made from, and each writer's timeline of updates.

An object keeps its last dozen writes of each shape. That lets a fight every five minutes survive beside a heartbeat
every second. A timeline is what a wave is found in.
"""

import math
import struct
from array import array
from bisect import bisect_left
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import get_args

from msgspec import Struct

from kchurn.model.bounded import Bounded
from kchurn.model.changes import USUAL_PATHS, Action, Change, Edit, Op, Shape, held_paths_bytes
from kchurn.model.resources import EVENTS, LEASES, ObjectKey

WRITES_A_SHAPE = 12  # no rule needs more rounds than this
MAX_SHAPES = 64  # of one object
MAX_PATHS = 1000  # in all the shapes of one object, since rules take time in proportion
MAX_RECORD_BYTES = 32_768
FORGET_SECONDS = 3 * 3600  # so a loop is found if its rounds are closer than this
PAUSE_SECONDS = 30  # with no write, which ends a run of them
SWEEP_SECONDS = 60
NEWCOMER_SECONDS = 60  # a new object counts as this old, so it can neither flood the store nor be shut out
SMALL_HISTORY_BYTES = 8192  # below this, size does not count against an object
STEADY_WRITES = 3  # before an object can be said to have a pace

# What Python spends on each, measured with tracemalloc.
OBJECT_BYTES = 520
SHAPE_BYTES = 260
RECORD_BYTES = 50

_RECORD_HEAD = struct.Struct("<dQQI?")  # time, serial, number, the object's size, late
_SEPARATOR = b"\0"  # JSON holds no NUL
_CODES: dict[Op, bytes] = {op: bytes([ord("A") + n]) for n, op in enumerate(get_args(Op))}
_OPS = {code: op for op, code in _CODES.items()}
_VALUES_NOT_KEPT = (_CODES["truncated"], b"", b'"values not kept"')

MAX_UPDATES = 300_000  # in all
UPDATE_BYTES = 100  # 28 in the timeline, and a share of the key that it may be the last to hold
EMPTY_TIMELINE_UPDATES = 7  # a timeline itself takes as much memory as this many updates
TIMELINE_SECONDS = 4 * 3600


class StoredWrite(Struct, frozen=True, dict=True):
    """One write, read from its record. Its serial number orders it among all others."""

    serial: int
    time: float
    shape: Shape
    size_bytes: int
    late: bool
    number: int  # among its object's writes, from 1
    record: bytes

    @cached_property
    def edits(self) -> list[Edit]:
        """Unpacked only if they are asked for. Tracing a round holds many thousands of writes, and reads few."""
        parts = iter(self.record[_RECORD_HEAD.size :].split(_SEPARATOR))
        return [Edit(path, _OPS[next(parts)], next(parts), next(parts)) for path in self.shape.paths]


class ShapeHistory(Struct, gc=False):
    """The writes of one shape to one object: how many there were, and the last few, packed."""

    first: float
    records: list[bytes]
    count: int = 0
    last: float = 0
    latest_serial: int = 0


class ObjectHistory(Struct, gc=False, eq=False):
    """The writes to one name, across re-creations."""

    key: ObjectKey
    owner: ObjectKey | None
    first: float
    shapes: dict[Shape, ShapeHistory]
    last: float = 0
    writes: int = 0
    run_start: float = 0  # of the writes since the last pause
    run_writes: int = 0
    held_bytes: int = 0
    held_paths: int = 0
    counted: bool = True  # False if it is read only to explain other objects
    about: ObjectKey | None = None  # what an Event tells of, or the Service that an IPAddress is for

    def stored_writes(self) -> list[StoredWrite]:
        """Oldest first."""
        writes = [_unpack(shape, record) for shape, kept in self.shapes.items() for record in kept.records]
        return sorted(writes, key=attrgetter("serial"))

    def count(self, action: Action) -> int:
        return sum(kept.count for shape, kept in self.shapes.items() if shape.action == action)

    @property
    def interval_seconds(self) -> float:
        return (self.last - self.first) / max(self.writes - 1, 1)


def _unpack(shape: Shape, record: bytes) -> StoredWrite:
    time, serial, number, size_bytes, late = _RECORD_HEAD.unpack_from(record)
    return StoredWrite(serial, time, shape, size_bytes, late, number, record)


def _pack(change: Change, serial: int, number: int) -> bytes:
    head = _RECORD_HEAD.pack(change.time, serial, number, change.size_bytes, change.late)
    if not change.edits:
        return head
    values = _SEPARATOR.join([part for _, op, old, new in change.edits for part in (_CODES[op], old, new)])
    if len(values) > MAX_RECORD_BYTES:
        values = _pack_small_values(change)
    return head + values


def _pack_small_values(change: Change) -> bytes:
    share_bytes = MAX_RECORD_BYTES // len(change.edits)
    parts: list[bytes] = []
    for _, op, old, new in change.edits:
        if len(old) + len(new) < share_bytes:
            parts += (_CODES[op], old, new)
        else:
            parts += _VALUES_NOT_KEPT
    return _SEPARATOR.join(parts)


def _shape_bytes(shape: Shape, kept: ShapeHistory) -> int:
    return SHAPE_BYTES + held_paths_bytes(shape) + sum(RECORD_BYTES + len(record) for record in kept.records)


def _make_room(history: ObjectHistory) -> None:
    """Drops the shapes that were written longest ago, but always keeps the last dozen writes."""
    shapes = history.shapes
    while len(shapes) >= MAX_SHAPES or (history.held_paths > MAX_PATHS and len(shapes) >= WRITES_A_SHAPE):
        stalest = min(shapes, key=lambda shape: shapes[shape].latest_serial)
        history.held_bytes -= _shape_bytes(stalest, shapes.pop(stalest))
        history.held_paths -= len(stalest.paths)


class Histories:
    """Every object's history, within a budget of bytes."""

    def __init__(self, budget_bytes: int) -> None:
        self.dropped = 0
        self.by_key: Bounded[ObjectKey, ObjectHistory] = Bounded(budget_bytes, lambda _, one: one.held_bytes)
        self._fastest: dict[str | None, ObjectHistory] = {}  # by namespace
        self._serial = 0
        self._swept = 0.0

    def get(self, key: ObjectKey) -> ObjectHistory | None:
        return self.by_key.get(key)

    def fastest_in(self, namespace: str) -> ObjectHistory | None:
        """The object that is written most often and has not stopped, Leases and Events aside."""
        return self._fastest.get(namespace)

    def add(self, change: Change) -> ObjectHistory:
        history = self.by_key.get(change.key)
        if not history:
            history = ObjectHistory(change.key, change.owner, change.time, {}, held_bytes=OBJECT_BYTES)
            self.by_key.add(change.key, history)
        bytes_before = history.held_bytes
        kept = history.shapes.get(change.shape)
        if not kept:
            _make_room(history)
            kept = history.shapes[change.shape] = ShapeHistory(change.time, [])
            history.held_bytes += _shape_bytes(change.shape, kept)
            history.held_paths += len(change.shape.paths)
        self._serial += 1
        record = _pack(change, self._serial, history.writes + 1)
        kept.records.append(record)
        kept.count += 1
        kept.last = change.time
        kept.latest_serial = self._serial
        if len(kept.records) > WRITES_A_SHAPE:
            history.held_bytes += len(record) - len(kept.records.pop(0))
        else:
            history.held_bytes += len(record) + RECORD_BYTES
        if change.time - history.last > PAUSE_SECONDS:
            history.run_start = change.time
            history.run_writes = 0
        history.run_writes += 1
        history.writes += 1
        history.last = change.time
        history.owner = change.owner or history.owner
        self.by_key.held += history.held_bytes - bytes_before
        if not history.writes % STEADY_WRITES:
            self._compare_pace(history)
        return history

    def _compare_pace(self, history: ObjectHistory) -> None:
        if history.key.resource in (LEASES, EVENTS) or history.last - history.first < STEADY_WRITES:
            return
        rival = self._fastest.get(history.key.namespace)
        # A rival that has been quiet for several of this one's intervals has stopped.
        if not rival or history.interval_seconds < max(rival.interval_seconds, history.last - rival.last):
            self._fastest[history.key.namespace] = history

    def advance(self, now: float, kept: Container[ObjectKey]) -> None:
        """Forgets what has long been quiet, and the coldest objects while over budget. Those in `kept` go last."""
        if now - self._swept > SWEEP_SECONDS:
            self._swept = now
            for history in list(self.by_key.values()):
                if now - history.last > FORGET_SECONDS and history.key not in kept:
                    self._drop(history)
        if self.by_key.is_over:
            self._drop_coldest(now, kept)

    def _drop_coldest(self, now: float, kept: Container[ObjectKey]) -> None:
        def worth(history: ObjectHistory) -> tuple[bool, float]:
            writes_per_second = history.writes / (now - history.first + NEWCOMER_SECONDS)
            return history.key in kept, writes_per_second / max(history.held_bytes, SMALL_HISTORY_BYTES)

        for _, history in self.by_key.excess(worth):
            self.dropped += 1
            self._drop(history)

    def _drop(self, history: ObjectHistory) -> None:
        self.by_key.pop(history.key)
        if self._fastest.get(history.key.namespace) is history:
            del self._fastest[history.key.namespace]


@dataclass(eq=False, slots=True, weakref_slot=True)
class WriterTimeline:
    """One writer's updates to one resource, oldest first, in columns of equal length."""

    resource: str
    writer: str | None
    times: "array[float]" = field(default_factory=lambda: array("d"))
    sizes: "array[int]" = field(default_factory=lambda: array("I"))
    keys: list[ObjectKey] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    count: int = 0  # with those that were forgotten


class WriterTimelines:
    """Every writer's timeline, within a budget of bytes."""

    def __init__(self, budget_bytes: int) -> None:
        max_updates = min(MAX_UPDATES, budget_bytes // UPDATE_BYTES)
        self.by_writer: Bounded[tuple[str, str | None], WriterTimeline] = Bounded(
            max_updates, lambda _, timeline: EMPTY_TIMELINE_UPDATES + len(timeline.times)
        )
        self._swept = 0.0

    def add(self, change: Change) -> WriterTimeline:
        shape = change.shape
        if len(shape.paths) > USUAL_PATHS:  # keeping thousands of wide shapes alive would take hundreds of megabytes
            shape = Shape(shape.action, shape.writer, shape.scope, shape.paths[:1])
        identity = (change.key.resource, shape.writer.name)
        timeline = self.by_writer.get(identity)
        if not timeline:
            timeline = WriterTimeline(*identity)
            self.by_writer.add(identity, timeline)
        times = timeline.times
        if times and times[-1] > change.time:
            # A write that stored nothing is recognised late, after newer ones. The times must stay in order.
            times.append(times[-1])
        else:
            times.append(change.time)
        timeline.sizes.append(change.size_bytes)
        timeline.keys.append(change.key)
        timeline.shapes.append(shape)
        timeline.count += 1
        self.by_writer.held += 1
        return timeline

    def advance(self, now: float) -> None:
        """Forgets what is old. While over budget, the busiest writers lose up to the older half of their updates."""
        if now - self._swept > SWEEP_SECONDS:
            self._swept = now
            for timeline in list(self.by_writer.values()):
                self._forget_oldest(timeline, bisect_left(timeline.times, now - TIMELINE_SECONDS))
        for _, timeline in self.by_writer.excess(lambda timeline: -len(timeline.times)):
            half = math.ceil(len(timeline.times) / 2)
            self._forget_oldest(timeline, min(half, self.by_writer.surplus))

    def _forget_oldest(self, timeline: WriterTimeline, updates: int) -> None:
        for column in (timeline.times, timeline.sizes, timeline.keys, timeline.shapes):
            del column[:updates]
        self.by_writer.held -= updates
        if not timeline.times:
            self.by_writer.pop((timeline.resource, timeline.writer))
