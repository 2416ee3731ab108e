"""A group's count only rises, or a resource holds far too many objects."""

from collections.abc import Iterator
from dataclasses import replace

from kchurn.findings.verdict import Verdict, known, lasts, mean_interval, names, settles, who
from kchurn.model.resources import DEPLOYMENTS, EVENTS, JOBS, PODS, REPLICASETS, ObjectKey
from kchurn.model.wording import count, duration
from kchurn.tally.families import Family
from kchurn.tally.memory import Memory

CREATES = 10
FINITE_SECONDS = 300  # a rise that lasted longer stays in the report, though it ended
LEAKED = 100_000
LEAKED_PODS_OR_EVENTS = 300_000  # twice the pods that Kubernetes supports

_ADVICE = (
    "Stop the creator first (scale its owner to zero, or pause it), then delete what piled up in batches: "
    "deleting thousands at once loads the API server as much again. Failed pods usually mean that a node keeps "
    "rejecting them; ever new ReplicaSets, that something changes the pod template or mutates each ReplicaSet."
)


def judge(memory: Memory, family: Family) -> Verdict | None:
    births = [life for life in family.lives if life.born]
    if len(births) < CREATES or 4 * len(births) < 3 * len(family.lives):
        return None
    owner, traces = family.owner, memory.history.traces
    existing = memory.index.versions.children.get(owner, {}).get(family.resource, 0) if owner else 0
    existing = max(existing, family.created - family.deleted)
    wanted = memory.index.wanted.get(owner) if owner and family.resource == PODS else None
    failed = sum(life.phase == "Failed" or (life.key in traces and traces[life.key].failed) for life in births)
    sure = failed >= CREATES - 1 or bool(owner and (owner.resource, family.resource) == (DEPLOYMENTS, REPLICASETS))
    if wanted and existing <= wanted.pods + max(wanted.pods // 2, 5):
        return None
    times = [life.time for life in births]
    if not (sure or wanted) and (times[-1] - times[0] < 2 or {family.resource, owner and owner.resource} & set(JOBS)):
        return None
    if mean_interval(times) > 600:
        return None
    chain = memory.index.chain(owner) if owner else []
    catalogue = memory.index.catalogue
    place = f"for {catalogue.describe(chain[0])}" if chain else f"named {family.stem}"
    writers = known(life.writer for life in births)
    remark = f", {failed} of the last {len(births)} failed" if failed else f", {wanted.pods} wanted" if wanted else ""
    verdict = Verdict(
        pattern="runaway",
        severity="critical" if existing >= 1000 and (sure or wanted) else "warning",
        cause=(family.resource, chain[-1] if chain else family.stem.name),
        subject=owner or family.stem,
        lead=f"{who(writers)} creates a {catalogue.kind(family.resource)} {place} every "
        f"{duration(mean_interval(times))}, and the count only rises: {existing:,} so far{remark}",
        advice=_ADVICE,
        first=family.first,
        last=times[-1],
        lasts_seconds=lasts(times),
        objects=[*chain, *(life.key for life in reversed(births))],
        writers=names(writers),
        evidence={"count": existing, "creates": family.created, "per_minute": round(60 / mean_interval(times), 2)},
    )
    if sure or wanted or times[-1] - family.first > FINITE_SECONDS:
        return verdict
    return replace(
        verdict, settles_at=settles(times), lead=f"{verdict.lead}; it may be a leak, or a scale-up under way"
    )


def judge_sizes(memory: Memory) -> Iterator[Verdict]:
    for resource, objects in memory.watches.sizes.items():
        if objects >= (LEAKED_PODS_OR_EVENTS if resource in (PODS, EVENTS) else LEAKED):
            yield Verdict(
                pattern="runaway",
                severity="warning",
                cause=resource,
                subject=ObjectKey(resource, None, "*"),
                lead=f"The cluster holds {count(objects, 'object')} of {resource}: something may be leaking them",
                advice="Every full list of them costs the API server and etcd memory. Sample a few (kubectl get "
                "--chunk-size=100) to see who makes them, stop that, then delete them in batches.",
                first=memory.began,
                last=memory.now,
                objects=(),
                evidence={"count": objects},
            )
