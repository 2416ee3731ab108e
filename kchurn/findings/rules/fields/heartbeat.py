"""Only times or counters move."""

from kchurn.findings import fixes
from kchurn.findings.field_groups import FieldGroup, field_result
from kchurn.findings.rule import Clue, Fix, Pattern, Result, Rule, Rules
from kchurn.findings.thresholds import COMPARED_VALUES, TIMER_SECONDS, USUAL_SHARE
from kchurn.findings.work import is_replicas
from kchurn.model.findings import Needs, Progress
from kchurn.model.paths import Path
from kchurn.state.evidence.evidence import Evidence

HEAVY_BYTES_PER_MINUTE = 5_000_000  # no timer should store this much

_BEAT_LESS = (
    "Each beat stores the whole object and wakes all that watch it. The writer could beat less often, keep its "
    "liveness in a Lease, or export the figure as a metric."
)
_REPORT_LESS = "This ends when the work does. If its cost matters, have the writer report its progress less often."
_WHAT_DECIDES = "Its log shows whether a timer starts each pass, or its own last write does. If that does:"


def beating_fields(group: FieldGroup) -> list[Path]:
    """The group's times and counters, if all its main fields are those or measurements."""
    only_figures = all(path in group.motions and not is_replicas(path) for path in group.main)
    if not only_figures or group.counts_pods or group.containers.intersection(group.main):
        return []
    return [path for path in group.repeating if group.motions[path] != "gauge"]


def check(evidence: Evidence, group: FieldGroup) -> Result | None:
    paths = beating_fields(group)
    if not paths or group.activity == "rollout":
        return None
    changes = group.fields[paths[0]]
    # A lock kept in an annotation is expected too, but has a better home, which is worth a line.
    expected = sum(change.write.shape.expected and change.write.shape.scope != "annotations" for change in changes)
    if expected >= USUAL_SHARE * len(changes):
        return None
    progress = _progress(group, paths[0])
    if progress == "schedule" and fixes.is_as_advised(group.key, [change.writer for change in changes]):
        return None
    fix = _fix(evidence, group, paths[0], progress)
    return field_result(
        evidence,
        group,
        paths,
        progress=progress,
        clue=Clue.TIMES,
        verb="rewrites",
        remark="work is making progress" if progress == "work" else "only times or counters move",
        advice=fix.prose,
        snippet=fix.snippet,
    )


def _progress(group: FieldGroup, path: Path) -> Progress:
    interval = group.interval(path)
    latest = group.fields[path][-1].write
    if group.restarts_pods and group.keeps_a_machines_pace(path):
        return "loop"
    if group.activity:
        return "work"
    is_light = latest.size_bytes * 60 / interval <= HEAVY_BYTES_PER_MINUTE
    if is_light and (interval >= TIMER_SECONDS or latest.shape.expected):
        return "schedule"
    return "unclear"


def _fix(evidence: Evidence, group: FieldGroup, path: Path, progress: Progress) -> Fix:
    if progress == "work":
        return Fix(_REPORT_LESS)
    writers = [change.writer for change in group.fields[path]]
    if fix := fixes.for_state_on_endpoints(evidence, group.key, writers):
        return fix
    if progress == "unclear":
        return Fix(f"{_BEAT_LESS} {_WHAT_DECIDES} {fixes.advice_for('own events', writers[-1:])}")
    return Fix(_BEAT_LESS)


PATTERN = Pattern(
    name="heartbeat",
    means="only times or counters move",
    fix="beat less often, or use a Lease or a metric",
    needs=Needs(events=COMPARED_VALUES),
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=FieldGroup, check=check, joins_by_field=True)]
