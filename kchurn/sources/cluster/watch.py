"""One resource's watch, as states: size it, list it, follow it. Each state returns the next."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import cast

import aiohttp
from msgspec import DecodeError, Raw

from kchurn.model.errors import WrongUsage
from kchurn.model.events import ListEnded, Notice, ObjectSeen, Sighting, Sink, WatchChanged, WatchDetail, WatchState
from kchurn.model.jsontext import decode
from kchurn.model.resources import ROUTING, SECRETS, Resource
from kchurn.sources.cluster import wire
from kchurn.sources.cluster.client import Client, Failure
from kchurn.sources.cluster.clock import Clock
from kchurn.sources.cluster.limits import Limits, Overload
from kchurn.sources.cluster.plan import Read
from kchurn.sources.digests import Digester
from kchurn.sources.lines import LineTooLong, Splitter
from kchurn.sources.secret_values import conceal

PAGE_ITEMS, PAGE_BYTES = 500, 8 << 20
LEAST_OBJECT_BYTES = 1000  # what an object counts for against the budget: a million tiny ones are no cheap list
WATCH_SECONDS = (300, 600)  # as client-go: a random timeout keeps watches from renewing together
LONGEST_SILENCE_SECONDS = 90  # bookmarks come about every 60 s
SHORTEST_SILENCE_SECONDS = 10
MAX_BACKOFF_SECONDS = 5
GRACE_SECONDS = 20  # a restarted API server refuses what it allowed, until it has read its roles
GATHER_SECONDS, BUSY_PER_SECOND, FULL_CHUNK_BYTES = 0.08, 100, 200_000
BACKLOG_SECONDS = 2  # a watch that was away longer than this starts with a backlog

State = Callable[[], Awaitable["State"]]

log = logging.getLogger(__name__)


@dataclass
class Shared:
    client: Client
    limits: Limits
    overload: Overload
    now: Clock
    emit: Sink
    digest: Digester | None  # for Secrets' values
    fallback_namespace: str | None  # to try where a resource is forbidden cluster-wide
    rediscover: Callable[[], None]
    counting: bool = False


class _Malformed(Exception):
    pass


async def _rest(response: aiohttp.ClientResponse, seconds: float) -> None:
    """Lets the other watches run, and events gather in the socket: taken in batches, they cost a quarter less."""
    transport = response.connection.transport if seconds and response.connection else None
    if transport and transport.is_reading():
        transport.pause_reading()
        try:
            await asyncio.sleep(seconds)
        finally:
            transport.resume_reading()
    else:
        await asyncio.sleep(0)


class Watch:
    def __init__(self, read: Read, shared: Shared) -> None:
        self.read, self.shared, self.name = read, shared, read.resource.name
        self.namespace = read.namespace
        self.state: WatchState = "listing"
        self.reason: str | None = None
        self.sized, self.settled = asyncio.Event(), asyncio.Event()
        self.heard = shared.now()  # when the server last showed that this watch is current
        self.objects: int | None = None
        self.wrote = False  # since someone last cleared this
        self._listed = read.ever_listed
        self._has_baseline = self._has_connection = self._must_relist = self._quiet_probe_due = False
        self._first_page: wire.Page | None = None
        self._object_bytes = LEAST_OBJECT_BYTES
        self._version = ""
        self._malformed_at: str | None = None
        self._failures = 0
        self._unreachable = 0.0  # when it last failed for another reason than its rights
        self._has_watched = False
        self._was_promised = not shared.counting  # counts that began before its baseline did are lower bounds
        self._usual_gap_seconds = float(LONGEST_SILENCE_SECONDS)
        self._interruption: asyncio.Timeout | None = None

    async def run(self) -> None:
        self.report("listing")
        state: State = self._size
        pause_seconds = 0.0
        try:
            while self.state != "forbidden":
                with contextlib.suppress(TimeoutError):  # an interruption: the same state again, at once
                    async with asyncio.timeout(None) as self._interruption:
                        wait, pause_seconds = pause_seconds, 0.0
                        await asyncio.sleep(wait)
                        try:
                            state = await state()
                        except Failure as failure:
                            state, pause_seconds = self._after(failure, state)
                self._interruption = None
        finally:
            self.sized.set()
            self.settled.set()
            if self._has_connection:
                self.shared.limits.connections.release()

    def interrupt(self) -> None:
        """Drops the connection, or the wait, and tries again from the same place."""
        if self._interruption and not self._interruption.expired() and self._version:
            self._interruption.reschedule(asyncio.get_running_loop().time() + random.uniform(0, 1))

    def check_silence(self, now: float) -> None:
        """A connection can die without a word. Silence is suspect sooner in a watch that is usually busy."""
        limit = min(max(4 * self._usual_gap_seconds, SHORTEST_SILENCE_SECONDS), LONGEST_SILENCE_SECONDS)
        if (
            self.state == "watching"
            and now - self.heard > limit
            and self._interruption
            and not self._interruption.when()
        ):
            self._usual_gap_seconds = LONGEST_SILENCE_SECONDS
            self._quiet_probe_due = not self.read.ever_listed and limit == LONGEST_SILENCE_SECONDS
            self.interrupt()

    def serve_from(self, resource: Resource) -> None:
        """The resource has another version now, whose objects cannot be compared with the ones that are held."""
        self.read = self.read._replace(resource=resource)
        self._must_relist = bool(self._version)
        self.interrupt()

    def report(self, state: WatchState, reason: str | None = None, *, gap: bool = False) -> None:
        self.state, self.reason = state, reason
        detail: WatchDetail | None = None
        if state not in ("forbidden", "gone") and self._version:
            whole: WatchDetail = (
                "metadata" if self.read.metadata_only else "sampled" if self.shared.overload.active else "full"
            )
            detail = whole if self._listed else "unlisted"
        now, context = self.shared.now(), self.read.context
        self.shared.emit(
            WatchChanged(now, self.name, self.namespace, state, detail, reason, self.objects, gap, context)
        )

    def _after(self, failure: Failure, state: State) -> tuple[State, float]:
        """The state to go on with, and how long to wait first."""
        log.info("%s: %s", self.name, failure)
        shared = self.shared
        if failure.status == 403 and not (
            self._has_watched and shared.now() - max(self.heard, self._unreachable) < GRACE_SECONDS
        ):
            if (
                state == self._size
                and self.namespace is None
                and self.read.resource.namespaced
                and shared.fallback_namespace
            ):
                self.namespace = shared.fallback_namespace
                return state, 0
            self.namespace = self.namespace if self.sized.is_set() and self._version else self.read.namespace
            self.report("forbidden", str(failure))
            return state, 0
        if failure.status == 400 and self.read.selector and state == self._size:
            raise WrongUsage(f"the label selector was refused: {failure}")
        self._failures += 1
        self._unreachable = self._unreachable if failure.status == 403 else shared.now()
        backoff = random.uniform(0.5, 1) * min(0.5 * 2 ** min(self._failures, 8), MAX_BACKOFF_SECONDS)
        if failure.status == 410 or "Too large resource version" in str(failure):
            self._must_relist = state == self._follow
            return state, backoff
        if failure.status == 404:
            shared.rediscover()
        if (self.state, self.reason) != ("failing", str(failure)):
            self.report("failing", str(failure))
        self.sized.set()
        if failure.status != 429 or self._failures > 3:
            self.settled.set()
        if failure.status and self._failures > 30:  # a server that answers and still fails will not mend in seconds
            backoff *= 2
        return state, backoff + failure.retry_after_seconds

    async def _page(self, limit: int, token: str | None = None) -> wire.Page:
        read = self.read
        params = {"limit": str(limit)} | ({"continue": token} if token else {}) | self._selector
        headers = wire.METADATA_LIST if read.metadata_only else None
        url = read.resource.url(self.namespace)
        response = await self.shared.client.get(url, params, headers=headers, counted_as=(self.name, "list"))
        try:
            return decode(wire.PAGE, response.body)
        except DecodeError:
            raise Failure("the server's list is not valid JSON", response.status) from None

    @property
    def _selector(self) -> dict[str, str]:
        return {"labelSelector": self.read.selector} if self.read.selector else {}

    async def _size(self) -> State:
        limits, now = self.shared.limits, self.shared.now
        async with limits.lists:
            page = await self._page(1)
        if self.namespace != self.read.namespace:
            self.shared.emit(WatchChanged(now(), self.name, None, "replaced", context=self.read.context))
            text = (
                f'Some resources are forbidden cluster-wide, so they are watched in namespace "{self.namespace}" only.'
            )
            self.shared.emit(Notice(now(), "namespace", text))
            self.report("listing")
        self.objects, self.heard = page.total, now()
        self._object_bytes = max([LEAST_OBJECT_BYTES, *map(len, page.items or ())])
        estimate = self._object_bytes * (1 if page.total is None else page.total)
        self.sized.set()
        # What is empty goes last, so that it is the first to go without a connection.
        await limits.turn((0 if self.name in ROUTING else 2 if page.total == 0 else 1, estimate))
        self._listed = self._listed and limits.spend(estimate)
        self._first_page = page
        return self._connect

    async def _connect(self) -> State:
        limits = self.shared.limits
        if limits.connections.locked():
            self.report(
                "failing",
                f"the limit of {limits.open_files} open files is used up: raise `ulimit -n`, or narrow with -r",
            )
            self.settled.set()
            self._first_page = None
        await limits.connections.acquire()
        self._has_connection = True
        return self._list

    async def _list(self) -> State:
        """A first list is a baseline. A later one counts what changed meanwhile."""
        shared, page = self.shared, self._first_page
        self._first_page = None
        began = shared.now()
        sighting: Sighting = "RELISTED" if self._has_baseline else "LISTED"
        if not self._listed:
            async with shared.limits.lists:
                page = page or await self._page(1)
        elif page and not page.metadata.token:
            self._emit_all(sighting, page.items or [])
        else:
            async with shared.limits.lists:
                page = await self._pages(sighting)
        if self._listed:
            shared.emit(
                ListEnded(shared.now(), self.name, self.namespace, began, self._has_baseline, self.read.context)
            )
        late = self._was_promised and shared.counting and not self._has_baseline
        self._has_baseline, self._version = True, page.metadata.resource_version
        if late:
            self.report("listing", "its first list ended after counting began", gap=True)
        return self._follow

    async def _pages(self, sighting: Sighting) -> wire.Page:
        """Emits every page, and returns the last. Stops if the objects turn out to be past the budget."""
        paid_bytes, token = self._object_bytes * (self.objects or 1), None
        limit = max(min(PAGE_ITEMS, PAGE_BYTES // self._object_bytes), 5)
        self.heard = self.shared.now()
        while True:
            page = await self._page(limit, token)
            items, token = page.items or [], page.metadata.token
            for start in range(0, len(items), 100):
                self._emit_all(sighting, items[start : start + 100])
                await asyncio.sleep(0)
            paid_bytes -= sum(map(len, items))
            if paid_bytes < 0 and not self._has_baseline:
                affordable, paid_bytes = self.shared.limits.spend(-paid_bytes), 0
                self._listed = affordable or not token
            if not (token and self._listed):
                return page

    def _emit_all(self, sighting: Sighting, bodies: list[Raw]) -> None:
        for body in bodies:
            with contextlib.suppress(DecodeError):
                self._emit(self.shared.now(), sighting, body, late=False, skim=False)

    def _emit(self, now: float, sighting: Sighting, body: Raw, *, late: bool, skim: bool) -> None:
        shared, read = self.shared, self.read
        if self.name == SECRETS:
            body = Raw(conceal(bytes(body), None if read.metadata_only else shared.digest))
        shared.emit(ObjectSeen(now, sighting, self.name, body, read.context, read.metadata_only, late, skim))

    async def _follow(self) -> State:
        if self._must_relist:
            self._must_relist = False
            self.report("listing", "events were missed", gap=True)
            return self._list
        shared, read = self.shared, self.read
        params = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": self._version} | self._selector
        params["timeoutSeconds"] = str(random.randint(*WATCH_SECONDS))
        headers = wire.METADATA_WATCH if read.metadata_only else None
        fresher = await self._quiet_probe()
        params |= {"timeoutSeconds": "3"} if fresher else {}
        url, before = read.resource.url(self.namespace), self._version
        async with shared.client.open(
            url, params, headers=headers, lane="watches", counted_as=(self.name, "watch")
        ) as response:
            opened = shared.now()
            backlog_until = opened + 0.5 if opened - self.heard > BACKLOG_SECONDS else 0
            self.heard, self._has_watched = opened, True
            if self.state != "watching":
                self.report("watching")
            self.settled.set()
            splitter = Splitter()
            try:
                async for chunk in response.content.iter_any():
                    self._take(splitter, chunk, backlog_until)
                    busy = shared.overload.rate > BUSY_PER_SECOND
                    await _rest(response, GATHER_SECONDS if busy and len(chunk) < FULL_CHUNK_BYTES else 0)
            except (_Malformed, LineTooLong):
                # Once may be the network. Twice at one place is the server, and only a list gets past it.
                self._must_relist, self._malformed_at = self._malformed_at == self._version, self._version
                raise Failure("the server sent an event that is not valid") from None
        self.heard = shared.now()
        if fresher and self._version == before and self.heard - opened > 2:
            self._version = fresher
        if self.heard - opened < 1 and self._version == before:
            raise Failure("the server ends the watch at once")
        self._failures = 0
        return self._follow

    async def _quiet_probe(self) -> str | None:
        """Events get no bookmarks, so a quiet watch's version expires, which would look like a gap.

        This gets the present version. It is safe to take once a short watch from the old one has shown nothing between.
        """
        due, self._quiet_probe_due = self._quiet_probe_due, False
        return (await self._page(1)).metadata.resource_version if due else None

    def _take(self, splitter: Splitter, chunk: bytes, backlog_until: float) -> None:
        shared, began = self.shared, time.perf_counter()
        now, last = shared.now(), None
        late = now < max(backlog_until, shared.now.woke + 0.5)
        shared.client.received_bytes += len(chunk)
        try:
            for line in filter(None, splitter.feed(chunk)):
                event = decode(wire.WATCH_EVENT, line)
                if event.type == "ERROR":
                    status = decode(wire.STATUS, event.object)
                    raise Failure(f"{status.message} (HTTP {status.code})", status.code)
                if event.type in ("ADDED", "MODIFIED", "DELETED"):
                    self._emit(now, cast(Sighting, event.type), event.object, late=late, skim=shared.overload.skims())
                    shared.overload.events += 1
                    self.wrote = True
                elif event.type != "BOOKMARK":
                    raise _Malformed
                last = event.object
        except DecodeError:
            raise _Malformed from None
        finally:
            if last is not None:
                self._advance(last, now)
            shared.overload.busy_seconds += time.perf_counter() - began

    def _advance(self, last: Raw, now: float) -> None:
        try:
            self._version = decode(wire.VERSIONED, last).metadata.resource_version or self._version
        except DecodeError:
            self._must_relist = True  # there is no place to resume from that is sure to repeat nothing
        gap = now - self.heard
        self._usual_gap_seconds = max(gap, 0.5 * self._usual_gap_seconds + 0.5 * gap)
        self.heard, self._failures = now, 0
