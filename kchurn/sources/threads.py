"""Blocking calls that must never keep the program from ending."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def start_in_daemon_thread(call: Callable[..., T], *arguments: object) -> Future[T]:
    """As an executor's `submit`, whose threads are waited for at exit: a login plugin may hang for minutes."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


async def in_daemon_thread(call: Callable[..., T], *arguments: object) -> T:
    return await asyncio.wrap_future(start_in_daemon_thread(call, *arguments))
