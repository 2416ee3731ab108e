"""Every key. The bindings, the help and the command palette all come from this table."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text

from kchurn.views.styled import FAINT, text
from kchurn.views.tui.lines import clickable


class Key(NamedTuple):
    keys: str  # as Textual names them
    shown: str
    action: str
    meaning: str


KEYS = {
    "Move": [
        Key("down,j", "↓ j", "move(1)", "Down"),
        Key("up,k", "↑ k", "move(-1)", "Up"),
        Key("pagedown,ctrl+f,ctrl+d", "PgDn ^f", "page(1)", "Page down"),
        Key("pageup,ctrl+b,ctrl+u", "PgUp ^b", "page(-1)", "Page up"),
        Key("home", "Home", "move(-1000000)", "Top"),
        Key("end,G", "End G", "move(1000000)", "Bottom"),
        Key("enter", "Enter", "open", "Open, or list its objects"),
        Key("d", "d", "describe", "Enlarge the pane"),
        Key("escape", "Esc", "leave", "Back"),
    ],
    "Views": [
        Key("1", "1", "view('objects')", "Objects"),
        Key("2,f", "2 f", "view('findings')", "Findings"),
        Key("3,r", "3 r", "view('requests')", "Requests"),
        Key("4", "4", "view('clients')", "Clients"),
        Key("5", "5", "view('coverage')", "Coverage and own load"),
    ],
    "One object": [
        Key("tab,right,l", "Tab → l", "next_tab(1)", "Next tab"),
        Key("shift+tab,left,h", "← h", "next_tab(-1)", "Previous tab"),
        Key("n", "n", "step(1)", "Step to an older change"),
        Key("N", "N", "step(-1)", "Step to a newer change"),
        Key("o", "o", "same_writer", "Its writer's other objects"),
    ],
    "Narrow": [
        Key("slash", "/", "filter", "Filter (!word leaves out)"),
        Key("s", "s", "sort", "Sort: writes, bytes, name"),
        Key("g", "g", "group", "Group by the next thing"),
        Key("e", "e", "unfold", "Show or fold expected churn"),
        Key("x", "x", "hide", "Hide this object"),
        Key("i", "i", "ignore", "Ignore one of its fields"),
        Key("u", "u", "undo", "Undo a hide or an ignore"),
        Key("R", "R", "reset", "Reset the counters"),
    ],
    "Time": [
        Key("space", "Space", "pause", "Pause, or play"),
        Key("plus,equals_sign", "+", "speed(2)", "Replay faster"),
        Key("minus", "-", "speed(0.5)", "Replay slower"),
        Key("greater_than_sign,full_stop", "> .", "seek(1)", "Seek forward"),
        Key("less_than_sign,comma", "< ,", "seek(-1)", "Seek back"),
    ],
    "Take away": [
        Key("y", "y", "copy", "Copy the diff, or the fix"),
        Key("c", "c", "copy_command", "Copy a kubectl command"),
        Key("w", "w", "save('md')", "Save a Markdown report"),
        Key("W", "W", "save('json')", "Save a JSON report"),
    ],
    "kchurn": [
        Key("t", "t", "switch_theme", "Light or dark"),
        Key("colon,ctrl+p", ": ^p", "command_palette", "Command palette"),
        Key("question_mark", "?", "help", "Help"),
        Key("q,ctrl+c", "q ^c", "quit", "Quit"),
    ],
}
ALL = [key for keys in KEYS.values() for key in keys]

LEGEND = (
    "/MIN is writes a minute over the window. annotation-only: nothing but annotations changed. bookkeeping: only "
    "managedFields or a version moved. unseen: there was no earlier version to compare with. ↳ marks an object that "
    "only follows another. Times are UTC. Hold Shift to select text with the mouse."
)
_COLUMN_WIDTH = 37


def help_lines(width: int) -> Iterator[Text]:
    """The sections, dealt out over as many columns as fit."""
    columns: list[list[Text]] = [[] for _ in range(max(min(width // _COLUMN_WIDTH, 4), 1))]
    for section, keys in KEYS.items():
        rows = [text((f" {key.shown:<8}", "bold cyan"), key.meaning) for key in keys]
        min(columns, key=len).extend([text((section, "bold")), *rows])
    for row in range(max(map(len, columns))):
        cells = [column[row] if row < len(column) else Text() for column in columns]
        yield text(*(text(cell, " " * (_COLUMN_WIDTH - cell.cell_len)) for cell in cells))


def hints(width: int, *hinted: tuple[str, str]) -> Text:
    """As many of `hinted` (action, label) as fit, and always help and quit."""
    shown = {key.action: key.shown.split()[-1 if key.action.startswith("view") else 0] for key in ALL}

    def hint(action: str, label: str) -> Text:
        return clickable(
            text(
                (f" {shown[action].lower() if len(shown[action]) > 1 else shown[action]}", "bold"),
                (f" {label} ", FAINT),
            ),
            action,
        )

    line, last = Text(), text(hint("help", "help"), hint("quit", "quit"))
    for one in (hint(*pair) for pair in hinted):
        if line.cell_len + one.cell_len + last.cell_len <= width:
            line.append_text(one)
    return text(line, last)
