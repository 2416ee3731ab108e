"""The least roles that grant a plan's rights."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import yaml

from kchurn.model.resources import SECRETS
from kchurn.sources.cluster.plan import Right

_HEAD = "# Read-only rights for kchurn with these flags. Bind each role to the user or service account that runs it.\n"
_SECRETS = (
    "# The right to list Secrets is the right to read them: whoever holds this role can read\n"
    "# every Secret's values, even though kchurn asks only for metadata or keeps only digests.\n"
)
_OPTIONAL = (
    "# Optional. With this role too, kchurn infers which workload is behind a writer.\n"
    "# It can read every pod's spec. To use it, remove the # from the lines below.\n"
)


def roles(rights: Sequence[Right], optional: Sequence[Right] = ()) -> str:
    """A ClusterRole for what is read cluster-wide, and a Role for each namespace, as YAML.

    What they lack of `optional` follows as a comment, since whoever may create a Role may not always create more.
    """
    everywhere = {(right.resource, verb) for right in rights if right.namespace is None for verb in right.verbs}
    by_namespace: defaultdict[str, list[Right]] = defaultdict(list)
    for right in rights:
        if not _is_implied(right, everywhere):
            by_namespace[right.namespace or ""].append(right)
    documents = [_role(namespace, by_namespace[namespace]) for namespace in sorted(by_namespace)]
    head = _HEAD
    if any(right.resource == SECRETS for right in rights):
        head += _SECRETS
    lacking = [right for right in optional if not _is_granted(right, rights)]
    return head + _yaml(documents) + _as_comment(lacking)


def _yaml(documents: Sequence[dict[str, Any]]) -> str:
    return yaml.safe_dump_all(documents, sort_keys=False, default_flow_style=None, width=100)


def _as_comment(rights: Sequence[Right]) -> str:
    if not rights:
        return ""
    role = _role("", rights) | {"metadata": {"name": "kchurn-identities"}}
    return _OPTIONAL + textwrap.indent(f"---\n{_yaml([role])}", "#")


def _is_granted(right: Right, rights: Sequence[Right]) -> bool:
    return any(
        other.resource == right.resource and other.namespace in (None, right.namespace) and not other.names
        for other in rights
    )


def _is_implied(right: Right, everywhere: set[tuple[str, str]]) -> bool:
    """Whether another right, which holds in every namespace, grants this one too."""
    if right.namespace is None:
        return right.verbs == ("list",) and (right.resource, "watch") in everywhere
    return all((right.resource, verb) in everywhere for verb in right.verbs)


def _role(namespace: str, rights: Sequence[Right]) -> dict[str, Any]:
    metadata = {"name": "kchurn"}
    if namespace:
        metadata["namespace"] = namespace
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "Role" if namespace else "ClusterRole",
        "metadata": metadata,
        "rules": _rules(rights),
    }


def _rules(rights: Sequence[Right]) -> list[dict[str, Any]]:
    plurals: defaultdict[tuple[str, tuple[str, ...], tuple[str, ...]], set[str]] = defaultdict(set)
    url_rules = []
    for right in rights:
        if right.resource.startswith("/"):
            url_rules.append({"nonResourceURLs": [right.resource], "verbs": list(right.verbs)})
        else:
            plural, _, group = right.resource.partition(".")
            plurals[group, right.verbs, right.names].add(plural)
    rules = []
    for (group, verbs, names), resources in sorted(plurals.items()):
        rule = {"apiGroups": [group], "resources": sorted(resources), "verbs": list(verbs)}
        if names:
            rule["resourceNames"] = list(names)
        rules.append(rule)
    return rules + url_rules
