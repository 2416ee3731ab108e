"""Whether writes are work: they scale something, approach an end, pass and rest, or belong to a rollout or a batch."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from kchurn.findings import cost, rhythm, values
from kchurn.findings.field_changes import FieldChange, FieldChanges, gain, hold_seconds
from kchurn.findings.thresholds import AFTERMATH_SECONDS, FAST_SECONDS, REPEATS, REST_SECONDS
from kchurn.kube.documents import Document, maps
from kchurn.model.changes import Shape
from kchurn.model.findings import Activity
from kchurn.model.paths import Path, in_pod_template, leaf, spell
from kchurn.model.resources import (
    DAEMONSETS,
    DEPLOYMENTS,
    HPAS,
    JOBS,
    NODES,
    PODS,
    REPLICASETS,
    REPLICATION_CONTROLLERS,
    STATEFULSETS,
    ObjectKey,
)
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.lifecycles import read_life_facts
from kchurn.state.evidence.object_history import ObjectHistory

SCALED_SECONDS = 20  # scaling between two sizes is a flap if one of them never lasts this long
ONWARD_SHARE = 0.75  # of a count's moves must go one way; the rest may start the next piece of work

# Their status counts their pods, so it goes up and down in every rollout.
_WORKLOADS = {
    DEPLOYMENTS,
    REPLICASETS,
    HPAS,
    *JOBS,
    STATEFULSETS,
    DAEMONSETS,
    REPLICATION_CONTROLLERS,
    "poddisruptionbudgets.policy",
    "resourcequotas",
}

_PROGRESS_NAME = re.compile(
    r"progress|percent|step|weight|partition|done|complete|finished|succeeded|processed|remaining|pending"
    r"|backedup|restored|copied|transferred|uploaded|downloaded|migrated|epoch|iteration",
    re.IGNORECASE,
)
_FRACTION = re.compile(r"\b(\d{1,30}) ?(?:/|of|out of) ?(\d{1,30})\b")
_PERCENTAGE = re.compile(r"(\d{1,30})(?:\.\d+)? ?%")
_PERCENTAGE_NAME = re.compile(r"percent|weight|progress$", re.IGNORECASE)
_TOTAL_NAME = re.compile(r"total|expected|estimated|desired|target|completions|^size", re.IGNORECASE)
_STATE_NAME = re.compile(r"(phase|state|status|result|reason|message|error)$", re.IGNORECASE)
_NO_PROGRESS = re.compile(r"retr(y|ies)|attempt|generation|reconcil", re.IGNORECASE)

# A state that is on the way to another: `Reconciling`, `InProgress`, a condition that is `Unknown`.
_STAGE = re.compile(r"(?!Running|Passing|Serving|Missing|Nothing)[A-Z][a-zA-Z]+ing|Unknown|InProgress|Started|Busy")
_RESTING = re.compile(r"Succeeded|Successful|Completed?|Finished|Done|Idle")


def counts_pods(resource: str, paths: Sequence[Path]) -> bool:
    """Whether these fields are a workload's report on its pods."""
    if not paths or any(path[0] != "status" for path in paths):
        return False
    return resource in _WORKLOADS or any(map(is_replicas, paths))


def is_replicas(path: Path) -> bool:
    return leaf(path).lower().endswith("replicas")


def is_stage(stored: bytes) -> bool:
    state = values.text(stored)
    return bool(_STAGE.fullmatch(state[:1].upper() + state[1:])) and not values.tells_of_failure(state)


def activity_in(
    history: ObjectHistory, fields: FieldChanges, document: Callable[[], Document | None]
) -> Activity | None:
    """`document` unpacks the object, which is seldom needed."""
    if any(_scales(history, path, changes) for path, changes in fields.items()):
        return "scaling"
    if any(_advances(path, fields[path]) and _is_progress(path, fields, document()) for path in fields):
        return "progress"
    if history.key.resource not in (PODS, NODES) and _passes(fields):  # their conditions tell of health, not of work
        return "pass"
    return None


def _scales(history: ObjectHistory, path: Path, changes: Sequence[FieldChange]) -> bool:
    """One autoscaler follows load. Two that share a name show as two sizes, of which one never lasts."""
    if path[0] != "spec":
        return False
    if not (is_replicas(path) or any(change.writer.subresource == "scale" for change in changes)):
        return False
    if history.key.resource == REPLICASETS and history.owner:
        return True  # it does as its owner says
    holds = hold_seconds(changes)
    return len(holds) != 2 or min(holds.values()) >= SCALED_SECONDS


def _advances(path: Path, changes: Sequence[FieldChange]) -> bool:
    """A step, a count or a percentage moves one way."""
    if len(changes) < REPEATS:
        return False
    latest = values.text(changes[-1].new)
    if not (_PROGRESS_NAME.search(spell(path[-2:])) or _FRACTION.search(latest) or _PERCENTAGE.search(latest)):
        return False
    words = f"{leaf(path)} {latest}"
    if _NO_PROGRESS.search(words) or values.tells_of_failure(words, by_code=False):  # item 404 is no error
        return False
    moves = [values.move(change.old or b"0", change.new or b"0") for change in changes]
    onward: values.Move = "up" if moves.count("up") >= moves.count("down") else "down"
    restarts = [change.time for change, move in zip(changes, moves, strict=True) if move not in (onward, None)]
    if any(later - earlier < FAST_SECONDS for earlier, later in pairwise(restarts)):
        return False
    return moves.count(onward) >= ONWARD_SHARE * (len(moves) - 1)


def _is_progress(path: Path, fields: FieldChanges, document: Document | None) -> bool:
    """Work approaches an end. A count with no end in sight, or beside an error, excuses only a harmless rate."""
    if not document:
        return True  # the object has been deleted, which is an end
    changes = fields[path]
    has_end = _approaches_an_end(path, fields, document)
    is_failing = _reports_failure(document.mapping(str(path[0])))
    if has_end and not is_failing:
        return True
    if is_failing and not has_end:
        return False
    per_minute = rhythm.per_minute([change.time for change in changes])
    spent = cost.of_writes(per_minute=per_minute, size_bytes=changes[-1].write.size_bytes)
    return not cost.is_dangerous(spent, "unclear")


def _approaches_an_end(path: Path, fields: FieldChanges, document: Document) -> bool:
    """It counts down, or what is left of its total shrinks."""
    before = values.text(fields[path][-2].new)
    latest = values.text(fields[path][-1].new)
    if fraction := _FRACTION.search(latest):
        earlier = _FRACTION.search(values.text(fields[path][0].new))
        left = int(fraction[2]) - int(fraction[1])
        return left >= 0 and (not earlier or left != int(earlier[2]) - int(earlier[1]))
    if percentage := _PERCENTAGE.search(latest):
        return int(percentage[1]) <= 100
    done = values.first_number(latest)
    if done is None:
        return True  # it was cleared at the end
    if done < (values.first_number(before) or 0) or (_PERCENTAGE_NAME.search(leaf(path)) and done <= 100):
        return True
    outrunning = {leaf(other) for other, changes in fields.items() if gain(changes) >= gain(fields[path])}
    totals = (total for section in (str(path[0]), "spec") for total in _totals(document.mapping(section)))
    return any(total >= done and name not in outrunning for name, total in totals)


def _totals(tree: object) -> Iterator[tuple[str, float]]:
    """The numbers, at any depth, whose names say that they are totals."""
    for part in [tree] if isinstance(tree, dict) else maps(tree):
        for name, value in part.items():
            if isinstance(value, dict | list):
                yield from _totals(value)
            elif _TOTAL_NAME.search(name) and (total := values.first_number(str(value))):
                yield name, total


def _reports_failure(section: dict[str, Any]) -> bool:
    """Whether a phase, a message or a condition that holds says that something has gone wrong."""
    states = [value for name, value in section.items() if _STATE_NAME.search(name)]
    for condition in maps(section.get("conditions")):
        states.append(condition.get("type") if condition.get("status") == "True" else condition.get("reason"))
    return any(isinstance(state, str) and values.tells_of_failure(_words(state), by_code=False) for state in states)


def _words(state: str) -> str:
    """`NoErrors` becomes `No Errors`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", state)


def _passes(fields: FieldChanges) -> bool:
    """A status goes through stages, and then rests."""
    for path, changes in fields.items():
        if path[0] != "status" or len(changes) < REPEATS:
            continue
        under_way = stages(path, {stored for change in changes for stored in (change.old, change.new)})
        if not under_way:
            continue
        rests = [seconds for stored, seconds in hold_seconds(changes).items() if stored not in under_way]
        if max(rests, default=0) >= REST_SECONDS:
            return True
    return False


def stages(path: Path, states: set[bytes]) -> set[bytes]:
    """Those of a field's values that mean "under way"."""
    if any(_RESTING.fullmatch(values.text(state)) for state in states):
        return {state for state in states if is_stage(state) or state == b'"Running"'}
    if _is_named_for_a_stage(path):
        return states & {b'"True"', b"true"}
    return set(filter(is_stage, states))


def _is_named_for_a_stage(path: Path) -> bool:
    """As `conditions[type=Reconciling].status` is, or `syncing`."""
    name = leaf(path)
    if name == "status" and len(path) > 1 and isinstance(item := path[-2], tuple):
        _, name = item[0]
    return is_stage(name.encode())


def activity_of(evidence: Evidence, key: ObjectKey) -> Activity | None:
    history = evidence.history.get(key)
    if not history or not _is_mostly_lifecycle(history):
        return None
    chain = evidence.owner_chain(key)
    if any(link.resource in JOBS for link in chain) or _runs_once(evidence, key):
        return "batch"
    workload = evidence.history.get(chain[-1])
    if not workload:
        return None
    newest_first = sorted(workload.shapes.items(), key=lambda pair: -pair[1].latest_serial)
    for shape, kept in newest_first:
        if history.last - kept.last > AFTERMATH_SECONDS:
            break
        if asked := _asks_for(shape):
            return asked
    return None


def _asks_for(shape: Shape) -> Activity | None:
    if any(map(in_pod_template, shape.paths)):
        return "rollout"
    if any(path[0] == "spec" and is_replicas(path) for path in shape.paths):
        return "scaling"
    return None


def _is_mostly_lifecycle(history: ObjectHistory) -> bool:
    """Whether its writes are those that a workload's changes bring, and not some other program's notes."""
    others = sum(
        kept.count
        for shape, kept in history.shapes.items()
        if shape.action == "update" and shape.scope in ("annotations", "labels", "bookkeeping")
    )
    return 2 * others < history.writes


def _runs_once(evidence: Evidence, key: ObjectKey) -> bool:
    if key.resource != PODS:
        return False
    if document := evidence.document(key):
        return read_life_facts(PODS, document).runs_once
    return any(event.facts and event.facts.runs_once for event in evidence.lifecycles.last_of_name(key))
