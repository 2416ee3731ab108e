"""Chooses the source that the settings ask for."""

from kchurn.model.settings import Settings
from kchurn.sources.cluster.auth.credentials import Authenticator
from kchurn.sources.cluster.source import ClusterLogin, ClusterSource
from kchurn.sources.files import FileSource
from kchurn.sources.source import Announce, Progress, Source


def say_nothing(*_: object) -> None:
    """Stands in where nobody listens to a source's announcements or progress."""


def log_in(settings: Settings) -> Authenticator | None:
    """Logs in at once, while a plugin can still use the terminal. Files need no login."""
    return None if settings.files else Authenticator(settings.login)


def open_source(
    settings: Settings,
    login: ClusterLogin | None,
    *,
    announce: Announce = say_nothing,
    progress: Progress = say_nothing,
) -> Source:
    """For a headless command, which reads files at full speed."""
    if login:
        return ClusterSource(settings, login, announce)
    return FileSource(settings, progress)
