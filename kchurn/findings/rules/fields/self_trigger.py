"""A controller that is woken by its own write, and so writes again."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from kchurn.findings import fixes, values
from kchurn.findings.field_groups import FieldGroup, field_result
from kchurn.findings.rhythm import SHORTEST_LASTS_SECONDS
from kchurn.findings.rule import Clue, Pattern, Peers, Result, Rule, Rules
from kchurn.findings.rules.fields import heartbeat
from kchurn.findings.thresholds import COMMON_REPEATS, FAST_SECONDS, MINOR_SHARE, RESTLESS_SECONDS, TIMER_SECONDS
from kchurn.model.changes import EMPTY
from kchurn.model.findings import Needs
from kchurn.model.managers import is_built_in
from kchurn.model.paths import Path, leaf
from kchurn.model.resources import LEASES
from kchurn.state.evidence.evidence import Evidence

RATE_LIMIT_PER_SECOND = 10  # stamps on many objects are a loop at this rate, the limit of client-go's work queue

_OWN_VERSION = re.compile(r"resourceVersion|generation", re.IGNORECASE)  # a copy of it is stale once it is written


def check_transition_time(evidence: Evidence, group: FieldGroup) -> Result | None:
    """A condition's transition time moves though the condition does not."""
    paths = [path for path in group.repeating if _is_idle_transition(group, path)]
    if not paths or group.interval(paths[0]) > FAST_SECONDS or group.activity:
        return None
    return _result(
        evidence,
        group,
        paths,
        clue=Clue.IDLE_TRANSITION,
        remark="the condition's status stays, so it may be waking itself",
        advice="The controller should move the transition time only when the status changes, as "
        "meta.SetStatusCondition does.",
    )


def _is_idle_transition(group: FieldGroup, path: Path) -> bool:
    # Only its name tells a transition time from a heartbeat: that is the API's convention for conditions.
    if "transition" not in leaf(path).lower() or group.motions.get(path) != "time":
        return False
    changes = group.fields[path]
    status = (*path[:-1], "status")
    real = sum(status in change.write.shape.paths for change in changes)
    return real < MINOR_SHARE * len(changes)


def check_stamp(evidence: Evidence, group: FieldGroup) -> Result | None:
    """Any time, or a count of its own writes, is stamped faster than a timer would."""
    beating = heartbeat.beating_fields(group)
    if not beating or group.activity or _is_lock(group) or not all(_is_stamp(group, path) for path in beating):
        return None
    changes = group.fields[beating[0]]
    interval = group.interval(beating[0])
    one_writer = len({change.writer.manager for change in changes} - {None}) <= 1
    if len(changes) < COMMON_REPEATS or not one_writer or interval >= TIMER_SECONDS:
        return None
    result = _result(
        evidence,
        group,
        beating,
        clue=Clue.TIMES,
        remark="it probably wakes itself",
        advice="Each stamp is an update, which the controller's own watch hands back to it. If a timer really is "
        "this short, lengthen it.",
    )
    if interval < RESTLESS_SECONDS:
        return result
    objects_at_the_limit = math.ceil(RATE_LIMIT_PER_SECOND * interval)
    return replace(result, needs_peers=Peers(objects_at_the_limit, SHORTEST_LASTS_SECONDS))


def _is_lock(group: FieldGroup) -> bool:
    return group.key.resource == LEASES or any(leaf(path) == "renewTime" for path in group.fields)


def _is_stamp(group: FieldGroup, path: Path) -> bool:
    """A counter that takes larger steps counts something other than the writes themselves."""
    if group.motions[path] == "time" or _OWN_VERSION.search(leaf(path)) or _holds_its_last_version(group, path):
        return True
    numbers = [values.whole_number(change.new) for change in group.fields[path]]
    first = numbers[0]
    return first is not None and numbers == list(range(first, first + len(numbers)))


def _holds_its_last_version(group: FieldGroup, path: Path) -> bool:
    """Whether it ends in a number that trails the object's resourceVersion, by no more than its own steps."""
    document = group.document()
    version = values.last_number(document.text("resourceVersion")) if document else None
    numbers = [values.last_number(values.text(change.new)) or 0 for change in group.fields[path]]
    return version is not None and 0 < version - numbers[-1] <= numbers[-1] - numbers[0]


def check_retry(evidence: Evidence, group: FieldGroup) -> Result | None:
    """One client sets a field as it tries, and clears it again, faster than any backoff would let it."""
    paths = [path for path in group.repeating if _is_set_and_cleared(group, path)]
    if not paths or group.activity or group.counts_pods or group.interval(paths[0]) >= RESTLESS_SECONDS:
        return None
    writers = {change.writer for change in group.fields[paths[0]] if change.writer.name}
    managers = {writer.manager for writer in writers}
    users = {(writer.user, writer.pod) for writer in writers if writer.user}
    if len(managers) != 1 or len(users) > 1 or is_built_in(manager := managers.pop()):
        return None
    is_one_client = all(change.writer.user for change in group.fields[paths[0]])
    if not (is_one_client or _reports_a_failure(group, manager)):
        return None
    result = _result(
        evidence,
        group,
        paths,
        clue=Clue.FAILED_TRIES,
        verb="sets and clears",
        remark="each try wakes it for the next, so it never backs off",
        advice="Find why the try fails: the object's status or the writer's log says.",
    )
    return replace(result, may_hide_rivals=True)


def _is_set_and_cleared(group: FieldGroup, path: Path) -> bool:
    is_set = [change.new not in (*EMPTY, b'""') for change in group.fields[path]]
    return len(is_set) >= COMMON_REPEATS and all(one != other for one, other in pairwise(is_set))


def _reports_a_failure(group: FieldGroup, manager: str | None) -> bool:
    """In these fields, or in a status that the same manager keeps."""
    if any(values.tells_of_failure(values.text(one.new)) for changes in group.fields.values() for one in changes):
        return True
    document = group.document()
    if not document or not any((entry.manager, entry.subresource) == (manager, "status") for entry in document.entries):
        return False
    return values.tells_of_failure(json.dumps(document.get("status")), by_code=False)


def _result(
    evidence: Evidence,
    group: FieldGroup,
    paths: Sequence[Path],
    *,
    clue: Clue,
    remark: str,
    advice: str,
    verb: str = "moves",
) -> Result:
    writers = [change.writer for change in group.fields[paths[0]][-2:]]
    advice = f"{advice} {fixes.advice_for('own events', writers)}"
    return field_result(evidence, group, paths, progress="loop", clue=clue, verb=verb, remark=remark, advice=advice)


PATTERN = Pattern(
    name="self-trigger",
    means="a controller wakes itself",
    fix="write only what differs, and filter its own events",
    needs=Needs(events=COMMON_REPEATS),
)
RULES: Rules = [
    Rule(pattern=PATTERN, looks_at=FieldGroup, check=check_transition_time),
    Rule(pattern=PATTERN, looks_at=FieldGroup, check=check_stamp, joins_by_field=True),
    Rule(pattern=PATTERN, looks_at=FieldGroup, check=check_retry),
]
