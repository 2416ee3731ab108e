"""A log's requests as events: in batches wherever nothing has to come between them."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from kchurn.model.events import Event, Tick
from kchurn.model.requests import LoggedWrite, Request, RequestBatch

_time = attrgetter("time")
_body = attrgetter("body")


def with_ticks(in_order: Iterable[list[Request]], start: float) -> Iterator[Event]:
    """Each second that has a request begins with a tick."""
    next_tick = start + 1
    for requests in in_order:
        done = 0
        while done < len(requests):
            if requests[done].time >= next_tick:
                tick = start + int(requests[done].time - start)
                next_tick = tick + 1
                yield Tick(tick)
            end = bisect_left(requests, next_tick, lo=done + 1, key=_time)
            yield from _events(requests[done:end])
            done = end


def next_break(time: float, *, start: float, counted: tuple[float, float]) -> float:
    """Where the batch must end that holds `time`: at the next tick, or where counting begins or ends."""
    since, until = counted
    next_tick = start + int(time - start) + 1
    return min(moment for moment in (next_tick, since, math.nextafter(until, math.inf)) if moment > time)


def split_at(stream: Iterable[Event], start: float, end: float) -> Iterator[Event]:
    """Leaves each batch wholly within the stretch from `start` to `end`, or wholly outside it."""
    for event in stream:
        if not isinstance(event, RequestBatch):
            yield event
            continue
        requests = event.requests
        first = bisect_left(requests, start, key=_time)
        last = bisect_right(requests, end, key=_time)
        yield from map(_batch, filter(None, (requests[:first], requests[first:last], requests[last:])))


def _events(requests: list[Request]) -> Iterator[Event]:
    if not any(map(_body, requests)):
        yield _batch(requests)
        return
    for body, alike in groupby(requests, _body):
        if not body:
            yield _batch(list(alike))
            continue
        for write in alike:
            yield write
            yield LoggedWrite(write.time, write)


def _batch(requests: Sequence[Request]) -> RequestBatch:
    return RequestBatch(requests[-1].time, requests)
