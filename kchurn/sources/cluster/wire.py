"""What lists and watches look like on the wire."""

from msgspec import Raw, Struct, field, json

_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"
METADATA_LIST, METADATA_WATCH = {"Accept": _METADATA.format("List")}, {"Accept": _METADATA.format("")}


class Position(Struct, rename="camel"):
    resource_version: str = ""
    token: str | None = field(default=None, name="continue")
    remaining_item_count: int | None = None


class Page(Struct):
    metadata: Position
    items: list[Raw] | None = None

    @property
    def total(self) -> int | None:
        """How many objects there are in all, if a first page tells. Under a label selector it does not."""
        if self.metadata.token and self.metadata.remaining_item_count is None:
            return None
        return len(self.items or ()) + (self.metadata.remaining_item_count or 0)


class WatchEvent(Struct, gc=False):
    type: str
    object: Raw


class Versioned(Struct):
    metadata: Position


class Status(Struct):
    code: int = 500
    message: str = "the watch failed"


PAGE, WATCH_EVENT, VERSIONED, STATUS = (
    json.Decoder(Page),
    json.Decoder(WatchEvent),
    json.Decoder(Versioned),
    json.Decoder(Status),
)
