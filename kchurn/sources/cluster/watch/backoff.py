"""How long a watch waits after a failure, and when it takes a refusal as final."""

import random

from kchurn.sources.cluster.client import Failure

FIRST_BACKOFF_SECONDS = 1
MAX_BACKOFF_SECONDS = 5  # far less than the 75 s of history that the server keeps
MAX_DOUBLINGS = 8  # past the cap already, and keeps the power from overflowing
LASTING_FAILURES = 30  # a server that has answered and refused this often will not mend in seconds
GRACE_SECONDS = 20  # a restarted API server refuses what it allowed, until it has read its roles


class Backoff:
    def __init__(self) -> None:
        self.failures = 0  # in a row, at one version
        self._failed_at_version = ""
        # When the grace for a 403 began: at the last success, or at a later failure that was no 403.
        # None until the watch has worked once, so that a first 403 is final.
        self._allowed: float | None = None

    def note_allowed(self, now: float) -> None:
        self._allowed = now

    def is_forbidden(self, failure: Failure, now: float) -> bool:
        """Takes note of a failure, and says whether it is a 403 that will last."""
        if self._allowed is None:
            return failure.status == 403
        if failure.status != 403:
            self._allowed = now
        return now - self._allowed > GRACE_SECONDS

    def next_pause_seconds(self, failure: Failure, version: str) -> float:
        if version != self._failed_at_version:  # progress starts it over
            self.failures = 0
        self._failed_at_version = version
        seconds = min(FIRST_BACKOFF_SECONDS * 2.0 ** min(self.failures, MAX_DOUBLINGS), MAX_BACKOFF_SECONDS)
        self.failures += 1
        if failure.status and self.failures > LASTING_FAILURES:
            seconds *= 2
        return random.uniform(0.5, 1) * seconds + failure.retry_after_seconds
