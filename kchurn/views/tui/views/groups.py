"""The objects' writes, grouped by resource, namespace, writer, field or owner."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from rich.text import Text

from kchurn.model.identities import ClientKey, Identity, proved
from kchurn.model.query import GroupBy
from kchurn.model.resources import ObjectKey
from kchurn.model.snapshot import Group, Snapshot
from kchurn.model.wording import count, number, short_user
from kchurn.views import shortening
from kchurn.views.styled import FAINT, text
from kchurn.views.tui.columns import Column, plain
from kchurn.views.tui.grid import Listing
from kchurn.views.tui.navigation import Place, objects_of, targets_of
from kchurn.views.tui.session import Session
from kchurn.views.tui.tabs import fields, writers
from kchurn.views.tui.views import ranked
from kchurn.views.tui.views.view import Pane

SHOWN_FIELDS = 5  # so that the writers are in sight under them


class Groups(ranked.RankedView[Group]):
    def listing(self, snapshot: Snapshot, session: Session) -> Listing:
        by = session.place.group_by
        fit: Callable[[str, int], str] = shortening.path if by == "field" else shortening.name
        columns = [
            Column(
                by.upper(), lambda group, width: text(fit(_title(group, by), width)), least=17, most=70, sort="name"
            ),
            Column("OBJECTS", plain(lambda group: number(group.object_count)), least=7, right=True),
            ranked.change_column(ranked.change),
        ]
        if by != "writer":
            columns.append(ranked.WRITER)
        if by != "field":
            columns.append(ranked.TOP_FIELD)
        return self.ranked(snapshot.groups, columns, snapshot, session)

    def pane(self, row: Group | None, snapshot: Snapshot) -> Pane:
        return Pane(row.key, _lines(row)) if row else Pane()

    def inside(self, row: Group, place: Place) -> Place:
        if client := _client(row):
            return targets_of(ClientKey(client.user), short_user(client.user))
        return replace(objects_of(place.group_by, row.key), resource=place.resource, namespace=place.namespace)

    def pod(self, row: Group) -> ObjectKey | None:
        client = _client(row)
        return client.first_pod if client else None


def _title(group: Group, by: GroupBy) -> str:
    return short_user(group.key) if by == "writer" else group.key


def _client(group: Group) -> Identity | None:
    """The one proved client that a group of writers stands for. Other groups' writers have no identities."""
    clients = [one for writer in group.writers for one in proved(writer.identities)]
    if len({one.name for one in clients}) == 1 or group.key in {one.user for one in clients}:
        return clients[0]
    return None


def _lines(group: Group) -> Iterator[Text]:
    amount = f" {count(group.writes, 'write')} to {count(group.object_count, 'object')}. "
    hint = "Enter lists all that it writes and reads." if _client(group) else "Enter lists them."
    yield text(amount, (hint, FAINT))
    for field in group.fields[:SHOWN_FIELDS]:
        yield fields.counted(field.path, field.changes)
    yield from writers.writers(group)
