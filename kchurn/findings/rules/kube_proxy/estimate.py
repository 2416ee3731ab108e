"""An estimate of kube-proxy's work, and the way from a change that reached it back to what moved first.

docs/reference/patterns.md has the measurements behind each figure.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

from kchurn.findings.naming import known_writers
from kchurn.findings.thresholds import MANY_EVENTS, MINOR_SHARE, NEAR_SHARE, REPEATS
from kchurn.findings.tracing import can_reach_a_slice, repeated_owner
from kchurn.kube.release_numbers import parse_release
from kchurn.model.changes import Writer
from kchurn.model.findings import FindingCost
from kchurn.model.managers import is_built_in
from kchurn.model.paths import Path
from kchurn.model.resources import SERVICES, SLICES, ObjectKey
from kchurn.model.wording import count
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.service_routing import RoutingChange, ServiceChanges

PARTIAL_SYNCS_FROM = (1, 27)
SYNCS_ON_ANY_UPDATE_FROM = (1, 31)
SCANS_FROM = (1, 32)
_HUGE_SCANS_FIXED_IN_PATCH = 3  # of 1.32
LINEAR_SCANS_FROM = (1, 36)

_RULES_A_SERVICE_PORT = 2
_RULES_AN_ENDPOINT_PORT = 3
MANY_RULES = 5000  # with fewer, a sync is too quick for its rate to matter
_DEFAULT_PERIOD_SECONDS = 1.0
QUICKEST_SYNC_SECONDS = 0.05  # the shortest sync, which limits the rate where nothing else does

_READ_OBJECTS = 50
_LEADING_OBJECTS = 20  # of the origins, which are cited before their workloads and Services
_USUAL_ITEMS = 10

T = TypeVar("T")


class _Sync(NamedTuple):
    time: float
    changes: list[RoutingChange]


class ProxyEstimate:
    """What the cluster's kube-proxy does, as far as its version and mode are known."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        proxy = self.proxy = evidence.kube_proxy
        own = parse_release(proxy.version) if proxy.runs else None
        self.known = own is not None
        self.absent = proxy.runs is False
        # kube-proxy may lag the API server but never leads it, so that version is the worst case.
        self._release = own or parse_release(evidence.started.server_version)
        self.syncs_on_any_update = self._is_from(SYNCS_ON_ANY_UPDATE_FROM)
        self.scans_conntrack = self._is_from(SCANS_FROM)
        self._sees_all = evidence.knows_all(SERVICES) and evidence.knows_all(SLICES)

    def _is_from(self, minor: tuple[int, int]) -> bool:
        """An unknown version is taken for a current one."""
        return self._release is None or self._release.is_from(minor)

    @property
    def scan_is_huge(self) -> bool:
        release = self._release
        if not release or (release.major, release.minor) != SCANS_FROM or release.patch is None:
            return False
        return release.patch < _HUGE_SCANS_FIXED_IN_PATCH

    @property
    def scan_is_quadratic(self) -> bool:
        return not (self._release and self._release.is_from(LINEAR_SCANS_FROM))

    @property
    def period_seconds(self) -> float:
        """The least time between syncs. Every mode but IPVS takes 0 to mean the default."""
        if self.proxy.min_sync_seconds:
            return max(self.proxy.min_sync_seconds, QUICKEST_SYNC_SECONDS)
        return QUICKEST_SYNC_SECONDS if self.proxy.mode == "ipvs" else _DEFAULT_PERIOD_SECONDS

    @property
    def name(self) -> str:
        """The start of a clause about what kube-proxy does."""
        return f"kube-proxy {self.proxy.version}" if self.known else "kube-proxy, if this cluster runs it,"

    @property
    def where(self) -> str:
        return f"on {count(self.proxy.nodes, 'node')}" if self.proxy.nodes else "on every node"

    @property
    def assumption(self) -> str:
        parts = [self.proxy.basis]
        if not self.known:
            version = f"{self._release.major}.{self._release.minor}" if self._release else "of a current version"
            parts.append(
                f"the cost holds only if kube-proxy {version} runs (state it with --kube-proxy VERSION[:MODE], or none)"
            )
        if self.proxy.mode is None:
            parts.append("iptables mode is assumed")
        if self.proxy.mode == "ipvs" and not self.proxy.min_sync_seconds:
            parts.append("in IPVS mode with no minSyncPeriod, nothing caps the syncs")
        elif self.proxy.min_sync_seconds is None:
            parts.append("a minSyncPeriod of 1 s is assumed")
        if not self._sees_all:
            parts.append("not every Service and EndpointSlice could be read, so rules in all are unknown")
        if self.proxy.nodes is None:
            parts.append("the number of nodes could not be read")
        return "; ".join(parts) + ". All figures are estimates."

    @property
    def rules_in_all(self) -> int | None:
        if self.proxy.mode not in (None, "iptables") or not self._sees_all:
            return None
        routing = self._evidence.routing
        endpoint_ports = sum(routing.endpoint_ports.values())
        return _RULES_A_SERVICE_PORT * routing.service_ports + _RULES_AN_ENDPOINT_PORT * endpoint_ports

    def rules_per_sync(self, changes: Sequence[RoutingChange]) -> int | None:
        """A partial sync rewrites every Service port's dispatch rule, and the chains of those that changed."""
        in_all = self.rules_in_all
        if in_all is None or not self._is_from(PARTIAL_SYNCS_FROM):
            return in_all
        syncs = self._syncs(changes)
        endpoint_ports = 0
        for sync in syncs:
            endpoint_ports += sum({change.service: change.endpoint_ports for change in sync.changes}.values())
        chains = round(_RULES_AN_ENDPOINT_PORT * endpoint_ports / max(len(syncs), 1))
        return min(self._evidence.routing.service_ports + chains, in_all)

    def felt(self, changes: Sequence[RoutingChange]) -> list[RoutingChange]:
        """The changes that make this version sync."""
        return [change for change in changes if self.syncs_on_any_update or not change.avoidable]

    def _syncs(self, changes: Sequence[RoutingChange]) -> list[_Sync]:
        period = self.period_seconds
        syncs: list[_Sync] = []
        for change in changes:
            if not syncs:
                syncs.append(_Sync(change.time, [change]))
            elif change.time <= syncs[-1].time:  # a sync is already waiting for its turn
                syncs[-1].changes.append(change)
            else:
                syncs.append(_Sync(max(change.time, syncs[-1].time + period), [change]))
        return syncs

    def per_minute(self, changes: Sequence[RoutingChange]) -> float:
        """Syncs a minute on each node, while the changes last."""
        syncs = self._syncs(changes)
        if len(changes) >= REPEATS and len(syncs) > 1:
            return round((len(syncs) - 1) * 60 / (syncs[-1].time - syncs[0].time), 2)
        looked_seconds = max(self._evidence.now - self._evidence.began, REPEATS * self.period_seconds)
        return round(len(syncs) * 60 / looked_seconds, 2)

    def saturated(self, changes: Sequence[RoutingChange]) -> bool:
        """Whether there are so many rules, synced so often, that kube-proxy can do no more."""
        if len(changes) < MANY_EVENTS or (self.rules_in_all or 0) < MANY_RULES:
            return False
        return self.per_minute(changes) >= NEAR_SHARE * 60 / self.period_seconds

    def finding_cost(self, changes: Sequence[RoutingChange]) -> FindingCost:
        """A kube-proxy that was not found may not exist, so its syncs count for one node only."""
        syncs = self.per_minute(self.felt(changes))
        nodes = self.proxy.nodes if self.known else None
        return FindingCost(kube_proxy_syncs_per_minute=syncs * (nodes or 1))

    def figures(self, changes: Sequence[RoutingChange], over_seconds: float | None = None) -> dict[str, Any]:
        """Rates are for while the changes last, or averages `over_seconds`."""

        def rate(some: Sequence[RoutingChange]) -> float:
            if over_seconds is None:
                return self.per_minute(some)
            per_second = min(len(self._syncs(some)) / max(over_seconds, 1), 1 / self.period_seconds)
            return round(per_second * 60, 2)

        felt = self.felt(changes)
        scans = [change for change in felt if change.in_udp_slice and self.scans_conntrack]
        return {
            "syncs_per_minute_per_node": rate(felt),
            "avoidable_syncs_per_minute_per_node": rate([change for change in felt if change.avoidable]),
            "conntrack_scans_per_minute_per_node": rate(scans),
            "nodes": self.proxy.nodes,
            "rules_per_sync": self.rules_per_sync(felt or changes),
            "rules_total": self.rules_in_all,
            "kube_proxy_version": self.proxy.version if self.known else None,
            "kube_proxy_mode": self.proxy.mode,
            "conditional": not self.known,
            "assumption": self.assumption,
        }

    def average_figures(self, since: float, service: ServiceChanges | None) -> dict[str, Any]:
        """Of one Service, or of all, from `since` or as far back as changes are kept."""
        kept = service.changes if service else self._evidence.routing.changes
        if len(kept) == kept.maxlen:
            since = max(since, kept[0].time)
        return self.figures([change for change in kept if change.time >= since], self._evidence.now - since)


class RootCause(NamedTuple):
    """The chain from a write to kube-proxy."""

    origins: list[ObjectKey]  # pods, the slice's owner, or the slice itself
    workloads: list[ObjectKey]  # of those pods
    followers: list[ObjectKey]  # the Service and its slices, the latest first
    writers: list[Writer]
    paths: list[Path]

    @property
    def objects(self) -> list[ObjectKey]:
        ordered = [*self.origins[:_LEADING_OBJECTS], *self.workloads, *self.followers, *self.origins[_LEADING_OBJECTS:]]
        return list(dict.fromkeys(ordered))


def is_selected(evidence: Evidence, changes: Sequence[RoutingChange]) -> bool:
    """Whether any part of the chain is among what the operator chose to watch."""
    keys = (
        key
        for change in changes
        for key in (change.key, change.service, evidence.routing.mirrored(change.key), *change.pods)
    )
    return any(map(evidence.is_counted, keys))


def root_cause(evidence: Evidence, changes: Sequence[RoutingChange]) -> RootCause:
    origins: dict[ObjectKey, None] = {}
    pods: dict[ObjectKey, None] = {}
    owner_of = cache(partial(repeated_owner, evidence))
    for change in reversed(changes):
        if change.pods:
            origins |= dict.fromkeys(change.pods)
            pods |= dict.fromkeys(change.pods)
        else:
            origins[owner_of(change.key) or change.key] = None
    writers: Counter[Writer] = Counter()
    paths: Counter[Path] = Counter()
    for history in filter(None, map(evidence.history.get, list(origins)[:_READ_OBJECTS])):
        for shape, kept in history.shapes.items():
            if not can_reach_a_slice(history.key.resource, shape):
                continue
            if shape.writer.name and (shape.action == "update" or not is_built_in(shape.writer.manager)):
                writers[shape.writer] += kept.count
            paths.update(dict.fromkeys(shape.paths, kept.count))
    tops = dict.fromkeys(evidence.owner_chain(pod)[-1] for pod in list(pods)[:_READ_OBJECTS])
    return RootCause(
        origins=list(origins),
        workloads=[top for top in tops if top not in pods],
        followers=list(dict.fromkeys(key for change in reversed(changes) for key in (change.service, change.key))),
        writers=known_writers(_usual(writers)),
        paths=_usual(paths),
    )


def _usual(counts: Counter[T]) -> list[T]:
    """Leaves out the odd write by someone else."""
    most = max(counts.values(), default=0)
    return [item for item, count in counts.most_common(_USUAL_ITEMS) if count > MINOR_SHARE * most]
