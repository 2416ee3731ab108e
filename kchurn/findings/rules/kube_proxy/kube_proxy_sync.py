"""Changes that make kube-proxy rewrite its rules on every node."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from kchurn.findings import fixes, naming, rhythm
from kchurn.findings.rule import Cluster, Fix, Pattern, Result, Rule, Rules
from kchurn.findings.rules.kube_proxy.estimate import MANY_RULES, ProxyEstimate, RootCause, is_selected, root_cause
from kchurn.findings.thresholds import MANY_EVENTS, REPEATS, TURNOVER_SECONDS
from kchurn.model.changes import scope_of
from kchurn.model.findings import FindingCost, Severity
from kchurn.model.paths import leaf
from kchurn.model.resources import ENDPOINTS, PODS, SERVICES, all_of
from kchurn.model.wording import count, every, listing, number
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.service_routing import RoutingChange

_TELLING_CHANGES = 12  # the latest, which say what the cause is now
RECURRING = 7  # changes of one backend that make a loop; a rollout makes four at most
VERY_MANY_RULES = 100_000  # this many iptables rules are a warning, with churn or without
CRITICAL_RULES_PER_MINUTE = 5_000_000  # it is critical with this many rules written, on all nodes together
_RECENT_SECONDS = 300
_LISTED_SERVICES = 10

_ALL_SERVICES = all_of(SERVICES)
_LONGER_PERIOD = (
    "A longer minSyncPeriod batches changes into fewer syncs. Risk: traffic goes to a removed pod for that much longer."
)
_NFTABLES = (
    " nftables mode (generally available from 1.33, on kernel 5.13 or later) rewrites far less. Risk: it needs a "
    "network plugin that supports it, and NodePorts then answer only on each node's primary address."
)
_PASSING = "No backend keeps changing, so this is a rollout or scaling. Only if its cost matters: "
_AVOIDABLE = Fix(
    "Nothing that routes changes, so these syncs are avoidable: have the writer keep this state somewhere that "
    "kube-proxy does not watch, such as a Lease or a ConfigMap."
)


def _tuning(estimate: ProxyEstimate) -> Fix:
    mode = estimate.proxy.mode or "iptables"
    snippet = f"{mode}:\n  minSyncPeriod: 10s"
    if mode == "nftables":
        return Fix(f"{_LONGER_PERIOD} In kube-proxy's configuration:", snippet)
    return Fix(f"{_LONGER_PERIOD}{_NFTABLES} In kube-proxy's configuration:", f"{snippet}\n# or\n# mode: nftables")


def _by_cause(evidence: Evidence, *, avoidable: bool, least: int) -> Iterator[tuple[Hashable, list[RoutingChange]]]:
    """kube-proxy syncs once for all the Services that changed together, so they are pooled by what moved first."""
    pooled: defaultdict[Hashable, list[RoutingChange]] = defaultdict(list)
    for service in evidence.routing.by_service.values():
        changes = [change for change in service.changes if change.avoidable == avoidable]
        if len(changes) >= least and is_selected(evidence, changes):
            cause = root_cause(evidence, changes[-_TELLING_CHANGES:])
            written = (*naming.writer_names(cause.writers[:1]), scope_of(cause.paths))
            pooled[tuple(cause.workloads[:1]) or written] += changes
    for name, changes in pooled.items():
        yield (avoidable, name), sorted(changes, key=lambda change: change.time)


def _recent(evidence: Evidence, estimate: ProxyEstimate) -> list[RoutingChange]:
    return estimate.felt(
        [change for change in evidence.routing.changes if change.time >= evidence.now - _RECENT_SECONDS]
    )


def _severity(estimate: ProxyEstimate, changes: Sequence[RoutingChange], *, otherwise: Severity) -> Severity:
    rules = estimate.rules_per_sync(changes) or 0
    written = estimate.per_minute(changes) * rules * (estimate.proxy.nodes or 1)
    return "critical" if estimate.known and written >= CRITICAL_RULES_PER_MINUTE else otherwise


def _syncs(estimate: ProxyEstimate, changes: Sequence[RoutingChange]) -> str:
    return f"{count(estimate.per_minute(changes), 'time')} a minute {estimate.where}"


def _loop(
    evidence: Evidence, name: Hashable, changes: Sequence[RoutingChange], cause: RootCause, *, summary: str, fix: Fix
) -> Result:
    estimate = ProxyEstimate(evidence)
    times = [change.time for change in changes]
    services = {change.service for change in changes}
    of_others = [change for change in _recent(evidence, estimate) if change.service not in services]
    return Result(
        cause=name,
        subject=_ALL_SERVICES,
        cost=estimate.finding_cost(changes),
        progress="loop",
        at_least=_severity(estimate, changes, otherwise="info"),
        actors=naming.actors(cause.writers),
        summary=summary,
        advice=fix.prose,
        snippet=fix.snippet,
        evidence={
            **estimate.figures(changes),
            "avoidable": changes[0].avoidable,
            "services": len(services),
            "saturated_by_other_services": estimate.saturated(of_others),
        },
        objects=cause.objects,
        written=cause.origins,
        writers=naming.writer_names(cause.writers),
        paths=cause.paths,
        first=times[0],
        last=times[-1],
        lasts_seconds=rhythm.lasts(times),
    )


def check_avoidable(evidence: Evidence, _: Cluster) -> Iterator[Result]:
    """A slice is updated, and nothing that routes changes."""
    estimate = ProxyEstimate(evidence)
    if estimate.absent:
        return
    for name, changes in _by_cause(evidence, avoidable=True, least=REPEATS):
        cause = root_cause(evidence, changes)
        origin = cause.origins[0]
        fix = fixes.for_state_on_endpoints(evidence, origin, cause.writers) or _AVOIDABLE
        if origin.resource == ENDPOINTS and not cause.writers:
            fix = Fix(f"The slice mirrors Endpoints {origin}; watch that too to name its writer. {fix.prose}")
        rewrites = _what_is_rewritten(evidence, cause, changes)
        if estimate.syncs_on_any_update:
            summary = f"{rewrites}; {estimate.name} re-syncs {_syncs(estimate, changes)}, for nothing"
            yield _loop(evidence, name, changes, cause, summary=summary, fix=fix)
            continue
        summary = (
            f"{rewrites}; no cost yet, but after an upgrade to 1.31 kube-proxy will re-sync {_syncs(estimate, changes)}"
        )
        result = _loop(evidence, name, changes, cause, summary=summary, fix=fix)
        after_upgrade = {"syncs_per_minute_per_node_after_upgrade": estimate.per_minute(changes)}
        yield replace(result, progress="schedule", at_least="info", evidence={**result.evidence, **after_upgrade})


def _what_is_rewritten(evidence: Evidence, cause: RootCause, changes: Sequence[RoutingChange]) -> str:
    what = ""
    if cause.paths and scope_of(cause.paths) == "annotations":
        keys = dict.fromkeys(leaf(path[:3]) for path in cause.paths)  # metadata, annotations, the key
        what = f"only annotations ({listing(list(keys))}) on "
    elif cause.paths:
        what = f"{naming.fields(cause.paths)} on "
    target = evidence.describe(cause.origins[0])
    if len(cause.origins) > 1:
        target += f" and {count(len(cause.origins) - 1, 'other')}"
    interval = rhythm.mean_interval([change.time for change in changes if change.key == changes[-1].key])
    return f"rewrites {what}{target} {every(interval)}"


def check_real(evidence: Evidence, _: Cluster) -> Iterator[Result]:
    """A Service's backends keep changing."""
    estimate = ProxyEstimate(evidence)
    if estimate.absent:
        return
    tuning = _tuning(estimate)
    fix = tuning._replace(prose=f"These syncs are real: steady the backends first. {tuning.prose}")
    for name, changes in _by_cause(evidence, avoidable=False, least=MANY_EVENTS):
        cause = root_cause(evidence, changes)
        times = [change.time for change in changes]
        services = listing(list(dict.fromkeys(str(change.service) for change in changes)), 1)
        summary = (
            f"{_who_changes(evidence, cause)} the routing of Service {services} "
            f"{every(rhythm.mean_interval(times))}; {estimate.name} re-syncs {_syncs(estimate, changes)}"
        )
        result = _loop(evidence, name, changes, cause, summary=summary, fix=fix)
        if cause.origins[0].resource == PODS:  # their kubelets only report on them
            result = replace(result, actors=None)
        by_backend = Counter((change.key, backend) for change in changes for backend in change.backends)
        recurs = max(by_backend.values(), default=len(changes)) >= RECURRING
        if recurs and rhythm.mean_interval(times) < TURNOVER_SECONDS:
            yield result
        else:
            result = replace(result, progress="work", at_least="info", advice=_PASSING + tuning.prose)
            yield result.may_be_finite(rhythm.settles(times))


def _who_changes(evidence: Evidence, cause: RootCause) -> str:
    origin = cause.origins[0]
    if origin.resource != PODS:
        return f"writes {evidence.describe(origin)}, which changes"
    if cause.workloads:
        return f"Pods of {evidence.describe(cause.workloads[0])} change"
    return f"{evidence.describe(origin)} changes"


def check_rule_count(evidence: Evidence, _: Cluster) -> Result | None:
    """So many rules that any sync is expensive."""
    estimate = ProxyEstimate(evidence)
    rules = estimate.rules_in_all
    if estimate.absent or rules is None or rules < MANY_RULES:
        return None
    changes = _recent(evidence, estimate)
    busiest = dict(Counter(change.service for change in changes).most_common(_LISTED_SERVICES))
    saturated = estimate.saturated(changes)
    first = next(iter(busiest), None)
    saturated_by_the_rest = estimate.saturated([change for change in changes if change.service != first])
    figures = estimate.figures(changes)
    syncs = figures["syncs_per_minute_per_node"]
    summary = f"{estimate.name} keeps about {rules:,} iptables rules {estimate.where}"
    fix = _tuning(estimate)
    if changes:
        summary += f", and rewrites {figures['rules_per_sync']:,} of them {number(syncs)} times a minute"
        fix = fix._replace(prose=f"It syncs most often for {listing([str(key) for key in busiest])}. {fix.prose}")
    if saturated:
        summary += ", which is as often as it can"
    return Result(
        cause="rules",
        subject=_ALL_SERVICES,
        cost=estimate.finding_cost(changes) if changes else FindingCost(),
        progress="unclear",
        at_least=_severity(estimate, changes, otherwise="warning") if saturated or rules >= VERY_MANY_RULES else "info",
        summary=summary,
        remark="fixing one Service changes nothing" if saturated_by_the_rest else "",
        advice=fix.prose,
        snippet=fix.snippet,
        evidence={
            **figures,
            "rules_written_per_minute": round(syncs * (figures["rules_per_sync"] or 0) * (estimate.proxy.nodes or 1)),
            "saturated": saturated,
            "saturated_without_the_busiest_service": saturated_by_the_rest,
            "changes_by_service": {str(service): times for service, times in busiest.items()},
        },
        objects=list(busiest),
        written=(),
        first=evidence.began,
        last=evidence.now,
    )


PATTERN = Pattern(
    name="kube-proxy-sync",
    means="every node keeps rewriting its rules",
    fix="keep state off Endpoints, or steady the pods",
    about="kube-proxy",
)
RULES: Rules = [
    Rule(pattern=PATTERN, looks_at=Cluster, check=check_avoidable, renames_causes=True),
    Rule(
        pattern=PATTERN,
        looks_at=Cluster,
        check=check_real,
        renames_causes=True,
    ),
    Rule(pattern=PATTERN, looks_at=Cluster, check=check_rule_count),
]
