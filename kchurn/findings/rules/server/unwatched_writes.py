"""Heavy writing to a resource that kchurn does not watch, such as Secrets."""

from dataclasses import replace

from kchurn.findings.rule import Pattern, Result, Rule, Rules
from kchurn.findings.traffic import WASTED_PER_SECOND, WRITES, ResourceTraffic, resource_result
from kchurn.model.findings import CountedRequests, Needs
from kchurn.model.resources import EVENTS, LEASES, all_of, flag_to_watch
from kchurn.model.wording import number
from kchurn.state.evidence.evidence import Evidence


def check(evidence: Evidence, traffic: ResourceTraffic) -> Result | None:
    resource = traffic.resource
    rate = traffic.per_second(traffic.interval.stored_writes[resource])
    if rate <= WASTED_PER_SECOND or resource in (LEASES, EVENTS) or evidence.watches.covers(resource):
        return None
    summary = f"{number(rate)} writes a second are stored to {resource}, which kchurn is not watching"
    flag = flag_to_watch(resource)
    return replace(
        resource_result(
            evidence, resource, traffic.interval, progress="unclear", per_second=rate, summary=summary, advice=""
        ),
        advice=f"Run kchurn with `{flag}` to see which objects, and who writes them.",
        written=[all_of(resource)],
    )


PATTERN = Pattern(
    name="unwatched-writes",
    means="a resource that is not watched is busy",
    fix="watch it",
    about="writes",
    needs=Needs(unwatched=True),
    requests=CountedRequests(WRITES, "stored"),
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=ResourceTraffic, check=check)]
