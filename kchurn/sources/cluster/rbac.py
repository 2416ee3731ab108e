"""The least roles that grant a plan's rights."""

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


def roles(rights: Sequence[Right]) -> str:
    """A ClusterRole for what is read cluster-wide, and a Role for each namespace, as YAML."""
    everywhere = {(right.resource, verb) for right in rights if right.namespace is None for verb in right.verbs}
    by_namespace: defaultdict[str | None, list[Right]] = defaultdict(list)
    for right in rights:
        wider = right.verbs == ("list",) and (right.resource, "watch") in everywhere
        if not wider and (
            right.namespace is None or any((right.resource, verb) not in everywhere for verb in right.verbs)
        ):
            by_namespace[right.namespace].append(right)
    documents = [
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "Role" if namespace else "ClusterRole",
            "metadata": {"name": "kchurn"} | ({"namespace": namespace} if namespace else {}),
            "rules": _rules(by_namespace[namespace]),
        }
        for namespace in sorted(by_namespace, key=lambda namespace: namespace or "")
    ]
    secrets = _SECRETS if any(right.resource == SECRETS for right in rights) else ""
    return _HEAD + secrets + yaml.safe_dump_all(documents, sort_keys=False, default_flow_style=None, width=100)


def _rules(rights: Sequence[Right]) -> list[dict[str, Any]]:
    grouped: defaultdict[tuple[str, tuple[str, ...], tuple[str, ...]], set[str]] = defaultdict(set)
    urls = []
    for right in rights:
        plural, _, group = right.resource.partition(".")
        if plural.startswith("/"):
            urls.append({"nonResourceURLs": [plural], "verbs": list(right.verbs)})
        else:
            grouped[group, right.verbs, right.names].add(plural)
    rules = [
        {"apiGroups": [group], "resources": sorted(plurals), "verbs": list(verbs)}
        | ({"resourceNames": list(names)} if names else {})
        for (group, verbs, names), plurals in sorted(grouped.items())
    ]
    return rules + urls
