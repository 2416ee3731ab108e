"""Runs a source into a sink in this process, until its time is up or a signal ends it early."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from kchurn.model.errors import CannotObserve
from kchurn.model.events import Ended, Ready, Sink, Started
from kchurn.model.settings import Settings
from kchurn.sources.audit.log import Progress
from kchurn.sources.files import FileSource

if TYPE_CHECKING:
    from kchurn.sources.cluster.credentials import Authenticator

SIGNALS = (signal.SIGINT, signal.SIGTERM)


async def watch_cluster(
    settings: Settings,
    login: "Authenticator",
    sink: Sink,
    announce: Callable[[str], None],
    *,
    duration_seconds: float | None,
    settle_seconds: float = 0,
    stop: asyncio.Event | None = None,
) -> None:
    from kchurn.sources.cluster.source import ClusterSource  # aiohttp takes a third of a second that files need not pay

    stop = stop or asyncio.Event()
    for number in SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    source = ClusterSource(settings, login.access, login.credentials, sink)

    settled = asyncio.Event()

    async def observe() -> None:
        announce(await source.start())
        if settle_seconds:
            await asyncio.sleep(settle_seconds)
            await source.start_counting()
        settled.set()
        await (asyncio.Future() if duration_seconds is None else asyncio.sleep(duration_seconds))

    try:
        await _first_of(observe(), stop.wait(), failed=source.failed)
        if not source.started:
            raise CannotObserve("interrupted before the API server had answered.")
        await source.finish(
            interrupted=stop.is_set(),
            cut_short=stop.is_set() and duration_seconds is not None,
            settling=bool(settle_seconds) and not settled.is_set(),
        )
    finally:
        await source.close()
        for number in SIGNALS:  # a second signal must not cut the output short
            asyncio.get_running_loop().remove_signal_handler(number)
            signal.signal(number, signal.SIG_IGN)


async def _first_of(*work: Coroutine[Any, Any, object], failed: asyncio.Future[None]) -> None:
    tasks: list[asyncio.Future[Any]] = [asyncio.ensure_future(one) for one in work]
    done, _ = await asyncio.wait([*tasks, failed], return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    for future in done:
        future.result()


def read_files(settings: Settings, sink: Sink, progress: Progress) -> None:
    """At full speed. A signal ends the reading of a log, and another the counting."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    source = FileSource(settings, progress)
    signalled: list[int] = []
    for number in SIGNALS:
        signal.signal(number, lambda number, _: signalled.append(number))
    for event in source.events():
        if signalled and not isinstance(event, Started | Ready):
            sink(Ended(event.time, cut_short=True))
            return
        sink(event)
