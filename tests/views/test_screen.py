import json

import pytest

from kchurn.model import events
from kchurn.model.wording import UNPRINTABLE
from kchurn.views.tui import keys
from tests.support.hostile import hostile_fight
from tests.support.objects import make
from tests.support.screens import Replayed, Simulated, screen
from tests.support.simulation import Simulation


class Shop(Simulated):
    def __init__(self):
        super().__init__(Simulation(window_seconds=300))
        self.configs = {
            name: self.sim.create(make("ConfigMap", "shop", name, data={"n": "0"})) for name in ("one", "two", "three")
        }
        self.sim.begin()
        for writes, name in enumerate(reversed(self.configs), 2):
            self.write(name, writes)

    def write(self, name, times):
        for _ in range(times):
            self.sim.wait(1)
            self.sim.patch(self.configs[name], {"data": {"n": f"v{int(self.sim.now) % 1000}"}}, f"{name}-writer")


def rows(driver):
    return [text.split("shop/")[1].split()[0] for text in driver.text.splitlines() if " ConfigMap  " in text]


async def test_the_cursor_stays_on_its_object_as_rows_re_rank_and_pause_holds_them():
    shop = Shop()
    async with screen(shop) as driver:
        await driver.press("j", "down", "k", "j", "space")
        shop.write("three", 4)
        await driver.settle()
        assert rows(driver) == ["one", "two", "three"] and "PAUSED" in driver.text
        await driver.press("space")
        assert rows(driver) == ["three", "one", "two"] and "shop/three" in driver.cursor


async def test_filter_sort_and_folding():
    async with screen(Shop()) as driver:
        assert "expected heartbeats (e to show)" in driver.text and "Lease" not in driver.text
        await driver.press("s", "s")
        assert rows(driver) == ["one", "three", "two"]
        await driver.press("slash", *"two-w", "enter")
        assert rows(driver) == ["two"] and "filter: two-w" in driver.text
        await driver.press("escape", "e")
        assert len(rows(driver)) == 3 and "Lease" in driver.text


async def test_the_mouse_chooses_rows_tabs_and_the_order():
    async with screen(Shop()) as driver:

        async def click(words, **options):
            y, text = next((y, text) for y, text in enumerate(driver.text.splitlines()) if words in text)
            await driver.pilot.click(offset=(text.index(words), y), **options)
            await driver.settle()

        await click("shop/two")
        await click("Writers")
        assert "shop/two" in driver.cursor and "100% two-writer" in driver.text and "owns data.n" in driver.text
        await click("OBJECT")
        assert rows(driver) == ["one", "three", "two"]
        await click("shop/three", times=2)
        assert rows(driver) == [] and "ConfigMap shop/three" in driver.text


async def test_what_is_hidden_is_always_shown_and_can_be_undone_and_reset_starts_again():
    async with screen(Shop()) as driver:
        await driver.press("x")
        assert rows(driver) == ["two", "three"] and "object shop/one" in driver.text
        await driver.press("i")
        assert rows(driver) == [] and "field data.n" in driver.text
        await driver.press("u", "u")
        assert len(rows(driver)) == 3
        await driver.press("R")
        assert rows(driver) == [] and "A slower cycle is not ruled out" in driver.text


async def test_a_field_to_ignore_is_chosen_with_the_keys():
    shop = Shop()
    shop.sim.patch(shop.configs["one"], {"data": {"other": "x"}}, "one-writer")
    async with screen(shop) as driver:
        await driver.press("i", "down", "enter")
        assert "field data.other" in driver.text


async def test_every_finding_of_the_demo_leads_to_rows_even_if_nothing_wrote_to_them():
    async with screen(Replayed(), (160, 45)) as driver:
        await driver.press("space", "f")
        for finding in driver.app.session.snapshot.findings:
            await driver.press("enter")
            assert set(finding.objects) <= {row.key for row in driver.app.session.snapshot.objects}, finding.summary
            await driver.press("escape", "down")


async def test_groups_and_findings_lead_to_their_objects_and_escape_comes_back():
    shop = Shop()
    shop.write("one", 8)
    async with screen(shop) as driver:
        await driver.press("g", "g", "g", "j", "enter")
        assert rows(driver) == ["two"] and "in writer two-writer" in driver.text
        await driver.press("escape")
        assert "two-writer" in driver.cursor and "by writer" in driver.text
        await driver.press("f", "enter", "enter", "escape")
        assert rows(driver) == ["one"] and "in finding heartbeat" in driver.text
        await driver.press("escape", "escape")
        assert "two-writer" in driver.cursor


async def test_stepping_holds_a_change_and_it_can_be_copied_and_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop = Shop()
    async with screen(shop) as driver:
        await driver.press("enter", "n", "n", "y")
        held = driver.app.clipboard
        shop.write("one", 1)
        await driver.press("y")
        assert (
            driver.app.clipboard == held
            and "one-writer (certain)" in held
            and "data.n  v" in held
            and " 3/4 " in driver.text
        )
        await driver.press("c", "w", "W", "W")
        assert driver.app.clipboard.startswith("kubectl --context=simulated --namespace=shop get configmaps/one")
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".json", ".md"]
    assert json.loads(next(tmp_path.glob("*.json")).read_text())["objects"][0]["updates"] == 5


async def test_it_shows_progress_then_what_is_not_watched_and_stale_data_never_looks_live():
    sim = Simulation(healthy=False, window_seconds=300)
    sim.feed(events.WatchChanged(sim.now, "pods", None, "listing"))
    async with screen(Simulated(sim)) as driver:
        assert "Listing: 3 of 4 resources" in driver.text
        sim.feed(events.WatchChanged(sim.now, "pods", None, "forbidden", reason="no rights"))
        sim.begin()
        sim.wait(45)
        await driver.settle()
        assert "Forbidden: pods" in driver.text and "No writes in 45 s of looking" in driver.text
        for resource in ("services", "endpoints"):
            sim.feed(events.WatchChanged(sim.now, resource, None, "failing", reason="connection refused"))
        await driver.settle()
        assert "STALE" in driver.text and "writes/min" not in driver.text


async def test_text_from_the_cluster_is_shown_as_text_everywhere():
    async with screen(Simulated(hostile_fight()), (200, 40)) as driver:
        for key in ("enter", "tab", "tab", "tab", "tab", "c", "x", "u", "g", "g", "g", "enter", "f", "y"):
            await driver.press(key)
            assert not UNPRINTABLE.search((driver.text + driver.app.clipboard).replace("\n", ""))
        assert "[/x][bold]\\x1b]0;t" in driver.text


async def test_every_key_is_in_the_help_and_the_palette_and_works_in_any_view_at_any_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with screen(Shop(), (160, 45)) as driver:
        assert [command.title for command in driver.app.get_system_commands(driver.app.screen)] == [
            key.meaning for key in keys.ALL
        ]
        await driver.press("question_mark")
        assert all(key.meaning in driver.text for key in keys.ALL)
        await driver.press("escape", "colon", *"Sort: wr")
        while "Page down" in driver.text or "Sort: writes" not in driver.text:
            await driver.pilot.pause(0.1)
        await driver.press("enter")
        assert "sort: bytes" in driver.text
        await driver.pilot.resize_terminal(20, 6)
        for view in ("findings", "clients", "coverage", "objects"):
            for key in keys.ALL[:-3]:
                await driver.app.run_action(f"view('{view}')")
                await driver.app.run_action(key.action)
            await driver.settle()


async def test_seeking_back_replays_to_the_same_screen():
    async with screen(Replayed()) as driver:
        await driver.press("space")
        before = driver.text
        await driver.press("greater_than_sign", "greater_than_sign")
        assert driver.text != before
        await driver.press("less_than_sign", "less_than_sign")
        assert driver.text == before and "paused" in before
        await driver.press("plus", "space")
        assert "▶ 2×" in driver.text


VIEWS = {
    "objects-80": ((80, 24), ""),
    "objects-160": ((160, 45), ""),
    "unfolded-120": ((120, 36), "e end"),
    "changes-80": ((80, 24), "slash o r d e r s enter enter n"),
    "fields-120": ((120, 30), "slash d e p l o y m enter enter tab"),
    "writers-120": ((120, 30), "slash d e p l o y m enter enter tab tab"),
    "cost-100": ((100, 30), "slash P a t r enter enter left left"),
    "findings-80": ((80, 24), "f"),
    "groups-120": ((120, 30), "g g g g g"),
    "requests-80": ((80, 24), "3"),
    "clients-120": ((120, 30), "4"),
    "coverage-100": ((100, 30), "5"),
    "help-80": ((80, 24), "question_mark"),
}


@pytest.mark.parametrize("view", VIEWS)
async def test_the_demo_looks_as_it_did(view, snapshot):
    size, pressed = VIEWS[view]
    async with screen(Replayed(), size) as driver:
        await driver.press(*pressed.split())
        assert driver.text == snapshot
