"""What the first page of a list needs to know of all sessions, without loading them."""

import math
from typing import NamedTuple

from hermes_tui.model import cells
from hermes_tui.model.records import AUTOMATED_SOURCES
from hermes_tui.readers.hermes.sessions import LOOKUP_INDEXES
from hermes_tui.readers.hermes.store import Store

_AUTOMATED = ", ".join(f"'{source}'" for source in sorted(AUTOMATED_SOURCES))
# From one session to the next in the index of messages, which also finds those whose own row is gone.
_BY_LAST_MESSAGE = """
    WITH RECURSIVE owners (id) AS (
        SELECT max(session_id) FROM messages
        UNION ALL SELECT (SELECT max(session_id) FROM messages WHERE session_id < owners.id) FROM owners
        WHERE id IS NOT NULL)
    SELECT NULL, id, (SELECT max(timestamp) FROM messages WHERE session_id IS owners.id) FROM owners
    ORDER BY 3 DESC LIMIT ?"""


class Newest(NamedTuple):
    ids: set[str]
    others_until: float
    """No other session was active after this."""


class SetAside(NamedTuple):
    """The sessions that are archived, hidden or automated."""

    roots: set[str]
    children: set[str]


def can_survey(store: Store) -> bool:
    return store.schema.objects >= LOOKUP_INDEXES and not store.database.damaged and not store.database.hides_rows


def session_count(store: Store) -> int:
    """Roughly."""
    sql = "SELECT ifnull((SELECT max(rowid) FROM sessions) - (SELECT min(rowid) FROM sessions), 0)"
    return int(store.database.query(sql)[0][0])


def newest_sessions(store: Store, count: int) -> Newest:
    """SQLite sorts text above numbers, so a time that is written as text can only bring a session forward."""
    own_times = (f"ifnull({store.schema.column('sessions', name)}, 0)" for name in ("started_at", "last_activity_at"))
    by_own_row = f"SELECT rowid, id, max({', '.join(own_times)}) FROM sessions ORDER BY 3 DESC LIMIT ?"
    ids, until = set[str](), -math.inf
    for sql in (_BY_LAST_MESSAGE, by_own_row):
        rows = store.database.query(sql, [count])
        ids.update(cells.key(raw_id, rowid) for rowid, raw_id, moment in rows if moment is not None)
        if len(rows) == count:
            last = rows[-1][2] or 0
            until = max(until, last if isinstance(last, int | float) else math.inf)
    return Newest(ids, until)


def set_aside(store: Store) -> SetAside:
    source, created, archived, hidden = (
        store.schema.column("sessions", name) for name in ("source", "created_source", "archived", "hidden")
    )
    surface = f"CAST(CASE CAST({source} AS TEXT) WHEN 'local' THEN {created} ELSE {source} END AS TEXT)"
    automated = f"{surface} IN ({_AUTOMATED})"
    rows = store.database.query(
        f"SELECT rowid, id, parent_session_id IS NULL, {automated}, {archived}, {hidden} FROM sessions"
        f" WHERE {automated} OR ifnull({archived}, 0) IS NOT 0 OR ifnull({hidden}, 0) IS NOT 0"
    )
    found = SetAside(set(), set())
    for rowid, raw_id, is_root, is_automated, is_archived, is_hidden in rows:
        if is_automated or cells.flag(is_archived) or cells.flag(is_hidden):
            (found.roots if is_root else found.children).add(cells.key(raw_id, rowid))
    return found
