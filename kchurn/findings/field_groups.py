"""What the rules about one object look at, and the result that most of them give.

They look at its writes, and at its fields in groups that change together. The result says who does what to which
fields, and how often.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

from kchurn.findings import cost, fixes, naming, releases, rhythm, values, work
from kchurn.findings.field_changes import FieldChanges, changes_by_field, gather_turnover, most_changed_first
from kchurn.findings.rhythm import is_periodic, mean_interval
from kchurn.findings.rule import Clue, Result
from kchurn.findings.thresholds import BURST_SECONDS, COMPARED_VALUES, MANUAL_SECONDS
from kchurn.kube.documents import Document, dig, value
from kchurn.model.changes import Writer
from kchurn.model.findings import Activity, Progress
from kchurn.model.managers import is_built_in
from kchurn.model.paths import Path, in_pod_template, without_items
from kchurn.model.resources import LEASES, ObjectKey
from kchurn.model.wording import every, listing
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.object_history import WRITES_A_SHAPE, ObjectHistory, ShapeHistory, StoredWrite

_MAX_GROUPS = 8
_MAX_GROUP_FIELDS = 40  # the most often changed; rules take time for each

QUOTED_CHANGES = 5  # the latest changes of a field that a finding gives as evidence


@dataclass(frozen=True)
class FieldGroup:
    """Fields of one object that change together, and so have one cause."""

    history: ObjectHistory
    fields: FieldChanges  # the last dozen changes of each, the most often changed field first
    containers: frozenset[Path]  # those fields that stand for ever new keys under them
    serials: frozenset[int]  # of all the writes that changed any
    document: Callable[[], Document | None]  # unpacks the object as it is now

    @property
    def key(self) -> ObjectKey:
        return self.history.key

    @cached_property
    def main(self) -> FieldChanges:
        """The fields that change in at least half as many writes as the busiest."""
        most = max(map(len, self.fields.values()))
        return {path: changes for path, changes in self.fields.items() if 2 * len(changes) >= most}

    @cached_property
    def repeating(self) -> FieldChanges:
        """The main fields that have changed often enough to judge by their values."""
        return {
            path: changes
            for path, changes in self.main.items()
            if len(changes) >= COMPARED_VALUES and path not in self.containers
        }

    @cached_property
    def motions(self) -> dict[Path, values.Motion]:
        """The main fields that are times, counters or measurements, and which."""
        found = {}
        for path, changes in self.main.items():
            if motion := values.motion([(change.old, change.new) for change in changes]):
                found[path] = motion
        return found

    @cached_property
    def activity(self) -> Activity | None:
        """The work that these changes are, if they are getting somewhere."""
        plain = {path: changes for path, changes in self.fields.items() if path not in self.containers}
        if self.is_declared and releases.is_a_release(plain):
            return "rollout"
        return work.activity_in(self.history, plain, self.document)

    @cached_property
    def counts_pods(self) -> bool:
        return work.counts_pods(self.key.resource, list(self.fields))

    @property
    def restarts_pods(self) -> bool:
        return any(map(in_pod_template, self.main))

    @cached_property
    def is_declared(self) -> bool:
        """Whether these fields come from a manifest or a pod template, and are no program's own state."""
        if self.restarts_pods:
            return True
        path, changes = next(iter(self.fields.items()))
        is_a_lock = self.key.resource == LEASES or changes[-1].write.shape.expected
        return path[0] != "status" and not is_a_lock and all(fixes.renders_manifests(one.writer) for one in changes)

    def keeps_a_machines_pace(self, path: Path) -> bool:
        """Whether a field changes too often or too evenly for people to be behind it."""
        return self.interval(path) < MANUAL_SECONDS or is_periodic(self.times(path))

    def times(self, path: Path) -> list[float]:
        return [change.time for change in self.fields[path]]

    def interval(self, path: Path) -> float:
        return mean_interval(self.times(path))


@dataclass(frozen=True)
class ObjectWrites:
    """One object's stored writes in its latest life, oldest first, less those whose time says little."""

    history: ObjectHistory
    writes: Sequence[StoredWrite]
    groups: Sequence[FieldGroup]

    @property
    def key(self) -> ObjectKey:
        return self.history.key

    @property
    def activity(self) -> Activity | None:
        return next((group.activity for group in self.groups if group.activity), None)


@dataclass(frozen=True)
class UnexplainedWrites(ObjectWrites):
    """Those of an object's updates, and of its groups, for which no other rule has a result."""

    share: float  # of its latest writes


def read_object(evidence: Evidence, history: ObjectHistory) -> ObjectWrites:
    writes = [write for write in history.stored_writes() if not write.late]
    # What happens once in each life of a name is no repeat, so writes are read only from its last creation.
    created = max((place for place, write in enumerate(writes) if write.shape.action == "create"), default=0)
    writes = writes[created:]
    groups = _groups(evidence, history, writes) if history.held_paths else ()  # a log without bodies has no fields
    return ObjectWrites(history, writes, groups)


def _groups(evidence: Evidence, history: ObjectHistory, writes: Sequence[StoredWrite]) -> list[FieldGroup]:
    """A field joins the first group whose busiest field changed in at least half of its own writes."""
    fields = changes_by_field(writes)
    containers = frozenset(gather_turnover(fields))
    found: list[tuple[set[int], FieldChanges]] = []
    for path, changes in most_changed_first(fields).items():
        recent = changes[-WRITES_A_SHAPE:]
        for busiest_serials, members in found:
            if 2 * sum(change.write.serial in busiest_serials for change in recent) >= len(recent):
                if len(members) < _MAX_GROUP_FIELDS:
                    members[path] = recent
                break
        else:
            if len(found) < _MAX_GROUPS:
                found.append(({change.write.serial for change in changes}, {path: recent}))
    return [
        FieldGroup(
            history=history,
            fields=members,
            containers=containers,
            document=partial(evidence.document, history.key),
            serials=frozenset(change.write.serial for path in members for change in fields[path]),
        )
        for _, members in found
    ]


def field_result(
    evidence: Evidence,
    group: FieldGroup,
    paths: Sequence[Path],
    *,
    progress: Progress,
    clue: Clue,
    verb: str,
    remark: str,
    advice: str,
    snippet: str | None = None,
    details: dict[str, Any] | None = None,
) -> Result:
    """Reads: the writers `verb` `paths` on the object every so often; `remark`.

    The first path is the telling one. `details` go into the finding's evidence.
    """
    changes = group.fields[paths[0]]
    times = group.times(paths[0])
    writers = naming.known_writers(change.writer for change in changes)
    depth = len(paths[0])
    shapes = [kept for shape, kept in group.history.shapes.items() if paths[0] in (at[:depth] for at in shape.paths)]
    facts = {"updates": sum(kept.count for kept in shapes), **(details or {})}
    interval = _interval(group, times, shapes)
    if interval:
        facts |= {"interval_seconds": round(interval, 3), "per_minute": round(60 / interval, 2)}
    return Result(
        cause=(group.key.resource, tuple(sorted(naming.writer_names(writers))), min(map(without_items, paths))),
        subject=group.key,
        cost=cost.of_writes(
            per_minute=60 / interval if interval else rhythm.per_minute(times),
            size_bytes=changes[-1].write.size_bytes,
            pod_restarts_per_minute=_pod_restarts(evidence, group, times),
        ),
        progress=progress,
        clue=clue,
        actors=naming.actors(writers),
        summary=f"{verb} {naming.fields(paths)} on ",
        summary_end=how_often(group, interval),
        remark=remark,
        advice=advice,
        snippet=snippet,
        evidence=facts,
        writers=naming.writer_names(writers),
        paths=tuple(paths),
        explains=tuple(group.fields),
        first=min(kept.first for kept in shapes),
        last=times[-1],
        lasts_seconds=rhythm.lasts(times),
    )


def where_to_look(group: FieldGroup, path: Path, *, besides: Sequence[Writer] = ()) -> list[str]:
    """A sentence or none, for a write that left no name: who owns the map or list around it, or made the object."""
    document = group.document()
    known = {writer.manager for writer in besides}
    entries = [one for one in (document.entries if document else ()) if one.is_client and one.manager not in known]
    is_in_a_section = len(path) <= 2  # all of `spec` would be too wide
    around = path if is_in_a_section or group.fields[path][-1].op == "reordered" else path[:-1]
    for fields, role in ((around, "owns fields there"), (("metadata", "ownerReferences"), "gave it its owner")):
        names = [f"f:{name}" for name in takewhile(lambda step: isinstance(step, str), fields)]
        managers = {one.manager for one in entries if dig(value(one.fields), *names) is not None}
        if programs := sorted(manager for manager in managers if not is_built_in(manager)):
            return [f"Look first at {listing(programs)}, which {role}."]
    return []


def how_often(group: FieldGroup, interval: float | None) -> str:
    pace = f" {every(interval)}" if interval else ""
    return f"{pace}, which restarts pods" if group.restarts_pods else pace


def _interval(group: FieldGroup, times: Sequence[float], shapes: Sequence[ShapeHistory]) -> float | None:
    """The last dozen changes of a fast field span only a moment, so then the object's whole run is the measure."""
    if len(times) == 1:
        return None
    first = min(kept.first for kept in shapes)
    updates = sum(kept.count for kept in shapes)
    is_one_run = first >= group.history.run_start
    if times[-1] - times[0] < BURST_SECONDS and is_one_run and updates > len(times):
        return max(times[-1] - first, 0.001) / (updates - 1)
    return rhythm.mean_interval(times)


def recent_values(group: FieldGroup, path: Path, most: int = QUOTED_CHANGES) -> list[object]:
    changes = group.fields[path][-most:]
    return [values.brief(stored) for stored in (changes[0].old, *(change.new for change in changes))]


def _pod_restarts(evidence: Evidence, group: FieldGroup, times: Sequence[float]) -> float | None:
    if not group.restarts_pods:
        return None
    document = evidence.document(group.key)
    pods = document and (document.get("spec", "replicas") or document.get("status", "desiredNumberScheduled"))
    return rhythm.per_minute(times) * pods if isinstance(pods, int) else None
