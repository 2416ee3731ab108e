"""Where the user is, which Escape returns to; and what the user has hidden, which stays wherever they go."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from kchurn.model.identities import ClientKey
from kchurn.model.query import Asked, GroupBy
from kchurn.model.resources import ObjectKey

RANKING = "objects"  # the name of the view that the screen opens on
REQUESTS = "requests"
CLIENTS = "clients"  # the view that has requests sampled while it is open
STORAGE = "storage"  # the view that has each resource sized while it is open


@dataclass(frozen=True)
class Place:
    """A view, with all that narrows it."""

    view: str = RANKING
    group_by: GroupBy = "object"
    text: str = ""  # the filter
    resource: str | None = None
    namespace: str | None = None
    in_group: tuple[GroupBy, str] | None = None
    in_finding: str | None = None
    asked: Asked | None = None  # the request whose clients it lists
    client: ClientKey | None = None  # in the Clients view, the one whose targets are listed
    title: str = ""  # of the group, finding or client that it is inside
    cursor: Hashable | None = None
    enlarged: bool = False  # the pane has the table's room, and its keys
    opened: ObjectKey | None = None  # the object in the enlarged pane, which need not be among the rows

    @property
    def is_narrowed(self) -> bool:
        return bool(self.text or self.resource or self.namespace or self.in_group or self.in_finding)


def objects_of(by: GroupBy, key: str) -> Place:
    return Place(in_group=(by, key), title=f"{by} {key}")


def targets_of(client: ClientKey, name: str) -> Place:
    return Place(CLIENTS, client=client, title=f"client {name}")


class Hidden(NamedTuple):
    what: ObjectKey | str  # an object, or a glob of fields

    def __str__(self) -> str:
        return f"field {self.what}" if isinstance(self.what, str) else f"object {self.what}"
