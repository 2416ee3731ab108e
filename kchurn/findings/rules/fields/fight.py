"""Two writers undo each other."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from statistics import median

from kchurn.changes.excerpt import identity
from kchurn.findings import fixes, naming, work
from kchurn.findings.field_changes import FieldChange, hold_seconds, reversals
from kchurn.findings.field_groups import (
    QUOTED_CHANGES,
    FieldGroup,
    field_result,
    how_often,
    recent_values,
    where_to_look,
)
from kchurn.findings.rhythm import ONE_OFF_LASTS_SECONDS, mean_interval
from kchurn.findings.rule import Clue, Pattern, Peers, Result, Rule, Rules
from kchurn.findings.thresholds import FAST_SECONDS, FRESH_REPEATS, LOOP_REPEATS, MANUAL_SECONDS, REPEATS, REST_SECONDS
from kchurn.model.changes import Writer
from kchurn.model.findings import FindingCost, Needs
from kchurn.model.managers import is_built_in
from kchurn.model.paths import Path
from kchurn.model.resources import HPAS, ObjectKey
from kchurn.model.wording import listing
from kchurn.state.evidence.evidence import Evidence

RESTORED_SECONDS = 90  # a program that wants a field puts it back sooner than this
# One undoing each on many objects, and not in one sweep, which is one mistake and its rollback.
_ONCE_EACH = Peers(objects=8, within_seconds=ONE_OFF_LASTS_SECONDS, over_seconds=10)

Undoing = tuple[FieldChange, FieldChange]  # a change, and the rival's that followed


def check(evidence: Evidence, group: FieldGroup) -> Result | None:
    rivalled = [path for path, changes in group.fields.items() if len({change.writer for change in changes}) > 1]
    contested = {path: found for path in rivalled if (found := _undoings(group, path))}
    if contested:
        return _result(evidence, group, contested)
    undone = {path: found for path in rivalled if (found := _prompt_undoings(group, path))}
    result = _result(evidence, group, undone) if undone else None
    if not result:
        return None
    return replace(
        result,
        cost=FindingCost(writes_per_minute=2 * 60 / ONE_OFF_LASTS_SECONDS),  # one change, and its undoing
        summary_end=", once each",
        needs_peers=_ONCE_EACH,
        lasts_seconds=ONE_OFF_LASTS_SECONDS,
    )


def _are_rivals(one: Writer, other: Writer) -> bool:
    if one.user and other.user and (one.user, one.pod) != (other.user, other.pod):
        return True
    return one.manager != other.manager


def _turns(changes: Sequence[FieldChange]) -> list[FieldChange]:
    """One writer's changes in a row as one: an autoscaler may take several steps before it is undone."""
    turns = [changes[0]]
    for change in changes[1:]:
        if _are_rivals(turns[-1].writer, change.writer):
            turns.append(change)
        else:
            turns[-1] = change._replace(old=turns[-1].old)
    return turns


def _undoings(group: FieldGroup, path: Path) -> list[Undoing]:
    """A field's reversals, if there are enough for a fight: three, or two once a third round has begun."""
    changes = group.fields[path]
    turns = _turns(changes)
    if len(turns) < LOOP_REPEATS or _wakes_from_zero(changes) or _is_a_flag(group, path, turns):
        return []
    if any(turn.op == "reordered" and not turn.writer.manager for turn in turns):
        return []
    pairs = list(pairwise(turns))
    undone = reversals(turns)
    needed = len(pairs) if len(turns) == LOOP_REPEATS else 2
    if len(undone) >= needed:
        return undone
    return pairs if _each_writes_its_own(group, path, turns) else []


def _each_writes_its_own(group: FieldGroup, path: Path, turns: Sequence[FieldChange]) -> bool:
    """Each side may write a fresh value every time, such as a new certificate."""
    if path in group.motions or path in group.containers or group.activity == "progress":
        return False
    strictly_in_turn = len(turns) == len(group.fields[path]) >= FRESH_REPEATS
    prompt = all(later.time - earlier.time < MANUAL_SECONDS for earlier, later in pairwise(turns))
    return strictly_in_turn and prompt and all(turn.writer.manager for turn in turns)


def _is_a_flag(group: FieldGroup, path: Path, turns: Sequence[FieldChange]) -> bool:
    """What is added now and then, and taken away for long, is a flag or a request. Nobody minds its absence."""
    absences = [later.time - earlier.time for earlier, later in pairwise(turns) if not earlier.new]
    if path in group.containers:
        return path[0] == "status" or not absences or median(absences) > REST_SECONDS
    is_annotation = path[:2] == ("metadata", "annotations")
    has_unrecorded_side = not all(turn.writer.manager for turn in turns)
    if has_unrecorded_side and path[0] == "status" and group.activity:
        return True  # a pass takes away the condition that said it was under way
    if has_unrecorded_side and absences and _is_a_lock(turns, median(absences)):
        return True
    return bool(absences) and median(absences) > RESTORED_SECONDS and (is_annotation or has_unrecorded_side)


def _is_a_lock(turns: Sequence[FieldChange], absent_seconds: float) -> bool:
    """A lock is taken with a new value each time, and is soon let go, or nobody hurries to take it again."""
    taken = [turn.new for turn in turns if turn.new]
    held = [later.time - earlier.time for earlier, later in pairwise(turns) if earlier.new]
    return len(set(taken)) == len(taken) and absent_seconds > min(median(held), REST_SECONDS)


def _wakes_from_zero(changes: Sequence[FieldChange]) -> bool:
    """One autoscaler may take a workload to zero and back, and leave all other sizes to a second, as KEDA does."""
    subresources = {change.writer.subresource for change in changes if change.writer.manager}
    if subresources != {"scale"}:
        return False
    zero = (b"0", b"")
    between = [change for change in changes if change.old not in zero and change.new not in zero]
    if len({change.writer.name for change in between}) > 1:
        return False
    at_zero = [seconds for size, seconds in hold_seconds(changes).items() if size in zero]
    return bool(at_zero) and min(at_zero) >= work.SCALED_SECONDS


def _prompt_undoings(group: FieldGroup, path: Path) -> list[Undoing]:
    """Where one named writer at once puts back what another replaced."""
    if path in group.containers or work.is_replicas(path):
        return []
    return [pair for pair in pairwise(group.fields[path]) if _undoes_at_once(*pair)]


def _undoes_at_once(earlier: FieldChange, later: FieldChange) -> bool:
    restores = earlier.op == later.op == "changed" and earlier.old == later.new
    by_a_rival = bool(earlier.writer.manager and later.writer.manager) and _are_rivals(earlier.writer, later.writer)
    if not (restores and by_a_rival) or later.time - earlier.time >= FAST_SECONDS:
        return False
    # One program often adds a taint or a finalizer, or starts a stage, for another to end.
    return not earlier.new.startswith(b"[") and not work.is_stage(earlier.new)


def _result(evidence: Evidence, group: FieldGroup, contested: dict[Path, list[Undoing]]) -> Result | None:
    paths = list(contested)
    sides = [change.writer for undoing in contested[paths[0]] for change in undoing]
    if rivals := _proved_rivals(evidence, group.key, paths[0], sides):
        sides = [side for side in sides if side.name] + rivals
    sure = all(side.manager for side in sides)
    if not sure:  # several may each put back a part of what was removed
        writes = Counter(change.writer for change in group.fields[paths[0]] if change.writer.manager)
        sides += [writer for writer, times in writes.items() if times >= REPEATS]
    if not any(side.manager for side in sides) or (group.counts_pods and not sure):
        return None
    autoscalers = _autoscalers(evidence, group.key, sides)
    names = _side_names(sides, autoscalers)
    caveats = []
    takes_turns_in_a_pass = group.activity == "pass" and all(path[0] == "status" for path in paths)
    if takes_turns_in_a_pass:
        caveats.append("If one of them starts each pass and the other ends it, nothing is wrong. If not:")
    has_unrecorded_side = not all(side.name for side in sides)
    if has_unrecorded_side:
        itself = "" if any(is_built_in(side.manager) for side in sides) else f" or {listing(names)} itself"
        caveats.append(
            "Kubernetes does not record who removes a field, so the other side could be another program"
            f"{itself}: a recording with its audit log names it."
        )
        caveats += where_to_look(group, paths[0], besides=sides)
    result = field_result(
        evidence,
        group,
        paths,
        progress="unclear" if takes_turns_in_a_pass else "loop",
        clue=Clue.RIVALS,
        verb="undo each other's" if sure else "may be undoing each other's",
        remark="",
        advice=" ".join(caveats),
        details={
            "values": recent_values(group, paths[0]),
            "set_by": [str(change.writer) or None for change in group.fields[paths[0]][-QUOTED_CHANGES:]],
        },
    )
    removers = [change.writer for change in group.fields[paths[0]] if change.op == "removed"]
    result = replace(
        result,
        actors=[*names, "an unrecorded writer"] if has_unrecorded_side else names,
        writers=naming.writer_names(naming.known_writers(sides)) if rivals else result.writers,
        more_advice=partial(
            fixes.for_a_fight,
            evidence,
            group.key,
            paths,
            naming.known_writers(sides),
            removers=removers,
            hpas=autoscalers,
        ),
        may_hide_rivals=has_unrecorded_side and not takes_turns_in_a_pass,
        summary_end=how_often(group, _round_seconds(group.fields[paths[0]])),
        objects=(group.key, *autoscalers),
        written=(group.key,),
    )
    only_restore = not any(side.name for side in removers) and all(side.name or side in removers for side in sides)
    if not (has_unrecorded_side and only_restore):
        return result
    removed = [path for path in paths if any(change.op == "removed" for change in group.fields[path])]
    return replace(
        result,
        actors=None,
        summary=f"An unrecorded writer keeps removing {naming.fields(removed)} from ",
        summary_end=f"{result.summary_end}, and {naming.who_does(names, 'puts')} it back",
    )


def _proved_rivals(evidence: Evidence, key: ObjectKey, path: Path, sides: Sequence[Writer]) -> list[Writer]:
    """A log may leave the latest removals unsigned, though it proves who made most of them."""
    history = evidence.history.get(key)
    if not history or all(side.name for side in sides):
        return []
    writes: Counter[Writer] = Counter()
    for shape, kept in history.shapes.items():
        if path in shape.paths:
            writes[shape.writer] += kept.count
    unsigned = sum(number for writer, number in writes.items() if not writer.name)
    proved = [writer for writer, number in writes.items() if writer.user and number > unsigned]
    rivals = [writer for writer in proved if writer.certainty != "certain"]  # managedFields did not tell of them
    return rivals if any(_are_rivals(one, other) for one in rivals for other in proved) else []


def _round_seconds(changes: Sequence[FieldChange]) -> float:
    """The timer to look for. One side's usual write measures it best, since the other's may have been missed."""
    [(usual, repeats)] = Counter((change.writer.manager, identity(change.new)) for change in changes).most_common(1)
    alike = [change for change in changes if (change.writer.manager, identity(change.new)) == usual]
    turns = _turns(changes)[::2]
    return mean_interval([change.time for change in (alike if repeats >= len(turns) else turns)])


def _is_the_hpa_controller(writer: Writer) -> bool:
    return writer.subresource == "scale" and is_built_in(writer.manager)


def _autoscalers(evidence: Evidence, key: ObjectKey, sides: Sequence[Writer]) -> list[ObjectKey]:
    """The HPAs that target an object, if their controller is a side."""
    if not any(map(_is_the_hpa_controller, sides)):
        return []
    target = (evidence.catalogue.kind(key.resource), key.name)
    found = []
    for version in evidence.versions.of(HPAS, key.namespace):
        document = evidence.versions.document(version)
        reference = document.mapping("spec", "scaleTargetRef") if document else {}
        if (reference.get("kind"), reference.get("name")) == target:
            found.append(version.key)
    return found


def _side_names(sides: Sequence[Writer], autoscalers: Sequence[ObjectKey]) -> list[str]:
    writers = naming.known_writers(sides)
    if len(writers) == 1 and all(side.manager for side in sides):  # two pods of one program
        return sorted({f"{side} in pod {side.pod}" for side in sides if side.pod})
    names = []
    for writer in writers:
        if autoscalers and _is_the_hpa_controller(writer):
            names.append(f"HPA {listing([str(key) for key in autoscalers], 2)} ({writer.manager})")
        else:
            names.append(str(writer))
    return sorted(names, key=str.lower)


PATTERN = Pattern(
    name="fight",
    means="two writers undo each other",
    fix="give the field one owner",
    needs=Needs(events=FRESH_REPEATS),
    has_sides=True,
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=FieldGroup, check=check)]
