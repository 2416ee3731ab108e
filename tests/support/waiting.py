"""Waiting on a condition, rather than for a time."""

import time


def until(condition, seconds=40, what="a condition"):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what() if callable(what) else what}"
        time.sleep(0.1)
    return found
