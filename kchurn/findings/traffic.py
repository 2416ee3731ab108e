"""What the rules about requests look at, and the results that they give: on a resource from metrics, or on a client."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kchurn.findings.rhythm import lasts_between_scrapes
from kchurn.findings.rule import Result
from kchurn.findings.thresholds import MANY_EVENTS
from kchurn.model.findings import FindingCost, Progress
from kchurn.model.requests import UPDATE_VERBS
from kchurn.model.resources import ObjectKey, all_of
from kchurn.model.wording import program_of, short_user
from kchurn.state.evidence.clients import ClientRequests, Span, Target
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.server_metrics import Interval

WASTED_PER_SECOND = 2  # requests that do nothing, on one resource, before they are a finding

UPDATES = (*UPDATE_VERBS, "apply")  # metrics count a server-side apply apart from other patches
WRITES = (*UPDATES, "create", "delete", "deletecollection")

STREAMED_LISTS_ADVICE = (
    "Each is a watch that begins with every object (`sendInitialEvents`), as when an informer starts. The client "
    "should keep one informer running, or resume its watch from the last resourceVersion."
)
_FETCH_AUDIT_LOG = {
    "EKS": "On EKS, turn on the control plane's audit logging and fetch the last 15 minutes with `aws logs "
    "filter-log-events --log-group-name /aws/eks/CLUSTER/cluster --log-stream-name-prefix kube-apiserver-audit "
    "--start-time $(( ($(date +%s) - 900) * 1000 )) --output json`",
    "GKE": "On GKE, turn on Data Access audit logs for reads and fetch them with `gcloud logging read "
    '\'protoPayload.serviceName="k8s.io" AND resource.labels.cluster_name="CLUSTER" AND '
    'resource.labels.location="LOCATION"\' --freshness 15m --format json`',
    "AKS": "On AKS, send the `kube-audit` category (`kube-audit-admin` has no reads) to a workspace or a storage "
    "account in the cluster's diagnostic settings, and export it as JSON",
    "OpenShift": "On OpenShift, fetch it with `oc adm node-logs --role=master --path=kube-apiserver/audit.log`",
}
_FETCH_OWN_AUDIT_LOG = (
    "On a self-managed cluster, start kube-apiserver with `--audit-policy-file` (level Metadata is enough) and "
    "`--audit-log-path`, and copy that file from each control plane node"
)


@dataclass(frozen=True)
class ResourceTraffic:
    """The requests of all clients together."""

    resource: str
    interval: Interval
    requests: Counter[tuple[str, int]]  # by verb and code

    def count(self, verbs: Sequence[str], *codes: int) -> int:
        """With no codes, whatever the answer."""
        return sum(n for (verb, code), n in self.requests.items() if verb in verbs and (not codes or code in codes))

    def per_second(self, requests: int) -> float:
        return round(requests / self.interval.seconds, 2) if requests >= MANY_EVENTS else 0


def is_own(sender: ClientRequests) -> bool:
    """Whether it is kchurn, or the API server asking itself. Neither is blamed for reads or for crowding others.

    Rules about wasted writes do not ask this: two versions of the server can fight over a FlowSchema.
    """
    return sender.client.user == "system:apiserver" or sender.client.is_kchurn


def is_unwatchable(resource: str) -> bool:
    return resource.endswith("metrics.k8s.io")


def selects(evidence: Evidence, resource: str) -> bool:
    started = evidence.started
    return resource not in started.excluded and (not started.named or resource in started.named)


def traffic_by_resource(evidence: Evidence, interval: Interval) -> list[ResourceTraffic]:
    """For each selected resource that had any."""
    by_resource: defaultdict[str, Counter[tuple[str, int]]] = defaultdict(Counter)
    for resource in interval.stored_writes:
        by_resource[resource] = Counter()
    for (resource, verb, code), count in interval.requests.items():
        by_resource[resource][verb, code] += count
    selected = (resource for resource in by_resource if selects(evidence, resource))
    return [ResourceTraffic(resource, interval, by_resource[resource]) for resource in selected]


class Extent(NamedTuple):
    """How many requests there were, and over how long."""

    requests: int
    seconds: float

    @property
    def per_second(self) -> float:
        return round(self.requests / max(self.seconds, 1), 2)


def extent(spans: Iterable[Span]) -> Extent:
    listed = list(spans)
    seconds = max(span.last for span in listed) - min(span.first for span in listed)
    return Extent(sum(span.count for span in listed), seconds)


def lists_of(resource: str) -> ObjectKey:
    """Stands for a resource's lists, so that findings about the same client's lists have one cause."""
    return ObjectKey(resource, None, "(lists)")


def lists_what(target: Target) -> str:
    """Of a LIST, or of a watch that begins with one."""
    does = "streams a list of" if target.verb == "watch" else "LISTs"
    which = "some" if target.selector else "all"
    where = f" in {target.namespace}" if target.namespace else ""
    return f"{does} {which} {target.resource}{where}"


def resource_result(
    evidence: Evidence,
    resource: str,
    interval: Interval,
    *,
    progress: Progress,
    per_second: float,
    summary: str,
    advice: str,
    details: dict[str, Any] | None = None,
    can_be_sampled: bool = True,
) -> Result:
    """It gives way to any result of its pattern that names the client."""
    how = _FETCH_AUDIT_LOG.get(evidence.started.platform or "", _FETCH_OWN_AUDIT_LOG)
    who_would = "--sample-requests can, and an audit log would" if can_be_sampled else "an audit log would"
    if evidence.started.namespaces:
        summary += ", in the whole cluster"
    return Result(
        cause=resource,
        subject=all_of(resource),
        cost=FindingCost(requests_per_minute=60 * per_second),
        progress=progress,
        summary=summary,
        advice=f"{advice} Metrics do not name the client; {who_would}. {how}. Then run `kchurn --audit-log FILE`.",
        evidence={"resource": resource, "source": "metrics", "per_second": per_second, **(details or {})},
        objects=(),
        first=interval.start,
        last=interval.end,
        lasts_seconds=lasts_between_scrapes(interval.seconds),
        stands_in_for=resource,
    )


def client_result(
    sender: ClientRequests,
    spans: Sequence[Span],
    *,
    resource: str,
    progress: Progress,
    does: str,
    advice: str,
    objects: Sequence[ObjectKey],
    details: dict[str, Any],
) -> Result:
    """Reads: the client `does`. A program's replicas make one finding, and so do all nodes."""
    client = sender.client
    whole = extent(spans)
    server_seconds = sum(span.server_seconds - span.queued_seconds for span in spans if span.server_seconds)
    server_seconds_per_minute = 60 * server_seconds / max(whole.seconds, 1) or None
    program = program_of(client.user_agent)
    name = short_user(client.user)
    if client.impersonated_user:
        name += f" as {client.impersonated_user}"
    if where := f"pod {client.pod}" if client.pod else program:
        name += f" ({where})"
    user = "nodes" if client.user.startswith("system:node:") else client.user
    return Result(
        cause=(user, program, resource),
        subject=ObjectKey(resource, None, str(client)),
        cost=FindingCost(
            requests_per_minute=60 * whole.per_second, server_seconds_per_minute=server_seconds_per_minute
        ),
        progress=progress,
        summary=f"{name} {does}",
        advice=advice,
        evidence={
            "source": "audit log",
            "resource": resource,
            "count": whole.requests,
            "user_agent": client.user_agent,
            "pod": client.pod,
            "per_second": whole.per_second,
            **details,
        },
        objects=objects,
        resource=resource,
        writers=[client.user],
        first=min(span.first for span in spans),
        last=max(span.last for span in spans),
        lasts_seconds=lasts_between_scrapes(whole.seconds / max(span.count for span in spans)),
        covers=frozenset([resource]),
    )
