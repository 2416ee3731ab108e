"""An object is written often, and no other pattern says why."""

from collections import Counter
from collections.abc import Sequence

from kchurn.findings import cost, fixes, naming, rhythm, work
from kchurn.findings.field_groups import UnexplainedWrites
from kchurn.findings.rule import Pattern, Result, Rule, Rules
from kchurn.findings.thresholds import FINITE_SECONDS, HOT_SECONDS, RESTLESS_SECONDS
from kchurn.model.changes import Change, Shape
from kchurn.model.findings import Needs, Progress
from kchurn.model.managers import is_built_in
from kchurn.model.paths import Path, without_items
from kchurn.model.resources import ENDPOINTS, PODS, SLICES
from kchurn.model.wording import every
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.object_history import WRITES_A_SHAPE, StoredWrite

HEAVY_BYTES_PER_MINUTE = 1_000_000  # a large object is hot at a slower pace
SUSTAINED_SECONDS = 8  # a new object gets a dozen writes in its first moments
UNSEEN_HOT_SECONDS = 2  # writes whose fields are unknown are looked at from this pace

_UNCLEAR = (
    "No known pattern fits. Read its diffs: if the values lead somewhere this is work, and if they do not, the "
    "writer should write only what differs, or keep this state outside the API."
)
_TURNOVER = (
    "Each write replaces items with others that have new keys. The writer may be generating a name or an ID on "
    "every pass: it should keep the ones that it made before."
)
_UNSEEN = "What changes was not seen. To see it, watch this object on the cluster, without --metadata-only."
_WORK = "This is work, but costly. Have the writer report less often, or store less."


def check(evidence: Evidence, subject: UnexplainedWrites) -> Result | None:
    history = subject.history
    writes = subject.writes[-WRITES_A_SHAPE:]
    run_seconds = history.last - history.run_start
    if len(writes) < WRITES_A_SHAPE or run_seconds < SUSTAINED_SECONDS or not subject.share:
        return None
    times = [write.time for write in writes]
    # The last dozen may be one burst, so the whole run has a say.
    interval = max(rhythm.mean_interval(times), run_seconds / (history.run_writes * subject.share))
    size_bytes = writes[-1].size_bytes
    if interval > HOT_SECONDS and size_bytes * 60 / interval < HEAVY_BYTES_PER_MINUTE:
        return None
    paths = _usual_fields(subject, writes)
    progress = _progress(subject, writes, interval)
    writers = naming.known_writers(write.shape.writer for write in writes)
    what = f"{naming.fields(paths)} on " if paths else ""
    first_field = min(map(without_items, paths), default=())
    result = Result(
        cause=(subject.key.resource, tuple(sorted(naming.writer_names(writers))[:1]), first_field),
        subject=subject.key,
        cost=cost.of_writes(per_minute=60 / interval, size_bytes=size_bytes),
        progress=progress,
        actors=naming.actors(writers),
        summary=f"rewrites {what}",
        summary_end=f" {every(interval)}",
        remark="its items get new keys each time" if progress == "loop" else "",
        advice=_advice(progress, paths),
        evidence={"interval_seconds": round(interval, 3), "per_minute": round(60 / interval, 2)},
        writers=naming.writer_names(writers),
        paths=paths,
        first=history.run_start,
        last=times[-1],
        lasts_seconds=rhythm.lasts(times),
    )
    follows_pods = (
        subject.key.resource in (ENDPOINTS, SLICES) and writers and all(is_built_in(one.manager) for one in writers)
    )
    if result.is_harmless and (progress == "work" or fixes.is_as_advised(subject.key, writers) or follows_pods):
        return None  # nothing needs to change, and the table says what work it is
    if run_seconds > FINITE_SECONDS:
        return result
    once_stopped = None if result.is_harmless else "it has stopped"
    return result.may_be_finite(rhythm.settles(times), once_stopped=once_stopped)


def _usual_fields(subject: UnexplainedWrites, writes: Sequence[StoredWrite]) -> tuple[Path, ...]:
    """The fields that change in at least half as many of `writes` as the busiest."""
    serials = {write.serial for write in writes}
    counts: Counter[Path] = Counter()
    for group in subject.groups:
        for path, changes in group.fields.items():
            counts[path] += sum(change.write.serial in serials for change in changes)
    most = max(counts.values(), default=0)
    return tuple(path for path, changes in counts.most_common() if changes and 2 * changes >= most)


def _progress(subject: UnexplainedWrites, writes: Sequence[StoredWrite], interval: float) -> Progress:
    about_pods = sum(_tells_of_pods(subject.key.resource, write.shape) for write in writes)
    if subject.activity or 2 * about_pods > len(writes):
        return "work"
    if interval < RESTLESS_SECONDS and _replaces_items(subject):
        return "loop"
    return "unclear"


def _tells_of_pods(resource: str, shape: Shape) -> bool:
    paths = shape.paths
    if not paths and shape.writer.subresource == "status":
        paths = (("status",),)
    if resource == PODS:
        return bool(paths) and all(path[0] == "status" for path in paths)
    return work.counts_pods(resource, paths)


def _replaces_items(subject: UnexplainedWrites) -> bool:
    """Whether every write both takes keys out of one list or map and puts others in."""
    return any(
        len(changes) == WRITES_A_SHAPE and all(change.op == "changed" for change in changes[1:])
        for group in subject.groups
        for path, changes in group.fields.items()
        if path in group.containers
    )


def _advice(progress: Progress, paths: Sequence[Path]) -> str:
    if progress == "work":
        return _WORK
    if progress == "loop":
        return _TURNOVER
    return _UNCLEAR if paths else _UNSEEN


def _is_fast_and_unseen(change: Change) -> bool:
    is_fast = change.since_seconds is not None and change.since_seconds < UNSEEN_HOT_SECONDS
    return is_fast and not change.shape.paths and not change.shape.expected


PATTERN = Pattern(
    name="hot-object",
    means="often written, and nothing else fits",
    fix="read its diffs",
    needs=Needs(events=WRITES_A_SHAPE, seconds=SUSTAINED_SECONDS),
)
RULES: Rules = [
    Rule(
        pattern=PATTERN,
        looks_at=UnexplainedWrites,
        check=check,
        alerted_by=_is_fast_and_unseen,
    )
]
