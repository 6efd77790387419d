"""The debug log. It says what happened and where, and never holds a transcript, a title or a key."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_tui.system.folders import cache_folder, cannot_write, make_private_file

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
