"""The tables of a `state.db`: which columns they have, found by looking, and their rows as far as damage allows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tui.errors import Damaged, StoreError
from hermes_tui.model import cells
from hermes_tui.model.columns import SessionRecord, row_of, session_of, state_of
from hermes_tui.model.incoming import IncomingSession, Record
from hermes_tui.model.records import LIVE, MessageTally, Row, Session, latest
from hermes_tui.readers.connections import FileStat
from hermes_tui.readers.database import Cells, Database
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.sqlite import quoted
from hermes_tui.text.i18n import _

OWN_VERSION_TABLE = "hermes_tui_version"
KEPT_VERSION_TABLE = "kept_version"
_INSPECTED = ("sessions", "messages", "session_model_usage")
_REQUIRED = {"sessions": {"id"}, "messages": {"id", "session_id", "role", "content"}}


class Schema(NamedTuple):
    objects: frozenset[str]
    """The names of tables, indexes and triggers."""
    columns: dict[str, frozenset[str]]
    mandatory: dict[str, frozenset[str]]
    """Columns that are NOT NULL and have no default."""

    def has(self, table: str, column: str) -> bool:
        return column in self.columns[table]

    def column(self, table: str, name: str, otherwise: str = "NULL") -> str:
        """Give a column's name, or `otherwise` if the table lacks it."""
        return name if self.has(table, name) else otherwise

    def select(self, table: str, names: str) -> str:
        return ", ".join(self.column(table, name) for name in names.split())

    def every_column(self, table: str, first: str = "id") -> tuple[list[str], str]:
        """Give the names of all columns, and their spelling for a SELECT."""
        names = [first, *sorted(self.columns[table] - {first})]
        return names, ", ".join(map(quoted, names))

    @property
    def is_own(self) -> bool:
        return OWN_VERSION_TABLE in self.objects

    @property
    def is_kept(self) -> bool:
        return KEPT_VERSION_TABLE in self.objects

    @property
    def live(self) -> str:
        """The condition for rows that the model sees. NULL counts as live."""
        return "active IS NOT 0" if self.has("messages", "active") else "1"


def detect(database: Database) -> Schema:
    if database.stamp().size == 0 and database.stamp().wal_size == 0:
        raise StoreError(_("{path} is empty, not a Hermes database.").format(path=database.path))
    objects = frozenset(str(name) for (name,) in database.query("SELECT name FROM sqlite_master"))
    described = {table: database.query(f"PRAGMA table_info({table})") for table in _INSPECTED}
    columns = {table: frozenset(row[1] for row in rows) for table, rows in described.items()}
    if any(not needed <= columns[table] for table, needed in _REQUIRED.items()):
        message = _("{path} is an SQLite file, but not a Hermes database: it lacks Hermes' sessions and messages.")
        raise StoreError(message.format(path=database.path))
    mandatory = {
        table: frozenset(
            name for _at, name, _type, required, default, key in rows if required and default is None and not key
        )
        for table, rows in described.items()
    }
    return Schema(objects, columns, mandatory)


_KEYS_PER_QUERY = 500


class MessageCounts(NamedTuple):
    """What the indexes of `messages` say about one session. Any append, undo or compaction changes it."""

    rows: int = 0
    last_id: int = 0
    inactive_id_sum: int = 0
    last_time: float | None = None


def batches(keys: Iterable[str]) -> Iterator[list[str]]:
    listed = list(keys)
    for start in range(0, len(listed), _KEYS_PER_QUERY):
        yield listed[start : start + _KEYS_PER_QUERY]


class Store:
    """Reads the sessions and messages of a `state.db`, whatever its schema version."""

    def __init__(self, path: Path, *, is_input: bool = False) -> None:
        self.database = Database(path, is_input=is_input)
        self._detected_at = self.database.stamp()
        self._owners: tuple[FileStat | None, dict[str, list[int]]] = None, {}
        try:
            self.schema = detect(self.database)
            self.database.check_indexes_if_damaged()
        except BaseException:
            self.database.close()
            raise

    def refresh(self) -> FileStat:
        """Notice a replaced file, and columns that a newer Hermes has added."""
        stamp = self.database.refresh()
        if stamp != self._detected_at:
            self.schema, self._detected_at = detect(self.database), stamp
        return stamp

    def session_columns(self, keys: Sequence[str] | None) -> dict[str, dict[str, Any]]:
        """Read these sessions' rows, or all. `system_prompt` holds the prompt, wherever Hermes keeps it."""
        names, columns = self.schema.every_column("sessions")
        where = ("1", ()) if keys is None else cells.among("id", keys)
        rows = self.database.salvage(f"rowid, {columns}", "sessions", *where)
        found = {cells.key(row[1], row[0]): dict(zip(names, row[1:], strict=True)) for row in rows}
        hashes = {cells.key(each) for row in found.values() if (each := row.get("system_prompt_hash"))}
        if hashes and "system_prompts" in self.schema.objects:
            wanted = (cells.among("hash", batch) for batch in batches(hashes))
            prompts: dict[object, object] = dict(
                row for each in wanted for row in self.database.salvage("hash, prompt", "system_prompts", *each)
            )
            for row in found.values():
                row["system_prompt"] = prompts.get(row.get("system_prompt_hash")) or row.get("system_prompt")
        return found

    def usage_rows(self, keys: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
        found = defaultdict(list)
        if self.schema.has("session_model_usage", "session_id"):
            names, columns = self.schema.every_column("session_model_usage", "session_id")
            for row in self.database.salvage(columns, "session_model_usage", *cells.among("session_id", keys)):
                found[cells.key(row[0])].append(dict(zip(names, row, strict=True)))
        return found

    def message_counts(self, condition: str = "1", values: Sequence[object] = ()) -> dict[str, MessageCounts]:
        timestamp, active = self.schema.column("messages", "timestamp"), self.schema.column("messages", "active")
        select = f"SELECT session_id, count(*), max(id), total(id * ({active} IS 0)), max({timestamp}) FROM messages"
        try:
            source = f"{select} NOT INDEXED" if self.database.hides_rows else select
            rows = self.database.query(f"{source} WHERE {condition} GROUP BY 1", values)
        except Damaged:
            rows = self._counts_despite_damage(timestamp, condition, values)
        return {
            (key := cells.key(owner)): MessageCounts(
                count, last_id, int(inactive), (type(newest) is float and cells.moment(newest)) or self._last_time(key)
            )
            for owner, count, last_id, inactive, newest in rows
        }

    def _counts_despite_damage(self, timestamp: str, condition: str, values: Sequence[object]) -> list[Cells]:
        with suppress_and_log(Damaged):  # An index may still be sound.
            select = f"SELECT session_id, count(*), max(id), 0, max({timestamp}) FROM messages"
            return self.database.query(f"{select} WHERE {condition} GROUP BY 1", values)
        by_owner: dict[object, Cells] = {}
        for row_id, owner, written in self.database.salvage(
            f"id, session_id, {timestamp}", "messages", condition, values
        ):
            by_owner[owner] = (owner, by_owner.get(owner, (owner, 0))[1] + 1, row_id, 0, written)
        return list(by_owner.values())

    def _last_time(self, session_id: str) -> float | None:
        times = self.database.salvage(
            self.schema.column("messages", "timestamp"), "messages", *cells.among("session_id", [session_id])
        )
        return latest(*(cells.moment(cell) for (cell,) in times))

    def incoming(self, keys: Sequence[str]) -> Iterator[tuple[IncomingSession, MessageCounts]]:
        """Give those of these sessions that have a row or messages, without the messages."""
        columns, usage = self.session_columns(keys), self.usage_rows(keys)
        counts = self.message_counts(*cells.among("session_id", keys))
        for key in (key for key in keys if key in columns or key in counts):
            own = counts.get(key, MessageCounts())
            tally = MessageTally(own.rows, own.last_time)
            yield IncomingSession(key, columns.get(key, {}), usage=usage.get(key, ()), tally=tally), own

    def sessions(self, keys: Iterable[str]) -> dict[str, Session]:
        found = (session for batch in batches(keys) for session, _counts in self.incoming(batch))
        return {each.id: session_of(each.id, SessionRecord(each.columns, each.usage), each.tally) for each in found}

    def records(self, rows: Iterable[Cells]) -> list[Record]:
        """Name the cells of rows that hold every column, and leave out the NULLs."""
        names = self.schema.every_column("messages")[0]
        return [{name: cell for name, cell in zip(names, row, strict=True) if cell is not None} for row in rows]

    def records_by_id(self, ids: Sequence[int]) -> list[Record]:
        select = f"SELECT {self.schema.every_column('messages')[1]} FROM messages"
        return self.records(self.database.query_by_rowid(select, ids))

    def messages(self, keys: Sequence[str], after_id: int | None = None) -> dict[str, list[Record]]:
        """Read these sessions' messages in one statement, so that each is whole even while Hermes rewrites it."""
        database, (condition, values) = self.database, cells.among("session_id", keys)
        if not database.hides_rows:
            later = "" if after_id is None else f" AND id > {after_id}"
            columns = self.schema.every_column("messages")[1]
            records = self.records(database.salvage(columns, "messages", condition + later, values))
            self._check_neighbours({record["id"] for record in records}, condition, values)
        if database.hides_rows:
            records = self.records_by_id([key for session in keys for key in self._ids_by_table().get(session, ())])
        found = defaultdict(list)
        for record in sorted(records, key=lambda record: (record.get("kept_place", 0), record["id"])):
            found[cells.key(record.get("session_id"))].append(record)
        return found

    def _check_neighbours(self, ids: set[int], owner: str, values: Sequence[object]) -> None:
        """Notice a damaged index, which gives fewer rows and no error, by the rows next to those that it gave."""
        beside = {row_id + step for row_id in ids for step in (-1, 1) if abs(row_id) < 2**62} - ids
        # A row above the highest may be new, so the index is asked again in the same statement.
        hidden = f"{owner} AND id NOT IN (SELECT id FROM messages WHERE {owner})"
        if self.database.query_by_rowid("SELECT 1 FROM messages", [*beside], hidden, [*values, *values]):
            self.database.found_hidden_rows()

    def _ids_by_table(self) -> dict[str, list[int]]:
        """List all sessions' message ids by one walk through the table, in place of its damaged index."""
        if self._owners[0] != (stamp := self.database.stamp()):
            owners = defaultdict(list)
            for row_id, owner in self.database.salvage("id, session_id", "messages", "1"):
                owners[cells.key(owner)].append(row_id)
            self._owners = stamp, owners
        return self._owners[1]

    def live_rows(self, session_id: str, last: int | None = None) -> list[Row]:
        """Give the rows that the model sees; with `last`, only those among the session's last so many."""
        condition, values = cells.among("session_id", [session_id])
        sql = f"SELECT id FROM messages WHERE {condition} ORDER BY id DESC LIMIT 1 OFFSET {last}"
        after_id = next((key for (key,) in self.database.query(sql, values)), None) if last else None
        records = self.messages([session_id], after_id)[session_id]
        live = (each for each in records if state_of(each) == LIVE and each.get("role") != "session_meta")
        return [row_of(each["id"], each) for each in live]

    def highest_id(self) -> int:
        return int(self.database.query("SELECT coalesce(max(id), 0) FROM messages")[0][0])

    def last_id_given(self) -> int | None:
        """Give the highest message id that Hermes has ever used in this file. None if the file does not say."""
        with suppress_and_log(Damaged):
            if "sqlite_sequence" in self.schema.objects:
                rows = self.database.query("SELECT seq FROM sqlite_sequence WHERE name = 'messages'")
                return max(cells.count(rows[0][0]) if rows else 0, self.highest_id())
        return None

    def find_input(self, session_id: str, after_id: int, timestamp: float) -> int | None:
        """Find the user row that was stored with exactly this timestamp."""
        rows = self.database.query(
            "SELECT id FROM messages WHERE session_id = ? AND timestamp = ? AND id > ? AND role = 'user'",
            (session_id, timestamp, after_id),
        )
        return rows[0][0] if rows else None

    def close(self) -> None:
        self.database.close()
