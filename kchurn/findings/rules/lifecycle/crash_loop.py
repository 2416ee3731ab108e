"""A container keeps exiting, and being restarted."""

from typing import Any

from kchurn.findings import cost, naming, rhythm
from kchurn.findings.field_groups import ObjectWrites
from kchurn.findings.rule import Pattern, Result, Rule, Rules
from kchurn.findings.thresholds import FINITE_SECONDS, REPEATS, SURE_REPEATS
from kchurn.kube.documents import dig, maps
from kchurn.model.changes import Change
from kchurn.model.findings import Needs
from kchurn.model.paths import Path
from kchurn.model.resources import PODS
from kchurn.model.wording import count
from kchurn.state.counts.pace import STOPPED_AFTER_GAPS
from kchurn.state.evidence.evidence import Evidence

LONGEST_BACKOFF_SECONDS = 300  # the kubelet's longest wait before a restart

_INIT_LIST = "initContainerStatuses"
_LISTS = ("containerStatuses", _INIT_LIST)
_BACKING_OFF = "CrashLoopBackOff"

_ADVICE = "Read the log of its last run. If that shows no cause, check its liveness probe's timeout and threshold."
_OUT_OF_MEMORY = "It needs more memory than its limit allows: raise the limit, or find what it is holding."


def check(evidence: Evidence, subject: ObjectWrites) -> Result | None:
    if subject.key.resource != PODS or not any(map(_is_about_restarts, _changed_paths(subject))):
        return None
    document = evidence.document(subject.key)
    crashing = [
        (list_name, container)
        for list_name in _LISTS
        for container in maps(document and document.get("status", list_name))
        if _keeps_crashing(subject, list_name, container)
    ]
    if not crashing:
        return None
    list_name, container = max(crashing, key=lambda found: _how_bad(subject, *found))
    return _result(evidence, subject, list_name, container)


def _changed_paths(subject: ObjectWrites) -> list[Path]:
    return [path for shape in subject.history.shapes for path in shape.paths]


def _is_about_restarts(path: Path) -> bool:
    return path[:1] == ("status",) and ("restartCount" in path or "lastState" in path or path[-1] == "message")


def _path_of(list_name: str, container: dict[str, Any]) -> Path:
    return ("status", list_name, (("name", str(container.get("name"))),))


def _is_backing_off(container: dict[str, Any]) -> bool:
    return bool(dig(container, "state", "waiting", "reason") == _BACKING_OFF)


def _restart_times(subject: ObjectWrites, list_name: str, container: dict[str, Any]) -> list[float]:
    path = (*_path_of(list_name, container), "restartCount")
    return [write.time for write in subject.writes for edit in write.edits if edit.path == path and edit.old]


def _keeps_crashing(subject: ObjectWrites, list_name: str, container: dict[str, Any]) -> bool:
    restarts = container.get("restartCount")
    if not isinstance(restarts, int) or restarts < SURE_REPEATS:
        return False
    if _is_backing_off(container):
        return True
    if list_name == _INIT_LIST and dig(container, "state", "terminated", "exitCode") == 0:
        return False  # it has done its work, and the pod goes on
    times = _restart_times(subject, list_name, container)
    reason = (*_path_of(list_name, container), "state", "waiting", "reason")
    backing_off = f'"{_BACKING_OFF}"'.encode()
    edits = (edit for write in subject.writes for edit in write.edits)
    was_backing_off = any(edit.path == reason and edit.old == backing_off for edit in edits)
    return len(times) >= REPEATS or (bool(times) and was_backing_off)


def _how_bad(subject: ObjectWrites, list_name: str, container: dict[str, Any]) -> tuple[bool, int]:
    """One that is still crashing is worse than one that has recovered, and then more restarts are worse."""
    times = _restart_times(subject, list_name, container)
    restarted_lately = bool(times) and subject.history.last - times[-1] < _recovery_seconds(times)
    return _is_backing_off(container) or restarted_lately, container["restartCount"]


def _recovery_seconds(restarts: list[float]) -> float:
    """For how long a container that restarted at these times must run to have recovered."""
    return max(FINITE_SECONDS, STOPPED_AFTER_GAPS * max(rhythm.gaps(restarts), default=0))


def _result(evidence: Evidence, subject: ObjectWrites, list_name: str, container: dict[str, Any]) -> Result:
    pod = subject.key
    name = str(container.get("name"))
    ending = dig(container, "state", "terminated") or dig(container, "lastState", "terminated")
    exit_code = dig(ending, "exitCode")
    reason = dig(ending, "reason")
    owners = evidence.owner_chain(pod)[1:]
    writes = [write for write in subject.writes if write.shape.scope == "status"] or subject.writes
    restarts = _restart_times(subject, list_name, container)
    interval = rhythm.mean_interval(restarts) if len(restarts) > 1 else LONGEST_BACKOFF_SECONDS
    whose = f" of {evidence.describe(owners[-1])}" if owners else ""
    result = Result(
        cause=(owners[-1] if owners else pod, name),
        subject=pod,
        cost=cost.of_writes(
            per_minute=2 * 60 / interval,  # the kubelet reports each exit and each start
            size_bytes=writes[-1].size_bytes,
            pod_restarts_per_minute=60 / interval,
        ),
        progress="loop",
        summary=f"Container {name}{whose} keeps {_how_it_ends(exit_code, reason)}, in ",
        summary_end=f": {count(container['restartCount'], 'restart')} so far",
        advice=_OUT_OF_MEMORY if reason == "OOMKilled" else _ADVICE,
        snippet=f"kubectl logs --previous -n {pod.namespace} {pod.name} -c {name}",
        evidence={"container": name, "exit_code": exit_code, "reason": reason, "restarts": container["restartCount"]},
        objects=(pod, *reversed(owners)),
        written=(pod,),
        writers=naming.writer_names(naming.known_writers(write.shape.writer for write in writes)),
        paths=((*_path_of(list_name, container), "restartCount"),),
        explains=(("status",),),
        first=writes[0].time,
        last=writes[-1].time,
        lasts_seconds=STOPPED_AFTER_GAPS * max(interval, LONGEST_BACKOFF_SECONDS),
    )
    if not dig(container, "state", "running"):
        return result
    recovered = writes[-1].time + _recovery_seconds(restarts)
    return result.may_be_finite(recovered, once_stopped="it has been running since")


def _how_it_ends(exit_code: object, reason: object) -> str:
    if reason == "OOMKilled":
        return "being OOMKilled"
    if exit_code is None:
        return "crashing"
    return f"exiting with code {exit_code}" + (f" ({reason})" if reason else "")


def _tells_of_a_restart(change: Change) -> bool:
    """At the longest back-off, a short run sees only one write."""
    return change.key.resource == PODS and any(map(_is_about_restarts, change.shape.paths))


PATTERN = Pattern(
    name="crash-loop",
    means="a container keeps exiting",
    fix="read the last run's log",
    about="group",
    needs=Needs(quiet_seconds=LONGEST_BACKOFF_SECONDS),
    told_apart_by="container",
)
RULES: Rules = [
    Rule(
        pattern=PATTERN,
        looks_at=ObjectWrites,
        check=check,
        alerted_by=_tells_of_a_restart,
    )
]
