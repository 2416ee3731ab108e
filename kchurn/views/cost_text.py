"""How what requests cost reads in a table. What was not measured is blank."""

from collections import Counter

from kchurn.model.identities import SampledClient
from kchurn.model.snapshot import ClientRate, RequestRate
from kchurn.model.wording import number, size


def server_time(row: RequestRate | ClientRate) -> str:
    seconds = row.server_seconds
    if seconds is None:
        return ""
    return f"{number(seconds)} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def response_size(rate: RequestRate) -> str:
    return "" if rate.response_bytes is None else size(rate.response_bytes)


def mostly(client: ClientRate | SampledClient) -> str:
    """Its commonest verb and resource, over all names and codes."""
    kinds: Counter[str] = Counter()
    if isinstance(client, ClientRate):
        for target in client.targets:
            kinds[f"{target.verb} {target.resource}"] += target.count
    else:
        for sampled in client.targets:
            kinds[f"{sampled.verb} {sampled.resource}"] += sampled.hits
    return max(kinds, key=kinds.__getitem__, default="")
