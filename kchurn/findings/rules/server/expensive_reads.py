"""Lists that are few but dear, and come again and again."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from http import HTTPStatus
from itertools import islice
from statistics import median_low
from typing import NamedTuple

from kchurn.evidence.clients import ANY_NAME, FIRST_ERROR_CODE, LATER_PAGES, ClientRequests, Span, Target
from kchurn.evidence.evidence import Evidence
from kchurn.evidence.server_metrics import Interval
from kchurn.findings.result import Result
from kchurn.findings.rhythm import PATIENCE
from kchurn.findings.rule import Rule, Rules
from kchurn.findings.rules.server import list_advice
from kchurn.findings.rules.server.list_advice import ListHabits
from kchurn.findings.rules.server.phrasing import SHORTEST_LASTS_SECONDS, client_result, lists_of, resource_result
from kchurn.findings.rules.server.stopgap import with_stopgap
from kchurn.findings.traffic import ResourceTraffic, is_own, is_unwatchable
from kchurn.kube.releases import parse_release
from kchurn.model.findings import FindingCost, Progress
from kchurn.model.server_costs import LARGE_LIST_BYTES, SLOW_LIST_SECONDS, Listed, Lists, Spent
from kchurn.model.wording import count, duration, short_user, size

LEAST_LISTS = 3  # a client that starts lists once, and perhaps once more
LEAST_VERY_SLOW_LISTS = 2
VERY_SLOW_SECONDS = 5
LOOP_LISTS = 4  # fewer may be a program's replicas starting
SECONDS_A_MINUTE = 2  # of server time; an idle control plane's requests together take less
BYTES_A_MINUTE = 100_000_000
SLOWER_THAN_USUAL = 5  # times a request for one object; when the whole server is slow, no list is to blame

# From metrics.
LEAST_SLOW_SHARE = 0.2  # of all the lists' time; less is the slow tail of many cheap ones
SPREAD_INTERVALS = 3
READS_ITS_CACHE_FROM = (1, 34)  # once a minute, which the metrics count as a list's reading
PAGE_OBJECTS = 500  # the page that client-go and kubectl ask for
SAMPLED_SHARE = 0.6  # of the long lists' time in samples, to be named
SAMPLED_EXPLAINS = 0.25  # of the time that the metrics counted

# From a log.
SUSTAINED_SECONDS = 5  # several informers of one program list at once
QUICKEST_SECONDS = 0.05  # a list that was ever quicker was slow only when it had to wait
COMPARED_TARGETS = 200


class _Run(NamedTuple):
    """One resource's lists in one scope, since the first of the recent intervals that had a dear one."""

    lists: Lists
    listed: Listed
    dear: int
    intervals: int  # that had a dear one
    first: float
    seconds: float


def check_resource(evidence: Evidence, traffic: ResourceTraffic) -> Iterator[Result]:
    if is_unwatchable(traffic.resource):
        return
    for scope in ("cluster", "namespace"):
        if not _dear_lists(traffic.interval, traffic.resource, scope):
            continue
        run = _run(list(evidence.metrics.recent), traffic.resource, scope)
        is_costly = 60 * run.lists.seconds >= SECONDS_A_MINUTE * run.seconds
        is_bulky = 60 * run.lists.sent_bytes >= BYTES_A_MINUTE * run.seconds
        if (is_costly or is_bulky) and _repeats(evidence, run, traffic.resource, scope):
            yield _of_resource(evidence, traffic, run, scope)
            return


def _dear_lists(interval: Interval, resource: str, scope: str) -> int:
    costs = interval.costs
    lists = costs.lists.get((resource, scope)) if costs else None
    if not costs or not lists or not interval.count(resource, "list"):
        return 0
    dear = lists.large
    if lists.slow > dear and lists.slow_seconds >= LEAST_SLOW_SHARE * lists.seconds:
        is_unusual = lists.seconds / lists.slow >= SLOWER_THAN_USUAL * _usual_in_metrics(interval)
        dear = lists.slow if is_unusual else dear
    own = costs.own_requests.get((resource, "list"), Spent())
    if 2 * own.seconds >= lists.seconds or own.sent_bytes >= max(LARGE_LIST_BYTES, lists.sent_bytes / 2):
        return 0  # kchurn listed again, after a gap in its watch
    return int(min(dear, interval.count(resource, "list")))


def _usual_in_metrics(interval: Interval) -> float:
    """How long a request for one object takes."""
    counts: Counter[tuple[str, str]] = Counter()
    for (resource, verb, _), requests in interval.requests.items():
        if verb not in ("list", "watch", "deletecollection"):
            counts[resource, verb] += requests
    costs = interval.costs
    return _usual((costs.seconds(*kind) or 0) / requests for kind, requests in counts.items() if costs)


def _usual(times: Iterable[float]) -> float:
    return median_low(list(times) or [0])


def _run(recent: Sequence[Interval], resource: str, scope: str) -> _Run:
    dear = [_dear_lists(interval, resource, scope) for interval in recent]
    began = next(index for index, lists in enumerate(dear) if lists)
    costs = [interval.costs for interval in recent[began:] if interval.costs]
    return _Run(
        lists=sum((one.lists.get((resource, scope), Lists()) for one in costs), Lists()),
        listed=sum((one.listed.get(resource, Listed()) for one in costs), Listed()),
        dear=sum(dear),
        intervals=sum(map(bool, dear)),
        first=recent[began].start,
        seconds=sum(interval.seconds for interval in recent[began:]),
    )


def _least_lists(seconds_each: float) -> int:
    return LEAST_VERY_SLOW_LISTS if seconds_each >= VERY_SLOW_SECONDS else LEAST_LISTS


def _repeats(evidence: Evidence, run: _Run, resource: str, scope: str) -> bool:
    """Metrics count each page as a list, so one start-up list may be a hundred. But it reads each object once."""
    least = _least_lists(run.lists.seconds / run.dear)
    if run.dear < least:
        return False
    may_be_pages = scope == "cluster" and run.dear > LEAST_LISTS * run.intervals
    from_etcd, from_cache = _readings(evidence, run, resource)
    if run.intervals >= SPREAD_INTERVALS and not (may_be_pages and from_etcd + from_cache):
        return True
    release = parse_release(evidence.started.server_version)
    if not release or release.is_from(READS_ITS_CACHE_FROM):
        from_cache = max(from_cache - math.ceil(run.seconds / 60), 0)
    return round(from_etcd + from_cache) >= least


def _readings(evidence: Evidence, run: _Run, resource: str) -> tuple[float, float]:
    """How many times over all of a resource's objects were read from etcd, and from the cache."""
    sample = evidence.metrics.latest
    counted = sample.objects.get(resource, 0) if sample else 0
    watched = sum(1 for _ in evidence.versions.of(resource, None))
    objects = max(counted, evidence.watches.sizes.get(resource, 0), watched)  # any of them may lag
    if not objects:
        return 0, 0
    return run.listed.read_from_etcd / objects, run.listed.sent_from_cache / objects


def _of_resource(evidence: Evidence, traffic: ResourceTraffic, run: _Run, scope: str) -> Result:
    resource = traffic.resource
    lists = run.lists
    where = "cluster-wide" if scope == "cluster" else "namespaced"
    cost = duration(lists.seconds) + " of server time"
    if lists.sent_bytes:
        cost += f" and {size(lists.sent_bytes)}"
    which = count(lists.count, f"{where} LIST")
    summary = f"{which} of {resource} took {cost} in {duration(run.seconds)}"
    if run.dear < lists.count:
        summary += f"; {run.dear:,} of them were slow or large"
    readings = round(sum(_readings(evidence, run, resource)))
    is_loop = run.dear >= LOOP_LISTS and (readings >= LOOP_LISTS or run.intervals >= SPREAD_INTERVALS)
    progress: Progress = "loop" if is_loop else "unclear"
    advice = list_advice.advice(_habits_in_metrics(run, scope))
    if run.intervals == 1 or not is_loop:
        advice += " Clients that start together list like this too: if it stops, that was it."
    result = resource_result(
        evidence,
        traffic,
        progress=progress,
        per_second=round(lists.count / run.seconds, 2),
        summary=summary,
        advice=advice,
        details={
            "verb": "list",
            "scope": scope,
            "count": round(lists.count),
            "server_seconds": round(lists.seconds, 2),
            "response_bytes": round(lists.sent_bytes) or None,
        },
    )
    result = replace(
        result,
        cost=_cost(lists=lists.count / run.seconds, seconds=lists.seconds / run.seconds),
        first=run.first,
        movers=[lists_of(resource)] if 2 * run.dear >= lists.count else (),  # else a read loop is another client's
        lasts_seconds=max(result.lasts_seconds, PATIENCE * run.seconds / run.dear),
    )
    if user := _sampled_lister(evidence, run, resource, scope):
        result = replace(
            result,
            summary=f"{short_user(user)}: {result.summary}",
            advice=advice,
            writers=[user],
            evidence={**result.evidence, "client_from": "sampled"},
        )
        result = with_stopgap(result, evidence, user, lists_only=True)
    if run.intervals == 1 or not is_loop:
        return result.may_be_finite(result.last + result.lasts_seconds)
    return result


def _cost(*, lists: float, seconds: float) -> FindingCost:
    """From what is spent in a second."""
    return FindingCost(requests_per_minute=60 * lists, server_seconds_per_minute=60 * seconds)


def _habits_in_metrics(run: _Run, scope: str) -> ListHabits:
    listed = run.listed
    sent = listed.sent_from_etcd + listed.sent_from_cache
    is_unpaged = run.lists.large or sent > PAGE_OBJECTS * run.lists.count
    return ListHabits(
        is_cluster_wide=scope == "cluster",
        is_paged=False if is_unpaged else None,
        has_selector=True if listed.read_from_etcd > 2 * sent else None,
        reads_etcd=listed.read_from_etcd > listed.sent_from_cache,
    )


def _sampled_lister(evidence: Evidence, run: _Run, resource: str, scope: str) -> str | None:
    """By time, since whoever lists most often may be the one whose lists are cheap."""
    sampled = evidence.sampled.since(run.first)
    seconds: dict[str, float] = {}
    requests: dict[str, float] = {}
    for kind, load in sampled.loads.items():
        if (kind.verb, kind.resource, kind.is_namespaced) == ("list", resource, scope == "namespace"):
            seconds[kind.user] = seconds.get(kind.user, 0) + load.long_seconds
            requests[kind.user] = requests.get(kind.user, 0) + load.long_requests
    user = max(seconds, key=seconds.__getitem__, default=None)
    if user is None or requests[user] < LEAST_VERY_SLOW_LISTS:
        return None
    explains = seconds[user] / sampled.seconds >= SAMPLED_EXPLAINS * run.lists.seconds / run.seconds
    return user if explains and seconds[user] >= SAMPLED_SHARE * sum(seconds.values()) else None


def check_client(evidence: Evidence, asker: ClientRequests) -> Iterator[Result]:
    if asker.list_seconds < LEAST_LISTS * SLOW_LIST_SECONDS or is_own(asker):
        return
    lately = asker.lately()
    lists = {target: span for target, span in lately.items() if _is_timed_list(target, span)}
    firsts = [target for target in lists if target.selector != LATER_PAGES]
    reported: set[str] = set()
    for target in sorted(firsts, key=lambda target: -_working_seconds(lists[target])):
        if target.resource in reported:
            continue
        pages = [span for other, span in lists.items() if _continues(other, target, lists)]
        if _is_dear(lists[target], pages) and not _all_is_slow(evidence, lately, lists[target], pages):
            reported.add(target.resource)
            yield _of_client(evidence, asker, target, lists[target], pages)


def _is_timed_list(target: Target, span: Span) -> bool:
    """A list that the server gave up on cost as much as any."""
    was_refused = target.code is not None and FIRST_ERROR_CODE <= target.code < HTTPStatus.INTERNAL_SERVER_ERROR
    is_list = target.verb == "list" and target.name != ANY_NAME and not is_unwatchable(target.resource)
    return is_list and bool(span.timed) and not was_refused


def _continues(later: Target, first: Target, lists: dict[Target, Span]) -> bool:
    """A later page is logged without its selector, so it goes to the dearest list of its resource and namespace."""
    scope = (first.resource, first.namespace)
    if later.selector != LATER_PAGES or (later.resource, later.namespace) != scope:
        return False
    rivals = (one for one in lists if (one.resource, one.namespace) == scope and one.selector != LATER_PAGES)
    began_with_it = abs(lists[later].first - lists[first].first) <= SUSTAINED_SECONDS + _longest(lists[first])
    is_dearest = first == max(rivals, key=lambda one: _working_seconds(lists[one]))
    return is_dearest and began_with_it and lists[later].count >= lists[first].count - 1


def _longest(span: Span) -> float:
    return span.longest_seconds or 0


def _working_seconds(span: Span) -> float:
    return max((span.server_seconds or 0) - span.queued_seconds, 0)


def _seconds_each(firsts: Span, pages: Sequence[Span]) -> float:
    """Of one list with all its pages."""
    return sum(map(_working_seconds, [firsts, *pages])) / firsts.timed


def _period_seconds(firsts: Span) -> float:
    return (firsts.last - firsts.first) / (firsts.count - 1)


def _is_dear(firsts: Span, pages: Sequence[Span]) -> bool:
    each = _seconds_each(firsts, pages)
    if firsts.timed < _least_lists(each) or firsts.last - firsts.first < SUSTAINED_SECONDS:
        return False
    # One slow list among quick ones is a start-up, or a bad moment.
    each_but_longest = (each * firsts.timed - _longest(firsts)) / (firsts.timed - 1)
    is_never_quick = bool(pages) or (firsts.shortest_seconds or 0) >= QUICKEST_SECONDS
    is_costly = 60 * each >= SECONDS_A_MINUTE * _period_seconds(firsts)
    return each_but_longest >= SLOW_LIST_SECONDS and is_never_quick and is_costly


def _all_is_slow(evidence: Evidence, own: dict[Target, Span], firsts: Span, pages: Sequence[Span]) -> bool:
    """Whether requests for one object take nearly as long: this client's, which queue with it, or everybody's."""
    others = (pair for other in reversed(evidence.clients.by_client.values()) for pair in other.targets.items())
    usual_seconds = max(_usual_in_log(own.items()), _usual_in_log(others))
    return _seconds_each(firsts, pages) < SLOWER_THAN_USUAL * usual_seconds


def _usual_in_log(targets: Iterable[tuple[Target, Span]]) -> float:
    spans = (span for target, span in islice(targets, COMPARED_TARGETS) if target.verb != "list" and not span.shed)
    return _usual(_working_seconds(span) / span.timed for span in spans if span.timed)


def _of_client(evidence: Evidence, asker: ClientRequests, target: Target, firsts: Span, pages: list[Span]) -> Result:
    each = _seconds_each(firsts, pages)
    period = _period_seconds(firsts)
    which = "some" if target.selector else "all"
    where = f" in {target.namespace}" if target.namespace else ""
    habits = ListHabits(
        is_cluster_wide=not target.namespace and evidence.catalogue.resource(target.resource).namespaced,
        is_paged=bool(pages),
        has_selector=bool(target.selector),
    )
    is_loop = firsts.count >= LOOP_LISTS
    result = client_result(
        asker,
        [firsts],
        resource=target.resource,
        progress="loop" if is_loop else "unclear",
        does=f"LISTs {which} {target.resource}{where} every {duration(period)}, "
        f"and each takes the server {duration(each)}",
        advice=list_advice.advice(habits),
        objects=(),
        details={
            "verb": "list",
            "scope": "namespace" if target.namespace else "cluster",
            "per_second": round(1 / period, 2),
            "server_seconds": round(each * firsts.timed, 2),
            "client_from": "audit",
        },
    )
    result = replace(
        result,
        cost=_cost(lists=1 / period, seconds=each / period),
        movers=[lists_of(target.resource)],
        lasts_seconds=max(SHORTEST_LASTS_SECONDS, PATIENCE * period),
    )
    # Priority and fairness goes by the user that a client acts as.
    result = with_stopgap(result, evidence, asker.client.impersonated_user or asker.client.user, lists_only=True)
    return result if is_loop else result.may_be_finite(result.last + result.lasts_seconds)


RULES: Rules = [
    Rule(pattern="expensive-reads", looks_at=ResourceTraffic, check=check_resource, formerly=("read-loop",)),
    Rule(pattern="expensive-reads", looks_at=ClientRequests, check=check_client, formerly=("read-loop",)),
]
