"""A count of objects only rises: under a workload, by one creator, or already far too high.

Where they are CertificateSigningRequests, it says in which state they wait.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kchurn.findings import cost, fixes, naming, rhythm
from kchurn.findings.rule import Cluster, Fix, Pattern, Result, Rule, Rules, withdrawal
from kchurn.findings.thresholds import (
    BURST_SECONDS,
    FAST_SECONDS,
    LASTING_SECONDS,
    LOOP_REPEATS,
    MANUAL_SECONDS,
    MANY_EVENTS,
    MANY_OBJECTS,
    REPEATS,
)
from kchurn.findings.trend import keeps_growing
from kchurn.kube.documents import Document, maps
from kchurn.model.findings import FindingCost, Needs, Progress
from kchurn.model.managers import is_built_in
from kchurn.model.paths import in_pod_template
from kchurn.model.requests import NAME_NOT_LOGGED
from kchurn.model.resources import (
    DAEMONSETS,
    DEPLOYMENTS,
    EVENTS,
    JOBS,
    NODES,
    PODS,
    REPLICASETS,
    REPLICATION_CONTROLLERS,
    STATEFULSETS,
    ObjectKey,
    all_of,
)
from kchurn.model.wording import count, every, size
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.lifecycles import Creations, Lifecycle, LifeEvent, Siblings, is_finished

NAMED_CREATES = 30  # creates that are needed where people may have chosen the names
NAMED_SECONDS = 30  # for how long those must go on, which is longer than an installation takes
SURGE_PODS = 5  # a workload may have this many, or half again, more than it wants
REVISIONS_IN_USE = 2  # a Deployment or a Helm release may have this many beyond its history limit
LONGEST_HISTORY = 100  # a higher `revisionHistoryLimit` is no limit
_DEFAULT_HISTORY = 10
_SAMPLED = 20  # of the newest, to see how they end
MENTIONED = 100  # a rise that may be healthy is info from this many objects
DANGEROUS_OBJECTS = 1000  # a pile of this many is a warning, and critical under a workload
DANGEROUS_BYTES = 10_000_000  # a pile this large is a warning
FINISHED_FACTOR = 5  # finished work may pile up this much further before it is a danger
LEAKED = 100_000  # this many objects of one resource are a warning, rising or not
LEAKED_PODS_OR_EVENTS = 300_000  # the same for pods or Events: twice the pods that Kubernetes supports

_WORKLOADS = (REPLICASETS, STATEFULSETS, DAEMONSETS, REPLICATION_CONTROLLERS, *JOBS)
# One of these comes with each new node, pod or Service.
_COMPANIONS = re.compile(
    r"(nodes|persistentvolumes?(claims)?|endpoints|endpointslices|ipaddresses|csinodes|volumeattachments"
    r"|certificatesigningrequests|controllerrevisions|nodeclaims|\w*machines|ciliumidentities)(\..*)?"
)
_RANDOM_NAME = re.compile(r"[0-9a-f-]{8,}|(?=.*\d)[a-z0-9]{6,}")

_FAILED_PODS = (
    "`kubectl describe` on a failed pod says why: usually a node rejects or evicts it, for its requests or its limits. "
    "Correct that in its template."
)
_NEW_REPLICA_SETS = "Something keeps changing the pod template, or a webhook mutates each ReplicaSet: stop that."
_MUTATED = (
    "Its pod template does not change, so each ReplicaSet must be stored with a different one, and Kubernetes tries "
    "again. {suspects}Keep the webhook or admission policy off ReplicaSets, or put what it sets into the Deployment."
)
_REWRITTEN = (
    "They are named after {source}, which is rewritten as often. A client that replaces it whole wipes what "
    "Kubernetes added, which is then made again: it should patch only its own fields."
)
_WHAT_DECIDES = "If this is growth that will end, or something removes them later, nothing is wrong. If not: "

_SIGNING_REQUESTS = "certificatesigningrequests.certificates.k8s.io"

# By condition, the most final first.
_SIGNING_ADVICE = {
    "Failed": "Their signer, {signer}, cannot sign them: `kubectl describe csr` says why.",
    "Denied": "Their approver refuses them: `kubectl describe csr` says why.",
    "Approved": "Nothing signs for {signer}: start its signer, or give kube-controller-manager the key "
    "(`--cluster-signing-cert-file` and `--cluster-signing-key-file`).",
    "Pending": "Nothing approves requests for {signer}: run an approver, or allow their automatic approval.",
}


def check_workload(evidence: Evidence, group: Siblings) -> Result | None:
    """More pods than their workload wants, pods that all fail, or ever new ReplicaSets."""
    owner = group.owner
    if not owner or not _belongs_to_workload(group.resource, owner):
        return None
    creates = group.creates
    if not _only_rises(group, creates, MANY_EVENTS):
        return None
    times = [event.time for event in creates]
    if rhythm.mean_interval(times) > MANUAL_SECONDS and not rhythm.is_periodic(times):
        return None
    existing = max(evidence.owners.children(owner, group.resource), group.net)
    wanted = evidence.owners.wanted_pods(owner) if group.resource == PODS else None
    if wanted and existing <= wanted.pods + max(wanted.pods // 2, SURGE_PODS):
        return None
    failed = _failed(evidence, creates)
    owners = evidence.owners.chain(owner)
    advice = f"Scale {evidence.describe(owners[-1])} to zero, suspend it or delete it. {fixes.DELETE_IN_BATCHES}"
    if group.resource == REPLICASETS:
        if existing <= _history_limit(evidence, owner) + REVISIONS_IN_USE:
            return None
        remark = ""
        advice = f"{_NEW_REPLICA_SETS} {fixes.DELETE_IN_BATCHES}"
    elif failed >= MANY_EVENTS - 1:
        remark = f"{failed} of the last {len(creates[-_SAMPLED:])} failed{_usual_reason(evidence, creates)}"
        advice = f"{_FAILED_PODS} Until then: {advice}"
    elif wanted:
        remark = f"{wanted.pods} are wanted"
    else:
        return None
    is_mutated = group.resource == REPLICASETS and _keeps_its_template(evidence, owner, group.created)
    only_replaces = group.resource == PODS and all(is_built_in(event.writer.manager) for event in creates)
    verb = "makes Kubernetes create" if is_mutated or only_replaces else "creates"
    place = "" if only_replaces else f" for {evidence.describe(owner)}"
    result = _result(evidence, group, verb=verb, place=place, existing=existing, progress="loop")
    if only_replaces:
        result = replace(result, actors=[evidence.describe(owners[-1])], writers=())
    if is_mutated:
        result = replace(
            result, actors=["A mutating webhook probably"], writers=(), more_advice=partial(_mutators, evidence, owner)
        )
        advice = ""
    return replace(
        result,
        cause=(group.resource, owners[-1] if group.resource == PODS else tuple(result.writers[:1])),
        subject=owner,
        at_least="critical" if existing >= DANGEROUS_OBJECTS else "info",
        remark=remark,
        advice=advice,
        objects=[*owners, *(event.key for event in reversed(creates))],
    )


def _keeps_its_template(evidence: Evidence, deployment: ObjectKey, replica_sets: int) -> bool:
    """Whether it is watched, and too few of its writes can have brought a new pod template."""
    history = evidence.history.get(deployment)
    new_templates = sum(
        kept.count
        for shape, kept in (history.shapes.items() if history else ())
        if shape.action == "create" or shape.scope == "unseen" or any(map(in_pod_template, shape.paths))
    )
    return evidence.versions.get(deployment) is not None and 2 * new_templates < replica_sets


def _mutators(evidence: Evidence, deployment: ObjectKey) -> Fix:
    suspects = fixes.mutators(evidence, REPLICASETS, deployment.namespace)
    return Fix(f"{_MUTATED.format(suspects=suspects)} {fixes.DELETE_IN_BATCHES}")


def _history_limit(evidence: Evidence, deployment: ObjectKey) -> int:
    document = evidence.document(deployment)
    limit = document.get("spec", "revisionHistoryLimit") if document else None
    return min(limit, LONGEST_HISTORY) if isinstance(limit, int) else _DEFAULT_HISTORY


def _is_helms_history(group: Creations) -> bool:
    """Whether most are releases' revisions, and none has more than Helm keeps. A chart may have a Secret of its own."""
    kept: Counter[tuple[str | None, str]] = Counter()
    for event in group.events:
        if release := fixes.helm_release_of(event.key):
            kept[event.key.namespace, release] += 1 if event.created else -1
    are_revisions = 2 * kept.total() > sum(1 if event.created else -1 for event in group.events)
    return are_revisions and max(kept.values()) <= fixes.HELM_HISTORY + REVISIONS_IN_USE


def check_creator(evidence: Evidence, group: Creations) -> Result | None:
    if group.created < LOOP_REPEATS:
        return None
    if evidence.lifecycles.swept_resources.get(group.resource, 0) > group.first:
        return None  # a deletecollection removed an unknown number of them
    creates = group.creates
    if group.net < LOOP_REPEATS or not _only_rises(group, creates, LOOP_REPEATS):
        cause = (group.resource, (group.creator,) if group.creator else ())
        return withdrawal(cause, all_of(group.resource), evidence.now)
    of_workloads = sum(_belongs_to_workload(group.resource, event.owner) for event in creates if event.owner)
    if 2 * of_workloads > len(creates) or not _is_steady(group, creates) or _is_helms_history(group):
        return None
    stuck = _stuck_signing_requests(evidence, creates)
    progress = "loop" if stuck else _progress(evidence, group, creates)
    net_bytes = group.created_bytes * group.net / group.created
    allowance = FINISHED_FACTOR if progress == "work" else 1
    is_dangerous = group.net >= allowance * DANGEROUS_OBJECTS or net_bytes >= allowance * DANGEROUS_BYTES
    if progress != "loop" and group.net < MENTIONED and not is_dangerous:
        return None
    existing = sum(1 for _ in evidence.versions.of(group.resource, None)) if stuck else group.net
    only_answers = not stuck and all(event.writer.manager == "kube-controller-manager" for event in creates)
    verb = "makes Kubernetes create" if only_answers else "creates"
    result = _result(evidence, group, verb=verb, place=_place(evidence, creates), existing=existing, progress=progress)
    if only_answers:
        what_asks = partial(_what_asks, evidence, creates[-1].key, group.created)
        result = replace(result, actors=(), writers=(), more_advice=what_asks)
    if stuck:
        advice = f"{stuck.advice} {fixes.DELETE_IN_BATCHES}"
        result = replace(result, remark=f"they are {stuck.name}, and none is issued", advice=advice, snippet=None)
    if is_dangerous:
        return replace(result, at_least="warning")
    if group.resource == PODS and _failed(evidence, creates) >= MANY_EVENTS - 1:
        return replace(result, remark="they fail", advice=f"{_FAILED_PODS} {result.advice}")
    times = [event.time for event in creates]
    once_stopped = "it has stopped" if times[-1] - group.first > LASTING_SECONDS else None
    return result.may_be_finite(rhythm.settles(times), once_stopped=once_stopped)


def _what_asks(evidence: Evidence, newest: ObjectKey, creates: int) -> Fix:
    """An object that they are named after, and that is written as often."""
    for key, history in evidence.history.by_key.items():
        is_their_stem = key.namespace == newest.namespace and newest.name.startswith(f"{key.name}-")
        if is_their_stem and history.count("update") >= creates - 1:
            return Fix(_REWRITTEN.format(source=evidence.describe(key)))
    return Fix("")


def _belongs_to_workload(resource: str, owner: ObjectKey) -> bool:
    if resource == PODS:
        return owner.resource in _WORKLOADS
    return (resource, owner.resource) == (REPLICASETS, DEPLOYMENTS)


def _only_rises(group: Lifecycle, creates: Sequence[LifeEvent], least: int) -> bool:
    deletes = len(group.events) - len(creates)
    return len(creates) >= least and keeps_growing(len(creates) - deletes, steps=len(group.events))


def _has_a_made_up_name(event: LifeEvent) -> bool:
    """What has an owner was named by a controller."""
    name = event.key.name
    return name == NAME_NOT_LOGGED or name != event.stem or bool(event.owner or _RANDOM_NAME.fullmatch(name))


def _is_steady(group: Creations, creates: Sequence[LifeEvent]) -> bool:
    """Whether a machine is at it, and not people who install things now and then."""
    times = [event.time for event in creates]
    interval = rhythm.mean_interval(times)
    seconds = times[-1] - group.first
    if seconds < BURST_SECONDS:
        return False
    rounds = rhythm.rounds(times)
    keeps_slow_time = rhythm.mean_interval(rounds) > FAST_SECONDS and rhythm.is_periodic(rounds)
    if 2 * sum(map(_has_a_made_up_name, creates)) <= len(creates):
        has_lasted = group.net >= NAMED_CREATES and seconds >= NAMED_SECONDS and interval < FAST_SECONDS
        return has_lasted or (keeps_slow_time and len(rounds) >= MANY_EVENTS)
    if keeps_slow_time:
        return True
    are_alike = 2 * len({event.owner or event.stem for event in creates}) <= len(creates)
    return group.net >= MANY_EVENTS and interval < (MANUAL_SECONDS if are_alike else FAST_SECONDS)


def _statuses(evidence: Evidence, creates: Sequence[LifeEvent]) -> list[dict[str, object]]:
    documents = (evidence.document(event.key) for event in creates[-_SAMPLED:])
    return [document.mapping("status") for document in documents if document]


def _failed(evidence: Evidence, creates: Sequence[LifeEvent]) -> int:
    if creates[0].key.resource != PODS:
        return 0
    return sum(status.get("phase") == "Failed" for status in _statuses(evidence, creates))


def _usual_reason(evidence: Evidence, creates: Sequence[LifeEvent]) -> str:
    reasons = Counter(status.get("reason") for status in _statuses(evidence, creates))
    return "".join(f', with the reason "{reason}"' for reason, _ in reasons.most_common(1) if reason)


def _progress(evidence: Evidence, group: Creations, creates: Sequence[LifeEvent]) -> Progress:
    if _failed(evidence, creates) >= MANY_EVENTS - 1:
        return "loop"
    owners = {event.owner for event in creates if event.owner}
    if owners and all(owner.resource in (NODES, *JOBS) for owner in owners):
        return "work"
    if group.resource == PODS and owners and all(owner.resource == PODS for owner in owners):
        return "work"  # a driver's workers
    statuses = _statuses(evidence, creates)
    if any(map(is_finished, statuses)):  # the newest may still be running
        return "work"
    one_for_each_owner = 2 * len(owners) > len(creates)
    if one_for_each_owner or _COMPANIONS.fullmatch(group.resource) or _may_be_for_tasks(evidence, group, creates[-1]):
        return "unclear"
    return "loop"


def _may_be_for_tasks(evidence: Evidence, group: Creations, newest: LifeEvent) -> bool:
    """Whether these may be tasks that are still running, or what such tasks need."""
    is_pod_or_job = group.resource in (PODS, *JOBS)
    if not newest.facts:  # a log without bodies shows no owners, and the built-in controllers make much for them
        return is_pod_or_job or (group.creator or "").startswith("system:serviceaccount:kube-system:")
    if is_pod_or_job:
        return newest.facts.runs_once and not newest.owner
    return evidence.lifecycles.last_batch_by(group.creator, newest.key.namespace) is not None


def _place(evidence: Evidence, creates: Sequence[LifeEvent]) -> str:
    owners = {event.owner for event in creates}
    if len(owners) == 1 and (owner := owners.pop()):
        return f" for {evidence.describe(owner)}"
    namespaces = {event.key.namespace for event in creates}
    if len(namespaces) == 1 and (namespace := namespaces.pop()):
        return f" in {namespace}"
    return ""


def _result(
    evidence: Evidence, group: Lifecycle, *, verb: str = "creates", place: str, existing: int, progress: Progress
) -> Result:
    creates = group.creates
    times = [event.time for event in creates]
    per_minute = rhythm.per_minute(times)
    each_bytes = group.created_bytes / group.created
    creators = naming.known_writers([event.writer for event in creates])
    owners = list(dict.fromkeys(event.owner for event in reversed(creates) if event.owner))[:MANY_OBJECTS]
    pile = f"{existing:,} more so far" if existing == group.net else f"{existing:,} in all"
    if each_bytes:
        pile += f", {size(existing * each_bytes)}"
    advice = fixes.for_a_pile(creates[-1].key, creators)
    return Result(
        cause=(group.resource, tuple(naming.writer_names(creators[:1]))),
        subject=all_of(group.resource),
        cost=cost.of_writes(
            per_minute=per_minute,
            size_bytes=each_bytes,
            growth_bytes_per_minute=per_minute * each_bytes or None,
        ),
        progress=progress,
        actors=naming.actors(creators),
        summary=f"{verb} one {evidence.catalogue.kind(group.resource)}{place} "
        f"{every(rhythm.mean_interval(times))}, and the count only rises: {pile}",
        advice=advice if progress == "loop" else _WHAT_DECIDES + advice,
        evidence={
            "count": existing,
            "creates": group.created,
            "bytes": round(existing * each_bytes) or None,
            "per_minute": round(per_minute, 2),
        },
        objects=[*owners, *dict.fromkeys(event.key for event in reversed(creates))],
        resource=group.resource,
        writers=naming.writer_names(creators),
        first=group.first,
        last=times[-1],
        lasts_seconds=rhythm.lasts(times),
    )


def check_sizes(evidence: Evidence, _: Cluster) -> Iterator[Result]:
    for resource, objects in evidence.watches.sizes.items():
        if objects >= (LEAKED_PODS_OR_EVENTS if resource in (PODS, EVENTS) else LEAKED):
            yield Result(
                cause=resource,
                subject=all_of(resource),
                cost=FindingCost(),
                progress="unclear",
                at_least="warning",
                summary=f"The cluster holds {count(objects, 'object')} of {resource}: something may be leaking them",
                advice="Every full list of them costs the API server and etcd memory. Sample a few (kubectl get "
                "--chunk-size=100) to see who makes them, stop that, then delete them in batches.",
                evidence={"count": objects},
                objects=(),
                first=evidence.began,
                last=evidence.now,
            )


class Stuck(NamedTuple):
    name: str
    advice: str


def _stuck_signing_requests(evidence: Evidence, creates: Sequence[LifeEvent]) -> Stuck | None:
    """None if any has its certificate. The newest have not had time to."""
    if creates[-1].key.resource != _SIGNING_REQUESTS:
        return None
    waited = (evidence.document(event.key) for event in creates if creates[-1].time - event.time >= FAST_SECONDS)
    requests = [request for request in waited if request and request.mapping("spec")]
    if len(requests) < REPEATS or any(request.mapping("status").get("certificate") for request in requests):
        return None
    states = Counter((_state(request), request.mapping("spec").get("signerName")) for request in requests)
    [((state, signer), _)] = states.most_common(1)
    advice = _SIGNING_ADVICE[state].format(signer=f'"{signer}"')
    return Stuck(state.lower(), f"{advice} Until then their clients keep asking.")


def _state(request: Document) -> str:
    conditions = {condition.get("type") for condition in maps(request.mapping("status").get("conditions"))}
    return next((state for state in _SIGNING_ADVICE if state in conditions), "Pending")


PATTERN = Pattern(
    name="runaway",
    means="a count of objects only rises",
    fix="stop the creator, then delete in batches",
    about="group",
    needs=Needs(seconds=NAMED_SECONDS),
)
RULES: Rules = [
    Rule(pattern=PATTERN, looks_at=Siblings, check=check_workload),
    Rule(pattern=PATTERN, looks_at=Creations, check=check_creator),
    Rule(pattern=PATTERN, looks_at=Cluster, check=check_sizes),
]
