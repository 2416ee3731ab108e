"""Fixes that are known for particular writers and platforms. Each gives its risk before the text to paste."""

import json
from collections.abc import Sequence
from typing import Any

import yaml

from kchurn.model.changes import Writer
from kchurn.model.paths import Path
from kchurn.model.resources import ObjectKey

Fix = tuple[str, str | None]  # prose, and text to paste

_AUDIT_LOGS = {
    "EKS": "On EKS, turn on the control plane's audit logging and fetch it with `aws logs filter-log-events "
    "--log-group-name /aws/eks/CLUSTER/cluster --log-stream-name-prefix kube-apiserver-audit`",
    "GKE": "On GKE, turn on Data Access audit logs for reads and fetch them with "
    "`gcloud logging read 'protoPayload.serviceName=\"k8s.io\"' --freshness 10m --format json`",
    "AKS": "On AKS, send the `kube-audit` category (`kube-audit-admin` has no reads) to a workspace or a storage "
    "account in the cluster's diagnostic settings, and export it as JSON",
    "OpenShift": "On OpenShift, fetch it with `oc adm node-logs --role=master --path=kube-apiserver/audit.log`",
}
_OWN_AUDIT_LOG = (
    "On a self-managed cluster, start kube-apiserver with `--audit-policy-file` (level Metadata is enough) and "
    "`--audit-log-path`, and copy that file from each control plane node"
)


def as_yaml(tree: Any) -> str:
    return str(yaml.safe_dump(tree, sort_keys=False, width=200)).rstrip()


def fetch_audit_log(platform: str | None) -> str:
    how = _AUDIT_LOGS.get(platform or "", _OWN_AUDIT_LOG)
    return f"Metrics do not name the client; an audit log would. {how}. Then run `kchurn --audit-log FILE`."


def for_fight(key: ObjectKey, kind: str, paths: Sequence[Path], managers: Sequence[str]) -> Fix:
    advice = "Give the field one owner: take it out of the manifest or the controller that should not set it."
    if ("spec", "replicas") in paths:
        advice += (
            " Under an autoscaler, leave `replicas` out of the manifest; removing it can scale the workload to 1 "
            "for a moment, so do it at a quiet time."
        )
    target = {"group": key.resource.partition(".")[2], "kind": kind, "name": key.name}
    target |= {"namespace": key.namespace} if key.namespace else {}
    keyed = any(isinstance(step, tuple) for path in paths for step in path)
    if any("argocd" in manager for manager in managers):
        fields = {"jqPathExpressions": [*map(_jq, paths)]} if keyed else {"jsonPointers": [*map(_pointer, paths)]}
        spec = {
            "ignoreDifferences": [target | fields],
            "syncPolicy": {"syncOptions": ["RespectIgnoreDifferences=true"]},
        }
        risk = "Or tell Argo CD to leave it. Risk: changes to this field in Git will no longer be applied."
        return f"{advice} {risk} Add to the Application:", as_yaml({"spec": spec})
    if "helm-controller" in managers and not keyed:
        ignore = [{"paths": [*map(_pointer, paths)], "target": target}]
        risk = "Or tell Flux to leave it. Risk: drift in this field will no longer be corrected."
        return f"{advice} {risk} Add to the HelmRelease:", as_yaml({"spec": {"driftDetection": {"ignore": ignore}}})
    return advice, None


def for_lock(writers: Sequence[Writer]) -> Fix | None:
    """For a writer that is known to keep its state on Endpoints."""
    if not any("patroni" in (writer.manager or "").lower() for writer in writers):
        return None
    return (
        "Move Patroni's state from Endpoints to ConfigMaps. Risk: members that use Endpoints and members that use "
        "ConfigMaps each elect a leader, so switching a running cluster can split-brain the database. Scale each "
        "cluster to one instance first, and give the primary's Service a selector. Then set:",
        "# Zalando's postgres-operator, in its OperatorConfiguration\n"
        "configuration:\n  kubernetes_use_configmaps: true\n"
        "---\n# or in patroni.yml\nkubernetes:\n  use_endpoints: false",
    )


def _pointer(path: Path) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def _jq(path: Path) -> str:
    expression = ""
    for step in path:
        if isinstance(step, tuple):
            tests = " and ".join(f"(.[{json.dumps(name)}] | tostring) == {json.dumps(text)}" for name, text in step)
            expression += f"[]? | select({tests}) | "
        elif isinstance(step, str) and step.isascii() and step.isidentifier():
            expression += f".{step}"
        else:
            expression += "." * (not expression or expression.endswith(" ")) + f"[{json.dumps(step)}]"
    return expression.removesuffix(" | ")
