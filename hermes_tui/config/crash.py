"""The log of an unexpected error: where it happened, and nothing of what was being handled."""

import platform
import sqlite3
import time
import traceback

from hermes_tui import __version__
from hermes_tui.config.folders import cache_folder, make_private_file
from hermes_tui.text.i18n import _


def report_crash(error: BaseException) -> str:
    """Write the log and return what to tell the user. Exception messages are left out: they can quote transcripts."""
    lines = [
        f"hermes-tui {__version__}, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {platform.system()}\n"
    ]
    cause: BaseException | None = error
    for _depth in range(10):
        if cause is not None:
            lines += [
                f"\n{type(cause).__module__}.{type(cause).__qualname__}\n",
                *traceback.format_tb(cause.__traceback__),
            ]
            cause = cause.__cause__ or cause.__context__
    path = cache_folder() / "logs" / time.strftime("error-%Y%m%d-%H%M%S.log")
    try:
        make_private_file(path).write_text("".join(lines), encoding="utf-8")
    except OSError:
        return _("hermes-tui met an unexpected error ({kind}), and could not write a log.").format(
            kind=type(error).__name__
        )
    return _("hermes-tui met an unexpected error ({kind}). The log is in {path}").format(
        kind=type(error).__name__, path=path
    )
