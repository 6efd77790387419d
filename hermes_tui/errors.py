"""Failures that the user is told about in one sentence, with no traceback; and work that is called off."""

from collections.abc import Callable


class UserError(Exception):
    """The message is translated, names the cause and is shown as it is."""


class UsageError(UserError):
    """The command line was wrong; the process exits with 2."""


class StoreError(UserError):
    """The database cannot be read or written."""


class Busy(StoreError):
    """Another process holds a lock."""


class Damaged(StoreError):
    """SQLite found a corrupt page."""


class Cancelled(Exception):
    """A newer request made this work pointless."""


CancelCheck = Callable[[], None]
"""Long work calls it between short steps; it raises `Cancelled` to stop the work."""
ReportProgress = Callable[[int, int], None]
"""Is told how much is done, and of how much."""


def never_cancelled() -> None:
    """The check of work that is always wanted."""


def unreported(done: int, total: int) -> None:
    """The progress of work that nobody watches."""
