"""Resources, the names of their objects, and the spellings that kubectl takes for them."""

import difflib
import re
from collections.abc import Collection, Iterable

from msgspec import Struct

from kchurn.model.errors import WrongUsage

CONFIGMAPS = "configmaps"
CRDS = "customresourcedefinitions.apiextensions.k8s.io"
DAEMONSETS = "daemonsets.apps"
DEPLOYMENTS = "deployments.apps"
ENDPOINTS = "endpoints"
EVENTS = "events"
HPAS = "horizontalpodautoscalers.autoscaling"
IP_ADDRESSES = "ipaddresses.networking.k8s.io"
LEASES = "leases.coordination.k8s.io"
NODES = "nodes"
PODS = "pods"
REPLICASETS = "replicasets.apps"
REPLICATION_CONTROLLERS = "replicationcontrollers"
SECRETS = "secrets"
SERVICES = "services"
SLICES = "endpointslices.discovery.k8s.io"
STATEFULSETS = "statefulsets.apps"
JOBS = ("jobs.batch", "cronjobs.batch")
ROUTING = (SERVICES, ENDPOINTS, SLICES)

# These hold a connection open, and store nothing.
STREAMING_SUBRESOURCES = frozenset({"attach", "exec", "log", "portforward", "proxy"})

# Second names of one store: watching both would count each write twice.
ALIASES = {
    "events.events.k8s.io": EVENTS,
    "ingresses.extensions": "ingresses.networking.k8s.io",
    "projects.project.openshift.io": "namespaces",
}

# Calico's API server shows, under the first group, the custom resources that it keeps under the second.
_CALICO_FRONT = "projectcalico.org"
_CALICO_STORE = "crd.projectcalico.org"
_CALICO_PLURALS = {"ipamconfigurations": "ipamconfigs"}  # where the two differ

# For logs, which come without discovery. Each is a kind, then its short names.
_BUILT_IN = (
    "APIService,CertificateSigningRequest csr,ClusterRole,ClusterRoleBinding,ConfigMap cm,ControllerRevision,"
    "CronJob cj,CustomResourceDefinition crd crds,DaemonSet ds,Deployment deploy,EndpointSlice,Endpoints ep,Event ev,"
    "FlowSchema,HorizontalPodAutoscaler hpa,Ingress ing,Job,Lease,LimitRange limits,MutatingWebhookConfiguration,"
    "Namespace ns,NetworkPolicy netpol,Node no,PersistentVolume pv,PersistentVolumeClaim pvc,Pod po,"
    "PodDisruptionBudget pdb,PriorityClass pc,PriorityLevelConfiguration,ReplicaSet rs,ReplicationController rc,"
    "ResourceQuota quota,Role,RoleBinding,Secret,Service svc,ServiceAccount sa,StatefulSet sts,StorageClass sc,"
    "CSIDriver,CSINode,IPAddress ip,ServiceCIDR,VolumeAttachment,"
    "ValidatingWebhookConfiguration"
)

# A suffix that a machine chose: a number, five characters of generateName's alphabet, a hash or a UUID.
_SUFFIX = re.compile(
    r"[-.]([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|v?\d+|[bcdfghj-np-tv-xz2-9]{5,10}|(?=[a-z]*\d)[a-z0-9]{4,})$"
)


class Resource(Struct, frozen=True, omit_defaults=True):
    """A kind of object that the API server serves, at the version that kchurn reads."""

    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool
    short_names: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return resource_name(self.plural, self.group)

    def url(self, namespace: str | None) -> str:
        root = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        return f"{root}/namespaces/{namespace}/{self.plural}" if namespace else f"{root}/{self.plural}"

    def spellings(self) -> list[str]:
        """Every name that kubectl takes for it, in lower case."""
        names = [self.plural, self.kind.lower(), *self.short_names]
        if self.plural == self.kind.lower():  # a log does not give a custom resource's singular
            names += [self.plural[:-1], self.plural[:-2], self.plural[:-3] + "y"]
        endings = ["", f".{self.group}", f".{self.version}.{self.group}", f".{self.group.partition('.')[0]}"]
        aliases = [alias for alias, name in ALIASES.items() if name == self.name]
        return [name + ending for ending in endings for name in names] + aliases


class ObjectKey(Struct, frozen=True, gc=False, cache_hash=True):
    """One name that can be written to, across re-creations."""

    resource: str
    namespace: str | None
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def order(self) -> tuple[str, str, str]:
        return self.namespace or "", self.name, self.resource


def all_of(resource: str) -> ObjectKey:
    """Stands for a whole resource."""
    return ObjectKey(resource, None, "*")


def resource_name(plural: str, group: str | None) -> str:
    return f"{plural}.{group}" if group else plural


def unaliased(resource: str) -> str:
    """The name that kchurn uses for a resource, which may have two."""
    return ALIASES.get(resource, resource)


def flag_to_watch(resource: str) -> str:
    """The flag that has kchurn watch a resource which it left out."""
    return "--secrets metadata" if resource == SECRETS else f"-r {resource}"


def store_behind(resource: str) -> str | None:
    """The resource that holds this one's objects, if the cluster has it. Unlike an alias, it needs its own rights."""
    plural, _, group = resource.partition(".")
    if group != _CALICO_FRONT:
        return None
    return resource_name(_CALICO_PLURALS.get(plural, plural), _CALICO_STORE)


def is_excluded(resource: str, excluded: Collection[str]) -> bool:
    """`excluded` has full names, and `*.GROUP` for all the resources of an API group."""
    return resource in excluded or f"*.{resource.partition('.')[2]}" in excluded


def is_review(resource: str) -> bool:
    """Token and access reviews are questions, though they are sent as writes."""
    return "reviews." in resource and resource.partition(".")[2].startswith(("authentication.", "authorization."))


def plural_of(kind: str) -> str:
    name = kind.lower()
    if name == ENDPOINTS:
        return name
    if name.endswith("s"):
        return name + "es"
    if re.search("[^aeiou]y$", name):
        return name[:-1] + "ies"
    return name + "s"


def plural_kind(kind: str) -> str:
    """`Ingresses` or `NetworkPolicies`. A log gives a custom resource's plural in place of its kind."""
    return kind if kind.islower() else kind[:-1] + plural_of(kind)[len(kind) - 1 :]


_KNOWN = {plural_of(kind): (kind, tuple(short)) for kind, *short in map(str.split, _BUILT_IN.split(","))}


def assumed_resource(name: str, *, namespaced: bool = True) -> Resource:
    """What can be said of a resource from its name alone."""
    plural, _, group = name.partition(".")
    kind, short_names = _KNOWN.get(plural, (plural, ()))
    return Resource(group, "v1", plural, kind, namespaced, short_names)


def resolve(spelling: str, resources: Iterable[Resource]) -> Resource:
    """The resource that kubectl would take `spelling` for: the first that the server lists."""
    by_spelling: dict[str, Resource] = {}
    for resource in resources:
        for name in resource.spellings():
            by_spelling.setdefault(name, resource)
    if found := by_spelling.get(spelling.lower()):
        return found
    nearest = difflib.get_close_matches(spelling.lower(), by_spelling, n=1)
    hint = f"Did you mean {by_spelling[nearest[0]].name}?" if nearest else "`kubectl api-resources` lists the names."
    raise WrongUsage(f'no resource that can be watched is called "{spelling}". {hint}')


def stem(name: str) -> str:
    """A name less its random or numbered suffixes."""
    while (shorter := _SUFFIX.sub("", name)) != name and shorter:
        name = shorter
    return name
