"""Links each cause to the one that tells of its opening writes: it follows from that, or shares them with it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from kchurn.findings import naming, releases
from kchurn.findings.claims import Causes, Claim, Claims, Writes, writes_of
from kchurn.findings.rounds import Loop, Told, UserOf, round_of
from kchurn.findings.rule import Result
from kchurn.findings.store import CauseKey, Filed
from kchurn.findings.tracing import (
    MAX_RELATED,
    RELIABLE_SHARE,
    Link,
    Tracer,
    Write,
    asks_for_something,
    is_kubernetes,
    without_gaps,
)
from kchurn.model.findings import MAX_LISTED_OBJECTS
from kchurn.model.resources import PODS, ObjectKey
from kchurn.state.evidence.evidence import Evidence

REFRESH_SECONDS = 10
SAMPLED_OBJECTS = 12
SAMPLED_WRITES = 24  # the latest; what set off older ones may be forgotten


@dataclass
class Traced:
    """The results that stand, sorted by what moved first."""

    causes: Causes = field(default_factory=dict)  # each of these makes a finding
    leaders: dict[CauseKey, CauseKey] = field(default_factory=dict)  # for those of them that follow from another
    sharers: dict[CauseKey, CauseKey] = field(default_factory=dict)  # for the rest, another about the same writes
    consequences: defaultdict[CauseKey, list[Result]] = field(default_factory=lambda: defaultdict(list))

    def follows(self, key: CauseKey) -> bool:
        """Of those that seem to follow from each other, one does not."""
        return key in self.leaders and self.root(key) != key

    def first_mover(self, key: CauseKey) -> CauseKey:
        """What it follows from, through any that follow in turn."""
        while self.follows(key):
            key = self.leaders[key]
        return key

    def root(self, key: CauseKey) -> CauseKey:
        """The same for all that have one cause. The links lead to it, or to a ring in which it is the first."""
        path: list[CauseKey] = []
        while key not in path:
            path.append(key)
            linked = self.leaders.get(key) or self.sharers.get(key)
            key = linked if linked and linked in self.causes else key
        return min(path[path.index(key) :], key=lambda one: (one in self.leaders, repr(one)))


class Opening(NamedTuple):
    """Where some writes lead back to, given that nearly all of them are reactions."""

    chains: Sequence[Sequence[Link]]  # for each sampled write, all that led to it, the opening write first
    rounds: int  # how many opening writes they lead to
    by_kubernetes: bool  # whether the reactions are its own controllers' and kubelets'
    asks: bool  # whether those change what should exist or run, or only report
    is_work: bool  # whether they are releases, scaling, or objects that come and go


class FirstMovers:
    def __init__(self) -> None:
        self._openings: dict[tuple[CauseKey, ObjectKey], tuple[Result, Opening | None]] = {}
        self._rounds: dict[str, Told | None] = {}
        self._refreshed_at = 0.0

    def expire(self, now: float, standing: Causes, *, everything: bool) -> None:
        """An opening is kept for as long as its result is, since it is about the same writes."""
        if not everything and now - self._refreshed_at < REFRESH_SECONDS:
            return
        self._refreshed_at = now
        self._rounds = {}
        current = set() if everything else {id(result) for results in standing.values() for _, result in results}
        self._openings = {key: kept for key, kept in self._openings.items() if id(kept[0]) in current}

    def traced(self, tracer: Tracer, causes: Causes) -> Traced:
        traced = Traced()
        claims = Claims(tracer, causes)
        for key, results in causes.items():
            by_leader: defaultdict[CauseKey | None, list[Filed]] = defaultdict(list)
            for filed, opening in zip(results, self._openings_of(tracer, key, results), strict=True):
                leader = claims.leader(key, opening.chains) if opening else claims.recorded_by(filed)
                judged = _as_consequence(tracer.evidence, filed, opening, leader) if opening else filed
                if leader:
                    traced.consequences[leader.key].append(filed.result)
                if judged:
                    by_leader[leader.key if leader else None].append(judged)
            for leader_key, kept in by_leader.items():
                own_key = key if len(by_leader) == 1 or not leader_key else key._replace(cause=(key.cause, leader_key))
                traced.causes[own_key] = kept
                if leader_key:
                    traced.leaders[own_key] = leader_key
                elif sharer := claims.sharer(key, kept):
                    traced.sharers[own_key] = sharer.key
        return traced

    def _openings_of(self, tracer: Tracer, key: CauseKey, results: Sequence[Filed]) -> list[Opening | None]:
        """A cause's results are alike. If none of the first is a reaction, thousands more need not be traced."""
        openings = [self._opening(tracer, key, filed) for filed in results[:MAX_LISTED_OBJECTS]]
        traces_on = any(openings)
        return openings + [self._opening(tracer, key, one) if traces_on else None for one in results[len(openings) :]]

    def _opening(self, tracer: Tracer, key: CauseKey, filed: Filed) -> Opening | None:
        place = (key, filed.result.subject)
        if place not in self._openings:
            self._openings[place] = (filed.result, _opening_of(tracer, writes_of(filed)))
        return self._openings[place][1]

    def round(
        self, tracer: Tracer, finding_id: str, results: Sequence[Filed], reaches: Iterable[ObjectKey], user_of: UserOf
    ) -> Told | None:
        """It is timed by the first result."""
        if finding_id not in self._rounds:
            self._rounds[finding_id] = round_of(tracer, _loop(tracer, results, reaches), user_of)
        return self._rounds[finding_id]


def _writes_in_round(filed: Filed) -> Writes:
    """Fields that only move along with an object's telling ones, such as a lock's renewals, would crowd its round."""
    writes = writes_of(filed)
    return writes._replace(paths=filed.result.paths) if filed.rule.pattern.about == "object" else writes


def _as_consequence(evidence: Evidence, filed: Filed, opening: Opening, leader: Claim | None) -> Filed | None:
    """A reaction is no loop of its own, so only its cost can make it a warning. None if it then has nothing to tell."""
    rule, result = filed
    about = rule.pattern.about
    reads_values = opening.by_kubernetes and about in ("object", "sweep")
    reports_a_rollout = reads_values and opening.is_work
    if not leader and opening.rounds < 2 and result.progress == "loop" and opening.asks and not reports_a_rollout:
        return filed  # one write cannot explain what goes on and on
    if reads_values or opening.is_work or (leader and _explains_everything(leader.filed.result, opening)):
        result = replace(result, progress="work")
        tells_nothing = opening.by_kubernetes or not leader
        if result.is_harmless and about != "kube-proxy" and tells_nothing:
            return None
    if not leader and opening.by_kubernetes:
        result = _blamed_on(evidence, result, [chain[0] for chain in opening.chains if chain])
    return Filed(rule, result)


def _explains_everything(leader: Result, opening: Opening) -> bool:
    """A pod that only flaps does not: each of its changes to routing is as much the fault as the flap is."""
    return leader.progress == "loop" and (opening.asks or bool(leader.cost.pod_restarts_per_minute))


def _blamed_on(evidence: Evidence, result: Result, openers: Sequence[Link]) -> Result:
    """Where no finding tells of the opening writes, this one must name them. They may be outside what is watched."""
    openers = [link for link in openers if link.key.resource != PODS]
    if not openers:
        return result  # it starts with the pods themselves
    writers = naming.known_writers(link.shape.writer for link in openers if not is_kubernetes(link))
    if not writers:
        return replace(result, writers=())
    opened = f"{naming.who_does(naming.actors(writers), 'writes')} {evidence.describe(openers[-1].key)}"
    return replace(result, writers=naming.writer_names(writers), advice=f"It starts when {opened}. {result.advice}")


def _loop(tracer: Tracer, results: Sequence[Filed], reaches: Iterable[ObjectKey]) -> Loop:
    first = _writes_in_round(results[0])
    is_of_a_group = results[0].rule.pattern.about == "group" and not first.paths
    timed = first.to(tracer, first.objects if is_of_a_group else first.objects[:1])
    places = ((writes, key) for writes in map(_writes_in_round, results) for key in writes.objects)
    found = {write.serial: write for writes, key in islice(places, MAX_RELATED) for write in writes.to(tracer, [key])}
    paths = () if first.lives else results[0].result.paths
    return Loop([found[serial] for serial in sorted(found)], timed, paths, list(islice(reaches, MAX_LISTED_OBJECTS)))


def _opening_of(tracer: Tracer, about: Writes) -> Opening | None:
    """None if these writes open their own rounds."""
    sample = without_gaps(about.to(tracer, about.objects[:SAMPLED_OBJECTS]))[-SAMPLED_WRITES:]
    remembered_from = max((tracer.owners_are_known_from(key) for key in about.objects[:SAMPLED_OBJECTS]), default=0)
    sample = [write for write in sample if write.time >= remembered_from] or sample
    own = set(about.objects)

    def is_own(write: Write) -> bool:
        return write.key in own and about.include(write.shape)

    chains = [chain for chain in map(tracer.chain, sample) if not is_own(chain[-1]) or tracer.only_reports(chain[-1])]
    if not chains or len(chains) < RELIABLE_SHARE * len(sample):
        return None
    openers = list({chain[-1].serial: chain[-1] for chain in chains}.values())
    asking = [write for write in openers if asks_for_something(write.shape) and not tracer.only_reports(write)]
    return Opening(
        chains=[[Link(one.key, one.shape) for one in reversed(chain) if not is_own(one)] for chain in chains],
        rounds=len(openers),
        by_kubernetes=2 * sum(map(is_kubernetes, sample)) > len(sample),
        asks=2 * len(asking) > len(openers),
        is_work=2 * sum(_is_work(tracer, write) for write in asking) > len(openers),
    )


def _is_work(tracer: Tracer, write: Write) -> bool:
    if write.key.resource == PODS:
        return False
    if write.shape.action != "update" or releases.changes_something(write.stored):
        return True
    times = [one.time for one in tracer.writes(write.key)]
    return releases.is_a_rotation(write.key, write.shape.writer, times)
