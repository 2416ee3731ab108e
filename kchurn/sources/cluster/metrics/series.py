"""What the readers of /metrics share: the series that several of them read, and the values that they take."""

REQUESTS = "apiserver_request_total"
ETCD_REQUESTS = "etcd_request_duration_seconds_count"
WATCH_BYTES = "apiserver_watch_events_sizes_sum"
SIZED_EVENTS = "apiserver_watch_events_sizes_count"

_LARGEST_VALUE = 1e18  # a recording holds 64-bit integers


def is_usable(value: float) -> bool:
    """False for NaN too."""
    return 0 <= value < _LARGEST_VALUE
