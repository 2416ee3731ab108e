"""The event of a followed audit log. It is recorded, so its requests' field names are a stored format too."""

from kchurn.model.events import Event
from kchurn.model.requests import Request

LATE_SECONDS = 15  # an API server's own leases put a line in its log every 10 s
LOG_TOPIC = "audit log"  # with the path, of the notice that says how a followed log is doing
UP_TO_DATE = "is up to date"


class RequestsLogged(Event, frozen=True, tag="logged"):
    """What has just arrived in the log. It may have happened minutes ago."""

    requests: tuple[Request, ...] = ()
    latest: float | None = None  # how far the log has got, with the requests that were not selected
