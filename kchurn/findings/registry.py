"""Every rule. To add one, write its file under rules/ and add it here."""

from kchurn.findings.rule import Rules
from kchurn.findings.rules.fields import (
    fight,
    flap,
    growth,
    heartbeat,
    hot_object,
    leader_flap,
    no_change,
    regenerated,
    reorder,
    self_trigger,
    volatile_text,
    wave,
)
from kchurn.findings.rules.kube_proxy import conntrack_scan, kube_proxy_sync
from kchurn.findings.rules.lifecycle import crash_loop, event_flood, recreate_loop, runaway
from kchurn.findings.rules.server import (
    expensive_reads,
    noop_writes,
    read_loop,
    rejected_writes,
    sampled_read_loop,
    throttled,
    unwatched_writes,
)
from kchurn.findings.rules.storage import etcd_filling

# The most telling first, as in docs/patterns.md. Of findings that share a cause and a severity, the first leads.
RULES: Rules = (
    *etcd_filling.RULES,
    *crash_loop.RULES,
    *conntrack_scan.RULES,
    *kube_proxy_sync.RULES,
    *wave.RULES,
    *no_change.RULES,
    *leader_flap.RULES,
    *fight.RULES,
    *reorder.RULES,
    *volatile_text.RULES,
    *flap.RULES,
    *self_trigger.RULES,
    *regenerated.RULES,
    *growth.RULES,
    *recreate_loop.RULES,
    *runaway.RULES,
    *event_flood.RULES,
    *throttled.RULES,
    *expensive_reads.RULES,
    *noop_writes.RULES,
    *rejected_writes.RULES,
    *read_loop.RULES,
    *sampled_read_loop.RULES,
    *unwatched_writes.RULES,
    *heartbeat.RULES,
    *hot_object.RULES,
)

PATTERNS = tuple(dict.fromkeys(rule.pattern for rule in RULES))
