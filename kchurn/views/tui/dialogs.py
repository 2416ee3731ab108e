"""What opens over the screen: the help, and a choice from a list."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import OptionList

from kchurn.views.styled import FAINT, text
from kchurn.views.tui import keys
from kchurn.views.tui.lines import Lines
from kchurn.views.tui.panes import wrapped


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,question_mark,q,enter", "dismiss"),
        Binding("down,j", "move(1)"),
        Binding("up,k", "move(-1)"),
        Binding("pagedown,space", "move(10)"),
        Binding("pageup", "move(-10)"),
    ]

    def compose(self) -> ComposeResult:
        page = Lines("help")
        page.border_title, page.border_subtitle = "Keys", "↓ more · esc closes"
        yield page

    def on_resize(self) -> None:
        width = self.app.size.width - 4
        legend = wrapped([text((keys.LEGEND, FAINT))], min(width, 148), self.app.console)
        self.query_one(Lines).show([*keys.help_lines(width), Text(), *legend])

    def action_move(self, lines: int) -> None:
        self.query_one(Lines).move(lines)


class Choice(ModalScreen[str]):
    AUTO_FOCUS = "OptionList"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q", "dismiss"),
        Binding("j", "app.simulate_key('down')"),
        Binding("k", "app.simulate_key('up')"),
    ]

    def __init__(self, question: str, answers: Sequence[str]) -> None:
        super().__init__()
        self._question, self._answers = question, answers

    def compose(self) -> ComposeResult:
        options = OptionList(*(text(answer) for answer in self._answers))
        options.border_title = self._question
        yield options

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._answers[event.option_index])
