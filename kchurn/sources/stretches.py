"""Cuts a stretch from a stream of events."""

from collections import deque
from collections.abc import Iterable, Iterator

from msgspec import DecodeError, Struct, json

from kchurn.model.events import Ended, Event, ListEnded, MetricsSample, ObjectSeen, Ready, Tick, WatchChanged
from kchurn.model.interruptions import Interrupted, Resumed

HELD_BYTES = 32 << 20  # of versions that a later one may yet replace
# The window's figures from metrics go back to the sample before it, from a last sample that may itself be 30 s old.
METRICS_LEAD_SECONDS = 90
MOST_LEADING_SAMPLES = 16


class _Names(Struct, frozen=True):
    name: str
    namespace: str = ""


class _Named(Struct):
    metadata: _Names


_NAMED = json.Decoder(_Named)


def cut(stream: Iterable[Event], start: float, end: float | None) -> Iterator[Event]:
    """What comes before `start` is read for its objects' versions, and not counted."""
    ready = False
    counting = False
    for event in ending_at(stream, end):
        ready = ready or isinstance(event, Ready)
        if ready and not counting and event.time >= start:
            counting = True
            yield Ready(start)
        if not isinstance(event, Ready):
            yield event


def ending_at(stream: Iterable[Event], end: float | None) -> Iterator[Event]:
    for event in stream:
        if end is not None and event.time > end:
            yield Ended(end)
            return
        yield event


def condensed(stream: Iterator[Event]) -> Iterator[Event]:
    """Before Ready, leaves out the versions that later ones replace. The last metrics follow it, so that they count."""
    latest: dict[object, ObjectSeen] = {}
    held_bytes = 0
    samples: deque[MetricsSample] = deque(maxlen=MOST_LEADING_SAMPLES)
    for event in stream:
        if isinstance(event, ObjectSeen):
            key = _key(event)
            replaced = latest.pop(key, None)
            latest[key] = event
            held_bytes += len(event.body) - (len(replaced.body) if replaced else 0)
            if held_bytes < HELD_BYTES:
                continue
        elif isinstance(event, Tick):
            continue
        elif isinstance(event, MetricsSample):
            samples.append(event)
            continue
        elif not isinstance(event, ListEnded | WatchChanged | Interrupted | Resumed | Ready | Ended):
            yield event
            continue

        yield from latest.values()  # this event may depend on them, as the end of a list does
        latest.clear()
        held_bytes = 0
        if not isinstance(event, ObjectSeen):
            yield event
        if isinstance(event, Interrupted):
            samples.clear()
        if isinstance(event, Ready):
            yield from (sample for sample in samples if sample.time >= event.time - METRICS_LEAD_SECONDS)
            break
    yield from stream


def _key(event: ObjectSeen) -> object:
    try:
        return event.resource, event.context, _NAMED.decode(event.body).metadata
    except (DecodeError, RecursionError, UnicodeDecodeError):
        return object()  # the pipeline may make more of it
