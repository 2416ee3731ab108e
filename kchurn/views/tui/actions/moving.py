"""Moving among rows and views, which the other actions build on."""

import sys
from dataclasses import replace

from kchurn.views.tui.base_app import BaseApp
from kchurn.views.tui.navigation import Place

TO_THE_END = sys.maxsize // 2  # lines: more than any pane has


class MovingActions(BaseApp):
    def changed(self) -> None:
        """Shows at once what can be, and asks for the rest."""
        self.poller.want_rows()
        self.page.draw()

    def go(self, place: Place) -> None:
        self.session.go(place, self.page.grid.cursor)
        self.arrive()

    def arrive(self) -> None:
        self.page.grid.reset(self.session.place.cursor)
        self.changed()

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
            self.go(inside)
        else:
            await self.action_enlarge()

    async def action_enlarge(self) -> None:
        await self.caught_up()
        page = self.page
        if not self.session.place.enlarged and (page.grid.row or page.view.has_pane_without_rows):
            self.go(replace(self.session.place, enlarged=True, opened=page.object_key, cursor=page.grid.key))

    def action_leave(self) -> None:
        session = self.session
        if session.place.text and not session.place.enlarged:
            session.place = replace(session.place, text="")
        elif session.step is not None:
            session.step = None
        elif session.trail:
            session.place = session.trail.pop()
            self.page.grid.reset(session.place.cursor)
        self.changed()

    def action_view(self, name: str) -> None:
        if replace(self.session.place, cursor=None) != Place(name):
            self.go(Place(name))
