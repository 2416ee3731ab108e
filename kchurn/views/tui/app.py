"""The screen: how it opens, and the keys that are about the app itself."""

from collections.abc import Sequence
from dataclasses import replace

from kchurn.model.query import Query
from kchurn.model.snapshot import Snapshot
from kchurn.views.tui import dialogs
from kchurn.views.tui.actions.narrowing import NarrowingActions
from kchurn.views.tui.actions.one_object import ObjectActions
from kchurn.views.tui.actions.taking_away import ExportActions
from kchurn.views.tui.actions.timing import TimeActions
from kchurn.views.tui.poller import SnapshotProvider


class ChurnApp(ObjectActions, NarrowingActions, TimeActions, ExportActions):
    """The screen."""

    def __init__(
        self, provider: SnapshotProvider, start: Query, *, light: bool = False, kubectl_flags: Sequence[str] = ()
    ) -> None:
        super().__init__(provider, start)
        self.theme = "textual-light" if light else "textual-dark"
        self.kubectl_flags = kubectl_flags
        self._has_opened_target = False
        self._has_loaded = False

    def take_snapshot(self, query: Query, snapshot: Snapshot) -> None:
        super().take_snapshot(query, snapshot)
        if not self._has_loaded and not snapshot.loading:
            self._has_loaded = True
            if snapshot.replay and snapshot.source.origin == "audit-log" and self.session.sort == "writes":
                self.session.sort = "total"  # a log alone is history, and its last minute says little
                self.changed()
        target = snapshot.source.target
        if target and not self._has_opened_target:
            self._has_opened_target = True
            self.go(replace(self.session.place, enlarged=True, opened=target, cursor=target))

    def action_switch_theme(self) -> None:
        self.theme = "textual-light" if self.current_theme.dark else "textual-dark"
        self.call_after_refresh(self.page.draw)  # the cursor's line holds the theme's colours

    async def action_help(self) -> None:
        await self.push_screen(dialogs.Help())
