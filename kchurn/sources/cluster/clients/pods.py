"""One short list of a namespace's running pods."""

import re
from typing import Any, NamedTuple

from kchurn.kube.documents import dig, maps
from kchurn.model.resources import PODS
from kchurn.sources.cluster.client import ApiClient

TIMEOUT_SECONDS = 10

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")


class Pods(NamedTuple):
    items: list[dict[str, Any]]
    partial: bool  # there are more


def is_name(text: str) -> bool:
    """A log or a binding is no proof that a namespace or an account in it is fit for a URL."""
    return bool(_NAME.fullmatch(text))


async def running_pods(client: ApiClient, namespace: str, *, account: str | None, limit: int) -> Pods:
    """Those of one service account, or of any. Raises Failure."""
    selector = "status.phase!=Succeeded,status.phase!=Failed"
    if account:
        selector += f",spec.serviceAccountName={account}"
    response = await client.get(
        f"/api/v1/namespaces/{namespace}/pods",
        {"fieldSelector": selector, "limit": str(limit)},
        counted_as=(PODS, "list"),
        timeout_seconds=TIMEOUT_SECONDS,
    )
    page = response.json()
    return Pods(maps(page.get("items")), partial=bool(dig(page, "metadata", "continue")))
