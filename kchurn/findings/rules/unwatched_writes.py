"""Heavy writing to a resource that kchurn does not watch, such as Secrets."""

from dataclasses import replace

from kchurn.findings.requests import PER_SECOND, Traffic
from kchurn.findings.verdict import Verdict
from kchurn.model.resources import EVENTS, LEASES, SECRETS
from kchurn.model.wording import number


def judge_resource(traffic: Traffic) -> Verdict | None:
    resource = traffic.resource
    rate = traffic.rate(traffic.interval.stored_writes[resource])
    if rate <= PER_SECOND or resource in (LEASES, EVENTS) or traffic.memory.watches.covers(resource):
        return None
    lead = f"{number(rate)} writes a second are stored to {resource}, which kchurn is not watching"
    flag = "--secrets metadata" if resource == SECRETS else f"-r {resource}"
    verdict = traffic.verdict("unwatched-writes", "info", lead, "", per_second=rate)
    return replace(verdict, advice=f"Run kchurn with `{flag}` to see which objects, and who writes them.")
