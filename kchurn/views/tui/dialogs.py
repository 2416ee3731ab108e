"""What opens over the screen: the help, and a choice from a list."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import OptionList

from kchurn.views.styled import FAINT, text
from kchurn.views.tui import keys
from kchurn.views.tui.lines import ScrollingLines

HELP_COLUMN_WIDTH = 38  # two fit in 80 columns
MOST_HELP_COLUMNS = 4
HELP_FRAME_WIDTH = 4  # its border, padding and scroll bar

_LEGEND = (
    "/MIN is writes a minute now, and TOTAL the writes in the window. stopped: quiet for well past its own period. "
    "annotation-only (annot): nothing but annotations changed. "
    "bookkeeping: only managedFields or a version moved. not compared: there was no earlier version to compare "
    "with. ↳ marks an object that only follows another. Times are UTC. Hold Shift to select text with the mouse."
)


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,question_mark,q,enter", "dismiss", priority=True),
        Binding("down,j", "move(1)", priority=True),
        Binding("up,k", "move(-1)", priority=True),
        Binding("pagedown,space", "move(10)", priority=True),
        Binding("pageup", "move(-10)", priority=True),
    ]

    def compose(self) -> ComposeResult:
        page = ScrollingLines()
        page.border_title = "Keys"
        page.border_subtitle = "↓ legend · esc closes"
        yield page

    def on_resize(self) -> None:
        width = self.app.size.width - HELP_FRAME_WIDTH
        self.query_one(ScrollingLines).show([*_key_lines(width), Text(), text((_LEGEND, FAINT))], width)

    def action_move(self, lines: int) -> None:
        self.query_one(ScrollingLines).move(lines)


def _key_lines(width: int) -> Iterator[Text]:
    """The sections in their order, over as many columns as fit."""
    fitting = min(width // HELP_COLUMN_WIDTH, MOST_HELP_COLUMNS)
    columns: list[list[Text]] = [[] for _ in range(max(fitting, 1))]
    all_lines = sum(1 + len(section_keys) for section_keys in keys.SECTIONS.values())
    for section, section_keys in keys.SECTIONS.items():
        middle = sum(map(len, columns)) + len(section_keys) // 2
        column = columns[middle * len(columns) // all_lines]
        column.append(text((section, "bold")))
        column += (text((f" {key.shown:<10}", "bold cyan"), key.meaning) for key in section_keys)
    for cells in zip_longest(*columns, fillvalue=Text()):
        line = text(*(text(cell, " " * (HELP_COLUMN_WIDTH - cell.cell_len)) for cell in cells))
        line.rstrip()
        yield line


class Choice(ModalScreen[str]):
    """Its keys act on the list directly, so that they work before the list has the focus."""

    AUTO_FOCUS = "OptionList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q", "dismiss", priority=True),
        Binding("down,j", "move(1)", priority=True),
        Binding("up,k", "move(-1)", priority=True),
        Binding("enter", "choose", priority=True),
    ]

    def __init__(self, question: str, answers: Sequence[str]) -> None:
        super().__init__()
        self._answers = answers
        self._options = OptionList(*(text(answer) for answer in answers))
        self._options.border_title = question

    def compose(self) -> ComposeResult:
        yield self._options

    def action_move(self, lines: int) -> None:
        self._options.highlighted = ((self._options.highlighted or 0) + lines) % len(self._answers)

    def action_choose(self) -> None:
        self.dismiss(self._answers[self._options.highlighted or 0])

    def on_option_list_option_selected(self) -> None:
        self.action_choose()
