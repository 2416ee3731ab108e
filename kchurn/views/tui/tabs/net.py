"""What all of an object's writes add up to: since it was first seen, or since the change that is marked."""

from collections.abc import Iterator

from rich.text import Text

from kchurn.model.snapshot import Detail
from kchurn.views import styled
from kchurn.views.styled import FAINT, text
from kchurn.views.tui.tabs.tab import Tab

_NO_FIRST = " Nothing to compare: that takes two whole versions of the object, and the first still in memory."
_NO_MARKED = " The version that the marked change left is not in memory. Mark a newer one, or press M."


def _lines(detail: Detail, _: int | None) -> Iterator[Text]:
    net_change = detail.row.net_change
    if not detail.row.recent_changes:
        yield text((" No write to it is in memory yet.", FAINT))
        return
    if not net_change:
        yield text((_NO_MARKED if detail.since_marked else _NO_FIRST, FAINT))
        return
    time = f"{net_change.since:%H:%M:%S}"
    since = f"Since the marked change, at {time}" if detail.since_marked else f"Since {time}"
    yield text(f" {since}: ", (f"{net_change.summary}.", "bold"))
    for line in detail.net_diff:
        yield text("   ", styled.diff(line))
    if detail.since_marked:
        yield text((" M compares from the first version again.", FAINT))
    else:
        yield text((" To compare from a change, step to it with n and mark it with m.", FAINT))


TAB = Tab("Net", _lines, needs_net_change=True)
