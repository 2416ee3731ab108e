"""Two writers undo each other."""

from itertools import pairwise

from kchurn.changes.excerpt import identity
from kchurn.findings import advice
from kchurn.findings.cause import Cause, Step
from kchurn.findings.verdict import Verdict, known
from kchurn.model.changes import Writer
from kchurn.model.wording import listing

PATIENCE_SECONDS = 90  # a program that wants a field puts it back sooner than this


def _rivals(one: Writer, other: Writer) -> bool:
    if one.user and other.user and (one.user, one.pod) != (other.user, other.pod):
        return True
    return one.manager != other.manager


def _turns(steps: list[Step]) -> list[Step]:
    """One writer's steps in a row as one: an autoscaler may take several before it is undone."""
    turns = steps[:1]
    for step in steps[1:]:
        if _rivals(turns[-1].writer, step.writer):
            turns.append(step)
        else:
            turns[-1] = step._replace(old=turns[-1].old)
    return turns


def _undoings(steps: list[Step], *, ticking: bool, annotation: bool) -> list[tuple[Step, Step]]:
    """A field's reversals, if there are enough for a fight: three, or two once a third round has begun."""
    turns = _turns(steps)
    pairs = list(pairwise(turns))
    if len(turns) < 4 or any(step.op == "reordered" and not step.writer.manager for step in turns):
        return []
    # What is added now and then, and taken away for long, is a flag or a request, and nobody minds its absence.
    absences = [later.update.time - earlier.update.time for earlier, later in pairs if not earlier.new]
    if absences and min(absences) > PATIENCE_SECONDS and (annotation or not all(step.writer.manager for step in turns)):
        return []
    found = [
        (earlier, later)
        for n, (earlier, later) in enumerate(pairs)
        if identity(later.new) in {identity(step.old) for step in turns[max(n - 1, 0) : n + 1]}
    ]
    if len(found) >= (3 if len(turns) < 5 else 2):
        return found
    # Each may write a fresh value of its own, such as a new certificate.
    prompt = all(later.update.time - earlier.update.time < 600 for earlier, later in pairs)
    return (
        pairs
        if len(turns) == len(steps) >= 6 and prompt and not ticking and all(s.writer.manager for s in turns)
        else []
    )


def judge(cause: Cause) -> Verdict | None:
    reversals = {
        path: _undoings(steps, ticking=path in cause.ticking, annotation=path[:2] == ("metadata", "annotations"))
        for path, steps in cause.fields.items()
    }
    contested = {path: found for path, found in reversals.items() if found}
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
    unrecorded = not all(writer.name for writer in writers)
    if unrecorded:
        prose = (
            "Kubernetes does not record who removes a field, so the other side could be another program or "
            f"{listing(names)} itself: a recording with its audit log names it. {prose}"
        )
    return cause.verdict(
        "fight",
        "warning",
        paths,
        subject=listing([*names, "an unrecorded writer"] if unrecorded else names),
        verb="undo each other's" if sure else "may be undoing each other's",
        remark="",
        advice=prose,
        snippet=snippet,
        values=cause.recent_values(paths[0]),
        set_by=[str(step.writer) or None for step in cause.fields[paths[0]][-5:]],
    )
