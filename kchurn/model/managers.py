"""What a manager's name stands for. The client chooses it, so these are conventions and no proof."""

import re

_DEFAULT_NAMES = "main|app|controller|operator|unknown|python-requests|curl|node-fetch|okhttp|fabric8-kubernetes-client"
_SHARED = re.compile(f"{_DEFAULT_NAMES}|manager|kopf|Go-http-client|OpenAPI-Generator|Swagger-Codegen")
_BUILT_IN = re.compile(
    "(kube|openshift)-controller-manager|clusterrole-aggregation-controller|kube-scheduler|kube-apiserver|kubelet"
    "|k3s.*|rke2.*"
)

_MEANINGS = {
    "kube-controller-manager": "any of the built-in controllers (deployment, endpoints, mirroring, HPA and more)",
    "kube-apiserver": "the API server's own controllers",
    "kube-scheduler": "the scheduler",
    "kubelet": "the kubelet of a node; every node uses this name",
    "k3s.*|rke2.*": "any part of the distribution's single binary: controllers, scheduler or kubelet",
    "manager": "the default binary name of kubebuilder and operator-sdk: it could be any such operator",
    "Go-http-client": "a Go program that set no User-Agent: it could be any of them",
    "OpenAPI-Generator|Swagger-Codegen": "a generated client (often Python's) that set no name: it could be any script",
    "kopf": "the Python framework kopf: it could be any operator that is built on it",
    _DEFAULT_NAMES: "a default name that many programs share",
    "kubectl.*": "someone, or a script, running kubectl",
    "helm": "the Helm command, or a program that embeds it",
    "HashiCorp|Terraform": "Terraform or OpenTofu, through the Kubernetes provider",
    "helm-controller|kustomize-controller|source-controller": "Flux",
    "argocd.*": "Argo CD, applying what is in Git",
    "Patroni": "Patroni, which keeps PostgreSQL's leader lock in this object",
    "cainjector|cert-manager.*": "cert-manager",
    "keda.*": "KEDA, the event-driven autoscaler",
    "cluster-autoscaler": "the cluster autoscaler",
    "ancient-changes": "no client: old entries that the API server merged",
    "before-first-apply": "no client: fields that were there before the first server-side apply",
}


def meaning(manager: str | None) -> str | None:
    for pattern, text in _MEANINGS.items():
        if re.fullmatch(pattern, manager or ""):
            return text
    return None


def is_shared(manager: str) -> bool:
    """Whether unrelated programs use this name, because it is a framework's or a library's default."""
    return bool(_SHARED.fullmatch(manager))


def is_built_in(manager: str | None) -> bool:
    """Whether this is a part of Kubernetes itself, which no user can stop or change."""
    return bool(manager and _BUILT_IN.fullmatch(manager))
