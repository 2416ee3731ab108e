"""A few values recur under one manager name."""

import re
from dataclasses import replace
from typing import NamedTuple

from kchurn.changes.excerpt import identity
from kchurn.findings import fixes, naming, values, work
from kchurn.findings.field_changes import distinct_values, hold_seconds
from kchurn.findings.field_groups import FieldGroup, field_result, recent_values
from kchurn.findings.rhythm import is_periodic
from kchurn.findings.rule import Clue, Pattern, Result, Rule, Rules
from kchurn.findings.thresholds import COMMON_REPEATS, LOOP_SECONDS, RARE_SHARE, REST_SECONDS, RESTLESS_SECONDS
from kchurn.kube.documents import maps
from kchurn.model.findings import Needs, Progress
from kchurn.model.paths import Path, leaf, spell, without_items
from kchurn.model.resources import PODS
from kchurn.state.evidence.evidence import Evidence

RESTLESS_STATUS_SECONDS = 20  # a status that flips more slowly, and keeps no time, may only be following the world
_QUOTED_CHARACTERS = 40

_READY = ("status", "conditions", (("type", "Ready"),), "status")
_HEALTH = re.compile(r"ready|available|health|degraded|pressure", re.IGNORECASE)


class _Explanation(NamedTuple):
    remark: str
    advice: str


_PROBE = _Explanation(
    "a probe or a container may be failing",
    "Read the pod's events and logs, and its probes' timeouts and thresholds.",
)
_RESTLESS_PASS = _Explanation(
    "each pass starts the next, with no rest",
    "Each pass resets this field and sets it again, and each of those writes can wake the controller, or another "
    "that wakes it in turn. So can any object that each pass changes, such as a Secret. It should write its status "
    "once, at the end of a pass.",
)
_NEVER_READY = _Explanation(
    "each pass starts the next, and none makes it ready",
    "Deal with what the reason and message of its Ready condition report. The writer should wait longer after each "
    "pass that does not help.",
)
_TWO_SOURCES = _Explanation(
    "two sources may each want their own value",
    "The values say what each source is. Look for a second installation of the writer (an audit log tells them "
    "apart), or two objects that name this one as their target. Remove one, or give each its own objects. Replicas of "
    "the writer can disagree too, if they started with different settings or certificates: restart them.",
)
_ROLLED_BACK = _Explanation(
    "an upgrade may keep failing, and being rolled back",
    "See whether the pods of one version never get ready: if so, correct that version where it is declared, or "
    "suspend what keeps trying it. If both work, two sources each want their own, such as two pipelines or two "
    "installations of the writer: keep one.",
)
_APPLIES_DIFFER = _Explanation(
    "its applies do not all have the same fields",
    "A server-side apply removes what its field manager set before and now leaves out. Two parts of the program, or "
    "two installations, probably share that name: give each a field manager of its own, or apply all in one.",
)
_COMES_AND_GOES = _Explanation(
    "it may be passing on a state that comes and goes",
    "Find what the writer takes this from, and steady that: another finding with the same period may be it. Failing "
    "that, look for a second installation of the writer that does not want the field.",
)
_UNDONE_AT_ONCE = _Explanation(
    "one of the values lasts only a moment",
    "One pass may write the object twice, from two descriptions of it, such as a manifest and a setting: keep one, or "
    "make them agree. Otherwise a second installation of the writer answers the first, which an audit log shows.",
)
_UNSTEADY = _Explanation(
    "what it checks keeps failing and recovering",
    "The condition's reason and message say what is checked. It is probably close to its threshold or its timeout.",
)
_FAILING = _Explanation(
    "each try fails, and the next one clears that",
    "Deal with the failure that it reports. The writer should leave the failure in place until a try succeeds.",
)
_CHANGING_INPUT = _Explanation(
    "the same few values recur",
    "Find the input that this field reports. If that really changes each time, nothing is wrong. If not, the "
    "writer may be picking one of several in no fixed order: it should sort them, and ignore its own updates.",
)
_OF_A_FAILURE = (_PROBE, _NEVER_READY, _UNSTEADY, _FAILING)


def _recurs(group: FieldGroup, path: Path) -> bool:
    changes = len(group.fields[path])
    return (
        changes >= COMMON_REPEATS
        and path not in group.containers
        and 2 * distinct_values(group.fields[path]) <= changes
    )


def check(evidence: Evidence, group: FieldGroup) -> Result | None:
    paths = [path for path in group.fields if _recurs(group, path)]
    if not paths or group.counts_pods:
        return None
    if group.activity:  # a pass explains its status, and scaling or progress all that moves with it
        paths = [path for path in paths if group.activity == "pass" and path[0] == "spec"]
    return _result(evidence, group, paths) if paths else None


def _result(evidence: Evidence, group: FieldGroup, paths: list[Path]) -> Result:
    # A field that always has a value tells more than one that comes and goes.
    paths.sort(key=lambda path: not all(change.old and change.new for change in group.fields[path]))
    explanation = _explanation(group, paths)
    result = field_result(
        evidence,
        group,
        paths,
        progress=_progress(group, paths[0]),
        clue=Clue.RECURRING_VALUES,
        verb="flips",
        remark=explanation.remark,
        advice=explanation.advice,
        details={"values": recent_values(group, paths[0])},
    )
    if len(states := _states(group, paths)) == 2:
        what = "the address of" if paths[0][:2] == ("status", "loadBalancer") else f"{naming.fields(paths)} on"
        between = " and ".join(f'"{state}"' for state in sorted(states))
        result = replace(result, summary=f"switches {what} ", summary_end=f" between {between},{result.summary_end}")
    writers = naming.known_writers(change.writer for change in group.fields[paths[0]])
    if_rivals = fixes.for_two_sources(group.key, paths, writers) or fixes.SHARED_NAME
    return replace(result, may_hide_rivals=True, if_rivals=None if explanation in _OF_A_FAILURE else if_rivals)


def _states(group: FieldGroup, paths: list[Path]) -> set[str]:
    """The values of one field, in any item of its list. Empty if there are more fields, or a value is long."""
    states = {values.text(change.new) for path in paths for change in group.fields[path] if change.new}
    is_one_field = len(set(map(without_items, paths))) == 1
    return states if is_one_field and all(len(state) <= _QUOTED_CHARACTERS for state in states) else set()


def _keeps_time(group: FieldGroup, path: Path) -> bool:
    """Whether the field comes back to its latest value at a steady period."""
    changes = group.fields[path]
    return is_periodic([change.time for change in changes if identity(change.new) == identity(changes[-1].new)])


def _is_measurement(group: FieldGroup, path: Path) -> bool:
    """A number in a status, or one that takes several values."""
    is_number = all(values.whole_number(change.new or b"0") is not None for change in group.fields[path])
    return is_number and (path[0] == "status" or distinct_values(group.fields[path]) > 2)


def _progress(group: FieldGroup, path: Path) -> Progress:
    interval = group.interval(path)
    if group.restarts_pods:
        is_loop = True
    elif _is_measurement(group, path):
        is_loop = interval < RESTLESS_SECONDS
    elif path[0] != "status":
        is_loop = interval < LOOP_SECONDS or _keeps_time(group, path)
    elif _HEALTH.search(spell(path)) or _keeps_time(group, path):
        is_loop = interval < LOOP_SECONDS
    else:
        is_loop = interval < RESTLESS_STATUS_SECONDS
    return "loop" if is_loop else "unclear"


def _stays_unready(group: FieldGroup) -> bool:
    document = group.document()
    conditions = maps(document.get("status", "conditions")) if document else []
    is_unready = any((one.get("type"), one.get("status")) == ("Ready", "False") for one in conditions)
    return is_unready and _READY not in group.fields


def _comes_and_goes(group: FieldGroup, paths: list[Path]) -> bool:
    """Whether some writes take one of the fields away, and put no other in its place."""
    changes = [change for path in paths for change in group.fields[path]]
    adding = {change.write.serial for change in changes if change.op == "added"}
    return any(change.op == "removed" and change.write.serial not in adding for change in changes)


def _applies_differ(group: FieldGroup, paths: list[Path]) -> bool:
    """Whether server-side applies take a field away and give it back, too soon for its source to have changed."""
    changes = group.fields[paths[0]]
    are_applies = {change.writer.operation for change in changes if change.writer.manager} == {"Apply"}
    is_removed = any(change.op == "removed" for change in changes)
    return are_applies and is_removed and min(hold_seconds(changes).values()) < REST_SECONDS


def _explanation(group: FieldGroup, paths: list[Path]) -> _Explanation:
    path = paths[0]
    changes = group.fields[path]
    writers = naming.known_writers(change.writer for change in changes)
    if fix := fixes.for_two_sources(group.key, paths, writers):
        return _Explanation("", fix.prose)
    if group.key.resource == PODS and path[0] == "status":
        return _PROBE
    if path[0] == "status" and any(work.stages(one, {change.new for change in group.fields[one]}) for one in paths):
        if _stays_unready(group):
            return _NEVER_READY
        return _RESTLESS_PASS._replace(advice=f"{_RESTLESS_PASS.advice} {fixes.advice_for('own events', writers)}")
    if path[0] == "status" and leaf(path) in ("status", "reason") and _HEALTH.search(spell(path)):
        return _UNSTEADY
    if path[0] == "status" and any(values.tells_of_failure(values.text(change.new)) for change in changes):
        return _FAILING
    if _applies_differ(group, paths):
        return _APPLIES_DIFFER
    if any(values.text(change.new).lower() in ("true", "false") for change in changes) or _is_measurement(group, path):
        return _CHANGING_INPUT
    if distinct_values(changes) > 2 or (path[0] == "status" and not _keeps_time(group, path)):
        return _CHANGING_INPUT
    held = hold_seconds(changes)
    if min(held.values()) < RARE_SHARE * min(max(held.values()), REST_SECONDS):
        return _UNDONE_AT_ONCE
    if _comes_and_goes(group, paths):
        return _COMES_AND_GOES
    had_time_to_fail = max(held.values()) >= REST_SECONDS
    return _ROLLED_BACK if group.restarts_pods and had_time_to_fail else _TWO_SOURCES


PATTERN = Pattern(
    name="flap",
    means="a few values recur under one writer",
    fix="look for a failing probe, or two sources",
    needs=Needs(events=COMMON_REPEATS),
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=FieldGroup, check=check)]
