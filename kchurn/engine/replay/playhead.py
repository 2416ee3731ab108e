"""A pipeline, and how far into the files it has been fed."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from kchurn.engine.pipeline import Pipeline
from kchurn.model.events import Ended, Event, Impact, Notice, Ready, Rewound, Tick
from kchurn.model.settings import DEFAULT_WINDOW_SECONDS
from kchurn.model.snapshot import instant
from kchurn.sources.files import FileSource

QUIET_SECONDS = 2  # with no event for this long, time needs a tick to move on


class Bookmark(NamedTuple):
    """A place in the stream: so many events after a tick, or with no tick after the start."""

    tick_time: float | None
    events: int


def window_of(source: FileSource) -> float:
    start, end = source.span
    if source.settings.window_seconds:
        return source.settings.window_seconds
    if source.recording:
        return DEFAULT_WINDOW_SECONDS
    return (end - start) * 1.01 + 1  # all of a log, and a little more, so that its first write stays in


class Playhead:
    """`since` is when its pipeline began to count, and so how far back its findings' evidence goes."""

    def __init__(self, source: FileSource, pipeline: Pipeline, events: Iterator[Event], *, since: float) -> None:
        self.pipeline = pipeline
        self.since = since
        self.position = max(since, pipeline.evidence.now)
        self.was_reset = False
        self._source = source
        self._events = events
        self._next = next(events, None)
        self._tick_time: float | None = None
        self._fed_since_tick = 0
        self._ruled_at = self.position

    @classmethod
    def counting_from(cls, source: FileSource, since: float) -> "Playhead":
        start, _ = source.span
        window_seconds = window_of(source)
        pipeline = Pipeline(structs.replace(source.settings, window_seconds=window_seconds))
        shows_whole_log = not source.recording and source.settings.window_seconds is None
        pipeline.feed(Rewound(since, window_seconds, keep_findings=shows_whole_log))
        if since <= start:
            return cls(source, pipeline, source.events(), since=start)
        text = (
            f"After this jump, findings, present rates and clients rest on the time since "
            f"{instant(since):%H:%M:%S} UTC. The counts of writes are whole."
        )
        pipeline.feed(Notice(since, "jump", text, Impact.ROUTINE))
        return cls(source, pipeline, source.events_counting_from(since), since=since)

    @classmethod
    def resuming(cls, source: FileSource, pipeline: Pipeline, bookmark: Bookmark, *, since: float) -> "Playhead":
        events = source.events() if bookmark.tick_time is None else source.events_after(bookmark.tick_time)
        playhead = cls(source, pipeline, islice(events, bookmark.events, None), since=since)
        playhead._tick_time, playhead._fed_since_tick = bookmark
        return playhead

    @property
    def bookmark(self) -> Bookmark:
        return Bookmark(self._tick_time, self._fed_since_tick)

    @property
    def has_ended(self) -> bool:
        return self._next is None

    @property
    def is_counting(self) -> bool:
        return self.pipeline.counting and not self.pipeline.interruptions.is_open

    def discard(self) -> None:
        """Frees its pipeline at once. That refers to itself, so several could pile up before a garbage collection."""
        vars(self.pipeline).clear()

    def reset(self) -> None:
        self.was_reset = True
        self.pipeline.feed(Ready(self.position))

    def play(self, goal: float, *, rules_seconds: float = 0) -> Iterator[Event]:
        """Feeds the events up to `goal`, and yields each. Rules run at most once in `rules_seconds`."""
        _, end = self._source.span
        last_due = math.inf if goal >= end else goal
        pipeline = self.pipeline
        while (event := self._next) and (event.time <= last_due or not pipeline.counting):
            self.position = max(self.position, min(event.time, goal))
            self._fed_since_tick += 1
            if isinstance(event, Tick):
                self._before_tick(event, rules_seconds)
            elif isinstance(event, Ended):
                pipeline.ticks_run_rules = not rules_seconds
            pipeline.feed(event)
            self._next = next(self._events, None)
            yield event
        if self._next and goal - pipeline.evidence.now > QUIET_SECONDS:
            pipeline.ticks_run_rules = True
            pipeline.feed(Tick(goal))  # a log has no event for a quiet second, and a gap has none at all
        self.position = max(self.position, goal)

    def run_rules(self) -> None:
        """One more tick's worth, for what had to wait while it hurried."""
        if self.pipeline.counting and not self.pipeline.is_all_checked:
            self.pipeline.scheduler.run(self.pipeline.evidence, for_report=False)

    def _before_tick(self, tick: Tick, rules_seconds: float) -> None:
        self.pipeline.ticks_run_rules = not rules_seconds or tick.time - self._ruled_at >= rules_seconds
        if self.pipeline.ticks_run_rules:
            self._ruled_at = tick.time
        if self._source.can_skip and self.is_counting:
            self._tick_time = tick.time
            self._fed_since_tick = 0
