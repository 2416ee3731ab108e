"""Chooses the source that the settings ask for."""

from typing import TYPE_CHECKING

from kchurn.model.settings import Settings
from kchurn.sources.files import FileSource
from kchurn.sources.source import Announce, Progress, Source

if TYPE_CHECKING:  # reading files need not import the code for clusters
    from kchurn.sources.cluster.auth.credentials import Authenticator
    from kchurn.sources.cluster.source import ClusterLogin


def say_nothing(*_: object) -> None:
    """Stands in where nobody listens to a source's announcements or progress."""


def log_in(settings: Settings) -> "Authenticator | None":
    """Logs in at once, while a plugin can still use the terminal. Files need no login."""
    if settings.files:
        return None
    from kchurn.sources.cluster.auth.credentials import Authenticator

    return Authenticator(settings.login)


def open_source(
    settings: Settings,
    login: "ClusterLogin | None",
    *,
    announce: Announce = say_nothing,
    progress: Progress = say_nothing,
) -> Source:
    """For a headless command, which reads files at full speed."""
    if login:
        from kchurn.sources.cluster.source import ClusterSource

        return ClusterSource(settings, login, announce)
    return FileSource(settings, progress)
