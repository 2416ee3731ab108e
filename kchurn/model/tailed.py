"""A line of `kchurn tail`. As JSON it is a contract: add fields, rename none."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from kchurn.model.changes import Action, Certainty, DiffLine, Scope
from kchurn.model.identities import Identity


class TailedChange(Struct, frozen=True, omit_defaults=True):
    """One write, with its diff and all that is known of its writer."""

    time: datetime
    action: Action
    resource: str
    namespace: str | None
    name: str
    scope: Scope | None  # only an update has one
    manager: str | None
    certainty: Certainty
    diff: Sequence[DiffLine]
    user: str | None = None  # where an audit log has this very write
    identities: Sequence[Identity] = []  # that user; or else those proved to have made this manager's earlier writes
