"""Where the bytes of a `state.db` are."""

import os
import random
import time
from collections import Counter
from typing import NamedTuple

from hermes_tui.errors import StoreError
from hermes_tui.model import cells
from hermes_tui.model.columns import SessionRecord, session_of
from hermes_tui.model.records import MessageTally, Session
from hermes_tui.readers.hermes.store import Store
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.sqlite import quoted

_SEARCH_TABLES = "messages_fts"
_SESSION_COLUMNS = ("id", "source", "title", "started_at", "ended_at", "last_activity_at", "pinned")
_ROWS_AT_ONCE = 200
_SECONDS_FOR_ROWS = 0.3
_LARGEST_MEASURED = 30


class Sizes(NamedTuple):
    """The parts of a database, in bytes."""

    file: int
    wal: int
    free: int
    search: int
    messages: int
    """With their indexes."""
    tables_are_estimated: bool
    by_session: Counter[str]
    """What the cells of each session's messages hold."""
    sessions_are_estimated: bool
    sessions: dict[str, Session]
    copies_text: bool
    """Whether the search indexes have the old layout, with two more copies of every message."""


def _row_bytes(store: Store, table: str) -> str:
    names = (name for (name,) in store.database.query("SELECT name FROM pragma_table_info(?)", [table]))
    return " + ".join(f"coalesce(length(CAST({quoted(cells.key(name))} AS BLOB)), 0)" for name in names)


def _sampled(store: Store, table: str, key: str, seconds: float) -> tuple[Counter[str], bool]:
    """Add up a table's cells by key. Where time runs out, the part that was read stands for the whole."""
    query, size, found = store.database.query, _row_bytes(store, table), Counter[str]()
    ((first, last),) = query("SELECT (SELECT min(rowid) FROM {0}), (SELECT max(rowid) FROM {0})".format(quoted(table)))
    step = max(_ROWS_AT_ONCE, ((last or 0) - (first or 0)) // 20_000)
    starts, deadline = [*range(first or 0, (last or 0) + 1, step)], time.monotonic() + seconds
    random.Random(0).shuffle(starts)
    sql = f"SELECT {key}, total({size}) FROM {quoted(table)} WHERE rowid >= ? AND rowid < ? GROUP BY 1"
    for done, start in enumerate(starts, 1):
        for name, total in query(sql, (start, start + step)):
            found[cells.key(name)] += int(total)
        if time.monotonic() > deadline and done < len(starts):
            return Counter({name: total * len(starts) // done for name, total in found.items()}), True
    return found, False


def _tables(store: Store, by_session: Counter[str]) -> tuple[Counter[str], bool]:
    """Measure all tables but the search indexes, which are most of the file and so are what remains."""
    query, found = store.database.query, Counter[str]()
    listed = query("SELECT name, tbl_name FROM sqlite_master WHERE rootpage > 0")
    objects = {cells.key(name): cells.key(table) for name, table in listed}
    objects = {name: table for name, table in objects.items() if not table.startswith(_SEARCH_TABLES)}
    if query("SELECT 1 FROM pragma_compile_options WHERE compile_options = 'ENABLE_DBSTAT_VTAB'"):
        for name, table in objects.items():
            found[table] += int(query("SELECT total(pgsize) FROM dbstat(?, 1) WHERE name = ?", ("main", name))[0][0])
        return found, False
    for table in {*objects.values()} - {"messages"}:
        with suppress_and_log(StoreError):  # It has no rowid.
            found[table] = _sampled(store, table, "''", _SECONDS_FOR_ROWS / 5)[0].total()
    return found + Counter(messages=by_session.total()), True


def _sessions(store: Store) -> dict[str, Session]:
    """Read the sessions without their long cells."""
    names = [name for name in _SESSION_COLUMNS if store.schema.has("sessions", name)]
    ends: dict[object, object] = dict(
        store.database.query("SELECT session_id, max(timestamp) FROM messages GROUP BY 1")
    )
    return {
        (key := cells.key(row[0])): session_of(
            key, SessionRecord(dict(zip(names, row, strict=True))), MessageTally(0, cells.moment(ends.get(row[0])))
        )
        for row in store.database.query(f"SELECT {', '.join(names)} FROM sessions")
    }


def measure(store: Store) -> Sizes:
    """Measure a database. Every query is short, so that Hermes' checkpoints are not held up."""
    query, path = store.database.query, os.path.realpath(store.database.path)
    ((page, pages, free),) = query("SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count")
    by_session, is_sample = _sampled(store, "messages", "session_id", _SECONDS_FOR_ROWS)
    tables, is_estimate = _tables(store, by_session)
    if is_sample:  # A sample misses some of the largest, and overstates others.
        longest = query(f"SELECT session_id FROM messages GROUP BY 1 ORDER BY count(*) DESC LIMIT {_LARGEST_MEASURED}")
        sql = f"SELECT total({_row_bytes(store, 'messages')}) FROM messages WHERE session_id = ?"
        for key in {*(cells.key(key) for (key,) in longest), *dict(by_session.most_common(_LARGEST_MEASURED))}:
            by_session[key] = int(query(sql, [key])[0][0])
    has_search = any(name.startswith(_SEARCH_TABLES) for name in store.schema.objects)
    return Sizes(
        page * pages,
        os.path.getsize(f"{path}-wal") if os.path.exists(f"{path}-wal") else 0,
        page * free,
        max(0, page * (pages - free) - tables.total()) if has_search else 0,
        tables["messages"],
        is_estimate,
        by_session,
        is_sample,
        _sessions(store),
        f"{_SEARCH_TABLES}_content" in store.schema.objects,
    )
