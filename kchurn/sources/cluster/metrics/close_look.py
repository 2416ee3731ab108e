"""When the growth of etcd's database is worth an extra scrape."""

import math

# Scrapes that are 30 s apart cannot tell a leak from a short import that straddles one of them.
CLOSE_LOOK_EVERY_SECONDS = 10
CLOSE_LOOK_SECONDS = 90  # after which the usual scrapes are enough to show a trend
CLOSE_LOOKS_APART_SECONDS = 600  # so a file that grows by fits and starts is not always scraped so often
SECOND_LOOK_SECONDS = 30  # a slow server is scraped less often, but two sizes are needed to see growth
CLOSE_LOOK_SLOWNESS_FACTOR = 3  # a scrape that takes 4 s is followed by 12 s of rest
NOTABLE_BYTES_PER_SECOND = 1_000_000 / 60  # slower growth takes more than a minute to give a forecast


class CloseLook:
    """Asks for extra scrapes for a while, once the database is seen to grow."""

    def __init__(self) -> None:
        self._time = 0.0
        self._size_bytes: int | None = None
        self._began = -math.inf
        self._has_compared = False

    def see(self, time: float, size_bytes: int | None) -> None:
        seconds = time - self._time
        if size_bytes and self._size_bytes:
            if seconds < CLOSE_LOOK_EVERY_SECONDS / 2:
                return  # too soon to show growth
            self._has_compared = True
            is_growing = size_bytes - self._size_bytes >= NOTABLE_BYTES_PER_SECOND * seconds
            if is_growing and time - self._began >= CLOSE_LOOKS_APART_SECONDS:
                self._began = time
        self._time = time
        self._size_bytes = size_bytes

    def due(self, now: float, *, scrape_seconds: float) -> float:
        """When an extra scrape is wanted, which may be never."""
        least_rest_seconds = CLOSE_LOOK_SLOWNESS_FACTOR * scrape_seconds
        if self._size_bytes and not self._has_compared:
            return now + max(SECOND_LOOK_SECONDS - scrape_seconds, least_rest_seconds)
        if now - self._began > CLOSE_LOOK_SECONDS:
            return math.inf
        return now + max(CLOSE_LOOK_EVERY_SECONDS - scrape_seconds, least_rest_seconds)
