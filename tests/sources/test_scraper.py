import asyncio
from types import SimpleNamespace

from kchurn.model.events import MetricsSample
from kchurn.sources.cluster.clock import Clock
from kchurn.sources.cluster.metrics.scraper import Scraper


async def test_an_opening_sample_that_is_too_old_to_start_from_is_taken_again_at_once(monkeypatch):
    clock = Clock()
    scrapes = asyncio.Queue()

    async def read_slowly():
        scrapes.put_nowait(None)
        return MetricsSample(clock.now() - 4, 1, (), (), {}, {}, {}, {}, {})

    scraper = Scraper(SimpleNamespace(), clock, emit=lambda _: None, served=None)
    monkeypatch.setattr(scraper, "_read", read_slowly)
    await scraper.window_opens()
    scrapes.get_nowait()
    running = asyncio.create_task(scraper.run())
    await asyncio.wait_for(scrapes.get(), 10)
    running.cancel()
    assert scrapes.empty()
