"""Follows a write back to the one that set it off, and so on to the one that opens its round.

One write can reach another object through owners, selectors, mirrors and mounted configuration. This reads only
evidence, and needs no pattern.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import pairwise
from operator import attrgetter
from statistics import median
from typing import Any, NamedTuple

from kchurn.findings import rhythm, work
from kchurn.findings.thresholds import AFTERMATH_SECONDS, FAST_SECONDS, REST_SECONDS
from kchurn.model.changes import Shape
from kchurn.model.managers import is_built_in
from kchurn.model.paths import Path, in_pod_template, is_under, leaf
from kchurn.model.resources import (
    CONFIGMAPS,
    DAEMONSETS,
    DEPLOYMENTS,
    ENDPOINTS,
    EVENTS,
    IP_ADDRESSES,
    PODS,
    REPLICASETS,
    SECRETS,
    SERVICES,
    SLICES,
    STATEFULSETS,
    ObjectKey,
)
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.object_history import WRITES_A_SHAPE, StoredWrite

SKEW_SECONDS = 0.25  # each resource has its own watch, so a reaction can arrive a little before its reason
PROMPT_SHARE = 0.25  # of the time between the writes that it answers; a later answer could be chance
SCALING_SECONDS = 30  # a ReplicaSet creates 500 pods in this time, at the default 20 requests a second
RELIABLE_SHARE = 0.75  # of a finding's writes must be reactions, for it to be a consequence
ANSWERED_SHARE = 0.33  # of a cause's writes must get an answer; a program may react to only one side of a fight
ANSWERS = 3  # like writes that one write can explain; with more, they have a life of their own
_MAX_STEPS_BACK = 12  # owners can form a cycle

DELETION = ("metadata", "deletionTimestamp")
_ROLL_OUT_SLOWLY = (DEPLOYMENTS, STATEFULSETS, DAEMONSETS)

_LABELS = ("metadata", "labels")
_PASSED_TO_SLICES: dict[str, list[Path]] = {
    PODS: [_LABELS, ("status", "conditions"), ("status", "podIP"), ("status", "phase")],
    SERVICES: [_LABELS, ("spec",)],
    ENDPOINTS: [_LABELS, ("metadata", "annotations"), ("subsets",)],
}

MAX_RELATED = 2000  # objects in one answer, which bounds the work for one finding
READ_BACKENDS = 20  # of a Service, to learn which workloads it selects

# Where a pod template names a ConfigMap or a Secret: in a volume, a projection, `envFrom` or `valueFrom`.
CONFIGURATION_REFERENCES = {
    "configMap": CONFIGMAPS,
    "configMapRef": CONFIGMAPS,
    "configMapKeyRef": CONFIGMAPS,
    "secret": SECRETS,
    "secretRef": SECRETS,
    "secretKeyRef": SECRETS,
}


class Write(NamedTuple):
    """A stored write, with its object."""

    time: float
    serial: int
    key: ObjectKey
    stored: StoredWrite

    @property
    def shape(self) -> Shape:
        return self.stored.shape


class Link(NamedTuple):
    """A kind of write to one object."""

    key: ObjectKey
    shape: Shape


class _Reasons(NamedTuple):
    """The writes that could have set off another, oldest first, and how long a built-in controller may take."""

    writes: Sequence[Write]
    within_seconds: float


def _is_status(shape: Shape) -> bool:
    return shape.scope == "status" or shape.writer.subresource == "status"


def asks_for_something(shape: Shape) -> bool:
    """Whether a write changes what should exist or run. One whose fields were not seen may have."""
    if shape.action != "update":
        return True
    if _is_status(shape):
        return False
    return shape.scope == "unseen" or any(
        path[0] not in ("metadata", "status") or path == DELETION for path in shape.paths
    )


def _is_not_status(shape: Shape) -> bool:
    return not _is_status(shape)


def _is_a_request(shape: Shape) -> bool:
    return shape.action == "update" and not _is_status(shape)


def _moves_a_pod(shape: Shape) -> bool:
    """Whether a write to a pod can show in its owners' counts and its Services' backends."""
    return shape.scope not in ("annotations", "bookkeeping")


def _any_write(_: Shape) -> bool:
    return True


def _tells_of_a_crash(shape: Shape) -> bool:
    """A container's first report has a restart count and a last state too, but comes with its name."""
    is_first_report = any(leaf(path) == "name" for path in shape.paths)
    return not is_first_report and any("lastState" in path or "restartCount" in path for path in shape.paths)


def _moves_backends(write: Write) -> bool:
    moves = (edit.path[0] in ("subsets", "endpoints") and edit.op != "reordered" for edit in write.stored.edits)
    return write.shape.scope == "unseen" or any(moves)


def is_kubernetes(write: Write | Link) -> bool:
    """Whether a built-in controller, the scheduler or a kubelet made it. An HPA acts by itself, so it is none."""
    writer = write.shape.writer
    if not writer.manager:  # deletes and bindings leave no name
        return write.key.resource in (PODS, REPLICASETS, ENDPOINTS, SLICES, IP_ADDRESSES)
    return is_built_in(writer.manager) and writer.subresource != "scale"


def can_reach_a_slice(resource: str, shape: Shape) -> bool:
    """Whether Kubernetes passes on such a write to a pod, a Service or an Endpoints. A pod's binding is none."""
    if not shape.paths:
        return resource != PODS
    if resource not in _PASSED_TO_SLICES:
        return True
    is_passed_on = any(is_under(path, _PASSED_TO_SLICES[resource]) for path in shape.paths)
    return is_passed_on and ("spec", "nodeName") not in shape.paths


_REACH_A_SLICE = {resource: partial(can_reach_a_slice, resource) for resource in (SERVICES, ENDPOINTS)}


def repeated_owner(evidence: Evidence, key: ObjectKey) -> ObjectKey | None:
    """The Service or Endpoints whose writes are enough to explain most of a slice's, which Kubernetes makes."""
    history = evidence.history.get(key)
    if not history:  # the slice is read only as context, and nothing says that a mirror is written by another
        return evidence.routing.mirrored(key)
    owner = history.owner
    if not owner or key.resource != SLICES:
        return None
    repeats = sum(kept.count for shape, kept in history.shapes.items() if is_kubernetes(Link(key, shape)))
    if owner.resource != ENDPOINTS or evidence.watches.watching(ENDPOINTS, owner.namespace):
        original = evidence.history.get(owner)
        shapes = original.shapes.items() if original else ()
        repeats = min(repeats, sum(kept.count for shape, kept in shapes if can_reach_a_slice(owner.resource, shape)))
    return owner if 2 * repeats > history.writes else None


class Tracer:
    """One moment's view. It remembers each answer, since many findings ask about the same writes."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.relations = Relations(evidence)
        # A cache around one of its own methods would be a cycle, and keep these until the next full collection.
        self._writes: dict[tuple[ObjectKey, Callable[[Shape], bool]], list[Write]] = {}
        self._pods_writes: dict[tuple[ObjectKey, ...], list[Write]] = {}
        self._configuration = cache(self.relations.configuration)
        self._triggers: dict[int, Write | None] = {}
        self._reliable: dict[tuple[ObjectKey, Shape, ObjectKey], bool] = {}

    def chain(self, write: Write) -> list[Write]:
        """The write, what set it off, what set that off, and so on. The last is the opening write."""
        chain = [write]
        while len(chain) < _MAX_STEPS_BACK and (trigger := self.trigger(chain[-1])):
            chain.append(trigger)
        return chain

    def trigger(self, write: Write) -> Write | None:
        if write.serial not in self._triggers:
            triggers = (self._trigger_among(reasons, write) for reasons in self._reasons(write))
            self._triggers[write.serial] = max(filter(None, triggers), key=attrgetter("time"), default=None)
        return self._triggers[write.serial]

    def owners_are_known_from(self, key: ObjectKey) -> float:
        """Before this time, what an object's owner asked for may be forgotten."""
        owner = self.relations.parent(key)
        return _horizon(self.writes(owner, asks_for_something)) if owner else 0

    def only_reports(self, write: Write) -> bool:
        """Whether Kubernetes passes on another write here, even if that one was not seen."""
        if not is_kubernetes(write):
            return False
        if write.key.resource == REPLICASETS and ("spec", "replicas") in write.shape.paths:
            return True
        if write.key.resource not in (ENDPOINTS, SLICES):
            return work.counts_pods(write.key.resource, write.shape.paths)
        return bool((write.stored.edits and _moves_backends(write)) or self.evidence.routing.mirrored(write.key))

    def writes(self, key: ObjectKey, wanted: Callable[[Shape], bool] = _any_write) -> list[Write]:
        """Oldest first."""
        if (key, wanted) not in self._writes:
            self._writes[key, wanted] = self._read_writes(key, wanted)
        return self._writes[key, wanted]

    def _read_writes(self, key: ObjectKey, wanted: Callable[[Shape], bool]) -> list[Write]:
        if wanted is not _any_write:
            return [write for write in self.writes(key) if wanted(write.shape)]
        history = self.evidence.history.get(key)
        stored = history.stored_writes() if history else ()
        return [Write(one.time, one.serial, key, one) for one in stored if not one.late]

    def _of_pods(self, *workloads: ObjectKey) -> list[Write]:
        if workloads not in self._pods_writes:
            below = {key for workload in workloads for key in (workload, *self.relations.descendants(workload))}
            writes = (write for key in below if key.resource == PODS for write in self.writes(key, _moves_a_pod))
            self._pods_writes[workloads] = sorted(writes, key=attrgetter("time", "serial"))
        return self._pods_writes[workloads]

    def _reasons(self, write: Write) -> Iterator[_Reasons]:
        key, shape = write.key, write.shape
        parent = self.relations.parent(key)
        if key.resource == EVENTS:
            if parent:
                yield from self._reasons_for_an_event(parent)
        elif key.resource in (ENDPOINTS, SLICES) and is_kubernetes(write):
            yield from self._reasons_for_routing(write, parent)
        elif _is_status(shape):
            yield from self._reasons_for_status(write)
        else:
            yield from self._reasons_for_a_change(write, parent)

    def _reasons_for_an_event(self, about: ObjectKey) -> Iterator[_Reasons]:
        yield _Reasons(self.writes(about), REST_SECONDS)
        if about.resource != PODS:
            yield _Reasons(self._of_pods(about, *self.relations.selected(about)), REST_SECONDS)

    def _reasons_for_routing(self, write: Write, owner: ObjectKey | None) -> Iterator[_Reasons]:
        if owner:
            yield _Reasons(self.writes(owner, _REACH_A_SLICE.get(owner.resource, _is_not_status)), REST_SECONDS)
        if _moves_backends(write):
            yield _Reasons(self._of_pods(*self.relations.selected(write.key)), REST_SECONDS)

    def _reasons_for_status(self, write: Write) -> Iterator[_Reasons]:
        key, shape = write.key, write.shape
        if not is_kubernetes(write):
            yield _Reasons(self.writes(key, _is_a_request), REST_SECONDS)
        elif key.resource != PODS:
            yield _Reasons(self.writes(key, _is_not_status), SCALING_SECONDS)
        elif not _tells_of_a_crash(shape):
            yield _Reasons(self.writes(key, asks_for_something), AFTERMATH_SECONDS)
        if key.resource != PODS and (not shape.paths or work.counts_pods(key.resource, shape.paths)):
            yield _Reasons(self._of_pods(key), REST_SECONDS)

    def _reasons_for_a_change(self, write: Write, owner: ObjectKey | None) -> Iterator[_Reasons]:
        key, shape = write.key, write.shape
        asks = asks_for_something(shape)
        if owner and asks:
            is_slow = owner.resource in _ROLL_OUT_SLOWLY
            yield _Reasons(self.writes(owner, asks_for_something), AFTERMATH_SECONDS if is_slow else SCALING_SECONDS)
        elif owner:
            yield _Reasons(self.writes(owner, _is_not_status), REST_SECONDS)
        if any(map(in_pod_template, shape.paths)):
            for configuration in self._configuration(key):
                yield _Reasons(self.writes(configuration, asks_for_something), REST_SECONDS)
        if is_kubernetes(write) and (key.resource == PODS or not asks):
            yield from self._reasons_in_its_own_life(write)

    def _reasons_in_its_own_life(self, write: Write) -> Iterator[_Reasons]:
        """A pod is bound because it was created, and removed because it was told to go."""
        earlier = [one for one in self.writes(write.key, asks_for_something) if one.serial < write.serial]
        goes = write.shape.action == "delete" or DELETION in write.shape.paths
        if goes:
            yield _Reasons([one for one in earlier[-1:] if DELETION in one.shape.paths], AFTERMATH_SECONDS)
        elif write.shape.action == "update":
            yield _Reasons(earlier, SCALING_SECONDS)

    def _trigger_among(self, reasons: _Reasons, write: Write) -> Write | None:
        trigger = _latest_before(reasons.writes, write)
        if not trigger:
            return None
        lag_seconds = write.time - trigger.time
        if is_kubernetes(write):
            return trigger if lag_seconds <= reasons.within_seconds and self._is_finite(trigger, write) else None
        is_prompt = lag_seconds <= _prompt_seconds(reasons.writes)
        return trigger if is_prompt and self._answers_reliably(write, trigger.key, reasons.writes) else None

    def _is_finite(self, trigger: Write, write: Write) -> bool:
        """A pod goes through each stage once. One that keeps repeating a write is not answering its creation."""
        if write.key.resource != PODS or trigger.key != write.key:
            return True
        alike = [one for one in self.writes(write.key) if one.shape == write.shape and one.serial > trigger.serial]
        next_life = next((one for one in self.writes(write.key, asks_for_something) if one.serial > write.serial), None)
        return sum(not next_life or one.serial < next_life.serial for one in alike) <= ANSWERS

    def _answers_reliably(self, write: Write, asked_on: ObjectKey, reasons: Sequence[Write]) -> bool:
        """Whether writes like this one come only as answers, and come to a good part of those that could ask."""
        question = (write.key, write.shape, asked_on)
        if question not in self._reliable:
            since = without_gaps(reasons)[0].time - SKEW_SECONDS
            alike = [one for one in self.writes(write.key) if one.shape == write.shape and one.time >= since]
            self._reliable[question] = _are_answers(alike or [write], reasons)
        return self._reliable[question]


def without_gaps(writes: Sequence[Write]) -> list[Write]:
    """The latest of these writes, from where none is missing. Only the last few of each shape are kept."""
    horizon = _horizon(writes)
    return [write for write in writes if write.time >= horizon]


def _horizon(writes: Sequence[Write]) -> float:
    kept = Counter((write.key, write.shape) for write in writes)
    oldest = {(write.key, write.shape): write.time for write in reversed(writes)}
    return max((oldest[kind] for kind, count in kept.items() if count >= WRITES_A_SHAPE), default=0)


def bursts(writes: Sequence[Write]) -> list[float]:
    """When each burst began. The longest pause is left out, since the loop may have stood still once."""
    times = [write.time for write in writes]
    pauses = sorted(rhythm.gaps(times))
    between_bursts = pauses[-2] if len(pauses) > 2 else max(pauses, default=0)
    least = min(rhythm.ROUND_SHARE * between_bursts, FAST_SECONDS)
    return [*times[:1], *(later for earlier, later in pairwise(times) if later - earlier > least)]


def _latest_before(writes: Sequence[Write], write: Write) -> Write | None:
    """One that came just after it will do only if it is to another resource, and none came just before."""
    place = bisect_right(writes, (write.time, write.serial - 1), key=attrgetter("time", "serial"))
    before = writes[place - 1] if place else None
    after = writes[place] if place < len(writes) else None
    if before and write.time - before.time <= SKEW_SECONDS:
        return before
    if after and after.key.resource != write.key.resource and after.time - write.time <= SKEW_SECONDS:
        return after
    return before


def _prompt_seconds(reasons: Sequence[Write]) -> float:
    pauses = rhythm.gaps(bursts(without_gaps(reasons)))
    if not pauses:
        return REST_SECONDS
    return min(max(PROMPT_SHARE * median(pauses), SKEW_SECONDS), REST_SECONDS)


def _are_answers(writes: Sequence[Write], reasons: Sequence[Write]) -> bool:
    prompt_seconds = _prompt_seconds(reasons)
    triggers = [(write, _latest_before(reasons, write)) for write in writes]
    answered = [trigger for write, trigger in triggers if trigger and write.time - trigger.time <= prompt_seconds]
    if len(answered) < RELIABLE_SHARE * len(writes):
        return False
    meanwhile = [reason for reason in reasons if reason.time >= answered[0].time]
    if len(writes) == 1 and writes[0].shape.action != "update":
        return True  # a name that is new each time has no other writes to go by
    rounds_answered = len({trigger.serial for trigger in answered})
    return ANSWERED_SHARE * len(bursts(meanwhile)) <= rounds_answered and len(writes) <= ANSWERS * rounds_answered


class Relations:
    """One moment's view. Its indexes are made when they are first needed, so that a write costs nothing."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence

    def parent(self, key: ObjectKey) -> ObjectKey | None:
        """The nearest owner that has been written, or what an Event, an IPAddress or an Endpoints stands for."""
        history = self._evidence.history.get(key)
        if history and history.about:
            return history.about
        if key.resource == ENDPOINTS and not (history and history.owner):
            return _service_of(key)
        owners = self._evidence.owner_chain(key)[1:]
        return next(filter(self._evidence.history.get, owners), None)

    def descendants(self, key: ObjectKey) -> list[ObjectKey]:
        return _reachable([key], lambda one: self._children.get(one, ()))[1:]

    def selected(self, key: ObjectKey) -> list[ObjectKey]:
        """The workloads, and the pods that have none, to which a Service, an Endpoints or a slice leads."""
        route = self._evidence.routing.routes.get(key)
        service = _service_of(key) if key.resource == ENDPOINTS else route and route.service
        return list(self._backends.get(service, ())) if service else []

    def configuration(self, workload: ObjectKey) -> list[ObjectKey]:
        """The ConfigMaps and Secrets that a workload's pods read, or that another object's spec names."""
        document = self._evidence.document(workload)
        references = _references_in(document.get("spec") if document else None)
        return list(dict.fromkeys(ObjectKey(resource, workload.namespace, name) for resource, name in references))

    def reached_from(self, keys: Iterable[ObjectKey]) -> list[ObjectKey]:
        """These objects, their owners, all that those own, and the routing to their pods."""
        owners = [owner for key in keys for owner in self._evidence.owner_chain(key)]
        return _reachable(owners, lambda one: (*self._children.get(one, ()), *self._routing.get(one, ())))

    @cached_property
    def _children(self) -> dict[ObjectKey, list[ObjectKey]]:
        """The newest first, since those are in the latest round."""
        children = defaultdict(list)
        for history in reversed(self._evidence.history.by_key.values()):
            if history.owner or history.about or history.key.resource == ENDPOINTS:
                children[self.parent(history.key) or self._top(history.key)].append(history.key)
        return children

    @cached_property
    def _backends(self) -> dict[ObjectKey, dict[ObjectKey, None]]:
        """By Service, for those whose slices have been written. Pods come and go, so their workloads stand for them."""
        backends: defaultdict[ObjectKey, dict[ObjectKey, None]] = defaultdict(dict)
        routing = self._evidence.routing
        for key, route in routing.routes.items():
            if key.resource != SLICES or route.mirrors or not self._evidence.history.get(key):
                continue
            present = [ObjectKey(PODS, key.namespace, one.pod) for one in route.backends.values() if one.pod]
            pods = [*routing.followed_pods(key)[:READ_BACKENDS], *present[:READ_BACKENDS]]
            backends[route.service] |= dict.fromkeys(map(self._top, pods))
        return backends

    @cached_property
    def _routing(self) -> dict[ObjectKey, list[ObjectKey]]:
        """The Services of each workload, and the slices of each Service."""
        routing = defaultdict(list)
        for service, workloads in self._backends.items():
            for workload in workloads:
                routing[workload].append(service)
        for key, route in self._evidence.routing.routes.items():
            if key.resource == SLICES and self._evidence.history.get(key):
                routing[route.service].append(key)
        return routing

    def _top(self, key: ObjectKey) -> ObjectKey:
        return self._evidence.owner_chain(key)[-1]


def _service_of(endpoints: ObjectKey) -> ObjectKey:
    return ObjectKey(SERVICES, endpoints.namespace, endpoints.name)


def _reachable(starts: Iterable[ObjectKey], neighbours: Callable[[ObjectKey], Iterable[ObjectKey]]) -> list[ObjectKey]:
    """The nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for key in found:
        for neighbour in neighbours(key):
            if neighbour not in seen and len(found) < MAX_RELATED:
                seen.add(neighbour)
                found.append(neighbour)
    return found


def _references_in(tree: Any) -> Iterator[tuple[str, str]]:
    if isinstance(tree, list):
        for item in tree:
            yield from _references_in(item)
    elif isinstance(tree, dict):
        for field, part in tree.items():
            if field in CONFIGURATION_REFERENCES and isinstance(part, dict):
                yield CONFIGURATION_REFERENCES[field], str(part.get("name") or part.get("secretName"))
            elif field == "secretName":
                yield SECRETS, str(part)
            else:
                yield from _references_in(part)
