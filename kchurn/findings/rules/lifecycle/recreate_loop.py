"""Objects are deleted and made again, under one name or one owner."""

import re
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from statistics import median

from kchurn.findings import cost, fixes, naming, rhythm, values
from kchurn.findings.field_groups import ObjectWrites
from kchurn.findings.rule import Pattern, Result, Rule, Rules
from kchurn.findings.rules.lifecycle import removals
from kchurn.findings.thresholds import (
    AFTERMATH_SECONDS,
    BURST_SECONDS,
    LOOP_REPEATS,
    LOOP_SECONDS,
    REPEATS,
    REST_SECONDS,
    SURE_REPEATS,
    TIMER_SECONDS,
    TURNOVER_SECONDS,
)
from kchurn.model.changes import Writer
from kchurn.model.findings import FindingCost, Needs, Progress
from kchurn.model.resources import JOBS, NODES, PODS, ObjectKey
from kchurn.model.wording import every
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.lifecycles import LifeEvent, LifeFacts, Siblings

TURNOVER = 9  # creates among siblings; fewer will do if they are slow and steady, or say why
WANTED_BACK_SECONDS = 10  # what returns this soon is wanted by a controller, and is no new piece of work
REPLACED_SECONDS = 3  # a create this close to a delete takes its place
BATCH_SECONDS = 1800  # a client that made a run-once pod this lately is making Secrets and volumes for such pods
HISTORY_GAPS = 1.5  # what outlives this many gaps between creates, and goes as a new one comes, is kept history

_NEW_EACH_PASS = (
    "The creator probably makes a new one on every pass, and then prunes an old one. Find what it takes to have "
    "changed."
)
_WHAT_DECIDES = "If each of them stands for a separate piece of work, nothing is wrong. If not: "

_STALE = re.compile(r"Drift|Outdated|OutOfDate|Stale", re.IGNORECASE)
_MACHINES = re.compile(r"nodes|nodeclaims\..*|\w*machines\..*")
_DISRUPTION = ("status", "conditions", (("type", "DisruptionTarget"),), "reason")
_NODE_IS_GOING = ("DeletionByTaintManager", "DeletionByPodGC", "TerminationByKubelet")


def check_name(evidence: Evidence, subject: ObjectWrites) -> Result | None:
    events = evidence.lifecycles.last_of_name(subject.key)
    creates = [event for event in events if event.created]
    if len(creates) < LOOP_REPEATS or _follows_its_owner(evidence, subject, events) or _come_with_releases(creates):
        return None
    times = [event.time for event in creates]
    if not _is_a_loop(events, times):
        return None
    creators = naming.known_writers(event.writer for event in creates)
    deleters = naming.known_writers(event.writer for event in events if not event.created)
    size_bytes = subject.writes[-1].size_bytes if subject.writes else 0
    result = Result(
        cause=_cause(subject.key.resource, evidence.owner_chain(subject.key)[1:], creators),
        subject=subject.key,
        cost=_cost(subject.key.resource, times, size_bytes),
        progress="loop",
        actors=naming.actors(creators),
        summary="creates ",
        summary_end=f" anew {every(rhythm.mean_interval(times))}",
        remark=f"{naming.who_does(naming.actors(deleters), 'deletes')} it" if deleters else "",
        advice=removals.where_to_look(evidence, events),
        evidence={"creates": subject.history.count("create"), "per_minute": round(rhythm.per_minute(times), 2)},
        writers=naming.writer_names(creators + deleters),
        first=subject.history.first,
        last=times[-1],
        lasts_seconds=rhythm.lasts(times),
    )
    return removals.explained(evidence, result, evidence.owner_chain(subject.key)[1:], events)


def _follows_its_owner(evidence: Evidence, subject: ObjectWrites, events: Sequence[LifeEvent]) -> bool:
    """A StatefulSet's pods keep their names through rollouts, scaling and drains, and so does what they own."""
    owner = subject.history.owner
    if owner and owner.resource in (PODS, NODES):
        return True
    wanted = evidence.owners.wanted_pods(owner)
    if wanted and wanted.resized_at and wanted.resized_at >= events[0].time - BURST_SECONDS:
        return True
    if subject.key.resource != PODS:
        return False
    if len({event.facts.content for event in events if event.facts}) > 2:
        return True
    return 2 * sum(_was_displaced(evidence, event) for event in events if not event.created) > len(events) / 2


def _come_with_releases(creates: Sequence[LifeEvent]) -> bool:
    """Helm makes its hooks again at each upgrade. Any deploy tool replaces a Job to give it a new image."""
    creator = creates[-1].writer
    images = {event.facts.content for event in creates if event.facts and event.facts.runs_once}
    return fixes.is_helm(creator) or (fixes.renders_manifests(creator) and len(images) > SURE_REPEATS)


def _is_a_loop(events: Sequence[LifeEvent], times: Sequence[float]) -> bool:
    absences = [later.time - earlier.time for earlier, later in pairwise(events) if later.created]
    is_wanted_back = median(absences) < WANTED_BACK_SECONDS
    is_fast = rhythm.mean_interval(times) < LOOP_SECONDS
    keeps_time = rhythm.is_periodic(times)
    if any(event.facts and event.facts.runs_once for event in events):  # it may be a slot for one task after another
        return (is_wanted_back or is_fast) and (keeps_time or (is_wanted_back and is_fast))
    return is_fast or (is_wanted_back and keeps_time)


def check_siblings(evidence: Evidence, group: Siblings) -> Result | None:
    if min(group.created, group.deleted) < REPEATS:
        return None
    events = _since_resize(evidence, group)
    creates = [event for event in events if event.created]
    deletes = [event for event in events if not event.created]
    names = list(dict.fromkeys(event.key for event in reversed(creates)))
    turns = sum(earlier.created != later.created for earlier, later in pairwise(events))
    reuses_names = len(creates) >= 2 * len(names)  # which check_name reports
    if turns < REPEATS or 2 * len(deletes) < len(creates) or reuses_names:
        return None
    times = [event.time for event in creates]
    reason = _usual_reason(evidence, deletes)
    rounds = rhythm.rounds(times)
    says_why = reason and group.resource != PODS  # any drain evicts pods
    is_slow_and_steady = rhythm.mean_interval(rounds) > LOOP_SECONDS and (says_why or rhythm.is_periodic(rounds))
    if len(creates) < (REPEATS if is_slow_and_steady else TURNOVER):
        return None
    progress = _progress_of(evidence, group, events)
    result = _siblings_result(evidence, group, events, progress=progress, reason=reason)
    is_noteworthy = progress == "unclear" and rhythm.mean_interval(times) < TURNOVER_SECONDS
    return result if not result.is_harmless or is_noteworthy else None


def _since_resize(evidence: Evidence, group: Siblings) -> list[LifeEvent]:
    wanted = evidence.owners.wanted_pods(group.owner)
    if not wanted or not wanted.resized_at:
        return list(group.events)
    return [event for event in group.events if event.time > wanted.resized_at + BURST_SECONDS]


def _siblings_result(
    evidence: Evidence, group: Siblings, events: Sequence[LifeEvent], *, progress: Progress, reason: str
) -> Result:
    creates = [event for event in events if event.created]
    times = [event.time for event in creates]
    creators = naming.known_writers(event.writer for event in creates)
    owners = evidence.owners.chain(group.owner) if group.owner else []
    place = f"of {evidence.describe(owners[-1])}" if owners else f"named {group.stem}"
    kind = evidence.catalogue.kind(group.resource)
    does = f"replaces one {kind} {place} {every(rhythm.mean_interval(times))}, with no rollout"
    remark, advice = _explanation(evidence, group, events, reason)
    if release := fixes.helm_release_of(creates[-1].key):
        does = f"upgrades Helm release {group.stem.namespace}/{release} {every(rhythm.mean_interval(times))}"
        remark, advice = "", fixes.ENDLESS_UPGRADES
    result = Result(
        cause=_cause(group.resource, owners, creators),
        subject=group.owner or group.stem,
        cost=_cost(group.resource, times, group.created_bytes / group.created),
        progress=progress,
        actors=naming.actors(creators),
        summary=does,
        remark=remark,
        advice=advice if progress == "loop" else _WHAT_DECIDES + advice,
        evidence={
            "creates": group.created,
            "deletes": group.deleted,
            "per_minute": round(rhythm.per_minute(times), 2),
            "reason": reason or None,
        },
        objects=[*reversed(owners), *dict.fromkeys(event.key for event in reversed(creates))],
        writers=naming.writer_names([*creators, *(event.writer for event in events if not event.created)]),
        first=group.first,
        last=events[-1].time,
        lasts_seconds=rhythm.lasts(times),
    )
    result = removals.explained(evidence, result, owners, events)
    return result if progress == "loop" else result.may_be_finite(rhythm.settles(times))


def _explanation(evidence: Evidence, group: Siblings, events: Sequence[LifeEvent], reason: str) -> tuple[str, str]:
    """A remark and advice. Whichever comes first, the delete or the create, is the cause of the other."""
    if reason:
        return f"they go with the reason {reason}", removals.FIND_THE_DELETER
    if group.resource != PODS and _creates_come_first(events):
        return "each new one is followed by a delete", _NEW_EACH_PASS
    return "something may keep removing them", removals.where_to_look(evidence, events)


def _creates_come_first(events: Sequence[LifeEvent]) -> bool:
    after_creates = [later.time - earlier.time for earlier, later in pairwise(events) if earlier.created]
    after_deletes = [later.time - earlier.time for earlier, later in pairwise(events) if not earlier.created]
    return median(after_creates) < median(after_deletes)


def _keeps_a_history(events: Sequence[LifeEvent], lives: Sequence[float]) -> bool:
    """Whether each new one pushes out the oldest of several. A controller that upgrades on every pass still loops."""
    creates = [event for event in events if event.created]
    if fixes.helm_release_of(creates[-1].key):
        return fixes.is_helm(creates[-1].writer)
    interval = rhythm.mean_interval([event.time for event in creates])
    outlive_others = all(seconds > HISTORY_GAPS * interval for seconds in lives)
    return interval >= TIMER_SECONDS and outlive_others and _creates_come_first(events)


def _cause(resource: str, owners: Sequence[ObjectKey], creators: Sequence[Writer]) -> Hashable:
    """Each workload's pods are a cause of their own. For anything else, one program under many owners is one."""
    if owners and resource == PODS:
        return resource, owners[-1]
    return resource, (*(owner.resource for owner in owners[:1]), *naming.writer_names(creators[:1]))


def _cost(resource: str, times: Sequence[float], size_bytes: float) -> FindingCost:
    per_minute = rhythm.per_minute(times)
    restarts = per_minute if resource == PODS else None
    # Each is one create and one delete.
    return cost.of_writes(per_minute=2 * per_minute, size_bytes=size_bytes, pod_restarts_per_minute=restarts)


def _progress_of(evidence: Evidence, group: Siblings, events: Sequence[LifeEvent]) -> Progress:
    creates = [event for event in events if event.created]
    deletes = [event for event in events if not event.created]
    endings = [event.facts for event in deletes if event.facts]
    if _MACHINES.fullmatch(group.resource) or any(facts.is_machine for facts in endings):
        return "loop" if _never_up_to_date(creates, deletes) else "work"
    is_of_a_job = group.owner is not None and group.owner.resource in JOBS
    if is_of_a_job or (not endings and group.resource in (PODS, *JOBS)):  # without bodies, any might be a Job's
        return "work"
    lives = _life_spans(creates, deletes)
    is_short_lived = bool(lives) and median(lives) < REST_SECONDS
    if group.resource == PODS and not _most(facts.runs_once for facts in endings):
        return _of_service_pods(evidence, creates, deletes)
    if _keeps_a_history(events, lives):
        return "work"
    if is_short_lived and not _most(facts.finished for facts in endings):
        return "loop"
    if _most(facts.finished or facts.runs_once for facts in endings) or _serves_a_batch(evidence, creates[-1]):
        return "work"
    is_paired = _most(_has_a_delete_beside(event, deletes) for event in creates)
    keeps_time = rhythm.is_periodic(rhythm.rounds([event.time for event in creates]))
    if is_paired and (keeps_time or _are_twins(events)):
        return "loop"
    return "unclear"


def _usual_reason(evidence: Evidence, deletes: Sequence[LifeEvent]) -> str:
    """Why the objects themselves say that they were removed, if most of the latest say the same."""
    latest = deletes[-removals.READ_DELETES :]
    reasons = [_reason(event.facts) or _disruption(evidence, event.key) for event in latest if event.facts]
    usual = max(sorted(set(reasons)), key=reasons.count, default="")
    return usual if 2 * reasons.count(usual) > len(reasons) else ""


def _was_displaced(evidence: Evidence, delete: LifeEvent) -> bool:
    """Whether a pod went because its node was drained or removed."""
    if not delete.facts:
        return False
    if delete.facts.reason in _NODE_IS_GOING:
        return True
    node = evidence.history.get(ObjectKey(NODES, None, delete.facts.node))
    for shape, kept in node.shapes.items() if node else ():
        closes = shape.action == "delete" or any(
            path[:2] in (("spec", "unschedulable"), ("spec", "taints"), ("metadata", "deletionTimestamp"))
            for path in shape.paths
        )
        if closes and abs(kept.last - delete.time) < AFTERMATH_SECONDS:
            return True
    return False


def _most(answers: Iterable[bool]) -> bool:
    listed = list(answers)
    return 2 * sum(listed) > len(listed)


def _reason(facts: LifeFacts) -> str:
    return facts.reason or next((kind for kind, _, _ in facts.conditions if _STALE.search(kind)), "")


def _disruption(evidence: Evidence, pod: ObjectKey) -> str:
    """The reason that a pod gave at any time for being told to stop. Its last status may have lost it."""
    history = evidence.history.get(pod)
    if not history or not any(_DISRUPTION in shape.paths for shape in history.shapes):
        return ""
    edits = (edit for write in history.stored_writes() for edit in write.edits)
    return next((values.text(edit.new) for edit in edits if edit.path == _DISRUPTION and edit.new), "")


def _life_spans(creates: Sequence[LifeEvent], deletes: Sequence[LifeEvent]) -> list[float]:
    """Of those whose creation and deletion were both seen."""
    created_at = {event.key: event.time for event in creates}
    spans = [event.time - created_at[event.key] for event in deletes if event.key in created_at]
    return [seconds for seconds in spans if seconds >= 0]


def _of_service_pods(evidence: Evidence, creates: Sequence[LifeEvent], deletes: Sequence[LifeEvent]) -> Progress:
    """A pod that should run for ever has no work to finish, whatever its exit code."""
    unprovoked = [event for event in deletes if not _was_displaced(evidence, event)]
    if 2 * len(unprovoked) < len(deletes):
        return "work"
    return "loop" if len(_life_spans(creates, unprovoked)) >= SURE_REPEATS else "unclear"


def _never_up_to_date(creates: Sequence[LifeEvent], deletes: Sequence[LifeEvent]) -> bool:
    """Machines are replaced all the time. It is a loop if they go as out of date, and new ones are no better."""
    stale = [event for event in deletes if event.facts and _STALE.search(_reason(event.facts))]
    if len(_life_spans(creates, stale)) >= SURE_REPEATS:
        return True
    if len(stale) < REPEATS or not _are_twins([*creates, *stale]):
        return False
    # A real change makes them all out of date at once. These are found so one after another.
    marked = [
        since
        for event in stale
        for kind, _, since in (event.facts.conditions if event.facts else ())
        if since and _STALE.search(kind)
    ]
    return bool(marked) and 2 * (max(marked) - min(marked)) >= stale[-1].time - stale[0].time


def _serves_a_batch(evidence: Evidence, create: LifeEvent) -> bool:
    last_batch = evidence.lifecycles.last_batch_by(create.writer.name, create.key.namespace)
    return last_batch is not None and create.time - last_batch < BATCH_SECONDS


def _has_a_delete_beside(create: LifeEvent, deletes: Sequence[LifeEvent]) -> bool:
    return any(abs(delete.time - create.time) < REPLACED_SECONDS for delete in deletes)


def _are_twins(events: Sequence[LifeEvent]) -> bool:
    return len({event.facts.content for event in events if event.facts}) == 1


PATTERN = Pattern(
    name="recreate-loop",
    means="objects are deleted and made again",
    fix="remove the reason for which they go",
    about="group",
    needs=Needs(events=TURNOVER),
)
RULES: Rules = [
    Rule(
        pattern=PATTERN,
        looks_at=ObjectWrites,
        check=check_name,
    ),
    Rule(pattern=PATTERN, looks_at=Siblings, check=check_siblings),
]
