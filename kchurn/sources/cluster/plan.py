"""All that kchurn will read, for given flags. The watches and `kchurn rbac` both come from it."""

from collections.abc import Sequence
from typing import NamedTuple

from kchurn.model.events import SecretsMode
from kchurn.model.resources import (
    CONFIGMAPS,
    ENDPOINTS,
    EVENTS,
    NODES,
    PODS,
    SECRETS,
    SERVICES,
    SLICES,
    Resource,
)
from kchurn.model.settings import Settings
from kchurn.sources.selection import Chosen

PROXY_NAMESPACE = "kube-system"
PROXY_CONFIGMAPS = ("kube-proxy", "kube-proxy-config")


class Read(NamedTuple):
    """One watch."""

    resource: Resource
    namespace: str | None
    selector: str | None = None
    metadata_only: bool = False
    context: bool = False

    @property
    def identity(self) -> tuple[str, str | None, bool]:
        return self.resource.name, self.namespace, self.context

    @property
    def ever_listed(self) -> bool:
        """Events are many, and rarely updated: their baseline is not worth a list."""
        return self.resource.name != EVENTS


class Right(NamedTuple):
    resource: str  # or a non-resource URL
    namespace: str | None
    verbs: tuple[str, ...]
    names: tuple[str, ...] = ()


class Plan:
    def __init__(self, settings: Settings, resources: Sequence[Resource], default_namespace: str) -> None:
        self.settings, self.selection = settings, settings.selection
        self.chosen = Chosen(self.selection, resources, default_namespace)
        implied = self.selection.secrets == "none" and self.chosen.asked_for(SECRETS)
        self.secrets: SecretsMode = "metadata" if implied else self.selection.secrets
        absent = settings.kube_proxy is not None and settings.kube_proxy.runs is False
        self.costs_routing = self.chosen.has_routing and not (absent or self.selection.metadata_only)
        self.may_narrow = not (self.chosen.namespaces or self.selection.all_namespaces)

    def reads(self, resources: Sequence[Resource]) -> list[Read]:
        chosen, selector = self.chosen, self.selection.selector
        reads = []
        for resource in resources:
            name = resource.name
            places: Sequence[str | None] = (chosen.namespaces if resource.namespaced else ()) or [None]
            if name != SECRETS or self.secrets != "none":
                light = self.selection.metadata_only or (name == SECRETS and self.secrets == "metadata")
                reads += [Read(resource, place, selector, light) for place in places if chosen.has(name, place)]
            if not self.costs_routing or name in chosen.excluded:
                continue
            # kube-proxy's cost depends on every Service, and a mirrored slice's writer is on its Endpoints.
            if name in (SERVICES, SLICES) and (chosen.namespaces or selector or not chosen.has_resource(name)):
                reads.append(Read(resource, None, context=True))
            elif name == ENDPOINTS and not chosen.has_resource(name) and chosen.has_resource(SLICES):
                reads += [Read(resource, place, selector, context=True) for place in places]
        return reads

    def rights(self, resources: Sequence[Resource]) -> list[Right]:
        rights = [Right(read.resource.name, read.namespace, ("list", "watch")) for read in self.reads(resources)]
        if self.costs_routing:
            rights.append(Right(NODES, None, ("list",)))
        if self.costs_routing and not self.settings.kube_proxy:
            rights += [Right(name, PROXY_NAMESPACE, ("list",)) for name in ("daemonsets.apps", PODS)]
            rights.append(Right(CONFIGMAPS, PROXY_NAMESPACE, ("get",), PROXY_CONFIGMAPS))
        if self.selection.metrics:
            rights.append(Right("/metrics", None, ("get",)))
        return rights
