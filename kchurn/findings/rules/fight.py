"""Two writers undo each other."""

from itertools import pairwise

from kchurn.changes.excerpt import identity
from kchurn.findings import advice
from kchurn.findings.cause import Cause, Step
from kchurn.findings.verdict import Verdict, known
from kchurn.model.changes import Writer
from kchurn.model.wording import listing


def _rivals(one: Writer, other: Writer) -> bool:
    if one.user and other.user and (one.user, one.pod) != (other.user, other.pod):
        return True
    return one.manager != other.manager


def _undoes(earlier: Step, later: Step) -> bool:
    unknown = [step for step in (earlier, later) if not step.writer.manager]
    if any(step.op == "reordered" for step in unknown):
        return False
    return _rivals(earlier.writer, later.writer) and identity(later.new) == identity(earlier.old)


def _undoings(steps: list[Step]) -> list[tuple[Step, Step]]:
    """A field's reversals, if there are enough for a fight: three, or two once a third round has begun."""
    found = [pair for pair in pairwise(steps) if _undoes(*pair)]
    return found if len(found) >= (3 if len(steps) < 5 else max(2, len(steps) // 4)) else []


def judge(cause: Cause) -> Verdict | None:
    contested = {path: found for path, steps in cause.fields.items() if (found := _undoings(steps))}
    if not contested:
        return None
    paths = list(contested)
    writers = [step.writer for pair in contested[paths[0]] for step in pair]
    sure = all(writer.manager for writer in writers)
    if not sure and (cause.counts_pods or not any(writer.manager for writer in writers)):
        return None
    names = sorted(map(str, known(writers)))
    if sure and len(names) == 1:
        names = sorted({f"{writer} in pod {writer.pod}" for writer in writers if writer.pod})
    managers = sorted({writer.manager for writer in writers if writer.manager})
    prose, snippet = advice.for_fight(cause.trace.key, cause.kind, paths, managers)
    if not sure:
        prose = (
            "Kubernetes does not record who removes a field, so the other side could be another program or "
            f"{listing(names)} itself: a recording with its audit log names it. {prose}"
        )
    return cause.verdict(
        "fight",
        "warning",
        paths,
        subject=listing(names if sure else [*names, "an unrecorded writer"]),
        verb="undo each other's" if sure else "may be undoing each other's",
        remark="",
        advice=prose,
        snippet=snippet,
        values=cause.recent_values(paths[0]),
        set_by=[str(step.writer) or None for step in cause.fields[paths[0]][-5:]],
    )
