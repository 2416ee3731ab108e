"""What a request did, apart from who sent it and which object it named."""

from functools import lru_cache
from urllib.parse import parse_qs

from msgspec import Struct

from kchurn.model.changes import Action
from kchurn.model.requests import READ_VERBS
from kchurn.model.resources import STREAMING_SUBRESOURCES, is_review, resource_name, unaliased
from kchurn.sources.audit.native import CREATED, FIRST_FAILURE

_LATER_PAGE = "continue=1"
_NARROWING = ("labelSelector=", "fieldSelector=", "continue=")
_ACTIONS: dict[tuple[str, str | None], Action] = {
    ("create", None): "create",
    ("create", "binding"): "update",
    ("create", "eviction"): "delete",
    ("delete", None): "delete",
}

# The verb, plural, group and subresource; whether it lacks a namespace; the code, query and user agent.
Asked = tuple[str, str, str | None, str | None, bool, int | None, str, str | None]


class Operation(Struct, frozen=True, array_like=True, gc=False, cache_hash=True):
    """The fields of a Request that a log has few combinations of."""

    verb: str
    resource: str
    subresource: str | None = None
    code: int | None = None
    manager: str | None = None
    action: Action | None = None
    namespaced: bool = False
    continued: bool = False
    long_running: bool = False


def operation_of(asked: Asked) -> Operation:
    verb, plural, group, subresource, lacks_namespace, code, query, user_agent = asked
    resource = unaliased(resource_name(plural, group))
    subresource = subresource or None
    parameters = _parameters(query)
    return Operation(
        verb=verb,
        resource=resource,
        subresource=subresource,
        code=code,
        manager=parameters.get("fieldManager") or (user_agent or "").partition("/")[0] or None,
        action=None if "dryRun" in parameters else _action(verb, resource, subresource, code),
        namespaced=not lacks_namespace and resource != "namespaces",
        continued=verb in READ_VERBS and "continue" in parameters,
        long_running=verb == "watch" or subresource in STREAMING_SUBRESOURCES,
    )


def selector_in(uri: str) -> tuple[str | None, str]:
    """A list's or a watch's selector, and its query without the parts that differ each time."""
    query = uri.partition("?")[2]
    if "Selector=" not in query and "continue=" not in query:
        return None, ""
    # Every watch has its own version and timeout, so with those in it no query would be found in the cache.
    parameters = _parameters("&".join([part for part in query.split("&") if part.startswith(_NARROWING)]))
    selectors = [parameters[name] for name in ("labelSelector", "fieldSelector") if name in parameters]
    return ",".join(selectors) or None, _LATER_PAGE if "continue" in parameters else ""


@lru_cache(4096)
def _parameters(query: str) -> dict[str, str]:
    return {name: values[0] for name, values in parse_qs(query).items()}


def _action(verb: str, resource: str, subresource: str | None, code: int | None) -> Action | None:
    """What the request did to one stored object, if anything."""
    if not code or code >= FIRST_FAILURE or subresource in STREAMING_SUBRESOURCES or is_review(resource):
        return None
    if verb in ("update", "patch"):
        return "create" if code == CREATED else "update"
    return _ACTIONS.get((verb, subresource))
