"""From 1.32, a change to the endpoints of a UDP Service makes kube-proxy scan the whole conntrack table."""

from kchurn.findings import naming, rhythm
from kchurn.findings.rule import Cluster, Fix, Pattern, Result, Rule, Rules
from kchurn.findings.rules.kube_proxy.estimate import ProxyEstimate, RootCause, is_selected, root_cause
from kchurn.findings.thresholds import FAST_SECONDS, LASTING_SECONDS, MANY_EVENTS, REPEATS
from kchurn.model.findings import FindingCost, Needs, Severity
from kchurn.model.resources import PODS, SERVICES, all_of
from kchurn.model.wording import count, listing
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.service_routing import ServiceChanges

_LISTED_PODS = 20

_EXPOSURE = "exposure"
_UPGRADE = Fix(
    "Upgrade kube-proxy to 1.32.3 or later before restarting the pods of any UDP Service. Risk: the upgrade restarts "
    "kube-proxy on every node, and on a managed cluster it belongs to an add-on, so change its version there. "
    "Elsewhere:",
    "kubectl -n kube-system set image daemonset/kube-proxy kube-proxy=YOUR-REGISTRY/kube-proxy:v1.32.3",
)
_STEADY = (
    "A scan's cost rises with the node's conntrack table, which matters only where that is large or the changes go "
    "on. Keep this Service's backends steady, and its slices free of needless writes."
)
_QUADRATIC = " Before 1.36 its time is quadratic in the stale UDP flows, and rule syncs wait for it."


def check_service(evidence: Evidence, service: ServiceChanges) -> Result | None:
    changes = [change for change in service.changes if change.in_udp_slice]
    if not changes:
        return None
    estimate = ProxyEstimate(evidence)
    if estimate.absent or not estimate.scans_conntrack or not is_selected(evidence, changes):
        return None
    cause = root_cause(evidence, changes)
    times = [change.time for change in changes]
    pods = [key.name for key in cause.origins if key.resource == PODS]
    is_needless = sum(change.avoidable for change in changes) >= REPEATS
    has_lasted = times[-1] - times[0] > LASTING_SECONDS and rhythm.mean_interval(times) < FAST_SECONDS
    lasts_seconds = rhythm.lasts(times)
    if len(times) < MANY_EVENTS:
        lasts_seconds = max(lasts_seconds, rhythm.ONE_OFF_LASTS_SECONDS)
    fix = _fix(estimate)
    return Result(
        cause=tuple(naming.writer_names(cause.writers[:1])) if is_needless else service.service,
        subject=service.service,
        cost=estimate.finding_cost(changes),
        progress="loop" if is_needless or has_lasted else "work",
        at_least=_severity_of_version(estimate),
        actors=None if pods else naming.actors(cause.writers),
        summary=f"{_culprit(evidence, cause, pods)} changed UDP Service {service.service} "
        f"{count(len(changes), 'time')}; {estimate.name} scans conntrack each time {estimate.where}",
        remark=_memory_risk(estimate),
        advice=fix.prose,
        snippet=fix.snippet,
        evidence={
            **estimate.figures(changes),
            "changes": len(changes),
            "service": str(service.service),
            "pods": pods[:_LISTED_PODS],
        },
        objects=list(dict.fromkeys([service.service, *cause.objects])),
        written=cause.origins,
        writers=naming.writer_names(cause.writers),
        first=times[0],
        last=times[-1],
        lasts_seconds=lasts_seconds,
        covers=frozenset([_EXPOSURE]),
    )


def _culprit(evidence: Evidence, cause: RootCause, pods: list[str]) -> str:
    if not pods:
        return f"wrote {evidence.describe(cause.origins[0])}, which"
    whose = f" of {evidence.describe(cause.workloads[0])}" if cause.workloads else ""
    return f"Pod {pods[0]}{whose}" if len(pods) == 1 else f"{len(pods):,} pods{whose}, such as {pods[0]},"


def _severity_of_version(estimate: ProxyEstimate) -> Severity:
    if not estimate.scan_is_huge:
        return "info"
    return "critical" if estimate.known else "warning"


def _memory_risk(estimate: ProxyEstimate) -> str:
    if not estimate.scan_is_huge:
        return ""
    versions = estimate.proxy.version if estimate.known else "1.32.0 to 1.32.2"
    return f"each scan by kube-proxy {versions} can use gigabytes of memory"


def _fix(estimate: ProxyEstimate) -> Fix:
    if estimate.scan_is_huge:
        return _UPGRADE
    if estimate.scan_is_quadratic:
        return Fix(_STEADY + _QUADRATIC)
    return Fix(_STEADY)


def check_exposure(evidence: Evidence, _: Cluster) -> Result | None:
    """Before any change: the version that takes gigabytes, and Services that would set it off."""
    estimate = ProxyEstimate(evidence)
    services = list(evidence.routing.udp_services)
    if not (estimate.scan_is_huge and estimate.known and services):
        return None
    return Result(
        cause=_EXPOSURE,
        subject=all_of(SERVICES),
        cost=FindingCost(),
        progress="unclear",
        at_least="warning",
        summary=f"Any change to the pods of UDP Service {listing([str(key) for key in services], 2)} will make "
        f"{estimate.name} scan the whole conntrack table {estimate.where}",
        remark=_memory_risk(estimate),
        advice=_UPGRADE.prose,
        snippet=_UPGRADE.snippet,
        evidence={"udp_services": len(services), "nodes": estimate.proxy.nodes, "assumption": estimate.assumption},
        objects=services,
        written=(),
        first=evidence.began,
        last=evidence.now,
        stands_in_for=_EXPOSURE,
    )


PATTERN = Pattern(
    name="conntrack-scan",
    means="a UDP Service makes every node scan conntrack",
    fix="upgrade kube-proxy before restarting its pods",
    about="kube-proxy",
    needs=Needs(events=REPEATS),
)
RULES: Rules = [
    Rule(pattern=PATTERN, looks_at=ServiceChanges, check=check_service),
    Rule(pattern=PATTERN, looks_at=Cluster, check=check_exposure),
]
