"""How findings read: grouped by cause, with their cost, their evidence and their clients.

A figure's unit is in its name, as in the JSON. A client is labelled with how it is known, so that no candidate passes
for proof.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from kchurn.model.findings import RANK, Finding, Severity
from kchurn.model.identities import HOW_TO_PROVE, Basis, Identity, SampledClient, Sampling, Webhook, proved
from kchurn.model.resources import DAEMONSETS, PODS, STATEFULSETS
from kchurn.model.snapshot import WriterCount
from kchurn.model.wording import NO_WRITER, count, duration, listing, number, short_user, shorten, size
from kchurn.views.diff_text import value

# A reader needs a few examples. The JSON report has them all.
SHOWN_ITEMS = 3
SHOWN_STEPS = 6  # enough to see a value come back twice
LONGEST_STEP = 48

_STEPS = {"values": "(absent)", "set_by": "unknown"}  # lists in order of time, and what None means in each

SHOWN_IDENTITIES = 3  # the JSON report has the rest
SHOWN_NAMES = 2  # of pods, and of images
UNPROVED = "Client not proved"

# A custom resource's kind cannot be told from its plural, so it goes by that.
_KINDS = {
    "deployments.apps": "Deployment",
    STATEFULSETS: "StatefulSet",
    DAEMONSETS: "DaemonSet",
    "replicasets.apps": "ReplicaSet",
    "jobs.batch": "Job",
    PODS: "Pod",
}
_LABELS: dict[Basis, str] = {"audit": "Client (audit log)", "sampled": "Client (sampled)", "inferred": "Candidate"}


class Cause(NamedTuple):
    """The finding that leads a cause, then the others about the same writes, then its consequences."""

    findings: list[Finding]

    @property
    def stopped_seconds(self) -> float | None:
        """A cause has stopped once all its findings have."""
        return min(finding.stopped_seconds or 0 for finding in self.findings) or None

    @property
    def lead(self) -> Finding:
        return self.findings[0]

    @property
    def patterns(self) -> str:
        """For example `wave + no-change`."""
        return " + ".join(
            dict.fromkeys(
                finding.pattern for finding in self.findings if not (finding.follows and is_only_a_cost(finding))
            )
        )

    @property
    def allowed(self) -> bool:
        """Accepting one finding with --allow does not accept the others."""
        return all(finding.allowed for finding in self.findings)

    @property
    def severity(self) -> Severity:
        """The worst among the findings that still count."""
        counted = [finding for finding in self.findings if not finding.allowed] or self.findings
        return max((finding.severity for finding in counted), key=RANK.__getitem__)


def causes(findings: Iterable[Finding]) -> list[Cause]:
    """In the findings' order. Where a query left out the leading finding, the next one leads."""
    by_cause: dict[str, list[Finding]] = {}
    for finding in findings:
        members = by_cause.setdefault(finding.cause or finding.id, [])
        if finding.id == finding.cause:
            members.insert(0, finding)
        else:
            members.append(finding)
    return [Cause(members) for members in by_cause.values()]


def is_only_a_cost(finding: Finding) -> bool:
    """Mere information needs one line under the finding that leads its cause, and no fix of its own."""
    return finding.severity == "info" and finding.cause not in ("", finding.id)


def label(finding: Finding) -> str:
    """How a finding is introduced under the one that leads its cause."""
    return f"So, {finding.pattern}" if finding.follows else f"Also {finding.pattern}"


def cost(finding: Finding) -> str | None:
    """For example `360 kube-proxy syncs and 30 writes a minute`."""
    figures = _cost_figures(finding)
    return f"{listing(figures, len(figures))} a minute" if figures else None


def _cost_figures(finding: Finding) -> list[str]:
    """What was measured, for one minute. The kinds that hurt most come first."""
    measured = finding.cost
    amounts: tuple[tuple[float | None, Callable[[float], str]], ...] = (
        (measured.pod_restarts_per_minute, lambda amount: count(amount, "pod restart")),
        (measured.kube_proxy_syncs_per_minute, lambda amount: count(amount, "kube-proxy sync")),
        (measured.growth_bytes_per_minute, lambda amount: f"{size(amount)} of growth"),
        (measured.server_seconds_per_minute, lambda amount: f"{count(amount, 'second')} of server time"),
        (measured.requests_per_minute, lambda amount: count(amount, "request")),
        (measured.writes_per_minute, lambda amount: count(amount, "write")),
        (measured.bytes_per_minute, lambda amount: f"{size(amount)} stored"),
        (measured.watcher_bytes_per_minute, lambda amount: f"{size(amount)} to watchers"),
    )
    return [words(amount) for amount, words in amounts if amount]


def evidence(figures: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each label with its figure."""
    for name, figure in figures.items():
        if name == "conditional":
            continue  # the assumption says so in words
        if name == "targets":
            yield from map(_target, figure)
        elif isinstance(figure, int | float) or figure:
            yield _label(name), _figure(name, figure)


def _label(name: str) -> str:
    return name.replace("_", " ").replace("seconds to", "time to").removesuffix(" seconds")


def _figure(name: str, figure: Any) -> str:
    if isinstance(figure, bool):
        return "yes" if figure else "no"
    if isinstance(figure, int | float):
        return _amount(name, figure)
    if isinstance(figure, dict):
        return listing([f"{key} ({value(amount)})" for key, amount in figure.items()], SHOWN_ITEMS)
    if not isinstance(figure, list | tuple):
        return str(figure)
    if name not in _STEPS:
        return listing([value(item) for item in figure], SHOWN_ITEMS)
    steps = (_STEPS[name] if step is None else value(step) for step in figure[-SHOWN_STEPS:])
    return " → ".join(shorten(step, LONGEST_STEP) for step in steps)


def _amount(name: str, amount: float) -> str:
    if name.endswith("_seconds") or name.startswith("seconds_"):
        return duration(amount)
    return size(amount) if "bytes" in name else number(amount)


def _target(target: dict[str, Any]) -> tuple[str, str]:
    path = "/".join(target[part] for part in ("resource", "namespace", "name") if target[part])
    return f"{target['verb']} {target['code'] or '?'}", f"{number(target['per_second'])}/s  {path}"


def identity_label(identity: Identity) -> str:
    return _LABELS[identity.basis]


def describe_identity(identity: Identity) -> str:
    """For example `Deployment ops/tagger, as ops:tagger, pod tagger-x2k4p, image tagger:1.4: ` and why."""
    user = short_user(identity.user)
    workload = identity.workload
    named = f"{_KINDS.get(workload.resource, workload.resource)} {workload}" if workload else user
    if not identity.is_proved:  # one line each, since most candidates are not the writer
        images = f", image {listing(identity.images, SHOWN_NAMES)}" if identity.fits_best and identity.images else ""
        return f"{named}{images}: {identity.why}"
    parts = [named, f"as {user}"] if workload and workload.resource != PODS else [user]  # a bare pod is named below
    for noun, names in (("pod", identity.pods), ("image", identity.images)):
        if names:
            parts.append(f"{noun} {listing(names, SHOWN_NAMES)}")
    return f"{', '.join(parts)}: {identity.why}"


def identities(finding: Finding) -> list[tuple[str, str]]:
    """Each label with its words. A user that the summary names, with no workload to add, is not repeated."""
    informative = [one for one in finding.identities if one.workload or one.user not in finding.writers]
    lines = [(identity_label(identity), describe_identity(identity)) for identity in informative[:SHOWN_IDENTITIES]]
    lines += [_of_webhook(webhook) for webhook in finding.webhooks[:SHOWN_IDENTITIES]]
    if finding.to_prove:
        lines.append((UNPROVED, HOW_TO_PROVE))
    return lines


def _of_webhook(webhook: Webhook) -> tuple[str, str]:
    where = f"{webhook.webhook}, in configuration {webhook.configuration}"
    if webhook.basis == "audit":
        return "Webhook (audit log)", f"{where}: it changed these requests"
    return "Possible webhook", f"{where}: its rules match"


def group_key(writer: WriterCount) -> str:
    """What stands for a row's writer when grouping by writer: its first proved client, or else its manager."""
    clients = proved(writer.identities)
    if clients and not writer.user:
        return clients[0].name
    return writer.user or writer.manager or NO_WRITER


def sampling_extent(sampling: Sampling) -> str:
    return f"{count(sampling.samples, 'sample')} over {duration(sampling.seconds)}"


def sampled_server_time(client: SampledClient) -> str:
    return f"~{number(client.server_seconds)} s"
