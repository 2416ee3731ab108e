"""Heavy writing to a resource that kchurn does not watch, or a pile of Secrets."""

from dataclasses import replace
from http import HTTPStatus
from itertools import takewhile

from kchurn.findings.rhythm import MISSED_SCRAPE_SECONDS
from kchurn.findings.rule import Pattern, Result, Rule, Rules
from kchurn.findings.thresholds import MANY_EVENTS, SURE_REPEATS
from kchurn.findings.traffic import WASTED_PER_SECOND, WRITES, ResourceTraffic, resource_result
from kchurn.findings.trend import keeps_growing
from kchurn.model.findings import CountedRequests, Needs
from kchurn.model.resources import EVENTS, LEASES, SECRETS, all_of, flag_to_watch
from kchurn.model.wording import duration, number
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.server_metrics import Interval


def check(evidence: Evidence, traffic: ResourceTraffic) -> Result | None:
    resource = traffic.resource
    if resource in (LEASES, EVENTS) or evidence.watches.covers(resource):
        return None
    rate = traffic.per_second(traffic.interval.stored_writes[resource])
    span = traffic.interval
    summary = f"{number(rate)} writes a second are stored to {resource}, which kchurn is not watching"
    if rate <= WASTED_PER_SECOND:
        if not (rise := _rise(evidence, resource)):
            return None
        span = rise
        rate = round(span.stored_writes[resource] / span.seconds, 2)
        more = f"{_net_creates(span, resource):,} more in {duration(span.seconds)}"
        summary = f"The count of {resource}, which kchurn is not watching, only rises: {more}"
    advice = f"Run kchurn with `{flag_to_watch(resource)}` to see which objects, and who writes them."
    result = resource_result(evidence, resource, span, progress="unclear", per_second=rate, summary=summary, advice="")
    result = replace(result, advice=advice, written=[all_of(resource)])
    return result if span is traffic.interval else result.may_be_finite(result.last + MISSED_SCRAPE_SECONDS)


def _rise(evidence: Evidence, resource: str) -> Interval | None:
    """The latest scrapes, if Secrets piled up in each. Nobody chose to leave those out, so a slow pile is told too."""
    started = evidence.started
    if resource != SECRETS or started.namespaces or started.selector or started.target:
        return None
    run = list(takewhile(lambda interval: _net_creates(interval, resource) > 0, reversed(evidence.metrics.recent)))
    span = sum(reversed(run), Interval())
    if len(run) < SURE_REPEATS or span.is_partial or span.count(resource, "deletecollection"):
        return None
    creates = span.requests[resource, "create", HTTPStatus.CREATED]
    return span if keeps_growing(_net_creates(span, resource), steps=creates, least=MANY_EVENTS) else None


def _net_creates(interval: Interval, resource: str) -> int:
    requests = interval.requests
    return requests[resource, "create", HTTPStatus.CREATED] - requests[resource, "delete", HTTPStatus.OK]


PATTERN = Pattern(
    name="unwatched-writes",
    means="a resource that is not watched is busy",
    fix="watch it",
    about="writes",
    needs=Needs(unwatched=True),
    requests=CountedRequests(WRITES, "stored"),
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=ResourceTraffic, check=check)]
