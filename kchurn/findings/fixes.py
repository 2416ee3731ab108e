"""The fix that fits the writer, with the settings by which Argo CD and Flux leave a field alone.

This is all that the rules know of particular tools.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import yaml

from kchurn.findings.rule import Fix
from kchurn.model.changes import Writer
from kchurn.model.managers import is_built_in
from kchurn.model.paths import Path
from kchurn.model.resources import CONFIGMAPS, ENDPOINTS, PODS, SERVICES, ObjectKey
from kchurn.model.wording import listing, short_user
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.identities import webhooks

Fault = Literal["made-up value", "contested field", "own events", "new order"]

# What must stop. It is all that is said of a writer that no tool below matches.
_GENERAL: dict[Fault, str] = {
    "made-up value": "The value must stay the same while nothing else changes.",
    "contested field": "Give the field one owner: the other must stop writing it.",
    "own events": "It should write only when something else has changed, and not start again on its own updates.",
    "new order": "The writer should sort the items before it compares or writes them. A map or a set has no order.",
}

_CHART: dict[Fault, str] = {
    "made-up value": "Fix the chart's template: look for randAlphaNum, uuidv4, now, .Release.Revision or a generated "
    "certificate. Take it out, or give it a fixed value. To restart pods when their configuration changes, use a "
    "checksum of that.",
    "contested field": "To take it from Helm, leave it out of the chart's template, or unset it in the values.",
    "new order": "In the chart's template, put sortAlpha after `keys` or `values`.",
}
_RECONCILER: dict[Fault, str] = {
    "made-up value": "Its reconciler should make the value once, and reuse the stored one afterwards.",
    "contested field": "To take it from {manager}, its reconciler must keep the value that it finds, or the resource "
    "that it reconciles must ask for the other's value.",
    "new order": "That is in its reconciler: look for a newer version, or report this to its authors.",
}

_AUTOSCALER = re.compile(r".*(scaler|keda).*", re.IGNORECASE)
_ONE_AUTOSCALER = "Keep one autoscaler for this workload: remove the other, or point it elsewhere."
_ITS_OWN_HPA = (
    "This autoscaler made HPA {hpa} itself, so the two disagree about their limits. Correct the minimum and the "
    "maximum in {source}, and see that the HPA gets the same."
)
_REPLICAS = "Without `replicas` in its manifest a workload can drop to 1 for a moment, so take it out at a quiet time."
_KUBERNETES_OWNS_IT = "Kubernetes itself keeps this field, so {writer} must stop writing it, even as empty."
_NOT_IN_THE_MANIFEST = (
    "{writer} removes it because its manifest lacks it. Put it in the manifest as the other side writes it, or "
    "configure the other side not to add it."
)
_WHOLE_OBJECT = "{writer} replaces the whole object, which wipes what others set: it should patch only its own fields."
_PERHAPS_WHOLE_OBJECT = (
    "The side that removes it may be replacing the whole object: it should keep what others set, or patch only its "
    "own fields."
)

# By resource: how to give each of two controllers that publish an address its own objects.
_A_CLASS_EACH = {
    "ingresses.networking.k8s.io": "Two ingress controllers each publish their own address. Give each its own ingress "
    "class, set ingressClassName on every Ingress, and have neither take Ingresses that have no class.",
    SERVICES: "Two load balancer controllers each publish their own address. Give each its own class, and set "
    "loadBalancerClass on every Service.",
}

SHARED_NAME = Fix(
    "Two clients that share one manager name each write their own value. Give the field to one of them: "
    "scale the other down, or change what it is configured to manage."
)

HELM_HISTORY = 10  # revisions of a release, by default
DELETE_IN_BATCHES = "Then delete what piled up in batches: thousands at once load the API server as much again."
ENDLESS_UPGRADES = (
    "A controller upgrades when the chart renders differently, or when the last upgrade failed. `helm history` shows "
    "a failure's error. Otherwise compare `helm get manifest --revision N` for two revisions, and fix what differs."
)
_PRUNE_HISTORY = (
    "Helm stores each revision of a release. Give it --history-max, and it prunes them at the next upgrade."
)
_LIMIT_HISTORY = "Each of these is one revision of a Helm release: a limit on its history keeps the pile small."
_HELM_REVISION = re.compile(r"sh\.helm\.release\.v1\.(.+)\.v\d+")

_PATRONI = "(.*-)?patroni.*"
_CRUNCHY_LABEL = "postgres-operator.crunchydata.com/"
_PATRONI_ON_ENDPOINTS = Fix(
    "Move Patroni's state from Endpoints to ConfigMaps. Risk: this means downtime, since each cluster's primary pod "
    "is replaced; and members on Endpoints and on ConfigMaps each elect a leader, so switching a running cluster can "
    "split-brain the database. First scale each cluster to one instance, give the pods' role rights on ConfigMaps "
    "(Zalando's chart grants them only through its own value), and give the primary's Service a selector. Then set:",
    "# Zalando's postgres-operator: in its chart's values, under configGeneral; or in its OperatorConfiguration\n"
    "configuration:\n  kubernetes_use_configmaps: true\n"
    "---\n# or in patroni.yml\nkubernetes:\n  use_endpoints: false",
)
_PATRONI_UNDER_CRUNCHY = Fix(
    "Crunchy's operator fixes Patroni to Endpoints, so its state cannot be moved. Have it renew less often: raise "
    "`spec.patroni.syncPeriodSeconds` on the PostgresCluster, and `leaderLeaseDurationSeconds` with it. Risk: a "
    "failover takes that much longer, and the change restarts PostgreSQL."
)

# From an object, its kind and its fields: prose that ends in a colon, and text to paste. None if there is no setting.
Entry = Callable[[ObjectKey, str, Sequence[Path]], tuple[str, str] | None]

_ARGO_RISK = "Or tell Argo CD to leave it. Risk: changes to this field in Git will no longer be applied"
_FROZEN_LIST = (
    ", and if this is a custom resource, RespectIgnoreDifferences freezes the whole list that holds it, so that no "
    "other change to that list is applied either"
)
_FLUX_RISK = "Or tell Flux to leave it. Risk: drift in this field will no longer be corrected."


class Tool(NamedTuple):
    """A program that is known by its manager's name, and what to change in it for each fault."""

    managers: str  # a regular expression
    advice: Mapping[Fault, str]
    renders: bool = False  # it writes what a manifest says, so nothing in the object is its own state
    ignore_entry: Entry | None = None  # makes the setting by which it leaves a field alone


_HELM = Tool("helm|terraform-provider-helm.*", _CHART, renders=True)


def _for_argo_cd(key: ObjectKey, kind: str, paths: Sequence[Path]) -> tuple[str, str]:
    target = _target(key, kind)
    if any(map(is_keyed, paths)):
        fields = {"jqPathExpressions": [jq_path(path) for path in paths]}
    else:
        fields = {"jsonPointers": [json_pointer(path) for path in paths]}
    risk = _ARGO_RISK
    is_in_a_list = any(not isinstance(step, str) for path in paths for step in path)
    may_be_custom = "." in target["group"]  # a CRD's group must have a dot
    if is_in_a_list and may_be_custom:
        risk += _FROZEN_LIST
    spec = {
        "ignoreDifferences": [{**target, **fields}],
        "syncPolicy": {"syncOptions": ["RespectIgnoreDifferences=true"]},
    }
    return f"{risk}. Add to the Application:", as_yaml({"spec": spec})


def _for_helm_release(key: ObjectKey, kind: str, paths: Sequence[Path]) -> tuple[str, str] | None:
    if not (ignore := _flux_entries(key, kind, paths)):
        return None
    return f"{_FLUX_RISK} Add to the HelmRelease:", as_yaml({"spec": {"driftDetection": {"ignore": ignore}}})


def _for_kustomization(key: ObjectKey, kind: str, paths: Sequence[Path]) -> tuple[str, str] | None:
    if not (ignore := _flux_entries(key, kind, paths)):
        return None
    prose = f"{_FLUX_RISK} With kustomize-controller 1.9 or later, add to the Kustomization:"
    return prose, as_yaml({"spec": {"ignore": ignore}})


# The first that matches is the writer's.
_TOOLS = (
    _HELM,
    Tool("helm-controller", _CHART, renders=True, ignore_entry=_for_helm_release),
    Tool(
        "kustomize-controller",
        {"contested field": "To take it from Flux, leave it out of the manifest in Git."},
        renders=True,
        ignore_entry=_for_kustomization,
    ),
    Tool(
        "argocd(-application)?(-controller)?",
        {
            "made-up value": f"{_CHART['made-up value']} Argo CD renders charts with no `lookup`.",
            "contested field": "To take it from Argo CD, leave it out of the manifest in Git.",
            "own events": "In Argo CD, an Application that manages itself sees its own status: list that path under "
            "resource.customizations.ignoreResourceUpdates in argocd-cm.",
        },
        renders=True,
        ignore_entry=_for_argo_cd,
    ),
    Tool(
        "HashiCorp|Terraform|OpenTofu|terraform-provider-.*",
        {
            "made-up value": "Look for timestamp() or uuid() in the OpenTofu or Terraform configuration. Take it out, "
            "or add the field to `ignore_changes` in the resource's `lifecycle` block.",
            "contested field": "To take it from OpenTofu or Terraform, add it to `ignore_changes` in the resource's "
            "`lifecycle` block.",
        },
        renders=True,
    ),
    Tool(
        "kubectl(-client-side-apply|-replace)?",  # with no suffix, it is a server-side apply or `kubectl scale`
        {
            "made-up value": "Take it out of the manifest, or out of the script that fills the manifest in.",
            "contested field": "To take it from kubectl, leave it out of the manifest that is applied.",
        },
        renders=True,
    ),
    Tool("kubectl-rollout", {"made-up value": "Something keeps running `kubectl rollout restart`: stop that."}),
    Tool(
        "(ansible|helm)-operator",
        {
            **_CHART,
            "own events": "In an Ansible or Helm operator, stop stamping the watched object, or set "
            "watchDependentResources to false.",
        },
    ),
    Tool(
        "kopf",
        {
            **_RECONCILER,
            "own events": "In kopf, an `on.event` handler runs on every write, its own too: use `on.update`, "
            "`on.field` or a timer, and patch only what differs.",
        },
    ),
    Tool(
        "fabric8.*|okhttp|vertx.*",
        {
            **_RECONCILER,
            "own events": "If it uses the Java Operator SDK, keep generationAwareEventProcessing on, and return "
            "UpdateControl.noUpdate() when nothing differs.",
        },
    ),
    Tool(
        "(.*-)?(manager|controller|operator|reconciler)",
        {
            **_RECONCILER,
            "own events": "If its reconciler uses controller-runtime, add GenerationChangedPredicate to its watch, or "
            "a predicate that ignores this field.",
        },
    ),
)
_NO_TOOL = Tool("", {})


def renders_manifests(writer: Writer) -> bool:
    return _tool_of(writer).renders


def advice_for(fault: Fault, writers: Sequence[Writer]) -> str:
    """What must stop, and then how, for each tool that is known."""
    sentences = [_GENERAL[fault]]
    sentences += [_tool_of(writer).advice.get(fault, "").format(manager=writer.manager) for writer in writers]
    return " ".join(dict.fromkeys(filter(None, sentences)))


def for_two_sources(key: ObjectKey, paths: Sequence[Path], writers: Sequence[Writer]) -> Fix | None:
    """Where two of a kind are at odds, whether or not they share a name."""
    if key.resource in _A_CLASS_EACH and paths[0][:2] == ("status", "loadBalancer"):
        return Fix(_A_CLASS_EACH[key.resource])
    if paths[0] == ("spec", "replicas") and writers and all(map(_is_an_autoscaler, writers)):
        return Fix(_ONE_AUTOSCALER)
    return None


def for_a_fight(
    evidence: Evidence,
    key: ObjectKey,
    paths: Sequence[Path],
    writers: Sequence[Writer],
    *,
    removers: Sequence[Writer],
    hpas: Sequence[ObjectKey],
) -> Fix:
    """`removers` are the sides that take the field away, known or not. `hpas` are those that are a side."""
    if len(hpas) == 1 and all(map(_is_an_autoscaler, writers)) and _is_made_by(evidence, hpas[0], writers):
        return Fix(_ITS_OWN_HPA.format(hpa=hpas[0], source=evidence.describe(evidence.owner_chain(hpas[0])[-1])))
    if fix := for_two_sources(key, paths, writers):
        return fix
    lacking = [writer for writer in writers if writer in removers and renders_manifests(writer)]
    is_kubernetes_own = any(is_built_in(writer.manager) and not _is_an_autoscaler(writer) for writer in writers)
    # A program that only puts a field back is not at fault where Kubernetes does so too, or the remover is unknown.
    others_remove = bool(removers) and not any(is_built_in(writer.manager) for writer in removers)
    blames_removers = others_remove and (is_kubernetes_own or not any(writer.name for writer in removers))
    opposed = [one for one in writers if one in removers or renders_manifests(one) or not blames_removers]
    sentences = [advice_for("contested field", [writer for writer in opposed if writer not in lacking])]
    sentences += [_NOT_IN_THE_MANIFEST.format(writer=writer) for writer in lacking[:1]]
    if is_kubernetes_own:
        others = [str(writer) for writer in opposed if not is_built_in(writer.manager)]
        sentences.append(_KUBERNETES_OWNS_IT.format(writer=listing(others) or "the other side"))
    if ("spec", "replicas") in paths and any(map(renders_manifests, writers)):
        sentences.append(_REPLICAS)
    if replacer := _replacer(evidence, key, removers, setters=[one for one in writers if one not in removers]):
        sentences.append(_WHOLE_OBJECT.format(writer=replacer))
    elif any(not writer.user and not renders_manifests(writer) for writer in removers):
        sentences.append(_PERHAPS_WHOLE_OBJECT)
    for make_entry in filter(None, (_tool_of(writer).ignore_entry for writer in writers)):
        if entry := make_entry(key, evidence.catalogue.kind(key.resource), paths):
            introduction, snippet = entry
            return Fix(" ".join([*sentences, introduction]), snippet)
    return Fix(" ".join(sentences))


def mutators(evidence: Evidence, resource: str, namespace: str | None) -> str:
    """A sentence about the webhooks that may change such an object as it is created. Empty if none is known."""
    found = webhooks.watched(evidence, resource, namespace, "CREATE")
    names = listing(list(dict.fromkeys(webhook.configuration for webhook in found)))
    return f"Look first at MutatingWebhookConfiguration {names}, whose rules match. " if found else ""


def for_a_pile(newest: ObjectKey, creators: Sequence[Writer]) -> str:
    if helm_release_of(newest):
        return _PRUNE_HISTORY if all(map(is_helm, creators)) else f"{ENDLESS_UPGRADES} {_LIMIT_HISTORY}"
    if creators and all(is_built_in(creator.manager) for creator in creators):
        return f"Kubernetes makes these itself: find what asks for them, or why none goes. {DELETE_IN_BATCHES}"
    return f"Stop the creator first: scale it to zero, or pause it. {DELETE_IN_BATCHES}"


def helm_release_of(key: ObjectKey) -> str | None:
    """The release of which this Secret or ConfigMap is one revision."""
    found = _HELM_REVISION.fullmatch(key.name)
    return found[1] if found else None


def installed_by(evidence: Evidence, key: ObjectKey) -> str | None:
    """The Helm release that an object is a part of."""
    document = evidence.document(key)
    return (document and document.string("metadata", "annotations", "meta.helm.sh/release-name")) or None


def is_helm(writer: Writer) -> bool:
    """The command, which upgrades when someone runs it, and no controller that embeds it."""
    return _tool_of(writer) is _HELM


def for_state_on_endpoints(evidence: Evidence, key: ObjectKey, writers: Sequence[Writer]) -> Fix | None:
    if key.resource != ENDPOINTS or not _is_patroni(writers):
        return None
    document = evidence.document(key)
    if document and any(label.startswith(_CRUNCHY_LABEL) for label in document.labels):
        return _PATRONI_UNDER_CRUNCHY
    return _PATRONI_ON_ENDPOINTS


def is_as_advised(key: ObjectKey, writers: Sequence[Writer]) -> bool:
    """Whether a heartbeat is kept where kchurn advises, or the only place that its program has for it."""
    return key.resource in (CONFIGMAPS, PODS) and _is_patroni(writers)


def _tool_of(writer: Writer) -> Tool:
    if is_built_in(writer.manager) or writer.subresource == "scale":
        return _NO_TOOL
    return next((tool for tool in _TOOLS if re.fullmatch(tool.managers, writer.manager or "", re.IGNORECASE)), _NO_TOOL)


def _is_patroni(writers: Sequence[Writer]) -> bool:
    return any(re.fullmatch(_PATRONI, writer.manager or "", re.IGNORECASE) for writer in writers)


def _is_an_autoscaler(writer: Writer) -> bool:
    is_an_hpa = is_built_in(writer.manager) and writer.subresource == "scale"
    return is_an_hpa or bool(_AUTOSCALER.fullmatch(writer.manager or ""))


def _is_made_by(evidence: Evidence, key: ObjectKey, writers: Sequence[Writer]) -> bool:
    document = evidence.document(key)
    managers = {entry.manager for entry in (document.entries if document else ()) if not entry.subresource}
    return any(writer.manager in managers and not is_built_in(writer.manager) for writer in writers)


def _replacer(evidence: Evidence, key: ObjectKey, removers: Sequence[Writer], setters: Sequence[Writer]) -> str | None:
    """The side that removes the field with a PUT. Only an audit log tells that from a patch, unless its name does."""
    if any(writer.manager == "kubectl-replace" for writer in removers):
        return "kubectl replace"
    users = {writer.user for writer in removers}
    for client, sent in evidence.clients.by_client.items():
        manager = client.user_agent.partition("/")[0]
        is_another = is_built_in(manager) or any(setter.manager == manager for setter in setters)
        if client.user not in users and (None not in users or is_another):
            continue
        puts = (target for target in sent.targets if target.verb == "update" and not target.subresource)
        if any(ObjectKey(put.resource, put.namespace, put.name or "") == key for put in puts):
            return short_user(client.user)
    return None


def _flux_entries(key: ObjectKey, kind: str, paths: Sequence[Path]) -> list[dict[str, Any]]:
    if any(map(is_keyed, paths)):
        return []  # Flux takes JSON pointers, which cannot name a list's item by its key
    return [{"paths": [json_pointer(path) for path in paths], "target": _target(key, kind)}]


def _target(key: ObjectKey, kind: str) -> dict[str, str]:
    target = {"group": key.resource.partition(".")[2], "kind": kind, "name": key.name}
    return target | {"namespace": key.namespace} if key.namespace else target


def as_yaml(tree: Any) -> str:
    return str(yaml.safe_dump(tree, sort_keys=False, width=200)).rstrip()


def is_keyed(path: Path) -> bool:
    return any(isinstance(step, tuple) for step in path)


def json_pointer(path: Path) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def jq_path(path: Path) -> str:
    """For example `.spec.containers[]? | select((.["name"] | tostring) == "app") | .image`."""
    filters = [""]
    for step in path:
        if isinstance(step, tuple):
            tests = " and ".join(f"(.[{json.dumps(name)}] | tostring) == {json.dumps(text)}" for name, text in step)
            filters[-1] = (filters[-1] or ".") + "[]?"
            filters += [f"select({tests})", ""]
        elif isinstance(step, str) and step.isascii() and step.isidentifier():
            filters[-1] += f".{step}"
        else:
            filters[-1] = (filters[-1] or ".") + f"[{json.dumps(step)}]"
    return " | ".join(filter(None, filters))
