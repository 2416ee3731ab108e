"""Plays a file through a pipeline at a chosen speed. Going back starts again in a fresh one."""

import asyncio
import time

from msgspec import structs

from kchurn.engine.pipeline import Pipeline
from kchurn.model.events import Ready, Tick
from kchurn.model.query import Control
from kchurn.model.settings import DEFAULT_WINDOW_SECONDS, Settings
from kchurn.model.snapshot import Replay
from kchurn.sources.files import FileSource

DEMO_OPENS_AT = 0.7  # of its length: every incident has shown itself by then
SLICE_SECONDS = 0.02  # of work between answers to the screen
STEP_SECONDS = 0.2
SKIPS = 20  # from one end to the other


class Player:
    def __init__(self, settings: Settings, source: FileSource) -> None:
        self.source = source
        self.start, self.end = source.span
        # A log alone is history, so it opens whole, at its end.
        self._whole = not source.recording and settings.window_seconds is None
        window = (
            (self.end - self.start) * 1.01 + 1 if self._whole else settings.window_seconds or DEFAULT_WINDOW_SECONDS
        )
        self.settings = structs.replace(settings, window_seconds=window)
        self.speed, self.playing = 1.0, bool(source.recording)
        opens_at = DEMO_OPENS_AT if source.files.demo else 0 if source.recording else 1
        self._goal = self.start + opens_at * (self.end - self.start)
        self._seeking = True
        self._woken = asyncio.Event()
        self._rewind()

    def _rewind(self) -> None:
        self.pipeline = Pipeline(self.settings, keep_findings=self._whole)
        self._events = self.source.events()
        self._next = next(self._events, None)
        self.position = self.start

    @property
    def state(self) -> Replay:
        return Replay(self.start, self.end, self._goal, self.speed, self.playing, self.source.files.demo)

    @property
    def loading(self) -> str | None:
        share = (self.position - self.start) / max(self._goal - self.start, 1e-9)
        return f"Replaying up to this point: {share:.0%}" if self._seeking else None

    def control(self, control: Control) -> None:
        if control.verb == "reset":
            self.pipeline.feed(Ready(self.position))
        elif control.verb == "speed":
            self.speed = min(max(self.speed * control.amount, 0.25), 1024)
        elif control.verb in ("seek", "skip") or (control.verb == "play" and not self._next):
            length = self.end - self.start
            goal = (
                self._goal + control.amount * length / SKIPS
                if control.verb == "skip"
                else self.start + control.amount * length
            )
            self._goal = min(max(goal, self.start), self.end)
            self._seeking = True
            if self._goal < self.position:
                self._rewind()
        if control.verb in ("play", "pause"):
            self.playing = control.verb == "play"
        self._woken.set()

    async def run(self) -> None:
        while True:
            while not self.catch_up(SLICE_SECONDS):
                await asyncio.sleep(0)
            self._woken.clear()
            if not self.playing:
                await self._woken.wait()
                continue
            began = time.monotonic()
            await asyncio.sleep(STEP_SECONDS)
            if self.playing and not self._seeking:
                self._goal = min(self._goal + (time.monotonic() - began) * self.speed, self.end)

    def catch_up(self, seconds: float) -> bool:
        """Feeds events towards the goal for at most `seconds`, and says whether it got there."""
        deadline = time.monotonic() + seconds
        while self._next and (self._next.time <= self._goal or self._goal >= self.end or not self.pipeline.counting):
            self.position = min(max(self.position, self._next.time), self._goal)
            self.pipeline.feed(self._next)
            self._next = next(self._events, None)
            if time.monotonic() > deadline:
                return False
        if self._next and self._goal - self.pipeline.memory.now > 2:
            self.pipeline.feed(Tick(self._goal))  # a log has no event for a quiet second
        self.position, self._seeking = self._goal, False
        self.playing = self.playing and bool(self._next)
        return True
