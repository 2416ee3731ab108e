"""Only times or counters move."""

from kchurn.findings import advice
from kchurn.findings.cause import Cause
from kchurn.findings.verdict import Verdict
from kchurn.model.paths import leaf
from kchurn.model.resources import ENDPOINTS

FAST_SECONDS = 0.5
HEAVY_BYTES_PER_MINUTE = 5_000_000


def judge(cause: Cause) -> Verdict | None:
    paths = [path for path in cause.repeating if cause.ticking.get(path) != "gauge"]  # a gauge may come along
    if (
        not paths
        or cause.counts_pods
        or any(path not in cause.ticking or leaf(path) == "replicas" for path in cause.main)
    ):
        return None
    shapes = [update.shape for update in cause.updates]
    # A lock kept in an annotation is expected too, but has a better home, which is worth a line.
    if sum(shape.expected and shape.scope != "annotations" for shape in shapes) >= 0.8 * len(shapes):
        return None
    interval = cause.interval(paths[0])
    heavy = cause.updates[-1].size_bytes * 60 / interval > HEAVY_BYTES_PER_MINUTE
    known = cause.trace.key.resource == ENDPOINTS and advice.for_lock([shape.writer for shape in shapes])
    prose, snippet = known or (
        "Each beat stores the whole object and wakes all that watch it. The writer could beat less often, keep "
        "its liveness in a Lease, or export the figure as a metric.",
        None,
    )
    return cause.verdict(
        "heartbeat",
        "warning" if interval < FAST_SECONDS or heavy or (cause.restarts_pods and interval < 600) else "info",
        paths,
        verb="rewrites",
        remark=": only times or counters move",
        advice=prose,
        snippet=snippet,
    )
