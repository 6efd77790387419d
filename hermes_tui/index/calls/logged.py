"""The ledger's copy of the calls in Hermes' log. It holds what the log holds now, and no more."""

import json
from collections import defaultdict
from collections.abc import Sequence
from sqlite3 import Connection

from hermes_tui.index.cache_file import AMONG
from hermes_tui.model.call_log import LoggedCall
from hermes_tui.readers.hermes.call_log import LogMark, kept_calls, read_logs
from hermes_tui.readers.hermes.union import Union

TABLES = (
    "CREATE TABLE logs (id INTEGER PRIMARY KEY, offset INT, sign INT)",
    f"CREATE TABLE logged (log INT, {', '.join(LoggedCall._fields)})",
    "CREATE INDEX logged_by_session ON logged (session)",
)


def follow_logs(connection: Connection, store: Union) -> set[str]:
    """The sessions that gained or lost calls."""
    known = {LogMark(offset, sign): key for key, offset, sign in connection.execute("SELECT * FROM logs")}
    changed: set[str] = set()
    for before, now, calls in read_logs(store.path, known):
        key = known.pop(before) if before else None
        if now != before:
            key = connection.execute("REPLACE INTO logs VALUES (?, ?, ?)", (key, *now)).lastrowid
            connection.executemany(f"INSERT INTO logged VALUES (?{', ?' * 8})", ((key, *call) for call in calls))
            changed.update(call.session for call in calls)
    for key in known.values():
        changed.update(session for (session,) in connection.execute("SELECT session FROM logged WHERE log = ?", (key,)))
        connection.execute("DELETE FROM logged WHERE log = ?", (key,))
        connection.execute("DELETE FROM logs WHERE id = ?", (key,))
    return changed


def logged_for(connection: Connection, store: Union, session_ids: Sequence[str]) -> dict[str, set[LoggedCall]]:
    """From the log and from the kept copy, each call once."""
    sql = f"SELECT {', '.join(LoggedCall._fields)} FROM logged WHERE session {AMONG}"
    rows = connection.execute(sql, (json.dumps(session_ids),))
    found: dict[str, set[LoggedCall]] = defaultdict(set)
    for call in (*map(LoggedCall._make, rows), *kept_calls(store.kept, session_ids)):
        found[call.session].add(call)
    return found
