"""One writer touches many objects in a burst, again and again."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from operator import sub
from statistics import median_low

from kchurn.findings import cost, naming, rhythm
from kchurn.findings.field_groups import ObjectWrites, read_object
from kchurn.findings.rule import Pattern, Result, Rule, Rules
from kchurn.findings.thresholds import (
    FRESH_REPEATS,
    LOOP_SECONDS,
    MANY_OBJECTS,
    MINOR_SHARE,
    REPEATS,
    SURE_REPEATS,
    TIMER_SECONDS,
)
from kchurn.model.changes import Shape
from kchurn.model.findings import Needs, Progress
from kchurn.model.paths import leaf
from kchurn.model.resources import ENDPOINTS, SLICES, ObjectKey, all_of
from kchurn.model.wording import every, size
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.object_history import WriterTimeline

_READ_OBJECTS = 3
_USUAL_SHAPES = 3
WRITES_AN_OBJECT = 4  # the most in one burst; with more, a few objects are simply hot
PAUSES_SECONDS = (0.5, 2, 10, 60)  # that might separate bursts; each is tried
_RECENT_BURSTS = 40
CONTRAST = 5  # how much denser a burst is than the time between bursts

_ADVICE = (
    "The period is probably the writer's resync or polling interval, at which it rewrites all that it manages. It "
    "should compare first and write only what differs; until it does, lengthen that interval."
)


def check(evidence: Evidence, timeline: WriterTimeline) -> Result | None:
    bursts = _repeated_bursts(timeline)
    if not bursts:
        return None
    burst = max(bursts[-2:], key=len)  # the last may be under way
    shapes = Counter(timeline.shapes[burst.start : burst.stop])
    [(usual, _)] = shapes.most_common(1)
    # What is written between bursts too, such as the same program's lock, only happens to fall in this one.
    between = Counter(timeline.keys[bursts[-2].stop : bursts[-1].start])
    keys = [key for key in dict.fromkeys(timeline.keys[burst.start : burst.stop]) if between[key] < 2]
    if len(bursts) < _rounds_needed(usual) or len(keys) < MANY_OBJECTS:
        return None
    starts = [timeline.times[one.start] for one in bursts]
    period = median_low(rhythm.gaps(starts)) if len(bursts) >= REPEATS else None
    written_bytes = sum(timeline.sizes[burst.start : burst.stop])
    watchers, basis = _watchers(evidence, timeline.resource)
    traffic_bytes = round(written_bytes * (1 + (watchers or 0)))
    paths = tuple(dict.fromkeys(path for shape, _ in shapes.most_common(_USUAL_SHAPES) for path in shape.paths))
    summary = f"rewrites {len(keys):,} "
    summary += f"{timeline.resource.partition('.')[0]} in a burst "
    summary += f"{every(period)}" if period else "for the second time"
    if _changes_nothing(usual):
        summary += "; nothing changes"
    elif paths:
        summary += f", changing {naming.fields(paths)}"
    remark = ""
    if traffic_bytes:
        remark = f"{'at least' if watchers is None else 'an estimated'} {size(traffic_bytes)} of traffic a round"
    result = Result(
        cause=(timeline.resource, timeline.writer),
        subject=all_of(timeline.resource),
        cost=cost.of_writes(
            per_minute=len(burst) * rhythm.per_minute(starts),
            size_bytes=written_bytes / len(burst),
        ),
        progress=_progress(evidence, keys, usual, starts),
        actors=naming.actors(naming.known_writers([usual.writer])),
        summary=summary,
        remark=remark,
        advice=_ADVICE,
        evidence={
            "objects": len(keys),
            "rounds": len(bursts),
            "period_seconds": period and round(period, 1),
            "nothing_changed": None if usual.scope == "unseen" else _changes_nothing(usual),
            "bytes_per_round": written_bytes or None,
            "watchers": watchers,
            "watchers_basis": basis,
            "estimated_traffic_bytes_per_round": traffic_bytes or None,
        },
        objects=keys,
        writers=[timeline.writer] if timeline.writer else [],
        paths=paths,
        first=starts[0],
        last=timeline.times[bursts[-1][-1]],
        lasts_seconds=rhythm.lasts(starts),
    )
    if result.progress == "work" and result.is_harmless:
        return None
    return result


def _changes_nothing(shape: Shape) -> bool:
    return shape.scope in ("bookkeeping", "noop")


def _rounds_needed(usual: Shape) -> int:
    if _changes_nothing(usual):
        return SURE_REPEATS
    if not usual.paths and usual.writer.subresource == "status":
        return FRESH_REPEATS
    return REPEATS


def _progress(evidence: Evidence, keys: Sequence[ObjectKey], usual: Shape, starts: Sequence[float]) -> Progress:
    if _changes_nothing(usual):
        return "loop"
    histories = filter(None, map(evidence.history.get, keys[:_READ_OBJECTS]))
    objects = [read_object(evidence, history) for history in histories]
    if any(one.activity for one in objects):
        return "work"
    period = rhythm.mean_interval(starts)
    # Timers that start together, as they do when their controller does, stay together.
    on_a_timer = period >= TIMER_SECONDS and any(_only_stamps(one, usual) for one in objects)
    if usual.expected or (usual.scope == "status" and (on_a_timer or period > LOOP_SECONDS)):
        return "schedule"
    return "loop"


def _only_stamps(one: ObjectWrites, shape: Shape) -> bool:
    """Whether a shape moves only times and figures. A condition's transition time should not move by itself."""
    figures = {path for group in one.groups for path in group.motions if "transition" not in leaf(path).lower()}
    return bool(shape.paths) and figures.issuperset(shape.paths)


def _watchers(evidence: Evidence, resource: str) -> tuple[float | None, str]:
    """How many receive each write, and how that is known."""
    if (measured := evidence.fan_out(resource)) is not None:
        return measured, "measured from the API server's metrics"
    if resource in (ENDPOINTS, SLICES) and evidence.kube_proxy.nodes:
        return evidence.kube_proxy.nodes, "assumed: one on each node"
    return None, "unknown"


def _repeated_bursts(timeline: WriterTimeline) -> list[range]:
    """Each as a range of places in the timeline, oldest first. Empty, or at least two."""
    times = timeline.times
    if len(times) < 2 * MANY_OBJECTS:
        return []
    pauses = [(place, gap) for place, gap in enumerate(map(sub, times[1:], times), 1) if gap > PAUSES_SECONDS[0]]
    found = []
    for least in PAUSES_SECONDS:
        starts = [place for place, gap in pauses if gap > least]
        bursts = _like_the_last(timeline, starts)
        if len(bursts) > 1 and _stand_out(timeline, bursts):
            found.append(bursts)
    return max(found, key=len, default=[])


def _like_the_last(timeline: WriterTimeline, starts: list[int]) -> list[range]:
    bounds = pairwise([0, *starts, len(timeline.times)])
    runs = [range(start, end) for start, end in bounds if end - start >= MANY_OBJECTS]
    if len(runs) < 2:
        return []
    bursts: list[range] = []
    later: set[object] = set()
    for run in reversed(runs[-_RECENT_BURSTS:]):
        objects = len(set(timeline.keys[run.start : run.stop]))
        if objects < MANY_OBJECTS or len(run) > WRITES_AN_OBJECT * objects:
            continue
        members = _members(timeline, run)
        repeats = len(members & later) >= max(MANY_OBJECTS, min(len(members), len(later)) / 2)
        if bursts and not repeats:
            if len(bursts) > 1:
                continue
            bursts.clear()  # the last burst was the odd one
        bursts.insert(0, run)
        later = members
    return bursts


def _members(timeline: WriterTimeline, run: range) -> set[object]:
    """In status it must be the same change too: a batch of pods going through its phases is no repeat."""
    members: set[object] = set()
    for place in run:
        shape = timeline.shapes[place]
        members.add((timeline.keys[place], shape.paths if shape.scope == "status" else None))
    return members


def _stand_out(timeline: WriterTimeline, bursts: list[range]) -> bool:
    """Whether the writer is much quieter between the bursts than in them."""
    times = timeline.times
    finished = bursts[:-1]
    busy_seconds = sum(times[burst[-1]] - times[burst[0]] for burst in finished)
    quiet_seconds = times[bursts[-1].start] - times[bursts[0].start] - busy_seconds
    writes_within = sum(map(len, finished))
    writes_between = bursts[-1].start - bursts[0].start - writes_within
    if quiet_seconds < MINOR_SHARE * busy_seconds:
        return False
    return writes_within * quiet_seconds >= CONTRAST * writes_between * busy_seconds


PATTERN = Pattern(
    name="wave",
    means="one writer rewrites many objects in bursts",
    fix="write only what differs, or lengthen the resync",
    about="sweep",
    needs=Needs(events=REPEATS),
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=WriterTimeline, check=check)]
