"""Requests from an audit log, by client and target. They never alter the counts of writes."""

import heapq
import math
import sys
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec import Struct, structs

from kchurn.model.bounded import Bounded
from kchurn.model.requests import Client, Request
from kchurn.model.resources import ObjectKey

MAX_CLIENTS = 10_000  # any more are counted as one
MAX_TARGETS = 300_000  # in all; past it, those asked for least are counted by resource
MAX_UPDATED_OBJECTS = 100_000
MAX_NOOP_OBJECTS = 5000  # of one client; any more are counted by resource
TARGET_BYTES = 550  # with a name of its own, and its place in the store
PAUSE_SECONDS = 150.0  # so that a read at start-up does not dilute a loop that begins hours later
ROUND_SECONDS = 30.0  # a longer gap adds only this much to how long requests have lasted, so two bursts stay short
MICROSECONDS = 1e6  # in a second

ANY_NAME = "*"
LATER_PAGES = "(later pages)"

_OTHER_CLIENTS = Client("(other clients)", None, "", None, None)


class Target(Struct, frozen=True, gc=False, cache_hash=True):
    """What a request asked for, and the answer's code."""

    verb: str
    resource: str
    subresource: str | None
    namespace: str | None
    name: str | None
    selector: str | None
    code: int | None

    @property
    def place(self) -> tuple[str, str | None, str | None]:
        return self.resource, self.namespace, self.name


class Span(Struct, gc=False):
    """How many like requests there were, when, and how long the server took over them."""

    first: float
    last: float
    count: int = 0
    lasted_seconds: float = 0
    longest_gap_seconds: float = 0
    timed: int = 0  # a watch or an unfinished request has no server time
    server_microseconds: int = 0  # whole, so that the sum is the same in any order
    longest_microseconds: int = 0
    shortest_microseconds: int = sys.maxsize
    shed: int = 0
    queued_seconds: float = 0
    latest_run: "Span | None" = None  # the part since the last long pause, if there was one
    watch_ends: list[float] | None = None  # a heap, of the watches that were open when the last one began

    @property
    def period_seconds(self) -> float:
        return (self.last - self.first) / max(self.count - 1, 1)

    @property
    def open_watches(self) -> int:
        return len(self.watch_ends or ())

    @property
    def unended(self) -> int:
        """How many watches are still open at the log's end."""
        return (self.watch_ends or []).count(math.inf)

    @property
    def server_seconds(self) -> float | None:
        return self.server_microseconds / MICROSECONDS if self.timed else None

    @property
    def longest_seconds(self) -> float | None:
        return self.longest_microseconds / MICROSECONDS if self.timed else None

    @property
    def shortest_seconds(self) -> float | None:
        return self.shortest_microseconds / MICROSECONDS if self.timed else None

    def since_pause(self) -> "Span":
        return self.latest_run or self

    def count_since(self, time: float) -> float:
        """Taking them to be evenly spread."""
        span = self.latest_run if self.latest_run and time > self.latest_run.first - PAUSE_SECONDS else self
        if time <= span.first:
            return span.count
        return span.count * max(span.last - time, 0) / max(span.last - span.first, 1)

    def add(self, request: Request) -> None:
        gap = request.time - self.last
        if gap > 0:  # a followed log gives a watch when it ends, so out of order
            self.last = request.time
            self.lasted_seconds += gap if gap < ROUND_SECONDS else ROUND_SECONDS
            if gap > self.longest_gap_seconds:
                self.longest_gap_seconds = gap
        self.count += 1
        if request.watched_seconds is not None:
            self._open_watch(request.time, request.watched_seconds)
        if request.server_seconds is not None:
            microseconds = round(request.server_seconds * MICROSECONDS)
            self.timed += 1
            self.server_microseconds += microseconds
            # With max() and min(), this method would take twice as long.
            if microseconds > self.longest_microseconds:
                self.longest_microseconds = microseconds
            if microseconds < self.shortest_microseconds:
                self.shortest_microseconds = microseconds
        if request.shed or request.queued_seconds:
            self.shed += request.shed
            self.queued_seconds += request.queued_seconds
        if gap > PAUSE_SECONDS:
            self.latest_run = Span(request.time, request.time)
        if self.latest_run:
            self.latest_run.add(request)

    def _open_watch(self, time: float, seconds: float) -> None:
        ends = self.watch_ends = self.watch_ends or []
        while ends and ends[0] <= time:
            heapq.heappop(ends)
        heapq.heappush(ends, time + seconds)

    def absorb(self, other: "Span") -> None:
        self.first = min(self.first, other.first)
        self.last = max(self.last, other.last)
        self.count += other.count
        self.lasted_seconds = max(self.lasted_seconds, other.lasted_seconds)
        self.timed += other.timed
        self.server_microseconds += other.server_microseconds
        self.longest_microseconds = max(self.longest_microseconds, other.longest_microseconds)
        self.shortest_microseconds = min(self.shortest_microseconds, other.shortest_microseconds)
        self.shed += other.shed
        self.queued_seconds += other.queued_seconds
        if self.latest_run:
            self.latest_run.absorb(other)


@dataclass(eq=False, slots=True, weakref_slot=True)
class ClientRequests:
    """All that one client asked."""

    client: Client
    requests: int = 0
    noop_writes: int = 0
    shed: int = 0
    queued_seconds: float = 0
    list_seconds: float = 0  # the server's time
    last: float = 0
    targets: dict[Target, Span] = field(default_factory=dict)
    noops: dict[Target, Span] = field(default_factory=dict)
    streamed_lists: dict[Target, Span] = field(default_factory=dict)  # watches that begin with a list, timed whole

    def is_recent(self, span: Span) -> bool:
        return span.last >= self.last - PAUSE_SECONDS

    def lately(self) -> list[tuple[Target, Span]]:
        """Each target's present run of requests."""
        return [(target, span.since_pause()) for target, span in self.targets.items() if self.is_recent(span)]


class _LastUpdate(Struct, gc=False):
    """The last successful update of an object."""

    client: Client
    time: float
    sent_version: str | None
    stored_version: str | None
    was_noop: bool


class Clients:
    def __init__(self, budget_bytes: int) -> None:
        self.by_client: Bounded[Client, ClientRequests] = Bounded(MAX_CLIENTS + 1)  # and one for the others
        max_targets = min(MAX_TARGETS, budget_bytes // TARGET_BYTES)
        self._unfolded: Bounded[tuple[ClientRequests, Target], Span] = Bounded(max_targets)
        self._updates: Bounded[object, _LastUpdate] = Bounded(min(MAX_UPDATED_OBJECTS, max_targets // 3))

    def add(self, request: Request) -> ClientRequests:
        time = request.time
        verb = request.verb
        code = request.code
        sender = self.by_client.touch(request.client) or self._new_client(request.client)
        sender.requests += 1
        if time > sender.last:
            sender.last = time
        if verb == "list":
            sender.list_seconds += request.server_seconds or 0
        if request.shed or request.queued_seconds:
            sender.shed += request.shed
            sender.queued_seconds += request.queued_seconds

        selector = LATER_PAGES if request.continued else request.selector
        target = Target(verb, request.resource, request.subresource, request.namespace, request.name, selector, code)
        span = sender.targets.get(target)
        if not span:
            span = sender.targets[target] = Span(time, time)
            if target.name != ANY_NAME:
                self._unfolded.add((sender, target), span)
        span.add(request)
        if request.streams_list and not request.name:
            _add_streamed_list(sender, target, request)
        if self._unfolded.is_over:
            self._fold_rarest()
        return sender

    def _new_client(self, client: Client) -> ClientRequests:
        if len(self.by_client) >= MAX_CLIENTS:
            client = _OTHER_CLIENTS
        return self.by_client.use(client, lambda: ClientRequests(client))

    def infer_noop(self, update: Request) -> ClientRequests | None:
        """Compares an update with the object's last one. Returns the earlier client, if its write stored nothing.

        A write stored nothing if it is answered with the version before it, or the next PUT still sends its version.
        """
        place = (update.resource, update.namespace, update.name)  # cheaper to make than its key
        sent = update.sent_version
        stored = update.stored_version
        last = self._updates.pop(place, None)
        if not (sent or stored):  # as of every patch in a log with no bodies
            return None
        is_noop = bool(stored) and stored in (sent, last and last.stored_version)
        if is_noop:
            self.count_noop(update.client, update.key, update.time)
        self._updates.put(place, _LastUpdate(update.client, update.time, sent, stored, is_noop))
        if last and sent and last.sent_version == sent and not last.was_noop:
            return self.count_noop(last.client, update.key, last.time)
        return None

    def count_noop(self, client: Client, key: ObjectKey, time: float) -> ClientRequests | None:
        sender = self.by_client.get(client)
        if not sender:
            return None
        sender.noop_writes += 1
        target = Target("update", key.resource, None, key.namespace, key.name, None, None)
        if target not in sender.noops and len(sender.noops) >= MAX_NOOP_OBJECTS:
            target = _whole_resource(target)
        sender.noops.setdefault(target, Span(time, time)).add(Request(time, client, "update", key.resource))
        return sender

    def _fold_rarest(self) -> None:
        """Counts the targets that were asked for least by resource alone."""
        for (sender, target), span in self._unfolded.excess(attrgetter("count")):
            self._unfolded.pop((sender, target))
            del sender.targets[target]
            sender.streamed_lists.pop(target, None)
            sender.targets.setdefault(_whole_resource(target), Span(span.first, span.last)).absorb(span)


def _add_streamed_list(sender: ClientRequests, target: Target, watch: Request) -> None:
    """A log does not say when the list ended. A watch that was closed soon lasted little longer."""
    seconds = watch.watched_seconds if watch.watched_seconds and watch.watched_seconds < ROUND_SECONDS else None
    sender.list_seconds += seconds or 0
    span = sender.streamed_lists.setdefault(target, Span(watch.time, watch.time))
    span.add(structs.replace(watch, server_seconds=seconds, watched_seconds=None))


def _whole_resource(target: Target) -> Target:
    resource = "/*" if target.resource.startswith("/") else target.resource
    return structs.replace(target, resource=resource, namespace=None, name=ANY_NAME, selector=None)
