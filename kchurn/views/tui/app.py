"""What each key does: it changes the session, and the page is drawn from that."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar, cast, get_args

from msgspec import structs
from textual import events

from kchurn.model.errors import WrongUsage
from kchurn.model.query import Control, GroupBy, MarkedChange, Query, RequestSort, RowSort
from kchurn.model.resources import ObjectKey
from kchurn.model.snapshot import Counters, Snapshot
from kchurn.model.wording import duration
from kchurn.views import identity_text
from kchurn.views.tui import commands, dialogs, export, timeline
from kchurn.views.tui.base_app import BaseApp
from kchurn.views.tui.navigation import CLIENTS, RANKING, REQUESTS, Hidden, Place, objects_of
from kchurn.views.tui.poller import SnapshotProvider
from kchurn.views.tui.prompt import Mode
from kchurn.views.tui.tabs import TABS, changes, net

SAVED_ROWS = 50
SAMPLING_SECONDS = 180  # a write each second is caught about four times a minute
TO_THE_END = sys.maxsize // 2  # lines: more than any pane has

_Choice = TypeVar("_Choice")


def _following(choices: Sequence[_Choice], present: _Choice, step: int = 1) -> _Choice:
    return choices[(choices.index(present) + step) % len(choices)]


class ChurnApp(BaseApp):
    """The screen."""

    def __init__(
        self, provider: SnapshotProvider, start: Query, *, light: bool = False, kubectl_flags: Sequence[str] = ()
    ) -> None:
        super().__init__(provider, start)
        self.theme = "textual-light" if light else "textual-dark"
        self._kubectl_flags = kubectl_flags
        self._has_opened_target = False
        self._has_loaded = False

    def take_snapshot(self, query: Query, snapshot: Snapshot) -> None:
        is_first = not snapshot.loading and not self._has_loaded
        self._has_loaded |= is_first
        super().take_snapshot(query, snapshot)
        if is_first and snapshot.replay and snapshot.source.origin == "audit-log" and self.session.sort == "writes":
            self.session.sort = "total"  # a log alone is history, and its last minute says little
            self._changed()
        target = snapshot.source.target
        if target and not self._has_opened_target:
            self._has_opened_target = True
            self._go(replace(self.session.place, enlarged=True, opened=target, cursor=target))

    def _changed(self) -> None:
        """Shows at once what can be, and asks for the rest."""
        self.poller.want_rows()
        self.page.draw()

    # Moving

    def _go(self, place: Place) -> None:
        self.session.go(place, self.page.grid.cursor)
        self._arrive()

    def _arrive(self) -> None:
        self.page.grid.reset(self.session.place.cursor)
        self._changed()

    def _cursor_moved(self) -> None:
        grid = self.page.grid
        self.session.step = None
        on_last_row = grid.index + 1 >= len(grid.listing.rows)
        if on_last_row and not self.session.paused:
            self.poller.want_rows()
        else:
            self.poller.want_detail()
        self.page.draw_cursor()

    async def action_move(self, lines: int) -> None:
        if self.session.place.enlarged:
            self.page.pane.move(lines)
            return
        if not self.session.is_answered:
            await self.caught_up()
        self.page.grid.move(lines)
        self._cursor_moved()

    async def action_page(self, pages: int) -> None:
        in_sight = self.page.pane.size.height if self.session.place.enlarged else self.page.grid.rows_in_sight
        await self.action_move(pages * max(in_sight - 1, 1))

    def action_top(self) -> None:
        if self.session.place.enlarged:
            self.page.pane.go_to(0)
        else:
            self.page.grid.rest_on_top()
            self._cursor_moved()

    async def action_bottom(self) -> None:
        await self.action_move(TO_THE_END)

    async def action_open(self) -> None:
        await self.caught_up()
        row = self.page.grid.row
        if row and (inside := self.page.view.inside(row, self.session.place)):
            self._go(inside)
        else:
            await self.action_enlarge()

    async def action_enlarge(self) -> None:
        await self.caught_up()
        page = self.page
        if not self.session.place.enlarged and (page.grid.row or page.view.has_pane_without_rows):
            self._go(replace(self.session.place, enlarged=True, opened=page.object_key, cursor=page.grid.key))

    def action_leave(self) -> None:
        session = self.session
        if session.place.text and not session.place.enlarged:
            session.place = replace(session.place, text="")
        elif session.step is not None:
            session.step = None
        elif session.trail:
            session.place = session.trail.pop()
            self.page.grid.reset(session.place.cursor)
        self._changed()

    def action_view(self, name: str) -> None:
        if replace(self.session.place, cursor=None) != Place(name):
            self._go(Place(name))

    # One object

    def action_tab(self, index: int) -> None:
        self.session.tab = TABS[index]
        self.session.step = None
        self._changed()

    def action_next_tab(self, step: int) -> None:
        self.action_tab((TABS.index(self.session.tab) + step) % len(TABS))

    async def action_step(self, back: int) -> None:
        await self.caught_up()
        session = self.session
        row = self.page.object_row
        if row and row.recent_changes:
            self.page.grid.move(0)  # so that the pane stays on this object if another takes the top
            session.tab = changes.TAB
            session.step = min(max(session.chosen_step(row) + back, 0), len(row.recent_changes) - 1)
            self._changed()

    async def action_mark_change(self) -> None:
        await self.caught_up()
        session = self.session
        row = self.page.object_row
        if row and row.recent_changes:
            write = row.recent_changes[::-1][session.chosen_step(row)]
            session.marked_change = MarkedChange(row.key, write.number, write.time)
            self.page.grid.move(0)
            self.action_tab(TABS.index(net.TAB))

    def action_unmark_change(self) -> None:
        self.session.marked_change = None
        self._changed()

    async def action_same_writer(self) -> None:
        await self.caught_up()
        row = self.page.object_row
        if row and row.writers:
            self._go(objects_of("writer", identity_text.group_key(row.writers[0])))

    def action_sample(self) -> None:
        if self.session.replay:
            self.say("Only a live cluster can be sampled")
            return
        self.poller.tell(Control("sample", SAMPLING_SECONDS))
        self.say(f"Sampling requests for {duration(SAMPLING_SECONDS)}, to prove who writes")

    # The prompt

    def action_prompt(self, mode: Mode) -> None:
        self.page.prompt.open(mode, self.session.place.text if mode == "/" else "")
        self.page.draw()

    async def type_in_prompt(self, key: events.Key) -> bool:
        prompt = self.page.prompt
        mode = prompt.mode
        if key.key not in ("enter", "escape"):
            edited = await prompt.edit(key)
            self.on_input_changed()
            return edited
        prompt.mode = None
        if key.key == "escape" and mode == "/":
            self.session.place = replace(self.session.place, text="")
        elif key.key == "enter" and mode == ":" and prompt.value:
            await self._run_command(prompt.value)
        self._changed()
        return True

    def on_input_changed(self) -> None:
        prompt = self.page.prompt
        if prompt.mode == "/" and prompt.value != self.session.place.text:
            self.session.place = replace(self.session.place, text=prompt.value, enlarged=False, opened=None)
            self.page.grid.rest_on_top()
            self._changed()

    async def _run_command(self, command: str) -> None:
        await self.caught_up()
        if command in commands.QUIT:
            self.exit()
        elif self.session.snapshot:
            try:
                self._go(commands.destination(command, self.session.place, self.session.snapshot))
            except WrongUsage as error:
                self.say(str(error))

    # Narrowing

    def action_sort(self) -> None:
        view = self.session.place.view
        if view == REQUESTS:
            self.action_sort_by(_following(get_args(RequestSort), self.session.request_sort))
        elif view == CLIENTS:  # a log has no sizes
            self.action_sort_by("time" if self.session.request_sort == "count" else "count")
        else:
            self.action_sort_by(_following(self.session.row_sorts, self.session.sort))

    def action_sort_by(self, sort: RowSort | RequestSort) -> None:
        if self.session.place.view in (REQUESTS, CLIENTS):
            self.session.request_sort = cast(RequestSort, sort)
        else:
            self.session.sort = cast(RowSort, sort)
        self._changed()

    def action_group(self) -> None:
        place = self.session.place
        by = _following(get_args(GroupBy), place.group_by)
        self.session.place = replace(place, view=RANKING, group_by=by, cursor=None, enlarged=False, opened=None)
        self._arrive()

    def action_unfold(self) -> None:
        self.session.folded = not self.session.folded
        self._changed()

    def _hide(self, what: ObjectKey | str | None) -> None:
        if what and Hidden(what) not in self.session.hidden:
            self.session.hidden.append(Hidden(what))
            self.session.step = None
            self._changed()

    async def action_hide(self) -> None:
        await self.caught_up()
        self._hide(self.page.object_key)
        if self.session.place.opened:
            self.action_leave()

    async def action_ignore(self) -> None:
        await self.caught_up()
        row = self.page.object_row or self.page.grid.row
        paths = [field.path for field in row.fields] if isinstance(row, Counters) else []
        if len(paths) > 1:
            await self.push_screen(dialogs.Choice("Ignore which field, in every object?", paths), self._hide)
        elif paths:
            self._hide(paths[0])

    def action_undo(self) -> None:
        if self.session.hidden:
            self.say(f"Showing {self.session.hidden.pop()} again")
            self._changed()

    # Time

    def action_mark_before(self) -> None:
        self.session.paused = False
        self.poller.tell(Control("mark"))

    def action_unmark_before(self) -> None:
        if self.session.sort == "before":
            self.session.sort = "writes"
        self.poller.tell(Control("unmark"))

    def action_reset(self) -> None:
        self.session.paused = False
        self.session.step = None
        self.session.marked_change = None
        self.action_unmark_before()
        self.poller.tell(Control("reset"))
        self.say("Counting from now")

    async def action_pause(self) -> None:
        if self.session.replay:
            await self.caught_up()
            self.poller.tell(Control("pause" if self.session.replay.playing else "play"))
        else:
            self.session.paused = not self.session.paused
            self._changed()

    def action_speed(self, factor: float) -> None:
        self.poller.tell(Control("speed", factor))

    def action_seek(self, direction: int) -> None:
        self.poller.tell(Control("skip", direction))

    def action_seek_to(self, share: float) -> None:
        self.poller.tell(Control("seek", share))

    async def action_jump(self, direction: int) -> None:
        await self.caught_up()
        replay = self.session.replay
        if landmarks := timeline.next_landmarks(replay, direction):
            self.action_go_to(landmarks[0].time)
            self.say(timeline.describe(landmarks))
        else:
            self.say(timeline.why_no_landmark(replay, direction))

    def action_go_to(self, time: float) -> None:
        self.poller.tell(Control("go", time))

    # Taking away

    async def action_copy(self) -> None:
        await self.caught_up()
        row = self.page.object_row
        if row and row.recent_changes:
            latest_first = row.recent_changes[::-1]
            self.copy_to_clipboard(export.diff(row, latest_first[self.session.chosen_step(row)]))
            self.say("Copied the diff")
        elif self.page.grid.row and (fix := self.page.view.fix(self.page.grid.row)):
            self.copy_to_clipboard(fix)
            self.say("Copied the fix")

    async def action_copy_command(self) -> None:
        await self.caught_up()
        page = self.page
        row = page.grid.row
        snapshot = self.session.snapshot
        if not snapshot:
            return
        if key := page.object_key or (row and page.view.first_object(row)):
            command = export.kubectl_command(snapshot, key, self._kubectl_flags)
        elif pod := row and page.view.pod(row):
            command = export.logs_command(snapshot, pod, self._kubectl_flags)
        else:
            return
        self.copy_to_clipboard(command)
        self.say(f"Copied: {command}")

    async def action_save(self, suffix: str) -> None:
        shown = self.session.query()
        query = structs.replace(shown, report=True, top=SAVED_ROWS, fold_expected=False, detail=None, keep=None)
        if suffix == "json":
            query = structs.replace(query, request_sort="count", asked=None)
        snapshot = structs.replace(await self.poller.ask(query), loading=None)
        try:
            self.say(f"Saved {export.save(snapshot, suffix, narrowed=self.session.place.is_narrowed)}")
        except OSError as error:
            self.say(f"Could not save in this folder: {error.strerror}")

    # The app itself

    def action_switch_theme(self) -> None:
        self.theme = "textual-light" if self.current_theme.dark else "textual-dark"
        self.call_after_refresh(self.page.draw)  # the cursor's line holds the theme's colours

    async def action_help(self) -> None:
        await self.push_screen(dialogs.Help())
