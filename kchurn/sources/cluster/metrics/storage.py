"""The series of /metrics that tell of etcd's database."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from http import HTTPStatus

from kchurn.model.storage import StorageSample, WriteCounters
from kchurn.sources.cluster.metrics.series import ETCD_REQUESTS, REQUESTS, SIZED_EVENTS, WATCH_BYTES, is_usable

_SIZE = "apiserver_storage_size_bytes"
_ESTIMATE = "apiserver_resource_size_estimate_bytes"
_ETCD_ERRORS = "etcd_request_errors_total"
_COUNTERS = {
    "apiserver_request_body_size_bytes_count": "bodies",
    "apiserver_request_body_size_bytes_sum": "body_bytes",
    SIZED_EVENTS: "watch_events",
    WATCH_BYTES: "watch_event_bytes",
}
NAMES = (_SIZE, _ESTIMATE, _ETCD_ERRORS, *_COUNTERS)  # beside those that the parser keeps anyway

_WRITING_VERBS = ("POST", "PUT", "PATCH", "APPLY", "DELETE")
_WHOLE_OR_PATCH = ("create", "update", "patch")  # a delete's body holds only its options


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
        if not is_usable(value):
            return
        amount = int(value)
        if name == _SIZE:
            self._sizes[labels.get("storage_cluster_id") or labels.get("cluster", "")] = amount
        elif name == _ESTIMATE:
            self._estimates[resource] = amount
        elif name == REQUESTS:
            self._add_requests(resource, labels, amount)
        elif name == ETCD_REQUESTS:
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
