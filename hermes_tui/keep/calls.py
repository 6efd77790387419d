"""Keeping the model calls from Hermes' log, which is rotated away within weeks."""

from collections.abc import Iterable, Sequence

from hermes_tui.keep.file import KeptCopy
from hermes_tui.model.call_log import LoggedCall
from hermes_tui.readers.hermes.call_log import KEPT_CALL_COLUMNS, KEPT_CALLS, LogMark, LogReading, read_logs


def read_new(copy: KeptCopy, *, from_start: bool) -> list[LogReading]:
    """Before the sessions are copied, so that the copy will have the session of every call that it wants."""
    marks = [] if from_start else [LogMark(*row) for row in copy.query("SELECT offset, sign FROM kept_logs")]
    return list(read_logs(copy.union.path, marks))


def _add(copy: KeptCopy, calls: Iterable[LoggedCall]) -> int:
    """Only for sessions that the copy holds: not for those that are forgotten or left out."""
    sql = (
        f"INSERT OR IGNORE INTO main.{KEPT_CALLS} ({', '.join(KEPT_CALL_COLUMNS)})"
        f" SELECT {', '.join('?' * len(KEPT_CALL_COLUMNS))} WHERE EXISTS (SELECT 1 FROM main.sessions WHERE id = ?1)"
    )
    return copy.connection.executemany(sql, calls).rowcount


def keep_logged(copy: KeptCopy, readings: Sequence[LogReading]) -> None:
    _add(copy, (call for reading in readings for call in reading.calls))
    copy.query("DELETE FROM kept_logs")
    copy.connection.executemany("INSERT INTO kept_logs VALUES (?, ?)", [reading.now for reading in readings])


def keep_imported(copy: KeptCopy, session_id: str, calls: Sequence[LoggedCall]) -> None:
    if _add(copy, calls) > 0:
        copy.note_change(session_id)
    copy.query("DELETE FROM kept_logs")  # The log may have calls of this session that the last copy passed over.
