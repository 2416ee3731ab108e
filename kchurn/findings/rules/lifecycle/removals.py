"""Why objects that are made again and again go each time. Kubernetes does not record who deletes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from kchurn.findings import fixes, naming, rhythm
from kchurn.findings.rule import Fix, Result
from kchurn.findings.thresholds import BURST_SECONDS, REST_SECONDS, RESTLESS_SECONDS
from kchurn.model.changes import Shape, Writer
from kchurn.model.managers import is_built_in, is_shared
from kchurn.model.resources import IP_ADDRESSES, PODS, ObjectKey
from kchurn.model.wording import every, listing
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.lifecycles import LifeEvent

READ_DELETES = 5  # the latest, to learn why they go

FIND_THE_DELETER = (
    "Find what deletes them: Kubernetes does not record it, but an audit log does. Usual causes are two "
    "controllers that disagree about whether the object should exist, a descheduler or an eviction that the "
    "scheduler then undoes, and a controller that replaces what it should update."
)
_ITS_CONTROLLER = (
    "Read the log of {creator}, which makes them. A controller replaces an object that it does not know as its own, or "
    "that differs from what it wants: it must accept what a webhook or a default adds, and update where it can. "
    "{suspects}If it does not delete them, an audit log names what does, such as a GitOps tool that prunes all that "
    "has its label."
)
_UNWANTED = (
    "Each goes as soon as it is made. Read the log of {creator}: one of its steps may create what another cleans up, "
    "or takes for wrong. The two must agree. If it does not delete them, an audit log names what does, such as a "
    "GitOps tool that prunes all that has its label."
)
_MAY_BE_PRUNED = (
    "They have the label {label} and no owner. If its value is the name of an Argo CD Application, Argo CD prunes "
    "them, since they are not in Git: {creator} must not copy that label, or Argo CD must track by annotation "
    "(application.resourceTrackingMethod in argocd-cm). If not: "
)
_ASKS_IN_VAIN = (
    "The API server takes an address for each request to create a Service, and frees it if the request fails, as "
    "when the Service exists. The client should create only what is absent. An audit log names it."
)
_OWNER_IS_GOING = (
    "The garbage collector removes all that {owner} owns. The creator must stop reconciling an owner that has a "
    "deletionTimestamp. Until it does, stop the creator, or delete the owner again with --cascade=background."
)
_OWNER_IS_MISSING = (
    "The garbage collector removes what has no owner, and there is no {owner}. An owner must be in the same "
    "namespace. The creator must put the object beside its owner, or leave out the ownerReference."
)
_TOLD_OF_IT = (
    "Look first at {names}, whose Events about them came as they went. If it evicts them, exempt this workload or "
    "change its policy, since the replacement is no better placed."
)
_NEVER_READY = (
    "Find why they do not get ready: their status and Events say. Whatever waits for them may time out and start "
    "again with a new one: give it longer, or have it keep waiting for the same one. If they would get ready in time: "
)
_EXPIRES = (
    "Take ttlSecondsAfterFinished out of the manifest or the chart, so that the finished one stays. Or have the "
    "creator remember that it has run."
)


def explained(evidence: Evidence, result: Result, owners: Sequence[ObjectKey], events: Sequence[LifeEvent]) -> Result:
    """Where the deletes are the cause, and the creates only answer them."""
    if events[-1].key.resource == IP_ADDRESSES:
        return _blamed_on_requests(evidence, result, events)
    documents = ((owner, evidence.document(owner)) for owner in owners)
    if dying := next((owner for owner, found in documents if found and found.text("deletionTimestamp")), None):
        advice = _OWNER_IS_GOING.format(owner=evidence.describe(dying))
        return replace(result, cause=dying, remark="they go because their owner is being deleted", advice=advice)
    if owners and _never_existed(evidence, owners[0]):
        advice = _OWNER_IS_MISSING.format(owner=evidence.describe(owners[0]))
        return replace(result, remark="they go because their owner does not exist", advice=advice)
    if all(event.facts and event.facts.expires and event.facts.finished for event in _latest_deletes(events)):
        return replace(result, remark="each finishes, and ttlSecondsAfterFinished removes it", advice=_EXPIRES)
    if _go_while_waiting(events):
        result = replace(result, remark="each goes before it is ready", advice=_NEVER_READY + result.advice)
    creators = [event.writer for event in events if event.created]
    if events[-1].key.resource == PODS and all(is_built_in(creator.manager) for creator in creators):
        return _blamed_on_removers(evidence, result, owners, events)
    if label := _label_to_prune_by(events):
        # One sync prunes objects of every kind. Only its namespace tells a creator from others of its name.
        namespace = events[-1].key.namespace if is_shared(creators[-1].manager or "") else None
        return replace(result, cause=(label, creators[-1].name, namespace))
    return result


def _lives_seconds(events: Sequence[LifeEvent]) -> list[float]:
    """Of the latest to go, where their creation was seen."""
    lives = []
    for delete in _latest_deletes(events):
        creates = [one.time for one in events if one.created and one.key == delete.key and one.time <= delete.time]
        lives += [delete.time - time for time in creates[-1:]]
    return lives


def _go_while_waiting(events: Sequence[LifeEvent]) -> bool:
    """What goes at once has had no time to get ready."""
    were_waiting = all(event.facts and event.facts.is_waiting for event in _latest_deletes(events))
    return were_waiting and all(seconds >= REST_SECONDS for seconds in _lives_seconds(events))


def where_to_look(evidence: Evidence, events: Sequence[LifeEvent]) -> str:
    """Advice where nothing says why they go. Their creator may be replacing its own objects."""
    if not (creator := _sole_controller(events)):
        return FIND_THE_DELETER
    label = _label_to_prune_by(events)
    pruning = _MAY_BE_PRUNED.format(label=label, creator=creator) if label else ""
    suspects = fixes.mutators(evidence, events[-1].key.resource, events[-1].key.namespace)
    if max(_lives_seconds(events), default=REST_SECONDS) < RESTLESS_SECONDS and not suspects:
        return pruning + _UNWANTED.format(creator=creator)
    return pruning + _ITS_CONTROLLER.format(creator=creator, suspects=suspects)


def _sole_controller(events: Sequence[LifeEvent]) -> Writer | None:
    """Their creator, if it is a controller and nobody else is known to delete them."""
    creator = next(event.writer for event in reversed(events) if event.created)
    deleters = {event.writer.name for event in _latest_deletes(events)}
    is_a_controller = creator.name and not is_built_in(creator.manager) and not fixes.renders_manifests(creator)
    return creator if is_a_controller and deleters <= {None, creator.name} else None


def _label_to_prune_by(events: Sequence[LifeEvent]) -> str:
    """Argo CD prunes what has its label and is not in Git, unless that has an owner."""
    latest = events[-1]
    return latest.facts.tracking_label if latest.facts and not latest.owner and _sole_controller(events) else ""


def _blamed_on_requests(evidence: Evidence, result: Result, events: Sequence[LifeEvent]) -> Result:
    """Addresses that are taken for a Service which is never stored. Any others are traced back to their Services."""
    histories = (evidence.history.get(event.key) for event in events)
    services = Counter(history.about for history in histories if history and history.about)
    if not services:
        return result
    [(service, writes)] = services.most_common(1)
    stored = evidence.history.get(service)
    if stored and stored.count("create") + stored.count("delete") > writes / 2:
        return result
    pace = every(rhythm.mean_interval([event.time for event in events if event.created]))
    return replace(
        result,
        actors=(),
        writers=(),
        summary=f"keeps asking to create {evidence.describe(service)}, so an IPAddress is taken and freed {pace}",
        summary_end=None,
        remark="",
        advice=_ASKS_IN_VAIN,
    )


def _latest_deletes(events: Sequence[LifeEvent]) -> list[LifeEvent]:
    return [event for event in events if not event.created][-READ_DELETES:]


def _never_existed(evidence: Evidence, owner: ObjectKey) -> bool:
    """For as long as we have watched all of its kind."""
    is_watched = evidence.knows_all(owner.resource)
    is_selected = not evidence.started.target
    return is_watched and is_selected and not (evidence.versions.get(owner) or evidence.history.get(owner))


def _blamed_on_removers(
    evidence: Evidence, result: Result, owners: Sequence[ObjectKey], events: Sequence[LifeEvent]
) -> Result:
    removers = naming.known_writers(_removers(evidence, events))
    whose = f" of {evidence.describe(owners[-1])}" if owners else ""
    pace = every(rhythm.mean_interval([event.time for event in events if event.created]))
    return replace(
        result,
        actors=naming.actors(removers),
        writers=naming.writer_names(removers),
        summary=f"removes one Pod{whose} {pace}, with no rollout, and Kubernetes replaces it",
        summary_end=None,
        remark=f"they go with the reason {reason}" if (reason := result.evidence.get("reason")) else "",
        more_advice=None if removers else partial(_who_told_of_it, evidence, events),
    )


def _who_told_of_it(evidence: Evidence, events: Sequence[LifeEvent]) -> Fix:
    """A program that evicts a pod usually says so in an Event."""
    pods = {event.key for event in _latest_deletes(events)}
    writers = [
        shape.writer
        for history in evidence.history.by_key.values()
        if history.about in pods and _is_as_it_goes(evidence, history.about, history.last)
        for shape in history.shapes
        if shape.writer.manager and not is_built_in(shape.writer.manager)
    ]
    names = naming.writer_names(writers)
    return Fix(_TOLD_OF_IT.format(names=listing(names)) if names else "")


def _is_as_it_goes(evidence: Evidence, pod: ObjectKey, time: float) -> bool:
    history = evidence.history.get(pod)
    told_to_go = (kept.first for shape, kept in (history.shapes.items() if history else ()) if _removes(shape))
    return any(abs(time - first) <= BURST_SECONDS for first in told_to_go)


def _removes(shape: Shape) -> bool:
    return shape.action == "delete" or ("metadata", "deletionTimestamp") in shape.paths


def _removers(evidence: Evidence, events: Sequence[LifeEvent]) -> Iterator[Writer]:
    """Those who told the latest pods to go. A kubelet only finishes that."""
    for event in _latest_deletes(events):
        history = evidence.history.get(event.key)
        for shape in history.shapes if history else ():
            if _removes(shape) and not is_built_in(shape.writer.manager):
                yield shape.writer
