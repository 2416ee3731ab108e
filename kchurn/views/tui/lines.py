"""Widgets that show lines of text, and paint only those in sight. A `clickable` span runs its action."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from rich.console import Console
from rich.style import Style
from rich.text import Text
from textual import events
from textual.geometry import Region, Size
from textual.message import Message
from textual.reactive import reactive
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from kchurn.views.styled import text

PAGES_AHEAD = 2  # of lines that are made from the scroll position; making all of a long pane would delay keys
HANGING_INDENT = 2
MARGIN_RULE = " │ "
WIDEST_MARGIN = 32


class Clicked(Message):
    """A click on something that stands for one of the app's actions."""

    def __init__(self, action: str) -> None:
        super().__init__()
        self.action = action


def clickable(label: Text, action: str) -> Text:
    label.stylize(Style(meta={"action": action}))
    return label


def paint(widget: Widget, lines: Sequence[Text], index: int) -> Strip:
    """One of `lines` at the widget's width, or a blank past their end."""
    line = lines[index].copy() if index < len(lines) else Text()
    line.truncate(max(widget.scrollable_content_region.width, 1), overflow="ellipsis", pad=True)
    line.stylize_before(line.style)
    return Strip(line.render(widget.app.console)).apply_style(widget.rich_style)


def wrapped(lines: Iterable[Text], width: int, console: Console) -> Iterator[Text]:
    """Continuations hang under their line's own indent, or after its margin."""
    for line in lines:
        if line.cell_len <= width:
            yield line
            continue
        rule = line.plain.find(MARGIN_RULE, 0, WIDEST_MARGIN)
        margin = rule + len(MARGIN_RULE) if rule >= 0 else 0
        indent = min(len(line.plain) - len(line.plain[margin:].lstrip()), width // 2)
        hanging = indent + HANGING_INDENT if indent > 1 else indent
        pieces = line[indent:].wrap(console, max(width - hanging, 2), overflow="fold")
        for index, piece in enumerate(pieces):
            yield text(" " * hanging if index else line[:indent], piece)


class Lines(Widget):
    """A few lines that do not scroll. It is as tall as they are, and paints again only those that change."""

    ALLOW_SELECT = False

    lines: reactive[Sequence[Text]] = reactive((), repaint=False, always_update=True)

    def watch_lines(self, old: Sequence[Text], new: Sequence[Text]) -> None:
        if len(old) != len(new):
            self.refresh(layout=True)
            return
        for y, (before, after) in enumerate(zip(old, new, strict=True)):
            if before != after or before.style != after.style:
                self.refresh(Region(0, y, self.size.width, 1))

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self.lines)

    def render_line(self, y: int) -> Strip:
        return paint(self, self.lines, y)

    def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            self.post_message(Clicked(action))


class ScrollingLines(ScrollView, can_focus=False):
    """Any number of lines, which are wrapped only as the scrolling comes near them."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self._made: list[Text] = []
        self._waiting: Iterator[Text] = iter(())

    def show(self, lines: Iterable[Text], width: int) -> None:
        self._made = []
        self._waiting = wrapped(lines, width, self.app.console)
        self.go_to(self.scroll_offset.y)  # which may be past the end of these
        self.refresh()

    def move(self, lines: int) -> None:
        self.go_to(self.scroll_offset.y + lines)

    def go_to(self, top: int) -> None:
        self._make_up_to(top)
        self.scroll_to(y=top, animate=False, immediate=True)

    def _make_up_to(self, top: int) -> None:
        wanted = top + PAGES_AHEAD * max(self.size.height, 1)
        self._made += islice(self._waiting, max(wanted - len(self._made), 0))
        # Assigning the size would lay out and paint the whole screen again, which doubles the time that a key takes.
        self.set_reactive(Widget.virtual_size, Size(0, len(self._made)))
        self.vertical_scrollbar.window_virtual_size = len(self._made)

    def on_resize(self) -> None:
        self._make_up_to(self.scroll_offset.y)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._make_up_to(round(new_value))

    def render_line(self, y: int) -> Strip:
        return paint(self, self._made, self.scroll_offset.y + y)
