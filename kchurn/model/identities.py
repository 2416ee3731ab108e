"""Who is behind a manager's name or a request."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from kchurn.model.requests import Client
from kchurn.model.resources import PODS, ObjectKey
from kchurn.model.wording import short_user

Basis = Literal["audit", "sampled", "inferred"]

HOW_TO_PROVE = "--sample-requests names a busy client, and --follow-audit-log names any."

_ACCOUNT_PREFIX = "system:serviceaccount:"


class ClientKey(NamedTuple):
    """Whose requests are meant: a user's, or only those from one of its pods."""

    user: str
    pod: str | None = None


class Identity(Struct, frozen=True):
    """A client. The bases `audit` and `sampled` are proof, and `inferred` is only a candidate."""

    basis: Basis
    user: str
    workload: ObjectKey | None  # None if no pod of its account is known, or several workloads share that
    pods: Sequence[str]
    images: Sequence[str]
    why: str
    fits_best: bool = False  # of a candidate: none fits its manager better, and more than its rights points to it

    @property
    def is_proved(self) -> bool:
        return self.basis != "inferred"

    @property
    def name(self) -> str:
        return str(self.workload) if self.workload else short_user(self.user)

    @property
    def programs(self) -> set[str]:
        """Its images, less their registries and versions."""
        return {repository_of(image) for image in self.images}

    @property
    def first_pod(self) -> ObjectKey | None:
        account = account_of(self.user)
        return ObjectKey(PODS, account[0], self.pods[0]) if account and self.pods else None

    def covers(self, client: Client) -> bool:
        """Whether a logged request is this one's."""
        return client.user == self.user and (not client.pod or client.pod in self.pods)


class Webhook(Struct, frozen=True):
    """A mutating webhook: one that a log says changed the requests, or one whose rules and selectors match them."""

    configuration: str
    webhook: str
    basis: Literal["audit", "inferred"]


class SampledTarget(Struct, frozen=True):
    verb: str
    resource: str
    namespace: str | None
    name: str | None
    hits: int


class SampledClient(Struct, frozen=True):
    """A user's requests in flight. A hit is one of them in one sample, so hits measure time and are no rate."""

    user: str
    workload: ObjectKey | None
    pods: Sequence[str]
    images: Sequence[str]
    hits: int
    server_seconds: float  # estimated, over the time that was sampled
    verbs: Mapping[str, int]
    targets: Sequence[SampledTarget]


class Sampling(Struct, frozen=True):
    samples: int
    seconds: float
    clients: Sequence[SampledClient]


class ClientTarget(Struct, frozen=True):
    """What a client asked for. With no name it is a whole collection, or what is left of one."""

    verb: str
    key: ObjectKey
    subresource: str | None
    code: int | None
    amount: int  # requests in a log, or hits in samples


class ClientDetail(Struct, frozen=True):
    """All that one client was seen to write and read."""

    identity: Identity
    targets: Sequence[ClientTarget]  # the busiest first


def either(names: Iterable[str]) -> str:
    """For writes that one of several proved clients made."""
    return " or ".join(names)


def repository_of(image: str) -> str:
    """`team/app`, of `registry.example:5000/team/app:1.2`."""
    return re.split("[:@]", re.sub(r"^[^/]*[.:][^/]*/", "", image))[0]


def twins(identities: Sequence[Identity]) -> Sequence[Identity]:
    """Two installations of one program, if they are the only candidates, or the only ones that fit best."""
    best = [one for one in identities if one.fits_best] or identities
    if len(best) != 2 or proved(identities):
        return ()
    return best if best[0].programs and best[0].programs == best[1].programs else ()


def proved(identities: Iterable[Identity]) -> list[Identity]:
    return [identity for identity in identities if identity.is_proved]


def account_user(namespace: str, name: str) -> str:
    return f"{_ACCOUNT_PREFIX}{namespace}:{name}"


def account_of(user: str) -> tuple[str, str] | None:
    """The namespace and name of a service account, or None for any other user."""
    if not user.startswith(_ACCOUNT_PREFIX):
        return None
    namespace, _, name = user.removeprefix(_ACCOUNT_PREFIX).partition(":")
    return (namespace, name) if namespace and name else None
