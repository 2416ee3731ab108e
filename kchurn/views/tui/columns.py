"""Columns, and how they share a terminal's width."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from rich.text import Text

from kchurn.model.query import RequestSort, RowSort
from kchurn.views.styled import text

ROOMY_WIDTH = 100  # from which two spaces part the columns
CURSOR_WIDTH = 1
NARROWEST_SHARE = 0.75  # of a column's least; with less, its cells could not be read
WANTED_SHARE = 0.6  # of the spare room, at most, goes to a column that wants it

Cell = Callable[[Any, int], Text]  # given a row and the column's width


@dataclass(frozen=True)
class Column:
    title: str
    cell: Cell
    _: KW_ONLY
    least: int
    most: int = 0  # the width that it could use, if that is more than its least
    from_width: int = 0  # of the terminal, below which it is left out. It also gives way if the others need its room
    wanted: int = 0  # a width that it gets before the rest is shared, as far as there is room
    right: bool = False
    sort: RowSort | RequestSort | None = None  # what a click on its title sorts by

    @property
    def stretch(self) -> int:
        return max(self.most - self.least, 0)


def plain(read: Callable[[Any], object], style: str = "") -> Cell:
    """A cell that shows what `read` takes from a row, and is blank for None and zero."""
    return lambda row, _: text((str(read(row) or ""), style))


def _width(column: Column, share: float) -> int:
    """A negative share is a shortage, which those that can stretch also bear."""
    return max(column.least + math.floor(column.stretch * share), math.ceil(column.least * NARROWEST_SHARE))


def _served_first(column: Column, room: int) -> Column:
    return replace(column, least=max(column.least, min(column.wanted, column.least + room)))


class Fitted:
    """Each column gets its least, and a share of the rest that matches how much more it could use."""

    def __init__(self, columns: Sequence[Column], width: int) -> None:
        self._gap = 2 if width >= ROOMY_WIDTH else 1
        shown = [column for column in columns if width >= column.from_width]
        optional = sorted((column for column in shown if column.from_width), key=lambda column: column.from_width)
        while optional and self._needed(shown) > width:
            shown.remove(optional.pop())
        room = max(width - self._needed(shown), 0)
        shown = [_served_first(column, math.floor(room * WANTED_SHARE)) for column in shown]
        spare = width - self._needed(shown)
        share = min(spare / max(sum(column.stretch for column in shown), 1), 1)
        self._widths = [(column, _width(column, share)) for column in shown]

    def _needed(self, columns: Sequence[Column]) -> int:
        return CURSOR_WIDTH + sum(column.least for column in columns) + self._gap * (len(columns) - 1)

    def line(self, content: Callable[[Column, int], Text]) -> Text:
        cells = []
        for column, width in self._widths:
            cell = content(column, width)
            cell.truncate(width, overflow="ellipsis")
            cell.align("right" if column.right else "left", width)
            cells.append(cell)
        return Text(" " * self._gap).join(cells)
