"""Reads the few series that kchurn needs from the API server's /metrics, under either set of labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from kchurn.model.events import MetricsSample
from kchurn.model.resources import ALIASES, Resource, plural_of, resource_name

_REQUESTS, _WATCHERS = "apiserver_request_total", "apiserver_longrunning_requests"
_WATCH_EVENTS, _ETCD = "apiserver_watch_events_total", "etcd_request_duration_seconds_count"
_STORED = "apiserver_storage_events_received_total"  # every write in the cluster, whichever API server took it
_OBJECTS = ("apiserver_resource_objects", "apiserver_storage_objects")  # from 1.34, and before
_START = "process_start_time_seconds"

# Nine tenths of a scrape is histogram buckets, which are never parsed.
_NEEDED = re.compile(
    rf"\n(?:{'|'.join([_REQUESTS, _WATCHERS, _WATCH_EVENTS, _ETCD, _STORED, *_OBJECTS, _START])})[{{ ].*".encode()
)
_VERBS = {"PUT": "update", "POST": "create"}  # to the words of RBAC and audit logs
_NOT_STORAGE = ("log", "exec", "attach", "portforward", "proxy")


def _resource(labels: Mapping[str, str], by_kind: Mapping[tuple[str, str], str]) -> str:
    """From 1.34 every series has `group` and `resource`. Before it, some have `kind`, `type`, or both in `resource`."""
    group = labels.get("group", "")
    if "kind" in labels:
        name = by_kind.get((group, labels["kind"])) or resource_name(plural_of(labels["kind"]), group)
    else:
        name = resource_name(labels.get("resource") or labels.get("type", ""), group)
    return ALIASES.get(name, name)


def parse(
    text: bytes, time: float, resources: Iterable[Resource], own: Mapping[tuple[str, str, int], int]
) -> MetricsSample:
    """Raises ValueError if `text` is not an API server's metrics."""
    from prometheus_client.parser import text_string_to_metric_families

    by_kind = {(resource.group, resource.kind): resource.name for resource in resources}
    requests: Counter[tuple[str, str, int]] = Counter()
    series: defaultdict[str, Counter[str]] = defaultdict(Counter)
    start = None
    needed = b"".join(_NEEDED.findall(b"\n" + text)).decode(errors="replace")
    for sample in (sample for family in text_string_to_metric_families(needed + "\n") for sample in family.samples):
        labels, resource = sample.labels, _resource(sample.labels, by_kind)
        if sample.name == _START:
            start = sample.value
        elif not resource[:1].isalpha() or not 0 <= sample.value < 1e18:
            continue
        elif sample.name == _REQUESTS:
            if not labels.get("dry_run") and labels.get("subresource") not in _NOT_STORAGE:
                verb = labels.get("verb", "")
                requests[resource, _VERBS.get(verb, verb.lower()), int(labels.get("code", 0)) or 200] += int(
                    sample.value
                )
        elif sample.name == _ETCD:
            series[_ETCD][resource] += int(sample.value) * (labels.get("operation") == "update")
            series["written"][resource] += int(sample.value) * (
                labels.get("operation") in ("create", "update", "delete")
            )
        elif sample.name != _WATCHERS or labels.get("verb") == "WATCH":
            series[sample.name][resource] += int(sample.value)
    if start is None or not requests:
        raise ValueError("they are not an API server's")
    return MetricsSample(
        time,
        process=start,
        requests=tuple((*kind, count) for kind, count in requests.items()),
        own_requests=tuple((*kind, count) for kind, count in own.items()),
        etcd_updates=dict(series[_ETCD]),
        stored_writes=dict(series[_STORED] or +series["written"]),
        watch_events=dict(series[_WATCH_EVENTS]),
        watchers=dict(+series[_WATCHERS]),
        objects=dict(series[_OBJECTS[0]] or series[_OBJECTS[1]]),
    )
