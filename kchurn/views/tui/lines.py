"""Widgets that paint only the lines that are visible."""

from collections.abc import Sequence

from rich.style import Style
from rich.text import Text
from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget


class Lines(Widget):
    """Lines of text that can be scrolled. A span whose style has a `choice` in its meta can be clicked."""

    ALLOW_SELECT = False

    class Chosen(Message):
        def __init__(self, choice: str) -> None:
            super().__init__()
            self.choice = choice

    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self.lines: Sequence[Text] = ()
        self.top = 0

    def show(self, lines: Sequence[Text]) -> None:
        if lines != self.lines:
            self.lines = lines
            self.move(0)

    def move(self, lines: int) -> None:
        self.top = max(min(self.top + lines, len(self.lines) - self.size.height), 0)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        return self.paint(self.lines[self.top + y] if self.top + y < len(self.lines) else Text())

    def paint(self, line: Text, style: Style | None = None) -> Strip:
        line = line.copy()
        line.truncate(self.size.width, overflow="ellipsis", pad=True)
        line.stylize(line.style)
        return Strip(line.render(self.app.console)).apply_style(style or self.rich_style)

    def on_mouse_scroll_down(self) -> None:
        self.move(2)

    def on_mouse_scroll_up(self) -> None:
        self.move(-2)

    def on_click(self, event: events.Click) -> None:
        if choice := event.style.meta.get("choice"):
            self.post_message(self.Chosen(choice))


def clickable(label: Text, choice: str) -> Text:
    label.stylize(Style(meta={"choice": choice}))
    return label
