"""Priority and fairness makes requests wait, or turns them away: at which level, who fills it and who suffers."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import NamedTuple

from kchurn.findings.rhythm import MISSED_SCRAPE_SECONDS, lasts_between_scrapes
from kchurn.findings.rule import Cluster, Pattern, Result, Rule, Rules
from kchurn.findings.rules.server import stopgap
from kchurn.findings.thresholds import MAJOR_SHARE, MANY_EVENTS, STALL_SECONDS
from kchurn.findings.traffic import is_own
from kchurn.model.findings import FindingCost, Severity
from kchurn.model.identities import Basis
from kchurn.model.resources import ObjectKey, all_of
from kchurn.model.server_metrics import Flow
from kchurn.model.wording import count, duration, listing, number, short_user
from kchurn.state.evidence.clients import PAUSE_SECONDS, ClientRequests, Span
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.sampled_requests import Sampled
from kchurn.state.evidence.server_metrics import Interval

QUEUE_LENGTH = 0.5  # requests that wait on average; a moment's queue is what the queues are for
NOTICED_WAIT_SECONDS = 0.05  # a mean wait this long is found, if it is longer than the requests run
HARMFUL_WAIT_SECONDS = 0.5  # a mean wait this long is a warning
SAMPLED_SECONDS = 30  # how far back samples are read where there are no metrics
# Rejections here cost leaders their locks and nodes their pods.
VITAL_LEVELS = ("leader-election", "node-high", "system")
_LISTED = 10
LEAST_QUEUED_SECONDS = 0.5  # of like requests together; a log notes even a wait of microseconds
LEAST_SEATS = 0.5  # that a user holds on average, to be said to fill anything

LEVELS = "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io"

_ANY_LEVEL = "any level"
_FIX = (
    "Find what takes the seats, and make it send fewer or cheaper requests. If the load is legitimate, give it a new "
    "flow schema and a new priority level of its own."
)
# The server puts back the spec of each level that it makes. Those in _SUGGESTED_LEVELS can be taken out of its care.
_SUGGESTED_LEVELS = (*VITAL_LEVELS, "workload-high", "workload-low", "global-default")
_MORE_SHARES = "Or raise this level's `nominalConcurrencyShares`."
_MORE_SHARES_IF_SUGGESTED = (
    "The API server undoes an edit to this built-in level's shares, unless you first set its annotation "
    '`apf.kubernetes.io/autoupdate-spec` to "false".'
)
_AKS_GUARD = "aks-managed-apiserver-guard"
_UNDER_AKS_GUARD = (
    "AKS adds this level as a last resort, after the API server has run out of memory again and again. Find the "
    "clients whose lists are large or frequent, and mend them. Only then delete the FlowSchema and the "
    f"PriorityLevelConfiguration named {_AKS_GUARD}."
)
_INTENDED = (
    "This level is a stopgap, and is doing what it is for. Delete it and its flow schema once the client is mended."
)


class _Episode(NamedTuple):
    """What a level did while it held requests back."""

    flow: Flow
    seconds: float


class _Crowd(NamedTuple):
    """The users of a level that is full. Only a log gives the figures."""

    basis: Basis
    filler: str | None
    throttled: list[str]  # the worst hit first; the filler may be one
    rejected: int = 0
    queued_seconds: float = 0
    server_seconds: float = 0
    first: float = 0
    last: float = 0


def check(evidence: Evidence, _: Cluster) -> Iterator[Result]:
    """Metrics count exactly and samples do not, so samples find a level only where metrics cannot."""
    logged = _crowd_in_log(evidence)
    interval = evidence.metrics.recent[-1] if evidence.metrics.recent else None
    if interval and interval.costs and "flow control" not in interval.costs.hidden:
        yield from _from_metrics(evidence, interval, interval.costs.flows, logged)
    elif not evidence.metrics.latest or interval:
        yield from _from_samples(evidence)
    if logged and (result := _from_log(evidence, logged)):
        yield result.learnt_late(evidence.log_lag_seconds)


def _is_queueing(flow: Flow, seconds: float) -> bool:
    """On a busy server, requests wait a little because all is slow. Throttled ones wait longer than they run."""
    if flow.queued_seconds < QUEUE_LENGTH * seconds:
        return False
    if flow.dispatched and _mean_wait(flow) >= HARMFUL_WAIT_SECONDS:
        return True
    return flow.queued_seconds >= flow.executed_seconds and _mean_wait(flow) >= NOTICED_WAIT_SECONDS


def _is_rejecting(latest: Flow, whole_episode: Flow) -> bool:
    return latest.rejected > 0 and whole_episode.rejected >= MANY_EVENTS


def _mean_wait(flow: Flow) -> float:
    return flow.queued_seconds / max(flow.dispatched, 1)


def _from_metrics(
    evidence: Evidence, interval: Interval, flows: Mapping[tuple[str, str], Flow], logged: _Crowd | None
) -> Iterator[Result]:
    levels: defaultdict[str, dict[str, Flow]] = defaultdict(dict)
    for (level, schema), flow in flows.items():
        levels[level][schema] = flow
    seconds = max(interval.seconds, STALL_SECONDS)
    throttled: dict[str, Interval] = {}
    for level in levels:
        latest = _flow_of(interval, level)
        so_far = _so_far(evidence, level)
        if _is_rejecting(latest, _flow_of(so_far, level)) or _is_queueing(latest, seconds):
            throttled[level] = so_far
    for level, so_far in throttled.items():
        episode = _Episode(_flow_of(so_far, level), so_far.seconds)
        result = _of_level(level, levels[level], episode, first=interval.start, last=interval.end, source="metrics")
        if so_far.is_partial:
            result = replace(result, summary=f"{result.summary}, on the API servers that were read")
        clients = _crowd_in_samples(evidence.sampled.since(interval.start), level)
        if len(throttled) == 1:  # neither a log nor the counts of requests name the level
            result = replace(result, evidence={**result.evidence, "rejected_requests": _rejected_kinds(so_far)})
            if logged and logged.last >= interval.start:
                clients = logged
        covers = frozenset([_ANY_LEVEL] if clients is logged else [])
        yield _with_clients(replace(result, covers=covers), evidence, clients, level)


def _so_far(evidence: Evidence, level: str) -> Interval:
    """The latest interval, and those just before it in which the level held requests back too."""
    *before, so_far = evidence.metrics.recent
    for interval in reversed(before):
        flow = _flow_of(interval, level)
        adjoins = math.isclose(interval.end, so_far.start, rel_tol=0, abs_tol=0.01)  # another server's does not
        if not adjoins or not (flow.rejected or _is_queueing(flow, interval.seconds)):
            break
        so_far = interval + so_far
    return so_far


def _flow_of(interval: Interval, level: str) -> Flow:
    flows = interval.costs.flows if interval.costs else {}
    return sum((flow for (name, _), flow in flows.items() if name == level), Flow())


def _rejected_kinds(interval: Interval) -> dict[str, int]:
    kinds: Counter[str] = Counter()
    for (resource, verb, code), requests in interval.requests.items():
        if code == HTTPStatus.TOO_MANY_REQUESTS:
            kinds[f"{verb} {resource}"] += requests
    return dict(kinds.most_common(_LISTED))


def _from_samples(evidence: Evidence) -> Iterator[Result]:
    """A sample misses most quick requests, so how long each one waits is not known."""
    sampled = evidence.sampled.since(evidence.now - SAMPLED_SECONDS)
    if sampled.seconds < STALL_SECONDS:
        return
    levels: defaultdict[str, defaultdict[str, Flow]] = defaultdict(lambda: defaultdict(Flow))
    for kind, load in sampled.loads.items():
        if kind.level and kind.schema:
            flow = Flow(queued_seconds=load.queued_seconds, executed_seconds=load.seat_seconds)
            levels[kind.level][kind.schema] += flow
    for level, schemas in levels.items():
        episode = _Episode(sum(schemas.values(), Flow()), sampled.seconds)
        if _is_queueing(episode.flow, episode.seconds):
            result = _of_level(
                level, schemas, episode, first=evidence.now - sampled.seconds, last=evidence.now, source="samples"
            )
            yield _with_clients(result, evidence, _crowd_in_samples(sampled, level), level)


def _of_level(
    level: str, schemas: Mapping[str, Flow], episode: _Episode, *, first: float, last: float, source: str
) -> Result:
    """The counts are of the whole `episode`. Cost and blame go by its latest part, from `first` to `last`."""
    total = sum(schemas.values(), Flow())
    seconds = last - first
    filling = max(schemas, key=lambda schema: schemas[schema].executed_seconds)
    suffering = [
        schema for schema, flow in schemas.items() if flow.rejected or _is_queueing(flow, seconds / len(schemas))
    ]
    is_stopgap = level.startswith(stopgap.PREFIX)
    summary = f"Priority level {level} {_what_it_does(episode.flow, episode.seconds)}"
    if set(suffering) <= {filling}:
        summary += f", in flow schema {filling}"
    else:
        summary += f", in flow schema {listing(suffering, 2)}; {filling} takes most of its time"
    return Result(
        cause=level,
        subject=ObjectKey(LEVELS, None, level),
        cost=FindingCost(
            requests_per_minute=60 * total.rejected / seconds or None,
            server_seconds_per_minute=60 * total.executed_seconds / seconds,
        ),
        progress="unclear",
        at_least="info" if is_stopgap else _severity(level, total, seconds, episode),
        summary=summary,
        advice=_advice(level),
        evidence={
            "source": source,
            "priority_level": level,
            "flow_schema": filling,
            "suffering_flow_schemas": suffering,
            "rejected": round(episode.flow.rejected) if source == "metrics" else None,
            "queued_seconds": round(episode.flow.queued_seconds, 2),
            "seconds": round(episode.seconds),
        },
        objects=(),
        first=first,
        last=last,
        lasts_seconds=lasts_between_scrapes(seconds),
    )


def _advice(level: str) -> str:
    if level.startswith(stopgap.PREFIX):
        return _INTENDED
    if level == _AKS_GUARD:
        return _UNDER_AKS_GUARD
    if level == "catch-all":  # the server allows no edit to it
        return _FIX
    return f"{_FIX} {_MORE_SHARES_IF_SUGGESTED if level in _SUGGESTED_LEVELS else _MORE_SHARES}"


def _what_it_does(flow: Flow, seconds: float) -> str:
    """Completes a sentence about a level."""
    deeds = []
    if flow.rejected:
        requests = count(flow.rejected + flow.dispatched, "request")
        deeds.append(f"rejects {flow.rejected:,.0f} of {requests} in {duration(seconds)}")
    if flow.dispatched and _mean_wait(flow) >= NOTICED_WAIT_SECONDS:
        deeds.append(f"makes requests wait {duration(_mean_wait(flow))} on average")
    elif not deeds:
        deeds.append(f"keeps {count(flow.queued_seconds / seconds, 'request')} waiting on average")
    return " and ".join(deeds)


def _severity(level: str, flow: Flow, seconds: float, episode: _Episode) -> Severity:
    if _is_rejecting(flow, episode.flow):
        return "critical" if level in VITAL_LEVELS else "warning"
    if flow.dispatched:
        return "warning" if _mean_wait(flow) >= HARMFUL_WAIT_SECONDS else "info"
    return "warning" if flow.queued_seconds >= seconds else "info"  # the queue is never empty


def _from_log(evidence: Evidence, clients: _Crowd) -> Result | None:
    seconds = clients.last - clients.first
    is_queueing = _is_queueing(
        Flow(queued_seconds=clients.queued_seconds, executed_seconds=clients.server_seconds), seconds
    )
    if seconds < STALL_SECONDS or not (clients.rejected >= MANY_EVENTS or is_queueing):
        return None
    deeds = []
    if clients.rejected:
        deeds.append(f"rejects {count(clients.rejected, 'request')}")
    if is_queueing:
        deeds.append(f"keeps {number(clients.queued_seconds / seconds)} waiting on average")
    result = Result(
        cause=_ANY_LEVEL,
        subject=all_of(LEVELS),
        cost=FindingCost(
            requests_per_minute=60 * clients.rejected / seconds or None,
            server_seconds_per_minute=60 * clients.server_seconds / seconds,
        ),
        progress="unclear",
        at_least="warning",
        summary=f"Priority and fairness {' and '.join(deeds)} in {duration(seconds)}",
        advice=f"{_FIX} A log does not name the level; the metrics of a live run do.",
        evidence={
            "source": "audit log",
            "rejected": clients.rejected,
            "queued_seconds": round(clients.queued_seconds, 2),
            "seconds": round(seconds),
        },
        objects=(),
        first=clients.first,
        last=clients.last,
        lasts_seconds=MISSED_SCRAPE_SECONDS,
        stands_in_for=_ANY_LEVEL,
    )
    return _with_clients(result, evidence, clients, level="")


def _with_clients(result: Result, evidence: Evidence, clients: _Crowd | None, level: str) -> Result:
    if not clients:
        return result
    filler = clients.filler
    others = [short_user(user) for user in clients.throttled if user != filler]
    summary = result.summary
    if filler:
        summary += f": {short_user(filler)} takes most of the seats"
    if others:
        summary += f"{', and' if filler else ':'} {listing(others, 2)} {'suffers' if len(others) == 1 else 'suffer'}"
    details = {**result.evidence, "suffering_clients": clients.throttled}
    if not filler:
        return replace(result, summary=summary, evidence=details)
    result = replace(result, summary=summary, writers=[filler], evidence={**details, "client_from": clients.basis})
    if level.startswith(stopgap.PREFIX) or level == _AKS_GUARD:  # it is held back already
        return result
    return stopgap.with_stopgap(result, evidence, filler, lists_only=False)


def _crowd_in_samples(sampled: Sampled, level: str) -> _Crowd | None:
    """A request that is rejected at once is never seen, so only those that wait are known to suffer."""
    running: defaultdict[str, float] = defaultdict(float)
    queued: defaultdict[str, float] = defaultdict(float)
    for kind, load in sampled.loads.items():
        if kind.level == level:
            running[kind.user] += load.seat_seconds
            queued[kind.user] += load.queued_seconds
    if not running:
        return None
    return _Crowd("sampled", _filler(running, sampled.seconds), _worst_first(queued))


def _crowd_in_log(evidence: Evidence) -> _Crowd | None:
    """Those that were rejected or queued lately. A log names no level, but whoever fills one is throttled in it too."""
    senders = list(evidence.clients.by_client.values())
    throttled = [sender for sender in senders if _was_throttled(sender) and not is_own(sender)]
    if not throttled:
        return None
    since = max(sender.last for sender in senders) - PAUSE_SECONDS
    hit = [
        (sender.client.acting_user, span)
        for sender in throttled
        if sender.last >= since
        for target, span in sender.lately()
        if span.last >= since and _was_throttled(span) and target.subresource != "eviction"
    ]
    rejected = sum(span.shed for _, span in hit)
    queued_seconds = sum(span.queued_seconds for _, span in hit)
    if rejected < MANY_EVENTS and queued_seconds < MANY_EVENTS * LEAST_QUEUED_SECONDS:
        return None
    first = min(span.first for _, span in hit)
    last = max(span.last for _, span in hit)
    harm: defaultdict[str, float] = defaultdict(float)
    for user, span in hit:
        harm[user] += span.shed + span.queued_seconds
    running = _running_seconds(senders, first, last)
    filler = _filler({user: running[user] for user in harm}, last - first)
    if filler != max(running, key=running.__getitem__):
        filler = None  # someone who is not throttled takes more time, and may be the one
    return _Crowd(
        basis="audit",
        filler=filler,
        throttled=_worst_first(harm),
        rejected=rejected,
        queued_seconds=queued_seconds,
        server_seconds=sum(running[user] for user in harm),
        first=first,
        last=last,
    )


def _was_throttled(requests: ClientRequests | Span) -> bool:
    return bool(requests.shed) or requests.queued_seconds >= LEAST_QUEUED_SECONDS


def _running_seconds(senders: list[ClientRequests], first: float, last: float) -> Mapping[str, float]:
    """Each user's server time between two moments."""
    running: defaultdict[str, float] = defaultdict(float)
    for sender in senders:
        if sender.last < first or is_own(sender):
            continue
        for _, span in sender.lately():
            seconds = (span.server_seconds or 0) - span.queued_seconds
            running[sender.client.acting_user] += seconds * _share_within(span.first, span.last, first, last)
    return running


def _share_within(began: float, ended: float, first: float, last: float) -> float:
    """Of a run of requests, taken to be evenly spread."""
    if began >= first and ended <= last:
        return 1
    overlap = min(ended, last) - max(began, first)
    return overlap / (ended - began) if overlap > 0 else 0


def _filler(running: Mapping[str, float], seconds: float) -> str | None:
    user = max(running, key=lambda user: (running[user], user))
    fills = running[user] >= MAJOR_SHARE * sum(running.values()) and running[user] > LEAST_SEATS * seconds
    return user if fills else None


def _worst_first(harm: Mapping[str, float]) -> list[str]:
    harmed = [user for user in harm if harm[user]]
    return sorted(harmed, key=lambda user: (-harm[user], user))[:_LISTED]


PATTERN = Pattern(
    name="throttled",
    means="priority and fairness queues or rejects requests",
    fix="make the client that fills the level ask for less",
    about="server",
    told_apart_by="priority_level",
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=Cluster, check=check)]
