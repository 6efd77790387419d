"""Writing the kept file: one process at a time, in transactions that each leave whole sessions."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from hermes_tui.errors import UserError
from hermes_tui.model import cells
from hermes_tui.model.incoming import Columns
from hermes_tui.readers.database import Busy, Cells, Damaged, explain, quoted
from hermes_tui.readers.hermes.kept_layout import MIGRATIONS, OWN_PREFIX, KeptState
from hermes_tui.readers.hermes.locks import ProcessLock
from hermes_tui.readers.hermes.messages import MESSAGE_COLUMNS
from hermes_tui.readers.hermes.migrations import migrate
from hermes_tui.readers.hermes.schema import KEPT_VERSION_TABLE
from hermes_tui.readers.hermes.sessions import SESSION_COLUMNS
from hermes_tui.readers.hermes.store import Store
from hermes_tui.readers.hermes.union import Union, kept_damage
from hermes_tui.system.folders import cannot_write, kept_file, make_private_file
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import valid_unicode

PATIENCE_SECONDS = 600.0
_CHECKPOINT_ABOVE_BYTES = 32_000_000
# Columns are never dropped, so a file with made-up names must not be able to use up SQLite's 2,000.
_MOST_COLUMNS = 250
_READ_BY_US = SESSION_COLUMNS | MESSAGE_COLUMNS | {"system_prompt"}
_LONGEST_NAME = 64
_RESERVED = {"rowid", "oid", "_rowid_"}
_PRAGMAS = (
    "synchronous = NORMAL",
    "secure_delete = ON",
    "wal_autocheckpoint = 0",
    "temp_store = MEMORY",
    "cache_size = -16000",
)


def storable(value: object) -> object:
    if isinstance(value, str):
        return value.raw if isinstance(value, cells.BrokenText) else valid_unicode(value)
    return float(value) if isinstance(value, int) and not -(2**63) <= value < 2**63 else value


class KeptCopy:
    """The kept file, open for writing. `union` and `kept` read what has been committed."""

    def __init__(self, union: Union, kept: Store, connection: sqlite3.Connection) -> None:
        self.union = union
        self.kept = kept
        self.connection = connection
        self.state: KeptState = union.state
        self._columns: dict[str, dict[str, str]] = {}
        self._altered = False

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Cells]:
        return self.connection.execute(sql, [*map(storable, values)]).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        # Not IMMEDIATE, which would lock an attached database too.
        self.connection.execute("BEGIN")
        try:
            yield
            self.connection.execute("COMMIT")
        except BaseException:
            self.connection.rollback()
            self._columns.clear()
            raise
        if self._altered:
            self._altered = False
            self.union.refresh()
        if self.kept.database.stamp().wal_size > _CHECKPOINT_ABOVE_BYTES:
            self.checkpoint()

    def checkpoint(self) -> None:
        """Safe from SQLite's WAL-reset bug, since no other connection writes. It also rids the WAL of old text."""
        self.query("PRAGMA main.wal_checkpoint(TRUNCATE)")

    def set_state(self, **values: object) -> None:
        self.query(f"UPDATE kept_state SET {', '.join(f'{name} = ?' for name in values)}", [*values.values()])

    def columns_for(self, table: str, names: Iterable[str]) -> list[str]:
        """Those of the names that the table has, after adding what it lacked."""
        if table not in self._columns:
            self._columns[table] = {
                name.lower(): name for _at, name, *_rest in self.query(f"PRAGMA main.table_info({table})")
            }
        present, usable = self._columns[table], []
        for name in names:
            folded = name.lower()
            if (
                folded not in present
                and _can_be_a_column(folded)
                and (len(present) < _MOST_COLUMNS or self._is_hermes(table, name))
            ):
                self.query(f"ALTER TABLE main.{table} ADD COLUMN {quoted(name)}")
                present[folded], self._altered = name, True
            usable += [name] if present.get(folded) == name else []
        return usable

    def _is_hermes(self, table: str, name: str) -> bool:
        hermes = self.union.hermes
        return name in _READ_BY_US or bool(hermes and hermes.schema.has(table, name))

    def put(self, table: str, row: Columns) -> None:
        """Add the row, or replace the one with its key."""
        names = self.columns_for(table, (name for name, value in row.items() if value is not None))
        sql = f"REPLACE INTO main.{table} ({', '.join(map(quoted, names))}) VALUES ({', '.join('?' * len(names))})"
        self.query(sql, [row[name] for name in names])

    def note_change(self, session_id: str, digest: int | None = None) -> None:
        """`digest` is that of the session in Hermes, if the copy now holds all of it."""
        self.query("REPLACE INTO kept_sessions VALUES (?, ?, ?)", (session_id, time.time_ns(), digest))

    def drop_unused_prompts(self) -> None:
        used = "SELECT system_prompt_hash FROM main.sessions WHERE system_prompt_hash IS NOT NULL"
        self.query(f"DELETE FROM main.system_prompts WHERE hash NOT IN ({used})")


def _can_be_a_column(name: str) -> bool:
    is_ours = name in _RESERVED or name.startswith(OWN_PREFIX)
    return 0 < len(name) <= _LONGEST_NAME and name.isascii() and name.isprintable() and not is_ours


def _create(path: Path) -> None:
    """Under another name, so that a kept file is never there without its tables."""
    unfinished = path.with_suffix(".new")
    for leftover in (f"{name}{suffix}" for name in (path, unfinished) for suffix in ("-wal", "-shm", "-journal")):
        Path(leftover).unlink(missing_ok=True)
    unfinished.unlink(missing_ok=True)
    with closing(sqlite3.connect(make_private_file(unfinished), isolation_level=None)) as connection:
        migrate(connection, KEPT_VERSION_TABLE, MIGRATIONS, path)
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    os.replace(unfinished, path)


@contextmanager
def _connected(database: Path, path: Path) -> Iterator[KeptCopy]:
    if not path.exists():
        _create(path)
    with closing(Union(database)) as union:
        if union.kept is None:
            raise UserError(union.kept_problem)
        with union.kept.database.pool.writer() as connection:
            connection.text_factory = cells.lenient_text
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            migrate(connection, KEPT_VERSION_TABLE, MIGRATIONS, path)
            copy = KeptCopy(union, union.kept, connection)
            yield copy
            copy.checkpoint()


@contextmanager
def writing_copy(database: Path, patience: float = PATIENCE_SECONDS) -> Iterator[KeptCopy]:
    """The copy of this Hermes database, made if there is none."""
    path = kept_file(database)
    lock = ProcessLock(path.with_name("lock"))
    try:
        deadline = time.monotonic() + patience
        while not lock.acquire(min(patience, 0.5)):  # In steps, so that Ctrl+C is heard.
            if time.monotonic() > deadline:
                raise Busy(_("{path} is locked by another program.").format(path=path))
        with _connected(database, path) as copy:
            yield copy
    except sqlite3.Error as error:
        explained = explain(error, path)
        raise (UserError(kept_damage(path)) if isinstance(explained, Damaged) else explained) from error
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        lock.release()
