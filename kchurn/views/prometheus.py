"""The snapshot, and running counts of writes, as Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kchurn import __version__
from kchurn.model.changes import Change
from kchurn.model.snapshot import Snapshot

MAX_LABEL_SETS = 5000  # past it, new namespaces and managers are counted as OTHER
MAX_FINDINGS = 100
OTHER = "_other"

Labels = tuple[str, str, str, str, str]  # action, resource, namespace, manager, scope


class Exporter(Collector):
    def __init__(self) -> None:
        self._writes: Counter[Labels] = Counter()
        self._bytes: Counter[tuple[str, str]] = Counter()
        self._overflowed = 0
        self._snapshot: Snapshot | None = None

    def count(self, change: Change) -> None:
        key, shape = change.key, change.shape
        scope = shape.scope if shape.action == "update" else ""
        labels: Labels = shape.action, key.resource, key.namespace or "", shape.writer.manager or "unknown", scope
        if labels not in self._writes and len(self._writes) >= MAX_LABEL_SETS:
            labels = shape.action, key.resource, OTHER, OTHER, scope
            self._overflowed += 1
        self._writes[labels] += 1
        self._bytes[labels[1], labels[2]] += change.size_bytes

    def render(self, snapshot: Snapshot) -> bytes:
        self._snapshot = snapshot
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        assert self._snapshot
        yield from self._counters()
        yield from _ranking(self._snapshot)
        yield from _coverage(self._snapshot)

    def _counters(self) -> Iterator[Metric]:
        for action, labels in (("update", 4), ("create", 3), ("delete", 2)):
            names = ["resource", "namespace", "manager", "scope"][:labels]
            family = CounterMetricFamily(f"kchurn_{action}s", f"{action.capitalize()}s seen.", labels=names)
            totals: Counter[tuple[str, ...]] = Counter()
            for key, count in self._writes.items():
                totals[key[1 : labels + 1]] += count * (key[0] == action)
            for values, count in (+totals).items():
                family.add_metric(values, count)
            yield family
        written = CounterMetricFamily(
            "kchurn_written_bytes", "JSON size of the written objects.", labels=["resource", "namespace"]
        )
        for place, size in self._bytes.items():
            written.add_metric(place, size)
        yield written
        yield CounterMetricFamily(
            "kchurn_overflowed_writes", f"Writes counted as {OTHER}, to cap series.", self._overflowed
        )


def _ranking(snapshot: Snapshot) -> Iterator[Metric]:
    names = ["resource", "namespace", "name"]
    top = GaugeMetricFamily(
        "kchurn_object_writes_per_second", "The busiest objects, over the window.", labels=[*names, "expected"]
    )
    for row in snapshot.objects:
        top.add_metric([row.resource, row.namespace or "", row.name, str(row.expected).lower()], row.per_minute / 60)
    yield top
    found = GaugeMetricFamily(
        "kchurn_finding",
        "1 for each present finding, with its first object.",
        labels=["id", "pattern", "severity", *names, "writer"],
    )
    for finding in snapshot.findings[:MAX_FINDINGS]:
        first = next(((key.namespace or "", key.name) for key in finding.objects), ("", ""))
        found.add_metric(
            [
                finding.id,
                finding.pattern,
                finding.severity,
                finding.resource or "",
                *first,
                "".join(finding.writers[:1]),
            ],
            1,
        )
    yield found
    counted = GaugeMetricFamily("kchurn_findings", "Present findings.", labels=["severity"])
    for severity in ("info", "warning", "critical"):
        counted.add_metric([severity], sum(finding.severity == severity for finding in snapshot.findings))
    yield counted


def _coverage(snapshot: Snapshot) -> Iterator[Metric]:
    states = GaugeMetricFamily(
        "kchurn_watch_state", "1 for each watch's state.", labels=["resource", "namespace", "state"]
    )
    gaps = CounterMetricFamily("kchurn_watch_gaps", "Stretches of missed events.", labels=["resource", "namespace"])
    for line in snapshot.coverage.resources:
        states.add_metric([line.resource, line.namespace or "", line.state], 1)
        gaps.add_metric([line.resource, line.namespace or ""], line.gaps)
    yield from (states, gaps)
    complete = snapshot.coverage.complete and not snapshot.loading
    yield GaugeMetricFamily("kchurn_coverage_complete", "1 if all that was selected is watched, with no gap.", complete)
    build = GaugeMetricFamily("kchurn_build_info", "The version of kchurn.", labels=["version"])
    build.add_metric([__version__], 1)
    yield build
