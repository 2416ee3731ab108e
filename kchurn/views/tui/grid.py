"""The table. Its cursor rests on the top row until the user moves it, and then stays on its row as the rows re-rank."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

from rich.style import Style
from rich.text import Text
from textual import events

from kchurn.model.query import RequestSort, RowSort
from kchurn.views.styled import FAINT, text
from kchurn.views.tui.columns import Column, Fitted
from kchurn.views.tui.lines import Clicked, Lines, clickable

WHEEL_ROWS = 2


class Listing(NamedTuple):
    """What a view puts in the table."""

    columns: Sequence[Column] = ()
    rows: Sequence[Any] = ()
    keys: Sequence[Hashable] = ()  # one for each row, and the same from one snapshot to the next
    notes: Sequence[Text] = ()  # stay in sight under the rows
    second_line: Callable[[Any], Text] | None = None  # for rows that take two
    sorted_by: RowSort | RequestSort | None = None

    @property
    def row_height(self) -> int:
        return 2 if self.second_line else 1

    @property
    def height(self) -> int:
        """With the titles, and every row in sight."""
        return 1 + len(self.rows) * self.row_height + len(self.notes)


class Grid(Lines):
    """It holds only the rows near the cursor, so the cursor scrolls it, and it has no scroll bar."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"grid--cursor"}

    def __init__(self) -> None:
        super().__init__()
        self.listing = Listing()
        self.cursor: Hashable | None = None  # the key of its row, or None while it rests on the top
        self._top = 0  # the first row in sight
        self._height = 0
        self._fitted = Fitted((), 0)
        self._made: dict[int, list[Text]] = {}  # by row, so that moving the cursor makes no cell again

    @property
    def index(self) -> int:
        keys = self.listing.keys
        return keys.index(self.cursor) if self.cursor in keys else 0

    @property
    def key(self) -> Hashable | None:
        """Of the row under the cursor."""
        if self.cursor is None and self.listing.keys:
            return self.listing.keys[0]
        return self.cursor

    @property
    def row(self) -> Any:
        return self.listing.rows[self.index] if self.listing.rows else None

    @property
    def rows_in_sight(self) -> int:
        room = self._height - 1 - len(self.listing.notes)
        return max(room // self.listing.row_height, 1)

    def fill(self, listing: Listing, width: int, height: int) -> None:
        """If the cursor's row is gone, its neighbour takes its place."""
        index = self.index
        self.listing = listing
        self._height = height
        self._fitted = Fitted(listing.columns, width)
        self._made = {}
        if listing.keys and self.cursor is not None and self.cursor not in listing.keys:
            self.cursor = listing.keys[min(index, len(listing.keys) - 1)]
        self._draw()

    def reset(self, cursor: Hashable | None) -> None:
        self.listing = Listing()
        self.cursor = cursor
        self._top = 0

    def move(self, rows: int) -> None:
        if keys := self.listing.keys:
            self.cursor = keys[max(min(self.index + rows, len(keys) - 1), 0)]
            self._draw()

    def rest_on_top(self) -> None:
        self.cursor = None
        self._draw()

    def _draw(self) -> None:
        chosen = self.index
        total = len(self.listing.rows)
        self._top = min(self._top, chosen, total - self.rows_in_sight)
        self._top = max(self._top, chosen - self.rows_in_sight + 1, 0)
        lines = [text(" ", self._fitted.line(self._title))]
        for index in range(self._top, min(self._top + self.rows_in_sight, total)):
            lines += self._highlighted(index) if index == chosen else self._row_lines(index)
        lines += self.listing.notes
        blanks = [Text()] * (self._height - len(lines))
        self.lines = [*lines, *blanks][: self._height]

    def _title(self, column: Column, _: int) -> Text:
        if not column.sort:
            return text((column.title, FAINT))
        if column.sort == self.listing.sorted_by:
            return text((f"{column.title}▾", "bold"))
        return clickable(text((column.title, FAINT)), f"sort_by('{column.sort}')")

    def _row_lines(self, index: int) -> list[Text]:
        if index not in self._made:
            row = self.listing.rows[index]
            lines = [text(" ", self._fitted.line(lambda column, width: column.cell(row, width)))]
            if self.listing.second_line:
                lines.append(text(" ", self.listing.second_line(row)))
            if getattr(row, "expected", False):
                lines[0].stylize(FAINT)
            self._made[index] = lines
        return self._made[index]

    def _highlighted(self, index: int) -> list[Text]:
        style: Style = self.get_component_rich_style("grid--cursor")
        first, *others = (line.plain for line in self._row_lines(index))
        return [Text(line, style) for line in ("▸" + first[1:], *others)]

    def on_click(self, event: events.Click) -> None:
        place = (event.y - 1) // self.listing.row_height
        index = self._top + place
        if 0 <= place < self.rows_in_sight and index < len(self.listing.rows):
            self.post_message(Clicked(f"move({index - self.index})"))
            if event.chain > 1:
                self.post_message(Clicked("open"))

    def on_mouse_scroll_down(self) -> None:
        self.post_message(Clicked(f"move({WHEEL_ROWS})"))

    def on_mouse_scroll_up(self) -> None:
        self.post_message(Clicked(f"move({-WHEEL_ROWS})"))
