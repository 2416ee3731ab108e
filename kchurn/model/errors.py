"""Failures that end a command with a message and an exit status, never a traceback."""


class KchurnError(Exception):
    exit_status = 3


class WrongUsage(KchurnError):
    exit_status = 2


class CannotObserve(KchurnError):
    """The cluster or the file could not be read."""
