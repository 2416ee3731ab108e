"""What an object's writes cost the API server, its watchers and kube-proxy."""

from collections.abc import Iterator

from rich.text import Text

from kchurn.model.snapshot import Detail
from kchurn.model.wording import size
from kchurn.views import phrases, styled
from kchurn.views.styled import FAINT, text
from kchurn.views.tui.tabs.tab import Tab

_NO_WATCHERS = " Watchers are unknown: that takes two samples of the API server's metrics, with writes between."


def _lines(detail: Detail, _: int | None) -> Iterator[Text]:
    cost = detail.row.cost
    yield text(" ", (phrases.row_cost(detail.row) or "The size of its writes was not seen.", "bold"))
    measured = cost.resource_watch_bytes_per_minute
    if written := cost.bytes_per_minute:
        estimate = ""
        if cost.watchers and measured is None:
            estimate = f", and an estimated {size(written * cost.watchers)} sent to watchers"
        yield text(f" {size(written)} a minute written{estimate}.")
    if measured is not None:
        yield text(f" {size(measured)} a minute sent to watchers, measured, for all {detail.row.resource} together.")
    if cost.watchers is None:
        yield text((_NO_WATCHERS, FAINT))
    if cost.kube_proxy:
        yield Text()
        yield text((" kube-proxy, for this Service", "bold"))
        yield from styled.evidence(cost.kube_proxy)


TAB = Tab("Cost", _lines)
