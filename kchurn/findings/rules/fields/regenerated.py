"""A field gets a new, meaningless value of one shape each time."""

import re
from dataclasses import replace
from itertools import pairwise
from statistics import median

from kchurn.changes.excerpt import Excerpt, read
from kchurn.findings import fixes, naming, releases, values
from kchurn.findings.field_changes import distinct_values
from kchurn.findings.field_groups import FieldGroup, field_result
from kchurn.findings.rule import Clue, Pattern, Result, Rule, Rules
from kchurn.findings.thresholds import COMPARED_VALUES, FRESH_REPEATS, HOT_SECONDS, REPEATS, USUAL_SHARE
from kchurn.model.changes import DIGEST_PREFIX
from kchurn.model.findings import Progress
from kchurn.model.paths import Path, leaf
from kchurn.model.resources import SECRETS
from kchurn.state.evidence.evidence import Evidence

SAME_SIZE_BYTES = 32  # by which two generated keys or certificates may differ

_LONG_TOKEN = re.compile(r"[\w+/]{32}")
_CHECKSUM = re.compile(r"checksum|hash|sha\d*\b", re.IGNORECASE)

_IN_A_SECRET = " Whatever read an earlier value may already be locked out."
_A_CHECKSUM = (
    "If this is a checksum, the value that keeps changing is in the Secret or ConfigMap that it sums; "
    "--secrets digest shows a Secret's. "
)
_WHAT_DECIDES = "If it is rotated on purpose, or names something new each time, nothing is wrong. If not: "


def _token_length(stored: bytes) -> int:
    """Of a value that could be random. 0 for anything else: prose, a list, a fraction."""
    found = read(stored)
    if isinstance(found, Excerpt):
        return found.size_bytes
    if isinstance(found, int):
        return len(str(found))
    if isinstance(found, str) and (" " not in found or _LONG_TOKEN.search(found)):
        return len(found)
    return 0


def _is_figure(group: FieldGroup, path: Path) -> bool:
    """A time, a counter or a measurement. Outside status, a long whole number that jumps about is none of these."""
    motion = group.motions.get(path)
    if motion == "gauge":
        return path[0] == "status" or values.whole_number(group.fields[path][-1].new) is None
    return motion is not None


def _is_regenerated(group: FieldGroup, path: Path) -> bool:
    changes = group.fields[path]
    never_repeats = distinct_values(changes) == len(changes)
    if len(changes) < FRESH_REPEATS or not never_repeats or _is_figure(group, path):
        return False
    lengths = [_token_length(change.new) for change in changes]
    return min(lengths) >= max(releases.SHORTEST_RANDOM_CHARACTERS, USUAL_SHARE * max(lengths))


def check_declared(evidence: Evidence, group: FieldGroup) -> Result | None:
    """A manifest or a pod template has a value that differs each time, and nothing else changes."""
    if not group.is_declared:
        return None
    paths = [path for path in group.main if _is_made_up(group, path)]
    if not paths:
        return None
    by_a_tool = fixes.renders_manifests(group.fields[paths[0]][-1].writer)
    # People restart pods now and then. They also change Secrets, whose real values look as random as a checksum.
    is_plainly_made_up = by_a_tool and not _is_a_checksum(paths[0]) and group.key.resource != SECRETS
    is_loop = is_plainly_made_up or (group.keeps_a_machines_pace(paths[0]) and not _is_new_content(group, paths[0]))
    progress: Progress = "loop" if is_loop else "unclear"
    return _result(evidence, group, paths, progress, clue=Clue.MADE_UP_VALUES, remark="nothing else changes")


def _is_new_content(group: FieldGroup, path: Path) -> bool:
    """A Secret's digest hides what changed. A value that is made up keeps its length."""
    sizes = [change.write.size_bytes for change in group.fields[path]]
    steps = [abs(later - earlier) for earlier, later in pairwise(sizes)]
    return group.key.resource == SECRETS and median(steps) > SAME_SIZE_BYTES


def _is_made_up(group: FieldGroup, path: Path) -> bool:
    changes = group.fields[path]
    least = REPEATS if fixes.renders_manifests(changes[-1].writer) else COMPARED_VALUES
    if len(changes) < least or distinct_values(changes) < USUAL_SHARE * len(changes):
        return False
    idle = releases.changes_for_nothing(path, changes)
    return len(idle) >= least and 2 * len(idle) > len(changes)


def _is_a_checksum(path: Path) -> bool:
    return bool(_CHECKSUM.search(leaf(path)))


def check_state(evidence: Evidence, group: FieldGroup) -> Result | None:
    """A program keeps replacing a value of its own."""
    paths = [path for path in group.repeating if _is_regenerated(group, path)]
    if not paths or group.counts_pods or group.is_declared or (group.activity and paths[0][0] == "status"):
        return None
    is_a_report = paths[0][0] == "status" or leaf(paths[0]) == "image"
    is_loop = group.interval(paths[0]) < (HOT_SECONDS if is_a_report else releases.ROTATION_SECONDS)
    remark = "it may be generating one on every pass"
    return _result(evidence, group, paths, "loop" if is_loop else "unclear", clue=Clue.FRESH_VALUES, remark=remark)


def _result(
    evidence: Evidence, group: FieldGroup, paths: list[Path], progress: Progress, *, clue: Clue, remark: str
) -> Result:
    changes = group.fields[paths[0]]
    is_secret = group.key.resource == SECRETS
    if values.text(changes[-1].new).startswith(DIGEST_PREFIX) and not (is_secret or releases.only_marks_pods(paths[0])):
        progress = "unclear"
        remark += ", or it may be a redacted counter or text"
    advice = fixes.advice_for("made-up value", naming.known_writers(change.writer for change in changes))
    if _is_a_checksum(paths[0]):
        advice = _A_CHECKSUM + advice
    if is_secret:
        advice += _IN_A_SECRET
    if progress == "unclear":
        advice = _WHAT_DECIDES + advice
    verb = "gives a new value to"
    result = field_result(evidence, group, paths, progress=progress, clue=clue, verb=verb, remark=remark, advice=advice)
    release = fixes.installed_by(evidence, group.key)
    return replace(result, cause=(result.cause, release)) if release else result


PATTERN = Pattern(
    name="regenerated",
    means="a value is made up anew each time",
    fix="fix the template, or generate it once",
)
RULES: Rules = [
    Rule(pattern=PATTERN, looks_at=FieldGroup, check=check_declared),
    Rule(pattern=PATTERN, looks_at=FieldGroup, check=check_state),
]
