"""A few values recur under one manager name."""

from kchurn.changes.excerpt import identity
from kchurn.findings.cause import Cause
from kchurn.findings.verdict import LOOP_SECONDS, Verdict
from kchurn.model.resources import PODS

ROUNDS = 8


def judge(cause: Cause) -> Verdict | None:
    paths = [
        path
        for path, steps in cause.repeating.items()
        if len(steps) >= ROUNDS and len({identity(step.new) for step in steps}) <= len(steps) // 2
    ]
    if not paths or cause.counts_pods:
        return None
    paths.sort(key=lambda path: not all(step.old and step.new for step in cause.fields[path]))
    probe = cause.trace.key.resource == PODS and paths[0][0] == "status"
    return cause.verdict(
        "flap",
        "warning" if cause.interval(paths[0]) < LOOP_SECONDS or cause.restarts_pods else "info",
        paths,
        verb="flips",
        remark=": a probe or a container may be failing"
        if probe
        else ": two installations may share that name, or something that it checks may come and go",
        advice="Read the pod's events and logs, and its probes' timeouts and thresholds."
        if probe
        else "Look for a second installation of the same controller with other settings (a recording with its "
        "audit log tells them apart), and give each its own objects. If there is only one, find the input that "
        "keeps changing.",
        values=cause.recent_values(paths[0]),
    )
