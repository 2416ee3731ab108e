"""Judges a finding once: its pattern, its severity, whether it is accepted, fails a gate, or has stopped."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property

from kchurn.findings import registry
from kchurn.findings.causes import Case
from kchurn.findings.rhythm import SHORTEST_LASTS_SECONDS
from kchurn.findings.rule import Cluster, Result
from kchurn.findings.rules.fields import fight
from kchurn.findings.store import Filed, ResultStore
from kchurn.findings.traffic import ResourceTraffic
from kchurn.kube.catalogue import Catalogue
from kchurn.model.changes import Shape
from kchurn.model.events import Started
from kchurn.model.findings import MAX_LISTED_OBJECTS, RANK, Finding, Severity
from kchurn.model.paths import is_under
from kchurn.model.resources import ObjectKey
from kchurn.model.settings import Allowance
from kchurn.state.counts.pace import SHORTEST_SPAN_SECONDS, Pace
from kchurn.state.counts.writes import Counts
from kchurn.state.evidence.clients import ClientRequests
from kchurn.state.evidence.etcd_history import StorageHistory
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.server_metrics import Interval

LINGER_SECONDS = 300  # for which the screen shows a finding as stopped, after it has aged out
REMEMBER_SECONDS = 20  # between looks at the findings, each of which stands for a minute or more
MAX_REMEMBERED = 100  # the worst
QUIET_SHARE = 0.5  # of a finding's requests: with fewer left on its whole resource, most of its own are gone


class Allowances:
    def __init__(self, allowed: Sequence[Allowance], catalogue: Catalogue) -> None:
        self._allowed = allowed
        self._catalogue = catalogue

    def cover(self, pattern: str, keys: Iterable[ObjectKey]) -> bool:
        """Whether a pattern is allowed on any of `keys`."""
        globs = [one.target.lower() for one in self._allowed if one.pattern in ("*", pattern)]
        if not globs:
            return False
        return any(fnmatchcase(name.lower(), glob) for key in keys for name in self._names(key) for glob in globs)

    def _names(self, key: ObjectKey) -> list[str]:
        """Every way to name an object: `web`, `shop/web`, `deploy/web`, `deploy/shop/web`, or its resource."""
        prefixes = ["", *(f"{spelling}/" for spelling in self._catalogue.resource(key.resource).spellings())]
        return [key.resource, *(prefix + name for prefix in prefixes for name in (key.name, str(key)))]


class Silence:
    """Whether a finding's cause has gone quiet, and not only slipped under a threshold or out of sight.

    Where the evidence cannot tell, nothing is called quiet.
    """

    def __init__(self, evidence: Evidence, counts: Counts) -> None:
        self._evidence = evidence
        self._counts = counts

    def stopped_seconds(self, case: Case) -> float | None:
        """Each of its results must have been quiet for longer than its period allows."""
        now = self._counts.now
        if any(now - result.last <= _allowed_pause_seconds(result) for _, result in case.results):
            return None
        listed = case.results[:MAX_LISTED_OBJECTS]
        if not all(map(self._confirms, listed)):
            return None
        last = max(result.last for _, result in case.results)
        for _, result in case.results:
            # Rules may not have read the latest writes yet, and read too few to see the pauses between long bursts.
            paces = list(_paces(result, self._counts))
            if not paces:
                continue
            latest = max(pace.last for pace in paces)
            busiest = max(paces, key=lambda pace: pace.writes)
            if now - latest <= max(_allowed_pause_seconds(result), busiest.allowed_pause_seconds):
                return None
            last = max(last, latest)
        return round(now - last, 1)

    def _confirms(self, filed: Filed) -> bool:
        rule, result = filed
        since = self._counts.now - _allowed_pause_seconds(result)
        if rule.looks_at is ClientRequests:
            return self._client_is_quiet(result, since)
        if rule.looks_at in (ResourceTraffic, Interval):
            return self._resource_is_quiet(result)
        if rule.looks_at in (Cluster, StorageHistory) and not result.paths:
            return False  # it is a state, which has no period
        return self._evidence.watches.unbroken(next(iter(result.cited), result.subject), since=since)

    @cached_property
    def _by_client(self) -> dict[str, ClientRequests]:
        """By the name that a result's subject gives them."""
        return {str(client): requests for client, requests in self._evidence.clients.by_client.items()}

    def _client_is_quiet(self, result: Result, since: float) -> bool:
        requests = self._by_client.get(result.subject.name)
        if not requests or self._evidence.log_lag_seconds:
            return False
        lately = [target for target, span in requests.targets.items() if span.last > since]
        if not result.cited:
            return all(target.resource != result.resource for target in lately)
        cited = {(key.resource, key.namespace, key.name) for key in result.cited}
        return cited.isdisjoint((target.resource, target.namespace, target.name) for target in lately)

    def _resource_is_quiet(self, result: Result) -> bool:
        intervals = self._evidence.metrics.recent
        if not intervals or intervals[-1].end <= result.last:
            return False
        newest = intervals[-1]
        own = result.resource or result.subject.resource
        left = sum(count for (resource, _, _), count in newest.requests.items() if resource == own)
        return left * 60 / newest.seconds < QUIET_SHARE * (result.cost.requests_per_minute or 0)


class Judge:
    """It knows what the operator has accepted and asked about."""

    def __init__(self, allowances: Allowances, *, has_etcd_quota: bool) -> None:
        self._allowances = allowances
        self._has_etcd_quota = has_etcd_quota

    def judged(self, case: Case, started: Started, silence: Silence) -> Case:
        results = [case.lead, *(result for _, result in case.results)]
        patterns = {case.finding.pattern}
        if case.has_proved_rivals:
            case = case.but(pattern=fight.PATTERN.name)
            case = case._replace(finding=registry.described(case.finding))
            results = [replace(result, progress="loop") for result in results]
            patterns.add(fight.PATTERN.name)  # what accepted the flap accepts the fight
        lead = results[0]
        unaccepted = self._worst_unaccepted(results, patterns)
        return case.but(
            progress=lead.progress,
            severity=lead.severity,
            allowed=unaccepted is None or RANK[unaccepted] < RANK[lead.severity],
            gate_severity=unaccepted if self._is_asked_about(case.finding, started) else None,
            stopped_seconds=silence.stopped_seconds(case),
        )

    def _worst_unaccepted(self, results: list[Result], patterns: set[str]) -> Severity | None:
        """A finding can cover many objects, and accepting one of them must not accept the rest."""
        for result in sorted(results, key=lambda result: -RANK[result.severity]):
            if not any(self._allowances.cover(pattern, (result.subject, *result.cited)) for pattern in patterns):
                return result.severity
        return None

    def _is_asked_about(self, finding: Finding, started: Started) -> bool:
        """A gate on part of a cluster does not fail for what others do to the server, unless a flag names that."""
        is_narrowed = started.namespaces or started.selector or started.named or started.target
        if finding.about != "server" or not is_narrowed:
            return True
        return finding.resource in started.named or (finding.needs.etcd_quota and self._has_etcd_quota)


def with_consequences(cases: Sequence[Case]) -> list[Case]:
    """A first mover is as severe as the worst that it sets off. Accepting it accepts what is then only information."""
    by_id = {case.finding.id: case for case in cases}
    for case in cases:
        finding = case.finding
        leader = by_id.get(case.leader or "")
        if not leader:
            continue
        if leader.finding.allowed and finding.severity == "info":
            by_id[finding.id] = case.but(allowed=True, gate_severity=None)
        elif not (leader.finding.allowed or finding.allowed) and RANK[finding.severity] > RANK[leader.finding.severity]:
            progress = "loop" if finding.progress == "loop" else leader.finding.progress
            lifted = leader.but(severity=finding.severity, gate_severity=finding.gate_severity, progress=progress)
            by_id[leader.finding.id] = lifted
    return list(by_id.values())


class PastCases:
    """The findings that stood lately, which the screen shows as stopped for a while."""

    def __init__(self, store: ResultStore) -> None:
        self._store = store
        self._by_id: dict[str, Case] = {}
        self._looked_at = 0.0

    def is_due(self, now: float) -> bool:
        return now - self._looked_at >= REMEMBER_SECONDS

    def remember(self, standing: Sequence[Case], now: float) -> None:
        self._looked_at = now
        worst = sorted(standing, key=lambda case: -RANK[case.lead.severity])[:MAX_REMEMBERED]
        faults = [_lightened(case) for case in worst if case.lead.progress != "work"]
        kept = [*faults, *self.aged_out(standing, now)][:MAX_REMEMBERED]
        self._by_id = {case.finding.id: case for case in kept}

    def aged_out(self, standing: Sequence[Case], now: float) -> list[Case]:
        standing_ids = {case.finding.id for case in standing}
        gone = (case for finding_id, case in self._by_id.items() if finding_id not in standing_ids)
        return [case for case in map(self._brought_up_to_date, gone) if self._lingers(case, now)]

    def _brought_up_to_date(self, case: Case) -> Case:
        return case._replace(results=[self._store.latest(filed) or filed for filed in case.results])

    def _lingers(self, case: Case, now: float) -> bool:
        """One that went before its time has settled, or lost its peers, or else was withdrawn for a better one."""
        ends_at = max(result.ends_at for _, result in case.results)
        if now > ends_at:
            return now < ends_at + LINGER_SECONDS
        return any(filed.result.provisional and self._store.latest(filed) for filed in case.results)


def _lightened(case: Case) -> Case:
    """With only its latest results and the objects that it lists."""
    latest = sorted(case.results, key=lambda filed: -filed.result.last)[:MAX_LISTED_OBJECTS]
    cited = dict.fromkeys(case.finding.objects)
    return case._replace(results=latest, cited=cited, followers={key: None for key in cited if key in case.followers})


def _allowed_pause_seconds(result: Result) -> float:
    if result.last - result.first < SHORTEST_SPAN_SECONDS:  # it may be the first burst of many
        return max(result.lasts_seconds, SHORTEST_LASTS_SECONDS)
    return result.lasts_seconds


def _paces(result: Result, counts: Counts) -> Iterator[Pace]:
    """Of the writes that a result may be about."""
    for key in result.written_objects[:MAX_LISTED_OBJECTS]:
        row = counts.rows.get(key)
        for shape, counted in row.shapes.items() if row else ():
            if counted.pace and _may_be_about(result, shape):
                yield counted.pace


def _may_be_about(result: Result, shape: Shape) -> bool:
    """Where the fields of either were not seen, the writer decides. A row with very many paths keeps only sections."""
    if result.paths and shape.paths:
        return any(is_under(path, result.paths) for path in shape.paths) or any(
            is_under(path, shape.paths) for path in result.paths
        )
    if result.paths and shape.action != "update":
        return False
    writer = shape.writer
    return not (result.writers and writer.name) or writer.user in result.writers or writer.manager in result.writers
