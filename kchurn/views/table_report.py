"""The snapshot for a terminal."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from kchurn.model.snapshot import Snapshot
from kchurn.model.wording import printable
from kchurn.views import phrases, styled, tables
from kchurn.views.styled import FAINT, text

PROSE_WIDTH = 120
NARROWEST_COLUMN = 14


def render(snapshot: Snapshot, width: int | None, *, colour: bool) -> str:
    """With no `width`, as for a pipe, no cell is cut."""
    console = Console(width=min(width or PROSE_WIDTH, PROSE_WIDTH), force_terminal=colour, highlight=False)
    with console.capture() as captured:
        for part in _head(snapshot):
            console.print(part)
        for table in tables.tables(snapshot):
            for line in [Text(), text((table.title, "bold")), *_table(table, width)]:
                console.print(line, soft_wrap=True)
        if not snapshot.objects:
            console.print(text(phrases.nothing_reported(snapshot)))
        console.print()
        for gap in phrases.gaps(snapshot):
            console.print(text((gap, FAINT)))
    return "".join(line.rstrip() + "\n" for line in captured.get().rstrip().split("\n"))


def _head(snapshot: Snapshot) -> Iterator[RenderableType]:
    yield text(("kchurn  ", "bold"), phrases.source(snapshot))
    yield text((phrases.totals(snapshot), FAINT))
    yield Text()
    said: set[str] = set()
    for number, finding in enumerate(snapshot.findings):
        yield from [Text()] * bool(number)
        yield styled.headline(finding)
        notes = [text(("Fix: ", "bold"), "as above." if finding.advice in said else finding.prose)]
        if finding.advice not in said:
            notes += [text((f"  {line}", styled.NAME)) for line in (finding.snippet or "").splitlines()]
        if (assumption := finding.evidence.get("assumption", "")) and assumption not in said:
            notes.append(text((f"Assumes: {assumption}", FAINT)))
        said |= {finding.advice, assumption}
        yield from (Padding(note, (0, 0, 0, 2), expand=False) for note in notes)
    if not snapshot.findings:
        yield Text("No findings.")


def _table(table: tables.Table, width: int | None) -> Iterator[Text]:
    rows = [[column.upper() for column in table.columns], *([printable(cell) for cell in row] for row in table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    while width and sum(widths) + 2 * (len(widths) - 1) > width and max(widths) > NARROWEST_COLUMN:
        widths[widths.index(max(widths))] -= 1
    for number, row in enumerate(rows):
        faint = not number or (table.expected and table.expected[number - 1])
        cells = [Text(cell, styled.ANNOTATION if cell == "annotation-only" else FAINT if faint else "") for cell in row]
        for index, cell in enumerate(cells):
            cell.truncate(widths[index], overflow="ellipsis")
            cell.align("right" if index < table.numbers else "left", widths[index])
        yield Text("  ").join(cells)
