"""The series of /metrics that tell of etcd's database, and when they are worth an extra scrape."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from http import HTTPStatus

from kchurn.model.storage import StorageSample, WriteCounters

_SIZE = "apiserver_storage_size_bytes"
_ESTIMATE = "apiserver_resource_size_estimate_bytes"
_ETCD_ERRORS = "etcd_request_errors_total"
_ETCD_REQUESTS = "etcd_request_duration_seconds_count"
_REQUESTS = "apiserver_request_total"
_COUNTERS = {
    "apiserver_request_body_size_bytes_count": "bodies",
    "apiserver_request_body_size_bytes_sum": "body_bytes",
    "apiserver_watch_events_sizes_count": "watch_events",
    "apiserver_watch_events_sizes_sum": "watch_event_bytes",
}
NAMES = (_SIZE, _ESTIMATE, _ETCD_ERRORS, *_COUNTERS)  # beside those that the parser keeps anyway

_WRITING_VERBS = ("POST", "PUT", "PATCH", "APPLY", "DELETE")
_WHOLE_OR_PATCH = ("create", "update", "patch")  # a delete's body holds only its options
_LARGEST_VALUE = 1e18  # a recording holds 64-bit integers

# Scrapes that are 30 s apart cannot tell a leak from a short import that straddles one of them.
CLOSE_LOOK_EVERY_SECONDS = 10
CLOSE_LOOK_SECONDS = 90  # after which the usual scrapes are enough to show a trend
CLOSE_LOOKS_APART_SECONDS = 600  # so a file that grows by fits and starts is not always scraped so often
SECOND_LOOK_SECONDS = 30  # a slow server is scraped less often, but two sizes are needed to see growth
CLOSE_LOOK_SLOWNESS_FACTOR = 3  # a scrape that takes 4 s is followed by 12 s of rest
NOTABLE_BYTES_PER_SECOND = 1_000_000 / 60  # slower growth takes more than a minute to give a forecast


class StorageSeries:
    """Is shown every series of one scrape, and keeps what it needs."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._estimates: dict[str, int] = {}
        self._counters: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._requested: set[str] = set()  # the server also keeps records of its own, which are no resource
        self._stored: set[str] = set()  # and a review is sent as a write, though nothing is stored
        self._failed_writes = 0

    def add(self, name: str, labels: Mapping[str, str], value: float, *, resource: str) -> None:
        if not 0 <= value < _LARGEST_VALUE:
            return
        amount = int(value)
        if name == _SIZE:
            self._sizes[labels.get("storage_cluster_id") or labels.get("cluster", "")] = amount
        elif name == _ESTIMATE:
            self._estimates[resource] = amount
        elif name == _REQUESTS:
            self._add_requests(resource, labels, amount)
        elif name == _ETCD_REQUESTS:
            self._add_etcd_requests(resource, labels.get("operation"), amount)
        elif name == _ETCD_ERRORS:
            self._add_etcd_errors(resource, labels.get("operation"), amount)
        elif name in _COUNTERS and labels.get("verb", "create") in _WHOLE_OR_PATCH:
            self._counters[resource][_COUNTERS[name]] += amount

    def _add_requests(self, resource: str, labels: Mapping[str, str], amount: int) -> None:
        """Creates are counted here, since etcd's count includes those that found their name taken."""
        verb = labels.get("verb")
        if verb not in _WRITING_VERBS or labels.get("dry_run"):
            return
        self._requested.add(resource)
        if labels.get("code") != str(HTTPStatus.CREATED.value) or labels.get("subresource"):
            return
        self._counters[resource]["creates"] += amount
        if verb != "POST":  # to etcd, an apply that creates is an update
            self._counters[resource]["updates"] -= amount

    def _add_etcd_requests(self, resource: str, operation: str | None, amount: int) -> None:
        if operation in ("create", "update", "delete"):
            self._stored.add(resource)
        if operation in ("update", "delete"):
            self._counters[resource][f"{operation}s"] += amount

    def _add_etcd_errors(self, resource: str, operation: str | None, amount: int) -> None:
        if operation in ("create", "update"):
            self._failed_writes += amount
        if operation in ("update", "delete"):
            self._counters[resource][f"{operation}s"] -= amount

    def sample(self) -> StorageSample:
        """The server numbers its databases from the main one, `etcd-0`."""
        written = sorted((self._requested & self._stored) | self._watched())
        estimates = {resource: size for resource, size in self._estimates.items() if size}
        main = min(self._sizes, default="")
        return StorageSample(
            size_bytes=self._sizes.get(main) or None,
            databases=max(len(self._sizes), 1),
            writes={resource: WriteCounters(**self._counters[resource]) for resource in written},
            estimated_bytes=estimates if self._estimates else None,
            failed_writes=self._failed_writes,
        )

    def _watched(self) -> set[str]:
        """What is written through another API server still shows its size in this one's watch events."""
        return {resource for resource, counters in self._counters.items() if counters["watch_events"]}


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
