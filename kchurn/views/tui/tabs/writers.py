"""Who writes an object, and which of its fields each manager owns."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from kchurn.model import managers
from kchurn.model.identities import proved
from kchurn.model.snapshot import Counters, Ownership, WriterCount
from kchurn.model.wording import NO_WRITER, count, listing
from kchurn.views import identity_text, shortening
from kchurn.views.styled import FAINT, NAME, text
from kchurn.views.tui.tabs.tab import Tab

MAX_WRITERS = 50
# A manager can own hundreds of fields. These keep them to a few lines; `c` copies a command that prints them all.
SHOWN_PARENTS = 6
SHOWN_CHILDREN = 5

_INDENT = "      "


def writers(row: Counters, owners: Sequence[Ownership] = ()) -> Iterator[Text]:
    """Those that wrote in the window, then the managers that only own fields."""
    idle = list(owners)
    for writer in row.writers[:MAX_WRITERS]:
        yield from _writer(writer, row)
        for owner in [owner for owner in idle if _is_entry_of(owner, writer)]:
            idle.remove(owner)
            yield _owned(owner)
    for owner in idle:
        facts = _facts(owner.operation, _subresource(owner), owner.time and f"last {owner.time}")
        yield text((f"   0% {owner.manager}", "bold"), f"  {facts}")
        yield from _notes(managers.meaning(owner.manager))
        yield _owned(owner)


def _is_entry_of(owner: Ownership, writer: WriterCount) -> bool:
    same_manager = owner.manager == writer.manager and owner.subresource == writer.subresource
    return same_manager and writer.operation in (owner.operation, None)


def _writer(writer: WriterCount, row: Counters) -> Iterator[Text]:
    share = f"{writer.updates / row.updates:.0%}" if writer.updates else ""
    actions = {"update": writer.updates, "create": writer.creates, "delete": writer.deletes}
    facts = _facts(
        writer.operation,
        _subresource(writer),
        writer.manager and writer.certainty,
        *(count(writes, action) for action, writes in actions.items() if writes),
        f"last {writer.last_write:%H:%M:%S}",
    )
    yield text((f"{share:>5} {_who(writer)}", "bold"), f"  {facts}")
    # A logged writer's user and pod have a line of their own, so its identity is shown only if it adds a workload.
    telling = [identity for identity in writer.identities if identity.workload or not writer.user]
    for identity in telling:
        yield text((f"{_INDENT}{identity_text.label(identity)}: ", "bold"), identity_text.describe(identity))
    user = writer.user and f"user {writer.user}"
    if user and writer.pod:
        user += f", pod {writer.pod}"
    meaning = None if _clients(writer) else managers.meaning(writer.manager)
    yield from _notes(None if telling else user, writer.reason, meaning)


def _clients(writer: WriterCount) -> list[str]:
    """Those that are proved to be behind its manager's name."""
    return [] if writer.user else [identity.name for identity in proved(writer.identities)]


def _who(writer: WriterCount) -> str:
    name = writer.manager or writer.user or NO_WRITER
    clients = _clients(writer)
    if clients and writer.manager:
        return f"{listing(clients)} ({name})"
    return listing(clients) or name


def _subresource(entry: WriterCount | Ownership) -> str | None:
    return entry.subresource and f"/{entry.subresource}"


def _facts(*facts: str | None) -> str:
    return " · ".join(fact for fact in facts if fact)


def _notes(*notes: str | None) -> Iterator[Text]:
    return (text((_INDENT + note, FAINT)) for note in notes if note)


def _owned(owner: Ownership) -> Text:
    families = shortening.by_parent(owner.fields, SHOWN_CHILDREN)
    return text((f"{_INDENT}owns ", FAINT), (listing(families, SHOWN_PARENTS) or "nothing", NAME))


TAB = Tab("Writers", lambda detail, _: writers(detail.row, detail.owners))
