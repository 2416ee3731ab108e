"""A table whose cursor stays on its row as the rows re-rank, and whose columns give way on a narrow terminal."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

from rich.text import Text
from textual import events
from textual.message import Message
from textual.strip import Strip

from kchurn.views.styled import FAINT
from kchurn.views.tui.lines import Lines

GAP = 2


class Column(NamedTuple):
    title: str
    least: int
    most: int
    cell: Callable[[Any, int], Text]  # given a row and the column's width
    from_width: int = 0  # of the terminal, below which it is left out
    right: bool = False
    sort: str | None = None  # what a click on its title sorts by


def fit(columns: Sequence[Column], width: int) -> list[tuple[Column, int]]:
    """Each column gets its least, and a share of the rest that matches how much more it could use."""
    shown = [column for column in columns if width >= column.from_width]
    spare = width - 1 - sum(column.least + GAP for column in shown) + GAP
    wanted = sum(column.most - column.least for column in shown)
    share = min(max(spare, 0) / max(wanted, 1), 1)
    return [(column, column.least + int((column.most - column.least) * share)) for column in shown]


class Grid(Lines):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"grid--cursor"}

    class Moved(Message):
        """The user moved the cursor."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.columns: Sequence[Column] = ()
        self.rows: Sequence[Any] = ()
        self.keys: list[Hashable] = []
        self.cursor: Hashable | None = None
        self._painted: dict[Hashable, Strip] = {}  # so that moving the cursor makes only two lines anew

    @property
    def index(self) -> int:
        return self.keys.index(self.cursor) if self.cursor in self.keys else 0

    @property
    def row(self) -> Any:
        return self.rows[self.index] if self.rows else None

    def fill(self, columns: Sequence[Column], rows: Sequence[Any], keys: list[Hashable], below: Sequence[Text]) -> None:
        """`below` stays in sight under the rows. If the cursor's row is gone, its neighbour takes its place."""
        index = self.index
        self.columns, self.rows, self.keys, self.lines = columns, rows, keys, below
        self._painted.clear()
        if keys and self.cursor not in keys:
            self.cursor = keys[min(index, len(keys) - 1)]
        self._reveal()

    def reset(self, cursor: Hashable | None) -> None:
        self.rows, self.keys, self.lines, self.cursor, self.top = (), [], (), cursor, 0
        self.refresh()

    def move(self, lines: int) -> None:
        if self.keys:
            self.cursor = self.keys[max(min(self.index + lines, len(self.keys) - 1), 0)]
            self._reveal()
            self.post_message(self.Moved())

    @property
    def _room(self) -> int:
        return max(self.size.height - 1 - len(self.lines), 1)

    def _reveal(self) -> None:
        self.top = max(min(self.top, self.index, len(self.rows) - self._room), self.index - self._room + 1, 0)
        self.refresh()

    def on_resize(self) -> None:
        self._reveal()

    def render_line(self, y: int) -> Strip:
        visible = min(len(self.rows) - self.top, self._room)
        if y == 0:
            return self.paint(
                _join(
                    " ",
                    [
                        (Text(column.title, FAINT), column, width)
                        for column, width in fit(self.columns, self.size.width)
                    ],
                )
            )
        if y > visible:
            return self.paint(self.lines[y - visible - 1] if y - visible <= len(self.lines) else Text())
        index = self.top + y - 1
        key = index, self.keys[index] == self.cursor, self.size.width, self.app.theme
        if key not in self._painted:
            self._painted[key] = self._paint_row(self.rows[index], chosen=key[1])
        return self._painted[key]

    def _paint_row(self, row: Any, *, chosen: bool) -> Strip:
        cells = [(column.cell(row, width), column, width) for column, width in fit(self.columns, self.size.width)]
        if chosen:
            return self.paint(Text(_join("▸", cells).plain), self.get_component_rich_style("grid--cursor"))
        return self.paint(
            _join(" ", cells),
            self.rich_style + self.app.console.get_style(FAINT if getattr(row, "expected", False) else "none"),
        )

    def on_click(self, event: events.Click) -> None:
        index = self.top + event.y - 1
        if event.y == 0:
            edge = 1
            for column, width in fit(self.columns, self.size.width):
                if edge <= event.x < edge + width and column.sort:
                    self.post_message(self.Chosen(f"sort_by('{column.sort}')"))
                edge += width + GAP
        elif event.y <= self._room and index < len(self.rows):
            self.move(index - self.index)
            if event.chain > 1:
                self.post_message(self.Chosen("open"))


def _join(mark: str, cells: list[tuple[Text, Column, int]]) -> Text:
    for cell, column, width in cells:
        cell.truncate(width, overflow="ellipsis")
        cell.align("right" if column.right else "left", width)
    return Text(mark).append_text(Text(" " * GAP).join(cell for cell, _, _ in cells))
