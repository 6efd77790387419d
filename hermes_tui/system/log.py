"""The debug log and the log of a crash. They say what happened and where, and never hold a transcript or a key."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_tui import __version__
from hermes_tui.system.folders import cache_folder, cannot_write, make_private_file
from hermes_tui.text.i18n import _

if TYPE_CHECKING:
    import logging

VARIABLE = "HERMES_TUI_LOG"
_logger: "logging.Logger | None" = None


def start(*, debug: bool = False) -> Path | None:
    """Log to the file that the variable names; with `debug`, or a value of 1, to one in the cache folder."""
    global _logger
    named = os.environ.get(VARIABLE, "")
    if named in ("", "0") and not debug:
        _logger = None
        return None
    import logging  # A tenth of `list`'s time.

    path = cache_folder() / "logs" / "debug.log" if named in ("", "0", "1") else Path(named).expanduser().absolute()
    try:
        handler = logging.FileHandler(make_private_file(path), encoding="utf-8", errors="replace")
    except OSError as error:
        raise cannot_write(path, error) from error
    handler.setFormatter(logging.Formatter("%(asctime)s %(process)d %(pathname)s:%(lineno)d %(message)s"))
    # Ours alone: at this level the providers' SDKs would log whole requests.
    _logger = logging.Logger("hermes_tui", logging.DEBUG)
    _logger.addHandler(handler)
    os.environ[VARIABLE] = str(path)  # For our helper processes.
    return path


def note(message: str, *values: object) -> None:
    """Log an event. `values` are names, ids and figures, never stored or typed text."""
    if _logger:
        _logger.debug(message, *values, stacklevel=2)


def handled(error: BaseException, *, callers_up: int = 0) -> None:
    """Log an error that nobody is told of. Its message is left out, since that can quote anything."""
    if _logger:
        code = getattr(error, "sqlite_errorname", None) or getattr(error, "errno", None) or ""
        _logger.debug("handled %s %s", type(error).__name__, code, stacklevel=2 + callers_up)


@contextmanager
def suppress_and_log(*kinds: type[BaseException]) -> Iterator[None]:
    """Suppress these errors as `contextlib.suppress` does, and log them."""
    try:
        yield
    except kinds as error:
        handled(error, callers_up=2)


_MOST_CAUSES = 10


def report_crash(error: BaseException) -> str:
    """Write the log and return what to tell the user. Exception messages are left out: they can quote transcripts."""
    import platform
    import sqlite3
    import traceback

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
