"""All that rules may read. It reaches back further than the ranking's window. Only `intake` changes it."""

from msgspec import Struct

from kchurn.changes.versions import Versions
from kchurn.kube.catalogue import Catalogue
from kchurn.kube.documents import Document
from kchurn.model.events import ApiServers, KubeProxy, Started
from kchurn.model.resources import ObjectKey
from kchurn.state.evidence.clients import Clients
from kchurn.state.evidence.coverage import Watches
from kchurn.state.evidence.etcd_history import StorageHistory
from kchurn.state.evidence.lifecycles import EventSources, Lifecycles
from kchurn.state.evidence.object_history import Histories, WriterTimelines
from kchurn.state.evidence.owners import Owners
from kchurn.state.evidence.sampled_requests import SampledGets, SampledLoad
from kchurn.state.evidence.server_metrics import ServerMetrics
from kchurn.state.evidence.service_routing import ServiceRouting


class Evidence(Struct, frozen=True, kw_only=True):
    """One moment's view of the stores. The intake makes a new one as time passes."""

    started: Started  # the source and the selection
    kube_proxy: KubeProxy
    began: float  # when counting did
    now: float

    # What exists.
    catalogue: Catalogue
    versions: Versions
    owners: Owners
    watches: Watches

    # What has happened.
    history: Histories
    lifecycles: Lifecycles
    event_sources: EventSources
    timelines: WriterTimelines
    routing: ServiceRouting
    clients: Clients
    metrics: ServerMetrics
    storage: StorageHistory
    sampled: SampledLoad
    sampled_gets: SampledGets

    log_lag_seconds: float = 0  # how much of the latest time a followed audit log has yet to cover

    def describe(self, key: ObjectKey) -> str:
        """As in a sentence: `Deployment shop/web`."""
        return self.catalogue.describe(key)

    def document(self, key: ObjectKey) -> Document | None:
        """An object as it is now, if that is known."""
        version = self.versions.get(key)
        return self.versions.document(version) if version else None

    def owner_chain(self, key: ObjectKey) -> list[ObjectKey]:
        """An object and its owners, also after it has been deleted."""
        history = self.history.get(key)
        return self.owners.chain(key, history.owner if history else None)

    def knows_all(self, resource: str) -> bool:
        """Whether every object of a resource, in every namespace, was read in full."""
        return self.watches.knows_all(resource, selected_by_label=bool(self.started.selector))

    def fan_out(self, resource: str) -> float | None:
        """How many watchers receive a write to a resource, as measured."""
        if resource not in self.metrics.total.stored_writes:
            return None
        return self.metrics.fan_out(resource, watched=self.watches.covers(resource))

    def sent_per_written_byte(self, resource: str) -> float | None:
        """How many bytes watchers receive for each that is written: as measured, or else one for each watcher."""
        if self.knows_all(resource):
            measured = self.metrics.sent_per_written_byte(resource)
            if measured is not None and not self.watches.read_as_context(resource):
                return measured
        return self.fan_out(resource)

    def api_servers(self) -> ApiServers | None:
        """As of the last scrape, or without metrics the last samples."""
        return self.metrics.servers or self.sampled.servers

    def reads_every_server(self, *, since: float) -> bool:
        """If not, a client that metrics and samples do not show may be using another: prove nothing by elimination."""
        return self.metrics.reads_every_server(since=since) and self.sampled.missed_a_server_at < since

    def is_counted(self, key: ObjectKey | None) -> bool:
        """Whether an object was written to, and is within the selection."""
        history = self.history.get(key) if key else None
        return history is not None and history.counted
