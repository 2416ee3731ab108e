"""When to scrape the API server's metrics, and what to say when that fails."""

import asyncio
from collections.abc import Callable

from kchurn.model.events import Impact, MetricsSample, Notice, Sink
from kchurn.sources.cluster.client import ApiClient, Failure
from kchurn.sources.cluster.clock import Clock
from kchurn.sources.cluster.discovery import Served
from kchurn.sources.cluster.feed import Feed
from kchurn.sources.cluster.metrics import costs
from kchurn.sources.cluster.metrics.parser import NeededLines, parse

EVERY_SECONDS = 30  # as Prometheus commonly does
SLOWNESS_FACTOR = 30  # a scrape that takes 4 s is followed by 2 minutes' rest
LONGEST_REST_SECONDS = 600
TIMEOUT_SECONDS = 15

_FORBIDDEN = (
    "API server metrics are forbidden, so request costs, read loops and no-op writes cannot be seen. This ClusterRole "
    'rule grants them: {nonResourceURLs: ["/metrics"], verbs: ["get"]}.'
)


class Scraper(Feed):
    """Emits a sample at each end of the window, and at intervals between."""

    def __init__(self, client: ApiClient, clock: Clock, emit: Sink, served: Callable[[], Served]) -> None:
        self._client = client
        self._clock = clock
        self._emit = emit
        self._served = served
        self._has_given_up = False
        self._was_refused = False
        self._processes: set[float] = set()
        self._due = 0.0
        self._scraping = asyncio.Lock()

    async def run(self) -> None:
        while not self._has_given_up:
            await asyncio.sleep(max(self._due - self._clock.now(), 0))
            if self._clock.now() >= self._due:
                await self._scrape()

    async def window_opens(self) -> None:
        await self._scrape()

    async def window_closes(self) -> None:
        await self._scrape()

    async def _scrape(self) -> None:
        """Behind a balancer that deals out requests, a new process may answer: a second try may find a known one."""
        async with self._scraping:
            if self._has_given_up:
                return
            known = set(self._processes)
            await self._scrape_once()
            if known and self._processes != known:
                await self._scrape_once()

    async def _scrape_once(self) -> None:
        began = self._clock.now()
        try:
            sample = await self._read()
        except Failure as failure:
            self._failed(str(failure), failure.status)
        except ValueError as error:
            self._failed(str(error), None)
        else:
            self._was_refused = False
            self._processes.add(sample.process)
            self._emit(Notice(self._clock.stamp(), "metrics", None))
            self._emit(sample)
            self._emit(costs.notice(sample.costs, self._clock.stamp()))
        now = self._clock.now()
        rest_seconds = max(EVERY_SECONDS, SLOWNESS_FACTOR * (now - began))
        self._due = now + min(rest_seconds, LONGEST_REST_SECONDS)

    async def _read(self) -> MetricsSample:
        own_requests = dict(self._client.answered)
        own_costs = self._client.spent()
        lines = NeededLines()
        await self._client.stream(
            "/metrics", lines.feed, headers={"Accept": "text/plain"}, lane="metrics", timeout_seconds=TIMEOUT_SECONDS
        )
        # Rates need the true time, even for the sample that is taken after the window has closed.
        time = max(self._clock.stamp(), self._clock.now())
        return parse(lines.text(), time=time, served=self._served(), own_requests=own_requests, own_costs=own_costs)

    def _failed(self, reason: str, status: int | None) -> None:
        # A restarted server refuses once, before it has read its roles.
        may_be_restarting = bool(self._processes) and not self._was_refused
        self._has_given_up = status in (403, 404) and not may_be_restarting
        self._was_refused = status == 403
        text = _FORBIDDEN if status == 403 else f"API server metrics could not be read: {reason}."
        self._emit(Notice(self._clock.stamp(), "metrics", text, Impact.LIMITED))
