"""Ranks the running workloads that may make a write. This gives candidates, and never proof."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from kchurn.model import managers
from kchurn.model.events import Grant, Workload
from kchurn.model.identities import Identity, account_user, repository_of
from kchurn.model.resources import (
    CONFIGMAPS,
    DAEMONSETS,
    DEPLOYMENTS,
    ENDPOINTS,
    EVENTS,
    HPAS,
    LEASES,
    NODES,
    PODS,
    REPLICASETS,
    REPLICATION_CONTROLLERS,
    SERVICES,
    SLICES,
    STATEFULSETS,
    ObjectKey,
)
from kchurn.model.wording import listing
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.owners import lock_holder
from kchurn.state.identities.survey import Access, Narrowness, Survey, allows, narrowness

SHORT_LIST = 3
SHOWN_FIELDS = 1  # of a built-in controller's
SHORTEST_NAME = 4  # a shorter one is part of too many others
MAX_VALUES = 2000  # of an object, that are searched for pods

# Rights weigh 2 for each step of narrowness, so at most 6. What points to one workload outweighs any rights.
HOLDS_IT = 20
NAMES_POD = 10
NAMES_WORKLOAD = 8
SHARES_A_NAME = 5  # an application's objects share its name, whoever writes them
RIGHTS_STEP = 2
RUNS_SUCH_A_PROGRAM = 1  # where the name is one that many programs share

_NOT_IN_PODS = re.compile(r"kubelet|kube-scheduler|kube-apiserver|k3s.*|rke2.*")
_OFTEN_OUTSIDE = re.compile(r"kubectl.*|helm|[Tt]erraform|pulumi.*")
_MANAGED_BY = ("app.kubernetes.io/managed-by", "app.kubernetes.io/created-by", "endpointslice.kubernetes.io/managed-by")
_RIGHTS = {
    Narrowness.EVERYTHING: "anything",
    Narrowness.API_GROUP: "its whole API group",
    Narrowness.RESOURCE: "this resource",
    Narrowness.OBJECT: "this very object",
}


# Its controllers all share this manager name. Each goes by the name of its service account.
_BUILT_IN_MANAGER = "kube-controller-manager"

_VOLUMES = "persistentvolumes"
_CLAIMS = "persistentvolumeclaims"
_BINDER = "persistent-volume-binder"

# Where several controllers write one object. The first pattern that is found in the field's path decides.
_BY_FIELD = {
    NODES: {
        r"^status\.volumesAttached": "attachdetach-controller",
        r"^status\.conditions\[type=NetworkUnavailable": "route-controller",
        r"node\.alpha\.kubernetes\.io/ttl": "ttl-controller",
        r"^spec\.(taints|podCIDR)|^status\.conditions|^metadata\.labels": "node-controller",
    },
    _VOLUMES: {
        r"^metadata\.finalizers": "pv-protection-controller",
        r"^spec\.capacity": "expand-controller",
        r"^spec\.claimRef|^status\.|pv\.kubernetes\.io/": _BINDER,
    },
    _CLAIMS: {
        r"^metadata\.finalizers": "pvc-protection-controller",
        r"^metadata\.ownerReferences": "statefulset-controller",
        r"^status\.conditions|/storage-resizer": "expand-controller",
        r"^spec\.(volumeName|storageClassName)|^status\.|pv\.kubernetes\.io/|/storage-provisioner": _BINDER,
    },
    PODS: {
        r"^status\.conditions\[type=Ready\]": "node-controller",
        r"^status\.phase": "pod-garbage-collector",
        r"^status\.resourceClaimStatuses": "resource-claim-controller",
    },
    DEPLOYMENTS: {r"deployment\.kubernetes\.io/revision": "deployment-controller"},
    SERVICES: {r"^status\.loadBalancer|^metadata\.finalizers": "service-controller"},
    CONFIGMAPS: {r"ca\.crt": "root-ca-cert-publisher", r"jws-kubeconfig-": "bootstrap-signer"},
}
_BY_OWNER = {
    REPLICASETS: "replicaset-controller",
    DEPLOYMENTS: "deployment-controller",
    STATEFULSETS: "statefulset-controller",
    DAEMONSETS: "daemon-set-controller",
    REPLICATION_CONTROLLERS: "replication-controller",
    "jobs.batch": "job-controller",
    "cronjobs.batch": "cronjob-controller",
}
_BY_STATUS = _BY_OWNER | {
    HPAS: "horizontal-pod-autoscaler",
    "poddisruptionbudgets.policy": "disruption-controller",
    "resourcequotas": "resourcequota-controller",
}
_BY_RESOURCE = {
    ENDPOINTS: "endpoint-controller",
    "namespaces": "namespace-controller",
    "volumeattachments.storage.k8s.io": "attachdetach-controller",
    "certificatesigningrequests.certificates.k8s.io": "certificate-controller",
}
_OF_SLICES = {SERVICES: "endpointslice-controller", ENDPOINTS: "endpointslicemirroring-controller"}
_MADE_BY_OWNER = (PODS, REPLICASETS, "jobs.batch", "controllerrevisions.apps")


class Write(NamedTuple):
    """One manager's like writes to one object."""

    key: ObjectKey
    verbs: tuple[str, ...]
    subresource: str | None
    manager: str | None
    fields: tuple[str, ...] = ()


class _Clue(NamedTuple):
    weight: int
    words: str


class _Candidate(NamedTuple):
    score: int
    user: str
    workload: Workload
    clues: list[_Clue]  # the last is its rights

    @property
    def has_real_clue(self) -> bool:
        *others, rights = self.clues
        names_the_object = rights.weight == RIGHTS_STEP * Narrowness.OBJECT
        return names_the_object or any(clue.weight > RUNS_SUCH_A_PROGRAM for clue in others)


class _Mentions(NamedTuple):
    """What an object says of whoever looks after it."""

    pod: str  # a Lease's holder, or an Event's reporting instance
    owners: list[ObjectKey]
    managed_by: list[str]
    names: dict[str, str]  # its own, its owners' and its labels' values, each with what it is
    values: set[str]


def candidates(write: Write, survey: Survey, evidence: Evidence) -> list[Identity]:
    manager = write.manager or ""
    if manager == _BUILT_IN_MANAGER:
        return _built_in(write, evidence)
    if _NOT_IN_PODS.fullmatch(manager):
        return []
    access = survey.access(write.key.resource, write.key.namespace)
    if not access:
        return []
    mentions = _mentions(write.key, evidence)
    found = []
    for user, rights in _permitted(write, access).items():
        for workload in access.workloads.get(user, ()):
            clues = [*_clues(manager, user, workload, mentions)]
            if workload.key.namespace == write.key.namespace:
                clues += _neighbours_clues(workload, mentions, evidence)
            if clues or not _OFTEN_OUTSIDE.fullmatch(manager):
                clues.append(rights)
                found.append(_Candidate(sum(clue.weight for clue in clues), user, workload, clues))
    found = [one for one in found if one.has_real_clue] or [one for one in found if len(one.clues) > 1] or found
    found.sort(key=lambda one: (one.user, one.workload.key.order()))
    found.sort(key=lambda one: (-one.score, one.workload.key.namespace != write.key.namespace))
    return [_identity(one, found, partial=access.partial) for one in found[:SHORT_LIST]]


def is_no_workloads(manager: str) -> bool:
    """Whether a manager with no candidate is known to run outside the cluster's workloads."""
    return manager == _BUILT_IN_MANAGER or bool(_NOT_IN_PODS.fullmatch(manager) or _OFTEN_OUTSIDE.fullmatch(manager))


def _built_in(write: Write, evidence: Evidence) -> list[Identity]:
    key = write.key
    owner = next(iter(evidence.owner_chain(key)[1:]), None)
    usual = _controller_of_object(key, write.subresource, owner)
    fields: defaultdict[str, list[str]] = defaultdict(list)  # by controller
    for field in write.fields:
        if name := _controller_of_field(key.resource, field) or usual:
            fields[name].append(field)
    deeds = {name: f"writes {listing(its_fields, SHOWN_FIELDS)}" for name, its_fields in fields.items()}
    if usual and not deeds:
        deeds[usual] = "makes such writes"
    return [_controller(name, deed) for name, deed in deeds.items()][:SHORT_LIST]


def _controller(name: str, deed: str) -> Identity:
    why = f"this built-in controller {deed}"
    return Identity("inferred", account_user("kube-system", name), None, pods=[], images=[], why=why, fits_best=True)


def _permitted(write: Write, access: Access) -> dict[str, _Clue]:
    """Each running account that may make the write, with the narrowest of its rights."""
    permitted: dict[str, _Clue] = {}
    for grant in access.grants:
        if allows(grant.rule, write.key, write.verbs, write.subresource):
            clue = _rights(grant)
            for user in grant.users:
                permitted[user] = max(clue, permitted.get(user, clue))
    return permitted


def _rights(grant: Grant) -> _Clue:
    fit = narrowness(grant.rule)
    words = f"its role lets it write {_RIGHTS[fit]}"
    if grant.namespace:
        words += f" in {grant.namespace}"
    return _Clue(RIGHTS_STEP * fit, words)


def _mentions(key: ObjectKey, evidence: Evidence) -> _Mentions:
    owners = evidence.owner_chain(key)[1:]
    names = {owner.name: "owner" for owner in owners} | {key.name: "name"}
    document = evidence.document(key)
    if not document:
        return _Mentions("", owners, [], names, set())
    pod = ""
    if key.resource == LEASES:
        pod = lock_holder(document.string("spec", "holderIdentity"))
    elif key.resource == EVENTS:
        pod = document.string("reportingInstance")
    labels = document.labels
    managed_by = [labels[name] for name in _MANAGED_BY if name in labels]
    names = dict.fromkeys(labels.values(), "label") | names
    sections = [document.get(section) for section in document.sections if section != "metadata"]
    values = set(islice(_strings([document.mapping("metadata", "annotations"), *sections]), MAX_VALUES))
    return _Mentions(pod, owners, managed_by, names, values)


def _strings(tree: object) -> Iterator[str]:
    waiting = [tree]
    while waiting:
        part = waiting.pop()
        if isinstance(part, str):
            yield part
        elif isinstance(part, dict | list):
            waiting += part.values() if isinstance(part, dict) else part


def _clues(manager: str, user: str, workload: Workload, mentions: _Mentions) -> Iterator[_Clue]:
    if _names_pod(mentions.pod, workload):
        yield _Clue(HOLDS_IT, "the object names its pod")
    images = (repository_of(image).rpartition("/")[2] for image in workload.images)
    names = [workload.key.name, user.rpartition(":")[2], *images, *workload.programs]
    if managers.is_shared(manager):
        if manager in names:
            yield _Clue(RUNS_SUCH_A_PROGRAM, f"it runs a program called {manager}")
    elif _is_among(manager, names):
        yield _Clue(NAMES_WORKLOAD, f"its name, image or command is like {manager}")
    if workload.key in mentions.owners:
        yield _Clue(NAMES_WORKLOAD, "it owns the object")
    elif any(_is_among(label, names) for label in mentions.managed_by):
        yield _Clue(RIGHTS_STEP, "the object's labels name it")


def _neighbours_clues(workload: Workload, mentions: _Mentions, evidence: Evidence) -> Iterator[_Clue]:
    """For a workload in the object's namespace, where a name or a pod's name means only one thing."""
    documents = (evidence.document(ObjectKey(PODS, workload.key.namespace, pod)) for pod in workload.pods)
    addresses = {document.string("status", "podIP") for document in documents if document} - {""}
    if not mentions.values.isdisjoint(workload.pods):
        yield _Clue(NAMES_POD, "the object names its pod")
    elif not mentions.values.isdisjoint(addresses):
        yield _Clue(NAMES_POD, "the object has its pod's address")
    own = workload.key.name
    like = [what for name, what in mentions.names.items() if name == own or name.startswith(f"{own}-")]
    if like and workload.key not in mentions.owners:
        yield _Clue(SHARES_A_NAME + (own in mentions.names), f"the object's {like[-1]} is like its name")


def _names_pod(text: str, workload: Workload) -> bool:
    """An Event's reporter may put its own name before the pod's."""
    pods: Sequence[str] = workload.pods
    if workload.key.resource == DEPLOYMENTS:  # only some of its pods are known, and the rest differ in their last part
        text = text.rpartition("-")[0]
        pods = [pod.rpartition("-")[0] for pod in pods]
    return bool(text) and any(text == pod or text.endswith(f"-{pod}") for pod in pods)


def _is_among(name: str, names: list[str]) -> bool:
    """`PrometheusOperator` is among `prometheus-operator`."""
    return len(name) >= SHORTEST_NAME and any(_letters(name) in _letters(other) for other in names)


def _letters(name: str) -> str:
    return re.sub("[-_.]", "", name.lower())


def _identity(candidate: _Candidate, everyone: list[_Candidate], *, partial: bool) -> Identity:
    """It gives the strongest clue alone, so that a candidate reads in one line."""
    why = max(candidate.clues).words
    equals = sum(other.score == candidate.score for other in everyone)
    if equals > 1:
        why += f"; {equals:,} fit equally"
    if partial:
        why += "; some accounts were left out"
    workload = candidate.workload
    fits_best = candidate.has_real_clue and candidate.score == everyone[0].score
    pods, images = list(workload.pods), list(workload.images)
    return Identity("inferred", candidate.user, workload.key, pods, images, why, fits_best)


def _controller_of_field(resource: str, field: str) -> str | None:
    for pattern, name in _BY_FIELD.get(resource, {}).items():
        if re.search(pattern, field):
            return name
    return None


def _controller_of_object(key: ObjectKey, subresource: str | None, owner: ObjectKey | None) -> str | None:
    """Whatever the field. None where that is not enough to tell."""
    if subresource == "scale":
        return _BY_STATUS[HPAS]
    if key.resource in _BY_RESOURCE:
        return _BY_RESOURCE[key.resource]
    if subresource == "status":
        return _BY_STATUS.get(key.resource)
    if owner and key.resource == SLICES:
        return _OF_SLICES.get(owner.resource)
    if owner and key.resource in _MADE_BY_OWNER:
        return _BY_OWNER.get(owner.resource)
    return None
