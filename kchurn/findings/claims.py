"""Which cause tells of which writes. Findings whose writes lead to the same claim have one cause."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from kchurn.findings import fixes
from kchurn.findings.rule import Result
from kchurn.findings.store import CauseKey, Filed
from kchurn.findings.thresholds import MINOR_SHARE
from kchurn.findings.tracing import DELETION, Link, Tracer, Write, is_kubernetes
from kchurn.model.changes import Shape
from kchurn.model.findings import MAX_LISTED_OBJECTS, RANK
from kchurn.model.managers import is_built_in
from kchurn.model.paths import Path, is_under
from kchurn.model.resources import ENDPOINTS, EVENTS, PODS, SLICES, ObjectKey, all_of

PACE_FACTOR = 2.5  # a round may leave two records, such as an upgrade and its rollback

Causes = dict[CauseKey, list[Filed]]

_UNSEEN_BY_WATCHES = ("reads", "writes", "server")


class Writes(NamedTuple):
    """Which stored writes something is about."""

    objects: Sequence[ObjectKey]  # the most telling first
    paths: Sequence[Path] = ()  # updates to these fields, or with none, any update
    lives: bool = False  # creates and deletes instead

    def include(self, shape: Shape) -> bool:
        if self.lives:
            return shape.action != "update" or DELETION in shape.paths
        if self.paths:
            return any(is_under(path, self.paths) for path in shape.paths)
        return not shape.expected

    def to(self, tracer: Tracer, objects: Iterable[ObjectKey]) -> list[Write]:
        """Those that are still known, oldest first."""
        writes = (write for key in objects for write in tracer.writes(key) if self.include(write.shape))
        return sorted(writes, key=attrgetter("time", "serial"))


class Requests(NamedTuple):
    """One client's requests about an object. They stand in for writes, where no watch shows any."""

    key: ObjectKey
    client: str  # empty if it is unknown


class Claim(NamedTuple):
    key: CauseKey
    filed: Filed
    writes: Writes


def writes_of(filed: Filed) -> Writes:
    rule, result = filed
    about = rule.pattern.about
    written = result.written_objects
    if about in _UNSEEN_BY_WATCHES or not written:
        return Writes(())
    if about == "kube-proxy":
        slices = [key for key in result.cited if key.resource == SLICES]
        return Writes(slices if slices and all(key.resource != ENDPOINTS for key in written) else written)
    if about == "group" and not result.paths:
        members = result.cited[-1].resource  # their owners are cited first
        return Writes([key for key in result.cited if key.resource == members], lives=members != EVENTS)
    return Writes(written, result.explains or result.paths)


def _requests_of(filed: Filed) -> list[Requests]:
    rule, result = filed
    objects = result.written_objects[:MAX_LISTED_OBJECTS] if rule.pattern.about in _UNSEEN_BY_WATCHES else ()
    is_everybodys = not result.writers or rule.pattern.about == "server"
    clients = [*result.writers, ""] if is_everybodys else result.writers
    return [Requests(key, client) for key in objects for client in clients]


class Claims:
    """One moment's view."""

    def __init__(self, tracer: Tracer, causes: Causes) -> None:
        self._tracer = tracer
        self._by_object: defaultdict[ObjectKey, list[Claim]] = defaultdict(list)
        self._by_requests: defaultdict[Requests, list[Claim]] = defaultdict(list)
        for key, results in causes.items():
            for filed in results:
                claim = Claim(key, filed, writes_of(filed))
                for written in claim.writes.objects:
                    self._by_object[written].append(claim)
                for requests in _requests_of(filed):
                    self._by_requests[requests].append(claim)

    def leader(self, follower: CauseKey, chains: Sequence[Sequence[Link]]) -> Claim | None:
        """The cause that most of the chains lead back to, as far back as any cause tells of them."""
        claims = [claim for chain in chains if (claim := self._earliest(follower, chain))]
        return _commonest(claims) if 2 * len(claims) > len(chains) else None

    def sharer(self, key: CauseKey, results: Sequence[Filed]) -> Claim | None:
        """A cause that tells of the very same writes or requests, under another pattern."""
        claims = []
        for filed in results[:MAX_LISTED_OBJECTS]:
            stored = (claim for link in self._links(filed) for claim in self._on(link))
            claims += [claim for claim in stored if _share_a_writer(filed.result, claim.filed.result)]
            claims += [claim for requests in _requests_of(filed) for claim in self._by_requests[requests]]
        others = [claim for claim in claims if claim.key.pattern != key.pattern]
        return self._heaviest(results[0].result) or _commonest(others)

    def recorded_by(self, filed: Filed) -> Claim | None:
        """The loop of which ever new objects are only the record, one or two for each of its writes."""
        rule, records = filed
        if rule.pattern.about != "group" or records.paths or not records.cited or records.cited[-1].resource == PODS:
            return None
        for key in self._subjects_of(records):
            for claim in self._by_object.get(key, ()):
                loop = claim.filed.result
                if claim.filed.rule.pattern.about == "object" and loop.progress == "loop" and _keep_pace(loop, records):
                    return claim
        return None

    def _on(self, link: Link) -> list[Claim]:
        return [claim for claim in self._by_object.get(link.key, ()) if claim.writes.include(link.shape)]

    def _earliest(self, follower: CauseKey, chain: Sequence[Link]) -> Claim | None:
        for link in chain:
            if others := [claim for claim in self._on(link) if claim.key != follower]:
                return max(others, key=_telling)
        return None

    def _links(self, filed: Filed) -> Iterator[Link]:
        """A result's own writes. If it names no field, all that its writers do to its objects is its own too.

        So is what Kubernetes reports on the owners of objects that come and go.
        """
        result = filed.result
        writes = writes_of(filed)
        yield from (link for link in self._stored(writes.objects) if writes.include(link.shape))
        if result.paths:
            return
        for link in self._stored(result.written_objects):
            names = (link.shape.writer.user, link.shape.writer.manager)
            if any(name in result.writers for name in names) or (writes.lives and is_kubernetes(link)):
                yield link

    def _stored(self, objects: Sequence[ObjectKey]) -> Iterator[Link]:
        for key in objects[:MAX_LISTED_OBJECTS]:
            history = self._tracer.evidence.history.get(key)
            yield from (Link(key, shape) for shape in (history.shapes if history else ()))

    def _heaviest(self, result: Result) -> Claim | None:
        """For a result about all the writes to a resource: the cause by its writers that stores a good part of them."""
        if not (result.resource and result.writers) or all_of(result.resource) not in result.written_objects[:1]:
            return None
        written = (key for key in self._by_object if key.resource == result.resource)
        nearby = {id(claim): claim for key in written for claim in self._by_object[key]}  # one may have many objects
        own = [claim for claim in nearby.values() if _share_a_writer(result, claim.filed.result)]
        stored_bytes: defaultdict[CauseKey, float] = defaultdict(float)
        for claim in own:
            stored_bytes[claim.key] += claim.filed.result.cost.bytes_per_minute or 0
        heaviest = max(own, key=lambda claim: stored_bytes[claim.key], default=None)
        is_enough = heaviest and stored_bytes[heaviest.key] >= MINOR_SHARE * (result.cost.growth_bytes_per_minute or 0)
        return heaviest if is_enough else None

    def _subjects_of(self, records: Result) -> list[ObjectKey]:
        """What they are named after, what a Helm revision installs, or the Secrets that their owner names."""
        evidence, record = self._tracer.evidence, records.cited[-1]
        owners = evidence.owner_chain(record)[1:2]
        neighbours = [key for key in self._by_object if key.namespace == record.namespace]
        if release := fixes.helm_release_of(record):
            return [key for key in neighbours if release in (key.name, fixes.installed_by(evidence, key))]
        if owners:
            return self._tracer.relations.configuration(owners[0])
        return [key for key in neighbours if record.name.startswith((f"{key.name}-", f"{key.name}."))]


def _share_a_writer(one: Result, other: Result) -> bool:
    """They do too if neither blames anybody but Kubernetes."""
    return not set(one.writers).isdisjoint(other.writers) or all(map(is_built_in, (*one.writers, *other.writers)))


def _commonest(claims: Sequence[Claim]) -> Claim | None:
    times = Counter(claim.key for claim in claims)
    return max(claims, key=lambda claim: times[claim.key], default=None)


def _keep_pace(loop: Result, records: Result) -> bool:
    paces = sorted(result.evidence.get("per_minute") or 0 for result in (loop, records))
    return 0 < paces[1] <= PACE_FACTOR * paces[0]


def _telling(claim: Claim) -> tuple[bool, int]:
    rule, result = claim.filed
    return rule.pattern.about != "kube-proxy", RANK[result.severity]
