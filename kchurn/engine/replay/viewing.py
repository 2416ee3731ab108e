"""Runs a player in real time, between answers to the screen."""

import asyncio
import time
from contextlib import suppress

from kchurn.engine.pipeline import Pipeline
from kchurn.engine.replay.player import Player
from kchurn.model.query import Control
from kchurn.model.settings import Settings
from kchurn.sources.files import FileSource
from kchurn.sources.source import SourceStatus
from kchurn.sources.threads import in_daemon_thread

SLICE_SECONDS = 0.02  # of work between answers to the screen
STEP_SECONDS = 0.2  # between moves of the position while it plays
BAR_CELLS = 20


class Viewing:
    """Opens files without holding up the screen, and then plays them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._opening = "Opening the file"
        self._empty = Pipeline(settings)
        self._player: Player | None = None
        self._woken = asyncio.Event()

    @property
    def pipeline(self) -> Pipeline:
        return self._player.pipeline if self._player else self._empty

    async def run(self) -> None:
        player = self._player = await in_daemon_thread(self._open)
        while True:
            while not player.catch_up(SLICE_SECONDS):
                await asyncio.sleep(0)
            began = time.monotonic()
            was_playing = player.playing
            self._woken.clear()
            is_done = False
            while not (is_done or self._woken.is_set()) and time.monotonic() - began < STEP_SECONDS:
                is_done = player.work_ahead(SLICE_SECONDS)
                await asyncio.sleep(0)
            if is_done:
                await self._rest(began + STEP_SECONDS - time.monotonic() if was_playing else None)
            if was_playing:
                player.let_pass(time.monotonic() - began)

    def control(self, control: Control) -> None:
        if self._player:
            self._player.control(control)
            self._woken.set()

    def status(self) -> SourceStatus:
        if not self._player:
            return SourceStatus(loading=self._opening)
        return SourceStatus(self._player.loading, self._player.state)

    async def _rest(self, seconds: float | None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._woken.wait(), seconds)

    def _open(self) -> Player:
        """This may read a recording through."""
        return Player(FileSource(self._settings, self._show_progress))

    def _show_progress(self, doing: str, share: float | None) -> None:
        self._opening = doing
        if share is not None:
            bar = ("█" * round(BAR_CELLS * share)).ljust(BAR_CELLS, "·")
            self._opening += f" {bar} {share:.0%}"
