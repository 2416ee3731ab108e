"""Cuts a loop's writes into rounds, and tells one of them step by step."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby, pairwise
from operator import attrgetter
from statistics import mean, median
from typing import NamedTuple, TypeVar

from kchurn.changes.excerpt import identity
from kchurn.findings import rhythm, values
from kchurn.findings.thresholds import MINOR_SHARE, RESTLESS_SECONDS
from kchurn.findings.tracing import Tracer, Write, asks_for_something, bursts, without_gaps
from kchurn.model.changes import Edit
from kchurn.model.findings import Round, Step
from kchurn.model.managers import is_built_in
from kchurn.model.paths import Path, in_pod_template, is_under, spell, without_items
from kchurn.model.resources import EVENTS, SLICES, ObjectKey
from kchurn.state.evidence.evidence import Evidence

RECENT_ROUNDS = 3  # of which the most typical is shown; the writes that followed older ones may be forgotten
SILENCE_FACTOR = 2  # the silence before a first mover, against any other pause between the loop's own writes
LEAD_SHARE = 0.05  # of a round, by which another of its objects may be written before the one that times it
LEAD_SECONDS = 1
STALL_FACTOR = 3  # times the usual round
MAX_OWN_STEPS = 8

T = TypeVar("T")


class Loop(NamedTuple):
    """The writes that are said to repeat."""

    writes: Sequence[Write]  # to all its objects, oldest first
    timed: Sequence[Write]  # those of them in which rounds are looked for: one object's, or one group of siblings'
    paths: Sequence[Path]  # the most telling first
    reaches: Sequence[ObjectKey] = ()  # objects that are known to follow, where no relation leads from it to them


class Told(NamedTuple):
    round: Round
    reached: list[ObjectKey]  # the objects that reacted and still exist, but for Events


UserOf = Callable[[ObjectKey, float], str | None]  # the proved user of the write at that time


def round_of(tracer: Tracer, loop: Loop, user_of: UserOf) -> Told | None:
    """None until the loop has come round once."""
    loop = loop._replace(timed=without_gaps(loop.timed))
    recurs = _values_recur(loop)
    starts = _starts(loop, recurs)
    if len(starts) < 2:
        return None
    start, end = _typical_round(loop, starts, recurs)
    lead_seconds = min(LEAD_SHARE * (end - start), LEAD_SECONDS)
    timed_keys = {write.key for write in loop.timed}
    own = [one for one in loop.writes if start <= one.time + (0 if one.key in timed_keys else lead_seconds) < end]
    own_steps = _own_steps(loop, own, recurs)
    reactions = _reactions(tracer, loop, own_steps)
    telling = [(writes, _telling_edit(writes[0], loop.paths), False) for writes in own_steps[:MAX_OWN_STEPS]]
    telling += [(writes, _edit_in_turn(writes[0]), True) for writes in reactions]
    steps = [_step(tracer, writes, own[0].time, edit, user_of, follows=follows) for writes, edit, follows in telling]
    period = _period(starts)
    everything = [*own, *(write for writes in reactions for write in writes)]
    told = Round(
        seconds=round(period if period > own[-1].time - own[0].time else end - start, 3),
        writes=len(everything),
        bytes=sum(write.stored.size_bytes for write in everything) or None,
        steps=sorted(steps, key=attrgetter("after_seconds", "follows")),
        has_first_mover=_ends_in_silence([write.time for write in loop.timed if start <= write.time <= end]),
        reaches_kube_proxy=_reaches_kube_proxy(tracer.evidence, everything),
    )
    reached = dict.fromkeys(write.key for writes in reactions for write in writes if write.key.resource != EVENTS)
    return Told(told, [key for key in reached if tracer.evidence.versions.get(key)])


def _telling_edit(write: Write, paths: Sequence[Path]) -> Edit | None:
    """Where an item of a list takes the place of another, it reads as one field that changed."""
    edits = write.stored.edits
    paths = sorted(paths, key=lambda path: not in_pod_template(path))  # that is what restarts pods
    telling = [edit for path in paths for edit in edits if is_under(edit.path, [path])] or edits
    if not telling:
        return None
    first = telling[0]
    for other in telling[1:]:
        if without_items(other.path) == without_items(first.path) and {first.op, other.op} == {"added", "removed"}:
            return Edit(without_items(first.path), "changed", first.old or other.old, first.new or other.new)
    return first


def _values_recur(loop: Loop) -> bool:
    """An order may come back by chance, but each new one is a round of its own."""
    edits = [edit for write in loop.timed if (edit := _telling_edit(write, loop.paths)) and edit.op != "reordered"]
    return bool(edits) and 2 * len({(edit.path, identity(edit.new)) for edit in edits}) <= len(edits)


def _move(write: Write, paths: Sequence[Path], recurs: bool) -> Hashable:
    """What comes back in each round: who does what. A value is part of that only if values recur."""
    shape = write.shape
    edit = _telling_edit(write, paths)
    if not edit:
        return shape.writer.manager, shape.action
    field = next((path for path in paths if is_under(edit.path, [path])), edit.path)  # its keys may be ever new
    return shape.writer.manager, without_items(field), identity(edit.new) if recurs else edit.op == "removed"


def _starts(loop: Loop, recurs: bool) -> list[float]:
    """When each round began: with the move that follows the longest silence, and that is no built-in's if it can be."""
    by_move: defaultdict[Hashable, list[Write]] = defaultdict(list)
    for write in loop.timed:
        by_move[_move(write, loop.paths, recurs)].append(write)
    silences = {later.time: later.time - earlier.time for earlier, later in pairwise(loop.timed)}
    candidates = [(writes[0], bursts(writes)) for writes in by_move.values()]
    most = max((len(starts) for _, starts in candidates), default=0)

    def claim(candidate: tuple[Write, list[float]]) -> tuple[bool, bool, float]:
        write, starts = candidate
        silence = median([silences[start] for start in starts if start in silences] or [0])
        return len(starts) >= max(most / 2, 2), not is_built_in(write.shape.writer.manager), silence

    return max(candidates, key=claim)[1] if candidates else []


def _period(starts: Sequence[float]) -> float:
    """The mean length of a round, less any time that the loop stood still."""
    lengths = rhythm.gaps(starts)
    return mean(length for length in lengths if length <= STALL_FACTOR * median(lengths))


def _typical_round(loop: Loop, starts: Sequence[float], recurs: bool) -> tuple[float, float]:
    """Of the latest, one from which no move is missing, and then one of the usual length."""
    usual_seconds = median(rhythm.gaps(starts))

    def deviation(bounds: tuple[float, float]) -> tuple[int, bool]:
        start, end = bounds
        moves = {_move(write, loop.paths, recurs) for write in loop.timed if start <= write.time < end}
        return -len(moves), abs(end - start - usual_seconds) > MINOR_SHARE * usual_seconds

    return min(reversed(list(pairwise(starts))[-RECENT_ROUNDS:]), key=deviation)


def _ends_in_silence(times: Sequence[float]) -> bool:
    *pauses, silence = rhythm.gaps(times)
    return silence >= max(RESTLESS_SECONDS, SILENCE_FACTOR * max(pauses, default=0))


def _reaches_kube_proxy(evidence: Evidence, writes: Sequence[Write]) -> bool:
    """Whether that makes it sync depends on its version, which its own findings weigh."""
    slices = {write.key for write in writes if write.key.resource == SLICES}
    return evidence.kube_proxy.runs is not False and any(map(evidence.routing.changes_of, slices))


def _own_steps(loop: Loop, own: Sequence[Write], recurs: bool) -> list[list[Write]]:
    """The same move on many objects is one step, and so is one that is repeated at once."""
    steps: defaultdict[Hashable, list[Write]] = defaultdict(list)
    for _, writes in groupby(sorted(own, key=lambda write: write.key.order()), key=attrgetter("key")):
        made: Counter[Hashable] = Counter()
        for move, repeats in groupby(writes, key=lambda write: _move(write, loop.paths, recurs)):
            made[move] += 1
            for write in repeats:
                steps[move, made[move], write.key.resource].append(write)
    return sorted(
        (sorted(writes, key=attrgetter("serial")) for writes in steps.values()), key=lambda one: one[0].serial
    )


def _reactions(tracer: Tracer, loop: Loop, own_steps: Sequence[Sequence[Write]]) -> list[list[Write]]:
    """All that leads back to these steps, summed for each step by writer, action and resource."""
    step_of = {write.serial: number for number, writes in enumerate(own_steps) for write in writes}
    own_serials = {write.serial for write in loop.writes}
    began = own_steps[0][0].time - LEAD_SECONDS
    summed: defaultdict[Hashable, list[Write]] = defaultdict(list)
    for key in tracer.relations.reached_from([*(one.key for writes in own_steps for one in writes), *loop.reaches]):
        history = tracer.evidence.history.get(key)
        if not history or history.last < began:
            continue
        for write in tracer.writes(key):
            if write.time < began or write.serial in own_serials:
                continue
            reason = next((one for one in tracer.chain(write) if one.serial in own_serials), None)
            if reason and reason.serial in step_of:
                shape = write.shape
                summed[step_of[reason.serial], shape.writer.manager, shape.action, key.resource].append(write)
    return [sorted(writes, key=attrgetter("serial")) for writes in summed.values()]


def _edit_in_turn(reaction: Write) -> Edit | None:
    """What another program asks for in turn, such as a new checksum, is part of the story. The rest is only summed."""
    manager = reaction.shape.writer.manager
    is_telling = asks_for_something(reaction.shape) and manager and not is_built_in(manager)
    return _telling_edit(reaction, ()) if is_telling else None


def _step(
    tracer: Tracer, writes: Sequence[Write], began: float, edit: Edit | None, user_of: UserOf, *, follows: bool
) -> Step:
    """A step with a field is told by its first write."""
    first = writes[0]
    told = [first] if edit else writes
    return Step(
        after_seconds=round(max(first.time - began, 0), 3),
        action=first.shape.action,
        resource=first.key.resource,
        kind=tracer.evidence.catalogue.kind(first.key.resource),
        namespace=_shared(write.key.namespace for write in told),
        name=_shared(write.key.name for write in told),
        count=len(writes),
        manager=first.shape.writer.manager,
        user=_shared(write.shape.writer.user or user_of(write.key, write.time) for write in told),
        path=spell(edit.path) if edit else None,
        old=values.brief(edit.old) if edit else None,
        new=values.brief(edit.new) if edit else None,
        follows=follows,
    )


def _shared(items: Iterable[T]) -> T | None:
    distinct = set(items)
    return distinct.pop() if len(distinct) == 1 else None
