"""Merges the results that stand into findings, one for each pattern and cause."""

import hashlib
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from kchurn.findings import cost, registry
from kchurn.findings.claims import Causes
from kchurn.findings.first_movers import FirstMovers, Traced
from kchurn.findings.rule import Pattern, Peers, Result
from kchurn.findings.store import CauseKey, Filed
from kchurn.findings.tracing import Tracer
from kchurn.model.findings import MAX_LISTED_OBJECTS, RANK, Finding, FindingCost
from kchurn.model.identities import proved
from kchurn.model.managers import is_built_in
from kchurn.model.paths import spell
from kchurn.model.resources import ObjectKey, stem
from kchurn.model.snapshot import instant
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.identities.webhooks import Mutation

COSTED_RESULTS = 200  # of one finding; the rest are taken to cost the same
ID_CHARACTERS = 12


class Case(NamedTuple):
    """A finding, and what it is made of. Each step of the finder fills in its own part of the finding."""

    finding: Finding
    lead: Result  # the worst result, by which the finding is judged and worded
    results: list[Filed]
    subjects: int
    cited: dict[ObjectKey, None]  # all its objects, in order
    followers: dict[ObjectKey, None]  # those of them that only echo the others
    leader: str | None = None  # the id of the finding that it follows from
    has_proved_rivals: bool = False  # two clients write one object, which its writers' names did not show
    mutation: Mutation = Mutation([])

    @property
    def pattern(self) -> Pattern:
        return registry.PATTERNS[self.finding.pattern]

    @property
    def client_names(self) -> list[str]:
        """Of its proved clients, less those that its writers already name."""
        finding = self.finding
        return list(dict.fromkeys(one.name for one in proved(finding.identities) if one.user not in finding.writers))

    def but(self, **fields: object) -> "Case":
        """With these fields of the finding changed."""
        return self._replace(finding=structs.replace(self.finding, **fields))


def cases_of(tracer: Tracer, standing: Causes, first_movers: FirstMovers) -> list[Case]:
    """Those with the same opening write have the same `cause`. Which of them leads it is not yet decided."""
    causes = {key: _with_enough_peers(results) for key, results in standing.items()}
    _drop_stand_ins(causes)
    traced = first_movers.traced(tracer, _joined(causes))
    cases = {key: _merged(tracer.evidence, key, traced) for key in traced.causes}
    followers = {key: _under(cases[key], cases[traced.first_mover(key)]) for key in cases if traced.follows(key)}
    return list((cases | followers).values())


def _under(case: Case, leader: Case) -> Case:
    is_a_reaction = all(map(is_built_in, case.lead.writers)) or case.finding.about == "kube-proxy"
    writers = leader.finding.writers if is_a_reaction else case.finding.writers
    return case._replace(leader=leader.finding.id).but(follows=True, writers=writers)


def _with_enough_peers(results: list[Filed]) -> list[Filed]:
    asked = {result.needs_peers for _, result in results if result.needs_peers}
    if not asked:
        return results
    times = sorted(result.last for _, result in results)
    met = {peers for peers in asked if _has_peers(times, peers)}
    return [one for one in results if not one.result.needs_peers or one.result.needs_peers in met]


def _has_peers(times: Sequence[float], peers: Peers) -> bool:
    for place, latest in enumerate(times):
        earliest = bisect_left(times, latest - peers.within_seconds)
        if place - earliest + 1 >= peers.objects and latest - times[earliest] >= peers.over_seconds:
            return True
    return False


def _drop_stand_ins(causes: Causes) -> None:
    """Drops, for example, what metrics say of a resource where an audit log names the client behind it."""
    covered = {
        (key.pattern, what)
        for key, results in causes.items()
        for _, result in results[:MAX_LISTED_OBJECTS]
        for what in result.covers
    }
    for key, results in causes.items():
        if results and (key.pattern, results[0].result.stands_in_for) in covered:
            causes[key] = []


def _joined(causes: Causes) -> Causes:
    """Merges each into the first with which it has a mark in common."""
    joined: Causes = {}
    first_with: dict[Hashable, CauseKey] = {}
    for key, results in causes.items():
        if results:
            marks = [(key.pattern, mark) for mark in _marks(results)]
            first = next((first_with[mark] for mark in marks if mark in first_with), key)
            first_with |= dict.fromkeys(marks, first)
            joined.setdefault(first, []).extend(results)
    return joined


def _marks(results: Sequence[Filed]) -> Iterator[Hashable]:
    """Its writers with each field, and with its objects. Numbered writers, such as one for each node, are alike."""
    rule, one = results[0]
    if rule.joins_by_field:
        writers = tuple(map(stem, one.writers))
        yield from ((writers, one.subject.resource, path) for path in one.paths)
        yield writers, frozenset(result.subject for _, result in results[:MAX_LISTED_OBJECTS])


def _merged(evidence: Evidence, key: CauseKey, traced: Traced) -> Case:
    filed = traced.causes[key]
    followers = traced.consequences.get(key, [])
    results = [result for _, result in filed]
    lead = max(results, key=lambda result: RANK[result.severity])
    cited = dict.fromkeys(one for result in (lead, *results) for one in result.cited)
    echoes = dict.fromkeys(one for result in followers for one in result.cited if one not in cited)
    cited |= echoes
    listed = [lead, *results[:MAX_LISTED_OBJECTS]]
    resource = lead.resource or next(iter(cited), lead.subject).resource
    finding = Finding(
        id=_id_of(key),
        cause=_id_of(traced.root(key)),
        pattern=key.pattern,
        first_seen=instant(min(result.first for result in results)),
        last_seen=instant(max(result.last for result in results)),
        resource=resource,
        object_count=len(cited),
        objects=list(islice(cited, MAX_LISTED_OBJECTS)),
        writers=list(dict.fromkeys(name for result in listed for name in result.writers)),
        fields=list(dict.fromkeys(spell(path) for result in listed for path in result.paths))[:MAX_LISTED_OBJECTS],
        evidence=dict(lead.evidence),
        cost=cost.with_watchers(_total_cost(results, followers), evidence.sent_per_written_byte(resource)),
        # Later steps give these.
        severity="info",
        summary="",
        advice="",
        snippet=None,
    )
    subjects = len({result.subject for result in results})
    return Case(registry.described(finding), lead, filed, subjects, cited, echoes)


def _id_of(key: CauseKey) -> str:
    return hashlib.sha256(repr(tuple(key)).encode()).hexdigest()[:ID_CHARACTERS]


def _total_cost(results: Sequence[Result], followers: Sequence[Result]) -> FindingCost:
    """Its own and its consequences'. A restart that both tell of is one restart."""
    own, following = _cost_of(results), _cost_of(followers)
    restarts = max(own.pod_restarts_per_minute or 0, following.pod_restarts_per_minute or 0)
    return cost.scored(structs.replace(cost.total([own, following]), pod_restarts_per_minute=restarts or None))


def _cost_of(results: Sequence[Result]) -> FindingCost:
    costed = results[:COSTED_RESULTS]
    return cost.total([result.cost for result in costed], times=len(results) / max(len(costed), 1))
