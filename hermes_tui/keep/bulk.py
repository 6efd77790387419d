"""The quick way to copy, inside SQLite. It serves sessions whose rows all kept their ids."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hermes_tui.keep.file import KeptCopy
from hermes_tui.keep.session_rows import USAGE_KEY
from hermes_tui.model import cells
from hermes_tui.readers.connections import primary_code
from hermes_tui.readers.database import quoted
from hermes_tui.readers.hermes.kept_layout import SERIES_SIZE
from hermes_tui.readers.hermes.store import Store
from hermes_tui.system.log import handled

_WAIT_MS = 5000


class NotInBulk(Exception):
    """Hermes' database cannot be read this way just now. Nothing was written."""


@contextmanager
def transaction_beside(copy: KeptCopy, hermes: Store) -> Iterator[None]:
    """A transaction that sees one state of Hermes' database, as `hermes`, opened just as our readers open it."""
    pool = hermes.database.pool
    try:
        with pool.reader(_WAIT_MS) as reader:
            if reader.schema_damaged or hermes.database.damaged or "vfs=" in reader.options:
                raise NotInBulk
            copy.query("ATTACH ? AS hermes", [pool.uri(reader.options)])
            try:
                with copy.transaction():
                    yield
                    if pool.is_outdated(reader):
                        raise NotInBulk
            finally:
                copy.query("DETACH hermes")
    except sqlite3.Error as error:
        if primary_code(error) == sqlite3.SQLITE_FULL:
            raise
        # Either file may be at fault. The slow way reads around damage, and names the file if it fails too.
        handled(error)
        raise NotInBulk from error
    except NotInBulk:
        pool.close()
        raise


def irregular(copy: KeptCopy, keys: Sequence[str]) -> set[str]:
    """The sessions that need their rows aligned: one has left its id, or has an id that the copy cannot give it."""
    base, (owned, values) = copy.union.numbering.base, cells.among("session_id", keys)
    rows = copy.query(
        f"""SELECT session_id FROM main.messages AS ours WHERE {owned} AND NOT EXISTS (
            SELECT 1 FROM hermes.messages AS theirs WHERE theirs.id = ours.id - {base}
            AND theirs.session_id = ours.session_id AND theirs.role IS ours.role
            AND (theirs.timestamp IS ours.timestamp OR theirs.content IS ours.content))
        UNION SELECT session_id FROM hermes.messages AS theirs WHERE {owned} AND (
            typeof(id) <> 'integer' OR id NOT BETWEEN 0 AND {SERIES_SIZE - 1} OR EXISTS (
            SELECT 1 FROM main.messages AS ours WHERE ours.id = theirs.id + {base}
            AND ours.session_id IS NOT theirs.session_id))""",
        values * 2,
    )
    return {cells.key(owner) for (owner,) in rows}


def copy_messages(copy: KeptCopy, hermes: Store, keys: Sequence[str]) -> None:
    """Add the new rows, and overwrite those that differ."""
    names = copy.columns_for("messages", sorted(hermes.schema.columns["messages"] - {"id"}))
    columns, (owned, values) = [*map(quoted, names)], cells.among("session_id", keys)
    ours = ", ".join([*columns, "kept_place", "kept_vanished"])
    theirs = ", ".join([*(f"excluded.{name}" for name in columns), "NULL", "NULL"])
    copy.query(
        f"""INSERT INTO main.messages (id, {", ".join(columns)})
        SELECT id + {copy.union.numbering.base}, {", ".join(columns)} FROM hermes.messages
        WHERE id IN (SELECT id FROM hermes.messages WHERE {owned})
        ON CONFLICT (id) DO UPDATE SET ({ours}) = ({theirs}) WHERE ({ours}) IS NOT ({theirs})""",
        values,
    )


def add_sessions(copy: KeptCopy, hermes: Store, keys: Sequence[str]) -> None:
    """The rows, usage and prompts of sessions that the copy has never had, so that there is nothing to merge."""
    schema = hermes.schema
    for table, owner, never_null in (("sessions", "id", ()), ("session_model_usage", "session_id", USAGE_KEY)):
        if schema.has(table, owner):
            names = copy.columns_for(table, sorted(schema.columns[table] - {*never_null}))
            sources = [*map(quoted, names), *(f"ifnull({schema.column(table, name)}, '')" for name in never_null)]
            owned, values = cells.among(owner, keys)
            target = f"main.{table} ({', '.join(map(quoted, (*names, *never_null)))})"
            copy.query(f"REPLACE INTO {target} SELECT {', '.join(sources)} FROM hermes.{table} WHERE {owned}", values)
    if "system_prompts" in schema.objects and schema.has("sessions", "system_prompt_hash"):
        owned, values = cells.among("id", keys)
        used = f"SELECT system_prompt_hash FROM hermes.sessions WHERE {owned}"
        prompts = f"SELECT hash, prompt FROM hermes.system_prompts WHERE hash IN ({used})"
        copy.query(f"INSERT OR IGNORE INTO main.system_prompts {prompts}", values)
