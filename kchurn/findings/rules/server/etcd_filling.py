"""etcd's database is heading for its quota, or has reached it: who fills it, where, and what to do about it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import Any, NamedTuple

from kchurn.findings import naming, trend
from kchurn.findings.rhythm import lasts_between_scrapes
from kchurn.findings.rule import Pattern, Result, Rule, Rules, withdrawal
from kchurn.findings.rules.server.etcd_forecast import (
    PAST_COMPACTION_SECONDS,
    Culprit,
    Forecast,
    Quota,
    comparable_scrapes,
    counted_between,
    explaining_flows,
    forecast_of,
    most_written,
    quota_of,
    totals_over,
)
from kchurn.findings.thresholds import BLAMED_SHARE, NEAR_SHARE, REPEATS, USUAL_SHARE
from kchurn.findings.traffic import UPDATES
from kchurn.model.changes import Writer
from kchurn.model.findings import CountedRequests, FindingCost, Needs
from kchurn.model.requests import FIRST_ERROR_CODE
from kchurn.model.resources import ObjectKey, all_of, flag_to_watch
from kchurn.model.server_metrics import GrowsBy
from kchurn.model.wording import duration, number, size
from kchurn.state.evidence.etcd_history import Origin, Reading, StorageHistory, WriteTotals
from kchurn.state.evidence.evidence import Evidence

REACH = 200  # growth is carried forward this many times as long as it has lasted
CRITICAL_SECONDS = 3600  # it is critical with less left until a quota that is known
FULL_SHARE = 0.98  # this much of the quota is full

_DATABASE = all_of("etcd")

SEEN_SHARE = 0.5  # of the resource's writes; a watch of one namespace may see only others' writes

_GIVE_BACK = (
    "The file shrinks only when etcd is defragmented, and once it has refused writes its alarm must be cleared "
    "(`etcdctl defrag`, `etcdctl alarm disarm`); on a managed cluster, that is the provider's job."
)
_FIXES: dict[GrowsBy, str] = {
    "more-objects": "Unless this is an import that will end in time, stop the creator (scale it to zero, or cap it "
    "with a ResourceQuota on the count), then delete what piled up, in batches.",
    "larger-objects": "Have the writer trim what it appends, or keep it outside the API. Each write stores the whole "
    "object again, so deleting other objects will not help.",
    "old-revisions": "Each write stores the whole object again, and etcd keeps five to ten minutes of them. Have the "
    "writer write less often, or move the part that changes to a small object; deleting objects will not help. If it "
    "has gone on for longer, check that compaction runs (kube-apiserver's --etcd-compaction-interval).",
}
_NO_CULPRIT = (
    "No one resource accounts for it in the writes that kchurn can see. The Storage view ranks resources by size and "
    "growth: stop what adds to the largest, and delete what is not needed."
)


def check(evidence: Evidence, history: StorageHistory) -> Iterator[Result]:
    latest = history.latest
    size_bytes = history.size_bytes
    if not latest or not size_bytes:
        return
    quota = quota_of(evidence, size_bytes)
    used = size_bytes / quota.bytes if quota.bytes else 0
    recent = [reading for reading in history.readings if latest.time - reading.time <= PAST_COMPACTION_SECONDS]
    is_refusing = _is_refusing(recent) and (used >= NEAR_SHARE or _has_grown(recent))
    forecast = forecast_of(evidence)
    if forecast and forecast.seconds_to_quota <= REACH * forecast.trend.seconds and not is_refusing:
        yield _filling(evidence, forecast, quota, used=used)
        return
    is_near = used >= NEAR_SHARE and not quota.assumed
    if is_refusing or is_near:
        yield _full(evidence, recent, quota, used=used, is_refusing=is_refusing)
    if is_refusing or is_near or trend.has_stopped(trend.points_of(recent)):
        yield withdrawal("filling", _DATABASE, latest.time)  # the growth was finite, or has met the quota


def _is_refusing(readings: Sequence[Reading]) -> bool:
    scrapes = comparable_scrapes(readings)
    earlier = [scrape for scrape in scrapes if scrapes[-1].time - scrape.time >= trend.STEP_SECONDS[0]]
    if not earlier:
        return False
    first = earlier[-1]
    last = scrapes[-1]
    assert first.sample and last.sample
    failed = last.sample.failed_writes - first.sample.failed_writes
    stored = sum(counters.creates + counters.updates for counters in counted_between(first, last).values())
    return failed >= max(REPEATS, NEAR_SHARE * (failed + stored))


def _has_grown(readings: Sequence[Reading]) -> bool:
    """Whether the file grew steadily at some time. Otherwise writes that fail are no sign of a full database."""
    points = trend.points_of(readings)
    return any(trend.steady_trend(points[:end]) for end in range(len(points), 0, -1))


def _filling(evidence: Evidence, forecast: Forecast, quota: Quota, *, used: float) -> Result:
    left_seconds = forecast.seconds_to_quota
    growth_bytes = forecast.bytes_per_second * 60
    is_near = left_seconds <= CRITICAL_SECONDS or used >= NEAR_SHARE
    outlook = f"would meet {_quota_text(quota)} in {duration(left_seconds)}"
    if not left_seconds:
        outlook = f"has met {_quota_text(quota)}"
    result = _result(
        evidence,
        forecast.readings,
        forecast.culprit,
        quota,
        state=f"etcd ({size(forecast.trend.end.size_bytes)}) grows {size(growth_bytes)} a minute and {outlook}",
        details={"growth_bytes_per_minute": round(growth_bytes), "seconds_to_quota": round(left_seconds)},
    )
    result = replace(
        result,
        cost=FindingCost(growth_bytes_per_minute=growth_bytes),
        at_least="critical" if is_near and not quota.assumed else "warning",
        covers=frozenset([_DATABASE]),
    )
    return result.may_be_finite(result.last + result.lasts_seconds)


def _full(evidence: Evidence, readings: Sequence[Reading], quota: Quota, *, used: float, is_refusing: bool) -> Result:
    points = trend.points_of(readings)
    size_bytes = evidence.storage.size_bytes or 0
    has_grown = points and size_bytes - points[0].size_bytes >= trend.LEAST_BYTES
    culprit = most_written(explaining_flows(evidence, readings)) if has_grown else None
    if not is_refusing:
        state = f"etcd's file ({size(size_bytes)}) takes {used:.0%} of {_quota_text(quota)}"
    elif used >= NEAR_SHARE:
        state = f"etcd ({size(size_bytes)}) has met {_quota_text(quota)} and refuses writes"
    else:
        state = f"etcd grew to {size(size_bytes)} and then began to refuse writes, so that may be its quota"
    result = _result(evidence, readings, culprit, quota, state=state, details={"refuses_writes": is_refusing})
    is_full = used >= FULL_SHARE or (is_refusing and used >= NEAR_SHARE)
    return replace(
        result,
        cause="full",
        at_least="critical" if is_full else "warning",
        first=result.last,
        stands_in_for=None if is_refusing else _DATABASE,
    )


def _result(
    evidence: Evidence,
    readings: Sequence[Reading],
    culprit: Culprit | None,
    quota: Quota,
    *,
    state: str,
    details: dict[str, Any],
) -> Result:
    blame = _blame_of(evidence, culprit, readings)
    last = readings[-1]
    step_seconds = last.time - readings[-2:][0].time
    figures = {"size_bytes": last.size_bytes, "quota_bytes": quota.bytes, "quota_assumed": quota.assumed, **details}
    if culprit:
        figures |= {"resource": culprit.resource, "grows_by": blame.grows_by, "share": round(culprit.share, 2)}
    if blame.source:
        figures["source"] = blame.source
    if blame.source == "metrics":  # so that samples of requests can name the client
        figures["verb"] = "create" if blame.grows_by == "more-objects" else "update"
    if quota.assumed and quota.bytes:
        figures["assumption"] = f"etcd's quota is {size(quota.bytes)}. No API tells it: give it with --etcd-quota."
    return Result(
        cause="filling",
        subject=_DATABASE,
        cost=FindingCost(),
        progress="unclear",
        summary=f"{state}: {blame.clause}" if blame.clause else state,
        advice=blame.advice,
        evidence=figures,
        objects=blame.objects,
        written=[all_of(culprit.resource)] if culprit else (),
        resource=culprit.resource if culprit else None,
        writers=naming.writer_names(blame.writers),
        first=readings[0].time,
        last=last.time,
        lasts_seconds=lasts_between_scrapes(step_seconds),
    )


def _quota_text(quota: Quota) -> str:
    whose = "an assumed" if quota.assumed else "its"
    return f"{whose} {size(quota.bytes or 0)} quota"


class Blame(NamedTuple):
    clause: str = ""  # for the summary
    advice: str = f"{_NO_CULPRIT} {_GIVE_BACK}"
    grows_by: GrowsBy | None = None
    writers: Sequence[Writer] = ()
    objects: Sequence[ObjectKey] = ()
    source: str | None = None  # `audit log`, or `metrics` if nothing names the writer; None: the watch


def _blame_of(evidence: Evidence, culprit: Culprit | None, readings: Sequence[Reading]) -> Blame:
    """From the watch if that saw most of the resource's writes, or else from an audit log if that did."""
    if not culprit:
        return Blame()
    resource = culprit.resource
    grows_by = culprit.flow.grows_by or "old-revisions"
    minutes = (readings[-1].time - readings[0].time) / 60
    least_writes = SEEN_SHARE * culprit.flow.writes * minutes
    by_origin = {origin: totals for origin, totals in totals_over(readings).items() if origin[0] == resource}
    source = None
    if _writes(by_origin) < least_writes:
        by_origin = _logged_totals(evidence, resource, since=readings[0].time)
        source = "audit log"
    if _writes(by_origin) < least_writes:
        advice = f"{_FIXES[grows_by]} {_how_to_see(evidence, resource, grows_by)} {_GIVE_BACK}"
        return Blame(_clause(culprit, grows_by, [], None), advice, grows_by, source="metrics")

    by_writer: Counter[str] = Counter()
    by_namespace: Counter[str] = Counter()
    for (_, namespace, writer), totals in by_origin.items():
        by_writer[str(writer)] += _part(totals, grows_by)
        by_namespace[namespace or ""] += _part(totals, grows_by)
    names = _with_share(by_writer, BLAMED_SHARE)
    writers = naming.known_writers(writer for name in names for _, _, writer in by_origin if str(writer) == name)
    namespace = next(iter(_with_share(by_namespace, USUAL_SHARE)), None)
    return Blame(
        clause=_clause(culprit, grows_by, writers, namespace),
        advice=f"{_FIXES[grows_by]} {_GIVE_BACK}",
        grows_by=grows_by,
        writers=writers,
        objects=_examples(readings, resource, names),
        source=source,
    )


def _writes(by_origin: Mapping[Origin, WriteTotals]) -> int:
    return sum(totals.creates + totals.updates for totals in by_origin.values())


def _logged_totals(evidence: Evidence, resource: str, *, since: float) -> dict[Origin, WriteTotals]:
    """Each user's present run of successful writes. A log has no sizes."""
    by_origin: defaultdict[Origin, WriteTotals] = defaultdict(WriteTotals)
    for client, sender in evidence.clients.by_client.items():
        writer = Writer(user=client.user, certainty="certain")
        for target, span in sender.targets.items():
            if target.resource != resource or span.last < since or (target.code or 0) >= FIRST_ERROR_CODE:
                continue
            requests = span.since_pause().count
            origin = (resource, target.namespace, writer)
            if target.code == HTTPStatus.CREATED and not target.subresource:
                by_origin[origin].creates += requests
            elif target.verb in UPDATES:
                by_origin[origin].updates += requests
            elif target.verb == "delete":
                by_origin[origin].deletes += requests
    return by_origin


def _part(totals: WriteTotals, grows_by: GrowsBy) -> int:
    """In bytes, or where only metadata was seen, in writes."""
    match grows_by:
        case "more-objects":
            return totals.piled_bytes or totals.creates - totals.deletes
        case "larger-objects":
            return totals.grown_bytes
        case "old-revisions":
            return totals.written_bytes or totals.creates + totals.updates


def _with_share(parts: Counter[str], least_share: float) -> list[str]:
    adding = +parts
    return [name for name, part in adding.most_common() if part >= least_share * adding.total()]


def _examples(readings: Sequence[Reading], resource: str, writers: Sequence[str]) -> list[ObjectKey]:
    """The objects of those writers' largest writes."""
    own = [
        totals
        for reading in reversed(readings[1:])
        for (written, _, writer), totals in reading.by_origin.items()
        if written == resource and str(writer) in writers
    ]
    own.sort(key=lambda totals: -totals.example_bytes)
    return list(dict.fromkeys(totals.example for totals in own if totals.example))


def _clause(culprit: Culprit, grows_by: GrowsBy, writers: Sequence[Writer], namespace: str | None) -> str:
    flow = culprit.flow
    what = f"{culprit.resource} in {namespace}" if namespace else culprit.resource
    by = f" by {naming.who(naming.actors(writers))}" if writers else ""
    match grows_by:
        case "more-objects":
            created = f", created{by}" if writers else ""
            each = size(flow.piled_bytes / flow.net_objects)
            return f"{what} pile up{created} ({number(flow.net_objects)} more a minute, about {each} each)"
        case "larger-objects":
            return f"{what} are made ever larger{by} ({size(flow.grown_bytes)} a minute)"
        case "old-revisions":
            return f"{what} are rewritten{by}, leaving {size(flow.revision_bytes)} of old revisions a minute"


def _how_to_see(evidence: Evidence, resource: str, grows_by: GrowsBy) -> str:
    flag = flag_to_watch(resource)
    if evidence.started.namespaces or evidence.started.selector:
        flag = f"-A {flag}"
    unknown = "name no writer or namespace"
    if grows_by == "old-revisions":
        unknown += ", and cannot tell whether the objects also get larger"
    return f"Metrics {unknown}: run kchurn with `{flag}` to see them."


PATTERN = Pattern(
    name="etcd-filling",
    means="etcd will meet its quota, or has",
    fix="depends on what grows",
    about="server",
    needs=Needs(etcd_quota=True),
    told_apart_by="resource",
    requests=CountedRequests(outcome="stored"),
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=StorageHistory, check=check)]
