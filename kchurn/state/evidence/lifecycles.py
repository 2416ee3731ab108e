"""Things that come and go, where no single object is hot: creates and deletes in groups, and Events by their source."""

import re
import zlib
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Struct

from kchurn.kube.catalogue import Catalogue
from kchurn.kube.documents import Document, maps, seconds_of
from kchurn.model.bounded import Bounded
from kchurn.model.changes import Change, Writer
from kchurn.model.resources import JOBS, NODES, PODS, ObjectKey, stem
from kchurn.state.evidence.owners import TEMPLATE_HASH_LABEL

_REVISION_LABELS = ("controller-revision-hash", TEMPLATE_HASH_LABEL)
_TRACKING_LABELS = ("argocd.argoproj.io/instance", "app.kubernetes.io/instance")
_IMAGE = re.compile(rb'"image": ?"([^"]*)"')
_CONTENT_SECTIONS = ("spec", "data", "binaryData", "rules", "webhooks")
_ENDED = re.compile(r"Succeeded|Successful|Completed?|Finished|Done|Failed|Cancell?ed", re.IGNORECASE)
_END_TIMES = ("completionTime", "completionTimestamp", "finishedAt", "endTime", "readyToUse")
_MACHINE_FIELDS = ("nodeName", "nodeRef")  # in the status of what stands for a node

MAX_CREATORS = 1000
MAX_BATCH_RUNNERS = 2000
MAX_LIFE_EVENTS = 100_000  # in all groups of siblings
LEAST_GROUP_EVENTS = 10  # a smaller group counts as this many, which bounds the number of groups
LIFE_EVENT_BYTES = 500
LIFE_EVENTS_A_GROUP = 120
LIFE_EVENTS_A_NAME = 24
MAX_NAMES = 4000

_SiblingsKey = tuple[str, ObjectKey, str]  # a resource, an owner or name stem, and a revision

MAX_SOURCES = 1000
EVENTS_A_SOURCE = 200
UNKNOWN_REASON = "unknown"


class LifeFacts(NamedTuple):
    """Of one object, at one end of its life."""

    revision: str  # of a workload's pod template
    content: int  # a checksum, equal for an object and its twin
    runs_once: bool  # a Job, or a pod that is not restarted when it ends
    node: str  # that a pod is bound to
    is_machine: bool  # a Node, or what an autoscaler keeps for one
    finished: bool
    is_waiting: bool  # it says that it is pending, or not ready
    expires: bool  # it is deleted some time after it has finished
    conditions: tuple[tuple[str, str, float | None], ...]  # that are true: type, reason and since when
    reason: str  # for which a pod was told to stop
    tracking_label: str  # the name of a label by which Argo CD may take it for a part of an Application


def read_life_facts(resource: str, document: Document) -> LifeFacts:
    status = document.mapping("status")
    spec = document.mapping("spec") if resource == PODS else {}
    revision = "".join(document.labels.get(label, "") for label in _REVISION_LABELS) if resource == PODS else ""
    conditions = tuple(
        (
            str(condition.get("type")),
            str(condition.get("reason") or ""),
            seconds_of(condition.get("lastTransitionTime")),
        )
        for condition in maps(status.get("conditions"))
        if condition.get("status") == "True"
    )
    disruptions = [reason for kind, reason, _ in conditions if kind == "DisruptionTarget"]
    return LifeFacts(
        revision=revision,
        content=_checksum(resource, document, revision),
        runs_once=resource in JOBS or spec.get("restartPolicy") in ("Never", "OnFailure"),
        node=str(spec.get("nodeName") or ""),
        is_machine=resource == NODES or any(name in status for name in _MACHINE_FIELDS),
        finished=is_finished(status),
        is_waiting=_is_waiting(status, is_going=bool(document.text("deletionTimestamp"))),
        expires=b'"ttlSecondsAfterFinished"' in bytes(document.sections.get("spec", b"")),
        conditions=() if resource == PODS else conditions,
        reason=str(next(iter(disruptions), None) or status.get("reason") or ""),
        tracking_label=next((label for label in _TRACKING_LABELS if label in document.labels), ""),
    )


def is_finished(status: dict[str, Any]) -> bool:
    """Whether a status says that its object's work is over, well or badly."""
    states = [status.get("phase"), status.get("state")]
    for condition in maps(status.get("conditions")):
        # Tekton and Knative report a failure as Succeeded=False. Any other false condition has not come about.
        has_failed = condition.get("type") == "Succeeded" and condition.get("status") == "False"
        if condition.get("status") == "True" or has_failed:
            states.append(condition.get("type"))
    has_ended = any(isinstance(state, str) and _ENDED.fullmatch(state) for state in states)
    return has_ended or any(status.get(name) for name in _END_TIMES)


def _is_waiting(status: dict[str, Any], *, is_going: bool) -> bool:
    """What has been told to go may have stopped being ready for that reason, so only its phase can tell."""
    conditions = () if is_going else maps(status.get("conditions"))
    is_unready = any(one.get("type") == "Ready" and one.get("status") != "True" for one in conditions)
    return is_unready or "Pending" in (status.get("phase"), status.get("state"))


def _checksum(resource: str, document: Document, revision: str) -> int:
    """The server puts random names into pods and Jobs, so only their revision and images are compared."""
    if resource == PODS or resource in JOBS:
        parts = [revision.encode(), *_IMAGE.findall(bytes(document.sections.get("spec", b"")))]
    else:
        parts = [bytes(document.sections.get(name, b"")) for name in _CONTENT_SECTIONS]
    return zlib.crc32(b"\0".join(parts))


class LifeEvent(Struct, frozen=True, gc=False):
    """One create or delete."""

    time: float
    key: ObjectKey
    created: bool
    writer: Writer
    owner: ObjectKey | None
    facts: LifeFacts | None  # None in a log without bodies
    stem: str  # of its name


@dataclass(eq=False, kw_only=True)
class Lifecycle:
    """The creates and deletes of some objects of one resource."""

    resource: str
    first: float
    events: deque[LifeEvent] = field(default_factory=lambda: deque(maxlen=LIFE_EVENTS_A_GROUP))
    created: int = 0
    deleted: int = 0
    created_bytes: int = 0

    @property
    def creates(self) -> list[LifeEvent]:
        return [event for event in self.events if event.created]

    @property
    def net(self) -> int:
        return self.created - self.deleted


@dataclass(eq=False, kw_only=True)
class Siblings(Lifecycle):
    """Objects with one owner, or with none and one name stem. Pods also share a revision."""

    owner: ObjectKey | None
    stem: ObjectKey


@dataclass(eq=False, kw_only=True)
class Creations(Lifecycle):
    """All that one client creates of a resource, whatever their names and owners."""

    creator: str | None


class Lifecycles:
    """Each create and delete, filed under its name, its siblings and its creator."""

    def __init__(self, budget_bytes: int) -> None:
        max_events = min(MAX_LIFE_EVENTS, budget_bytes // LIFE_EVENT_BYTES)
        self._siblings: Bounded[_SiblingsKey, Siblings] = Bounded(max_events, _events_held)
        self._creations: Bounded[tuple[str, str | None], Creations] = Bounded(MAX_CREATORS)
        self._batch_runners: Bounded[tuple[str | None, str | None], float] = Bounded(MAX_BATCH_RUNNERS)
        self._names: Bounded[ObjectKey, deque[LifeEvent]] = Bounded(min(MAX_NAMES, max_events // LIFE_EVENTS_A_NAME))
        self._creators: dict[str, set[str | None]] = {}  # by resource
        self.swept_resources: dict[str, float] = {}  # when each last had a deletecollection

    def last_of_name(self, key: ObjectKey) -> list[LifeEvent]:
        """The last few creates and deletes under one name, from its first delete on."""
        return list(self._names.get(key, ()))

    def last_batch_by(self, creator: str | None, namespace: str | None) -> float | None:
        """When a client last created a Job or a run-once pod in a namespace."""
        return self._batch_runners.get((creator, namespace))

    def add(self, change: Change, document: Document | None, creator: str | None) -> list[Lifecycle]:
        """Returns the groups that changed. For a delete, `creator` is who created the object, if that was seen."""
        key = change.key
        facts = read_life_facts(key.resource, document) if document else None
        event = LifeEvent(
            time=change.time,
            key=key,
            created=change.shape.action == "create",
            writer=change.shape.writer,
            owner=change.owner,
            facts=facts,
            stem=stem(key.name),
        )
        if event.created and facts and facts.runs_once:
            self._batch_runners.put((event.writer.name, key.namespace), event.time)
        if not event.created or key in self._names:  # only a name that was deleted can come back
            self._names.use(key, lambda: deque(maxlen=LIFE_EVENTS_A_NAME)).append(event)
        siblings_key, siblings = self._take_siblings(event, document)
        groups: list[Lifecycle] = [siblings]
        if creations := self._creations_for(event, document, creator):
            groups.append(creations)
        for group in groups:
            group.events.append(event)
            if event.created:
                group.created += 1
                group.created_bytes += change.size_bytes
            else:
                group.deleted += 1
        self._siblings.put(siblings_key, siblings)
        return groups

    def _take_siblings(self, event: LifeEvent, document: Document | None) -> tuple[_SiblingsKey, Siblings]:
        """Takes the group out of the store, which weighs it again once it has grown."""
        key = event.key
        prefix = document.text("generateName").rstrip("-.") if document else ""
        named = ObjectKey(key.resource, key.namespace, f"{stem(prefix) if prefix else event.stem}-*")
        # A rollout deletes one revision and creates another: two groups, neither with any turnover.
        revision = event.facts.revision if event.facts else ""
        siblings_key = (key.resource, event.owner or named, revision)
        siblings = self._siblings.pop(siblings_key)
        return siblings_key, siblings or Siblings(
            resource=key.resource, first=event.time, owner=event.owner, stem=named
        )

    def _creations_for(self, event: LifeEvent, document: Document | None, creator: str | None) -> Creations | None:
        resource = event.key.resource
        if event.created:
            name = event.writer.name
            if (resource, name) not in self._creations:
                known = self._creators.get(resource, set())
                self._creators[resource] = {name, *(one for one in known if (resource, one) in self._creations)}
            return self._creations.use(
                (resource, name), lambda: Creations(resource=resource, first=event.time, creator=name)
            )
        if creator:
            return self._creations.get((resource, creator))
        return self._likely_creations(resource, document)

    def _likely_creations(self, resource: str, document: Document | None) -> Creations | None:
        """For the delete of an object that is older than the run. In doubt it counts against the largest pile."""
        groups = [self._creations.get((resource, name)) for name in self._creators.get(resource, ())]
        candidates = [group for group in groups if group]
        if document and document.entries:
            managers = {entry.manager for entry in document.entries}
            candidates = [group for group in candidates if _manager_of(group) in managers]
        return max(candidates, key=lambda group: (group.net, group.creator or ""), default=None)


def _events_held(_: _SiblingsKey, siblings: Siblings) -> int:
    return max(len(siblings.events), LEAST_GROUP_EVENTS)


def _manager_of(creations: Creations) -> str | None:
    return next((event.writer.manager for event in reversed(creations.events) if event.created), creations.creator)


class EmittedEvent(Struct, frozen=True, gc=False):
    """One write of an Event."""

    time: float
    key: ObjectKey
    about: ObjectKey
    is_warning: bool
    manager: str | None


@dataclass(eq=False)
class EventSource:
    """One component's Events of one reason."""

    component: str
    reason: str
    first: float
    recent: deque[EmittedEvent] = field(default_factory=lambda: deque(maxlen=EVENTS_A_SOURCE))
    count: int = 0
    size_bytes: int = 0


def involved_object(catalogue: Catalogue, event: Document) -> ObjectKey | None:
    reference = event.mapping("involvedObject") or event.mapping("regarding")
    if not reference.get("name"):
        return None
    return catalogue.key_of(
        str(reference.get("apiVersion") or ""),
        str(reference.get("kind") or ""),
        str(reference.get("namespace") or "") or None,
        str(reference["name"]),
    )


class EventSources:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._sources: Bounded[tuple[str, str], EventSource] = Bounded(MAX_SOURCES)

    def add(self, change: Change, document: Document | None) -> EventSource:
        writer = change.shape.writer
        component = writer.name or "an unknown source"
        reason = UNKNOWN_REASON
        about = change.key
        is_warning = False
        if document:
            component = document.string("source", "component") or document.string("reportingComponent") or component
            reason = document.string("reason") or reason
            about = involved_object(self._catalogue, document) or about
            is_warning = document.string("type") == "Warning"
        source = self._sources.use((component, reason), lambda: EventSource(component, reason, change.time))
        source.recent.append(
            EmittedEvent(time=change.time, key=change.key, about=about, is_warning=is_warning, manager=writer.name)
        )
        source.count += 1
        source.size_bytes += change.size_bytes
        return source
