"""Too many Events, or too large, from one source for one reason."""

from kchurn.findings import cost, rhythm
from kchurn.findings.rule import Pattern, Result, Rule, Rules
from kchurn.findings.thresholds import FAST_SECONDS, FINITE_SECONDS, MANY_EVENTS, TIMER_SECONDS
from kchurn.model.findings import Progress
from kchurn.model.resources import (
    DAEMONSETS,
    DEPLOYMENTS,
    EVENTS,
    HPAS,
    JOBS,
    NODES,
    PODS,
    REPLICASETS,
    STATEFULSETS,
    ObjectKey,
)
from kchurn.model.wording import number, size
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.lifecycles import UNKNOWN_REASON, EmittedEvent, EventSource

LARGE_BYTES = 8000  # Events this large are a warning; an ordinary one is about a tenth of that
FLOOD_PER_MINUTE = 60  # this many are a warning
STORM_PER_MINUTE = 600  # this many are a warning even if each is news, once they last
FINITE_EVENTS = 100  # a flood of fewer is info once it stops
EVENTS_AN_OBJECT = 5  # the most that a rollout or a pass emits about one object
_CITED_SUBJECTS = 10

_WORKLOADS = {PODS, REPLICASETS, DEPLOYMENTS, NODES, HPAS, *JOBS, STATEFULSETS, DAEMONSETS}

_ADVICE = (
    "Deal with what the Events report. Their source should shorten its messages and emit one Event when a state "
    "changes, not one a retry. Until then a shorter --event-ttl, or a separate etcd for Events, protects the rest of "
    "the cluster."
)


def check(evidence: Evidence, source: EventSource) -> Result | None:
    if source.reason == UNKNOWN_REASON and not source.size_bytes and not _is_storm(source):
        return None  # in a log without bodies, nothing else tells a flood from work
    times = [event.time for event in source.recent]
    if len(times) < MANY_EVENTS or rhythm.mean_interval(times) > FAST_SECONDS:
        return None
    per_minute = rhythm.per_minute(times)
    each_bytes = source.size_bytes / source.count
    about = list(dict.fromkeys(event.about for event in reversed(source.recent)))
    is_large = each_bytes >= LARGE_BYTES
    has_lasted = times[-1] - source.first > FINITE_SECONDS
    if not (is_large or _is_storm(source)) and _tells_of_work(source, subjects=len(about), per_minute=per_minute):
        return None
    is_flood = is_large or (per_minute >= FLOOD_PER_MINUTE and source.count >= 2 * MANY_EVENTS)
    progress: Progress = "loop" if is_flood else "schedule"
    what = "Events" if source.reason == UNKNOWN_REASON else f"{source.reason} Events"
    summary = f"writes {number(per_minute)} {what} a minute"
    if each_bytes:
        summary += f", {size(each_bytes)} each ({size(each_bytes * per_minute)} a minute)"
    result = Result(
        cause=(source.component, source.reason),
        subject=ObjectKey(EVENTS, None, source.reason),
        cost=cost.of_writes(per_minute=per_minute, size_bytes=each_bytes),
        progress=progress,
        actors=[source.component],
        summary=summary,
        advice=_ADVICE,
        evidence={
            "source": source.component,
            "reason": source.reason,
            "count": source.count,
            "bytes": source.size_bytes or None,
            "per_minute": round(per_minute, 2),
        },
        objects=list(dict.fromkeys([*about[:_CITED_SUBJECTS], *(event.key for event in reversed(source.recent))])),
        written=about,
        writers=list(dict.fromkeys(event.manager for event in source.recent if event.manager)),
        first=source.first,
        last=times[-1],
        lasts_seconds=rhythm.lasts(times),
    )
    if is_large or has_lasted or source.count >= FINITE_EVENTS:
        return result
    return result.may_be_finite(rhythm.settles(times), once_stopped="it has stopped")


def _is_storm(source: EventSource) -> bool:
    recent = source.recent
    if recent[-1].time - source.first <= FINITE_SECONDS:
        return False
    return rhythm.per_minute([event.time for event in recent]) >= STORM_PER_MINUTE


def _tells_of_work(source: EventSource, *, subjects: int, per_minute: float) -> bool:
    """A rollout tells of each of its pods a few times, and a controller of each pass once."""
    if source.reason == UNKNOWN_REASON:
        return True  # in a log without bodies, nothing says otherwise
    is_spread = len(source.recent) < EVENTS_AN_OBJECT * subjects
    if all(_is_of_a_rollout(event, is_spread=is_spread) for event in source.recent):
        return True
    is_ordinary = not any(event.is_warning for event in source.recent)
    return is_ordinary and (is_spread or subjects * 60 / per_minute >= TIMER_SECONDS)


def _is_of_a_rollout(event: EmittedEvent, *, is_spread: bool) -> bool:
    if event.about.resource not in _WORKLOADS:
        return False
    tells_an_owner_of_its_pods = not event.is_warning and event.about.resource not in (PODS, NODES)
    return is_spread or tells_an_owner_of_its_pods


PATTERN = Pattern(
    name="event-flood",
    means="many Events of one source and reason",
    fix="fix what they report; emit one per change",
    about="group",
    told_apart_by="reason",
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=EventSource, check=check)]
