"""A log's requests as events: in batches wherever nothing has to come between them."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from kchurn.model.events import Event, Tick
from kchurn.model.requests import LoggedWrite, Request, RequestBatch
from kchurn.sources.audit.tallies import StretchEnd

_time = attrgetter("time")
_body = attrgetter("body")


def with_ticks(in_order: Iterable[list[Request]], start: float, stretch_end: StretchEnd) -> Iterator[Event]:
    """Each second that has a request begins with a tick. No batch crosses the end of a stretch."""
    next_tick = start + 1
    for requests in in_order:
        done = 0
        while done < len(requests):
            if requests[done].time >= next_tick:
                tick = start + int(requests[done].time - start)
                next_tick = tick + 1
                yield Tick(tick)
            end = bisect_left(requests, stretch_end(requests[done].time), lo=done + 1, key=_time)
            yield from _events(requests[done:end])
            done = end


def next_break(time: float, *, start: float, counted: tuple[float, float]) -> float:
    """Where the stretch that holds `time` ends: at the next tick, or where counting begins or ends."""
    since, until = counted
    next_tick = start + int(time - start) + 1
    return min(moment for moment in (next_tick, since, math.nextafter(until, math.inf)) if moment > time)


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
