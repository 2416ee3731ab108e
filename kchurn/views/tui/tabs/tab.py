"""What a tab declares."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from rich.text import Text

from kchurn.model.snapshot import Detail


class Tab(NamedTuple):
    """`lines` is given the object, and how many changes back the user has stepped. It is read only as far as shown."""

    title: str
    lines: Callable[[Detail, int | None], Iterable[Text]]
    # These are slow to work out, so they are asked for only while they show.
    needs_yaml: bool = False
    needs_net_change: bool = False
