"""The log of an unexpected error: where it happened, and nothing of what was being handled."""

import platform
import sqlite3
import time
import traceback

from hermes_tui import __version__
from hermes_tui.system.folders import cache_folder, make_private_file
from hermes_tui.text.i18n import _

_MOST_CAUSES = 10


def report_crash(error: BaseException) -> str:
    """Write the log and return what to tell the user. Exception messages are left out: they can quote transcripts."""
    versions = f"hermes-tui {__version__}, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    lines = [f"{versions}, {platform.system()}\n"]
    cause: BaseException | None = error
    for _depth in range(_MOST_CAUSES):
        if cause is None:
            break
        lines += [f"\n{type(cause).__module__}.{type(cause).__qualname__}\n", *traceback.format_tb(cause.__traceback__)]
        cause = cause.__cause__ or cause.__context__
    path = cache_folder() / "logs" / time.strftime("error-%Y%m%d-%H%M%S.log")
    message = _("hermes-tui met an unexpected error ({kind}). The log is in {path}")
    try:
        make_private_file(path).write_text("".join(lines), encoding="utf-8", errors="replace")
    except OSError:
        message = _("hermes-tui met an unexpected error ({kind}), and could not write a log.")
    return message.format(kind=type(error).__name__, path=path)
