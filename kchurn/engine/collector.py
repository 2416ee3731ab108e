"""The process behind the screen. It runs the pipeline, answers queries, and exits when its pipe closes.

In the screen's own process a busy pipeline would slow every key. Run as `python -m kchurn.engine.collector FD FD`.
"""

import asyncio
import logging
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

from msgspec import structs

from kchurn.engine import logs
from kchurn.engine.answer import answer
from kchurn.engine.pipeline import Pipeline
from kchurn.engine.replay import Player
from kchurn.model.errors import CannotObserve, KchurnError
from kchurn.model.query import Control, Query
from kchurn.model.settings import DEFAULT_WINDOW_SECONDS, Settings
from kchurn.model.snapshot import Snapshot
from kchurn.sources.cluster.credentials import Credentials
from kchurn.sources.cluster.kubeconfig import Access
from kchurn.sources.files import FileSource
from kchurn.sources.threads import in_daemon_thread

if TYPE_CHECKING:
    from kchurn.sources.cluster.source import ClusterSource

log = logging.getLogger("kchurn.collector")


class Collector:
    def __init__(self, settings: Settings, access: Access | None, queries: Connection, logins: Connection) -> None:
        self.settings, self.access, self.queries, self.logins = settings, access, queries, logins
        self.pipeline = Pipeline(
            structs.replace(settings, window_seconds=settings.window_seconds or DEFAULT_WINDOW_SECONDS)
        )
        self._logging_in = threading.Lock()
        self.player: Player | None = None
        self.cluster: ClusterSource | None = None
        self.progress: str | None = "Opening the file" if settings.files else None
        self.error: KchurnError | None = None

    async def run(self) -> None:
        asyncio.get_running_loop().add_reader(self.queries.fileno(), self._serve)
        try:
            await (self._watch(self.access) if self.access else self._play())
        except Exception as error:
            self.error = _reportable(error)
        await asyncio.Future()

    async def _watch(self, access: Access) -> None:
        from kchurn.sources.cluster.source import ClusterSource

        self.cluster = ClusterSource(self.settings, access, self._credentials, self.pipeline.feed)
        await asyncio.gather(self.cluster.start(), self.cluster.failed)

    async def _play(self) -> None:
        def progress(doing: str, share: float | None) -> None:
            self.progress = doing if share is None else f"{doing} {'█' * round(20 * share):·<20} {share:.0%}"

        def open_files() -> FileSource:
            source = FileSource(self.settings, progress)
            _ = source.span  # reads a recording through, which must not hold up answers either
            return source

        self.player = Player(self.settings, await in_daemon_thread(open_files))
        await self.player.run()

    def _credentials(self, refused: Credentials | None) -> Credentials:
        with self._logging_in:  # a request that was cancelled leaves its thread waiting here
            self.logins.send(refused)
            found: Credentials | CannotObserve = self.logins.recv()
        if isinstance(found, CannotObserve):
            raise found
        return found

    def _serve(self) -> None:
        try:
            request = self.queries.recv()
            try:
                reply = self.error or self._reply(request)
            except Exception as error:
                reply = _reportable(error)
            self.queries.send(reply)
        except (EOFError, OSError):
            os._exit(0)  # nothing here needs saving, and freeing a large cluster's objects takes seconds

    def _reply(self, request: Query | Control) -> Snapshot | bool:
        if isinstance(request, Control):
            if self.player:
                self.player.control(request)
            elif self.cluster and self.cluster.counting and request.verb == "reset":
                self.cluster.reset()
            return True
        if self.player:
            snapshot = answer(self.player.pipeline, request)
            return (
                snapshot
                if request.report
                else structs.replace(snapshot, replay=self.player.state, loading=self.player.loading)
            )
        snapshot = answer(self.pipeline, request)
        return structs.replace(snapshot, loading=self.progress or snapshot.loading)


def _reportable(error: Exception) -> KchurnError:
    if isinstance(error, KchurnError):
        return error
    log.error("the collector failed", exc_info=error)
    return CannotObserve(f"the collector failed, which is a bug. Please report this:\n{logs.describe_crash(error)}")


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    queries, logins = (Connection(int(descriptor)) for descriptor in sys.argv[1:])
    settings, access = queries.recv()
    logs.configure(settings, may_use_stderr=False)
    asyncio.run(Collector(settings, access, queries, logins).run())


if __name__ == "__main__":
    main()
