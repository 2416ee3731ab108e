"""Runs a source into a sink in this process, until it ends or a signal ends it early."""

import asyncio
import signal

from kchurn.engine.process import collect_garbage_less_often
from kchurn.model.events import Sink
from kchurn.model.settings import Settings
from kchurn.sources.opening import log_in, open_source, say_nothing
from kchurn.sources.source import Announce, Progress, Source

SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run(
    settings: Settings,
    sink: Sink,
    *,
    announce: Announce,
    progress: Progress = say_nothing,
    stop: asyncio.Event | None = None,
) -> None:
    source = opened(settings, announce=announce, progress=progress)
    asyncio.run(run_until_signalled(source, sink, stop or asyncio.Event()))


def opened(settings: Settings, *, announce: Announce = say_nothing, progress: Progress = say_nothing) -> Source:
    """While a source is being opened, SIGTERM acts as Ctrl-C does: it ends the reading of a log."""
    collect_garbage_less_often()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return open_source(settings, log_in(settings), announce=announce, progress=progress)


async def run_until_signalled(source: Source, sink: Sink, stop: asyncio.Event) -> None:
    loop = asyncio.get_running_loop()
    for number in SIGNALS:
        loop.add_signal_handler(number, stop.set)
    try:
        await source.run(sink, stop)
    finally:
        for number in SIGNALS:
            loop.remove_signal_handler(number)
        ignore_signals()


def ignore_signals() -> None:
    """Once a run has ended, a second signal must not cut its output short or change its exit status."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
