"""All that one client writes and reads. Enter on a client, or on a group of its writes, leads here."""

from collections.abc import Hashable, Iterator, Sequence
from typing import ClassVar, NamedTuple

from rich.text import Text

from kchurn.model.identities import ClientTarget, Identity
from kchurn.model.resources import ObjectKey
from kchurn.model.snapshot import Snapshot
from kchurn.model.wording import number
from kchurn.views import identity_text, shortening
from kchurn.views.styled import NAME, text
from kchurn.views.tui.columns import Column, plain
from kchurn.views.tui.grid import Listing
from kchurn.views.tui.navigation import CLIENTS, Place
from kchurn.views.tui.session import Session
from kchurn.views.tui.views.view import Hints, ListView, Pane

_NO_ONE_OBJECT = ("", "*")  # a collection, or several objects that are counted together


class _Row(NamedTuple):
    target: ClientTarget
    identity: Identity


def _resource(row: _Row, width: int) -> Text:
    resource = row.target.key.resource
    suffix = f"/{row.target.subresource}" if row.target.subresource else ""
    forms = [resource + suffix]
    if not resource.startswith("/"):
        forms.append(resource.partition(".")[0] + suffix)
    return text((shortening.first_that_fits(forms, width), NAME))


def _object(row: _Row, width: int) -> Text:
    key = row.target.key
    return text(shortening.name("/".join(filter(None, [key.namespace, key.name])), width))


_AMOUNT = plain(lambda row: number(row.target.amount), "bold")
_TARGET = (
    Column("VERB", plain(lambda row: row.target.verb), least=7, most=16),
    Column("RESOURCE", _resource, least=16, most=50),
    Column("OBJECT", _object, least=24, most=90),
)
_LOGGED = (
    Column("REQUESTS", _AMOUNT, least=9, right=True),
    Column("CODE", plain(lambda row: row.target.code and str(row.target.code)), least=4),
    *_TARGET,
)


class ClientTargets(ListView[_Row]):
    name = CLIENTS
    columns = (Column("HITS", _AMOUNT, least=6, right=True), *_TARGET)
    hints: ClassVar[Hints] = {
        "open": "the object",
        "copy_command": "copy logs",
        "prompt('/')": "filter",
        "leave": "back",
    }
    has_pane_without_rows = True

    def listing(self, snapshot: Snapshot, session: Session) -> Listing:
        found = super().listing(snapshot, session)
        if snapshot.client and snapshot.client.identity.basis == "audit":
            return found._replace(columns=_LOGGED)
        return found

    def rows(self, snapshot: Snapshot) -> Sequence[_Row]:
        client = snapshot.client
        return [_Row(target, client.identity) for target in client.targets] if client else []

    def key(self, row: _Row) -> Hashable:
        target = row.target
        return target.verb, target.key, target.subresource, target.code

    def words(self, row: _Row) -> Iterator[object]:
        target = row.target
        yield from (target.verb, target.key.resource, target.subresource, target.key, target.code)

    def why_empty(self, snapshot: Snapshot) -> str:
        return "None of its requests was seen lately." if snapshot.client else ""

    def pane(self, row: _Row | None, snapshot: Snapshot) -> Pane:
        if not snapshot.client:
            return Pane()
        identity = snapshot.client.identity
        return Pane(
            identity.user, [text((f" {identity_text.label(identity)}: ", "bold"), identity_text.describe(identity))]
        )

    def inside(self, row: _Row, place: Place) -> Place | None:
        key = row.target.key
        if key.resource.startswith("/"):
            return None
        if key.name in _NO_ONE_OBJECT:
            return Place(resource=key.resource, namespace=key.namespace)
        return Place(enlarged=True, opened=key, cursor=key)

    def pod(self, row: _Row) -> ObjectKey | None:
        return row.identity.first_pod
