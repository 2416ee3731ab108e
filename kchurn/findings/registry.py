"""Every rule and pattern. To add one, write its file under rules/ and name it here."""

from http import HTTPStatus
from importlib import import_module
from typing import get_args

from msgspec import structs

from kchurn.findings.rule import Rules
from kchurn.model.findings import CountedRequests, Finding, RequestSource
from kchurn.model.requests import UPDATE_VERBS

# The most telling first. Of findings that share a cause and a severity, the first leads.
MODULES = (
    "server.etcd_filling",
    "lifecycle.crash_loop",
    "fields.regenerated",
    "fields.wave",
    "fields.no_change",
    "fields.leader_flap",
    "fields.fight",
    "fields.reorder",
    "fields.volatile_text",
    "fields.flap",
    "fields.self_trigger",
    "fields.growth",
    "lifecycle.recreate_loop",
    "lifecycle.runaway",
    "kube_proxy.conntrack_scan",
    "kube_proxy.kube_proxy_sync",
    "lifecycle.event_flood",
    "server.throttled",
    "server.expensive_reads",
    "waste.in_metrics",
    "waste.in_log",
    "server.unwatched_writes",
    "fields.heartbeat",
    "fields.hot_object",
)

RULES: Rules = [rule for name in MODULES for rule in import_module(f"kchurn.findings.rules.{name}").RULES]
PATTERNS = {rule.pattern.name: rule.pattern for rule in RULES}

# A snapshot that 0.1 made could not hold these.
UNKNOWN_TO_FIRST_RELEASE = frozenset(
    ["crash-loop", "etcd-filling", "expensive-reads", "hot-object", "leader-flap", "throttled"]
)


def described(finding: Finding) -> Finding:
    """Gives a finding what its pattern declares. One from a later release's pattern stays as it is."""
    pattern = PATTERNS.get(finding.pattern)
    if not pattern:
        return finding
    source = finding.evidence.get("source")
    if pattern.about not in ("reads", "writes", "server") or source not in get_args(RequestSource):
        source = None
    needs = structs.replace(pattern.needs, source=source)
    return structs.replace(
        finding,
        about=pattern.about,
        told_apart_by=pattern.told_apart_by,
        needs=needs,
        requests=_counted(pattern.requests, finding) if pattern.requests and needs.metrics else None,
    )


def _counted(declared: CountedRequests, finding: Finding) -> CountedRequests:
    verb = str(finding.evidence.get("verb"))
    outcome = declared.outcome
    if code := finding.evidence.get("code"):
        outcome = "not found" if code == HTTPStatus.NOT_FOUND else "refused"
    elif "left_open" in finding.evidence:
        outcome = "left open"
    return CountedRequests(declared.verbs or (UPDATE_VERBS if verb == "update" else (verb,)), outcome)
