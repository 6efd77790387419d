"""Reading `messages`."""

import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from hermes_tui.model import cells
from hermes_tui.model.alignment import Likeness
from hermes_tui.model.decode import decode, shown_calls, summary_parts
from hermes_tui.model.records import COMPACTED, LIVE, UNDONE, VANISHED, Row
from hermes_tui.model.replies import Measure
from hermes_tui.model.transcript import Outline, Transcript
from hermes_tui.model.wrappers import RESTATED_REQUEST, STEER_END
from hermes_tui.readers.connections import Stamp
from hermes_tui.readers.database import Cells, Damaged, Database
from hermes_tui.readers.hermes.schema import Schema
from hermes_tui.system.log import tolerating

_COLUMNS = (
    "id timestamp observed _compressed_summary role content tool_calls tool_call_id tool_name reasoning "
    "reasoning_content reasoning_details codex_message_items codex_reasoning_items api_content finish_reason "
    "display_kind display_metadata message_uid absorbed_message_uids"
)
MESSAGE_COLUMNS = frozenset(_COLUMNS.split())
"""Those that we read."""
_PLAIN_TYPES = {str, type(None)}
_BATCH = 500
_BATCH_BYTES = 4_000_000
T = TypeVar("T")


def _row(values: Cells) -> Row:
    row_id, timestamp, observed, is_summary, *texts = values
    role, content, *rest = texts if _PLAIN_TYPES.issuperset(map(type, texts)) else map(cells.text, texts)
    flags = (cells.flag(observed), cells.flag(is_summary))
    return Row._make((row_id, role or "", content, cells.moment(timestamp), *rest, *flags))


def _outline(rows: list[Cells]) -> Outline:
    if not {type(row[1]) for row in rows} <= {str}:
        rows = [(row_id, cells.text(role) or "", state, special) for row_id, role, state, special in rows]
    return [row for row in rows if row[1] != "session_meta"]


def likeness_of(columns: Mapping[str, object]) -> Likeness:
    """For a row that is not in a database."""
    inactive = COMPACTED if columns.get("compacted") == 1 else UNDONE
    return Likeness.of(
        _row(tuple(map(columns.get, _COLUMNS.split()))), inactive if columns.get("active") == 0 else LIVE
    )


class RowSign(NamedTuple):
    """Enough of a row to tell whether another file means the same message by its id."""

    owner: object
    role: object
    timestamp: object
    opening: object

    def could_be(self, other: "RowSign") -> bool:
        """Its text may have been edited, or its time, but hardly both."""
        in_place = (self.owner, self.role) == (other.owner, other.role)
        return in_place and (self.timestamp == other.timestamp or self.opening == other.opening)


class MessageReader(ABC):
    """What is read alike from one file and from the union of two."""

    @abstractmethod
    def ids(self, session_id: str) -> list[int]:
        """In reading order, which in kept history need not be ascending."""

    @abstractmethod
    def outline(self, session_id: str) -> Outline: ...

    @abstractmethod
    def outline_of(self, ids: Sequence[int]) -> Outline: ...

    @abstractmethod
    def rows(self, ids: Sequence[int]) -> dict[int, Row]: ...

    @abstractmethod
    def raw_rows(self, ids: Sequence[int]) -> dict[int, dict[str, object]]:
        """Every column, by name."""

    @abstractmethod
    def sizes(self, ids: Sequence[int]) -> dict[int, int]: ...

    @abstractmethod
    def measures(self, ids: Sequence[int]) -> dict[int, Measure]: ...

    @abstractmethod
    def fingerprints(self, ids: Sequence[int]) -> dict[int, int]: ...

    @abstractmethod
    def uids(self, session_id: str, *, standing: bool = False) -> dict[int, str]:
        """With `standing`, not those of undone rows."""

    @abstractmethod
    def has_called(self, session_id: str, tool: str) -> bool: ...

    @abstractmethod
    def any_between(self, session_ids: Sequence[str], start: float, end: float) -> bool: ...

    def batches(self, items: Sequence[T], ids_of: Callable[[T], Sequence[int]]) -> Iterator[list[T]]:
        """Runs of items whose rows are small enough to be held in memory together."""
        for start in range(0, len(items), _BATCH):
            run = items[start : start + _BATCH]
            sizes = self.sizes([row_id for item in run for row_id in ids_of(item)])
            batch, held = [], 0
            for item in run:
                batch.append(item)
                held += sum(sizes.get(row_id, 0) for row_id in ids_of(item))
                if held > _BATCH_BYTES:
                    yield batch
                    batch, held = [], 0
            if batch:
                yield batch

    def transcript(self, chain: Sequence[str]) -> Transcript:
        parts = [(session_id, self.outline(session_id)) for session_id in chain]
        may_hold_copies = len(parts) > 1 or any(row[2] != LIVE for _id, outline in parts for row in outline)
        uids = {key: uid for part in chain for key, uid in self.uids(part).items()} if may_hold_copies else {}
        return Transcript(parts, self.rows, uids)

    def live_rows(self, session_id: str, last: int | None = None) -> list[Row]:
        """The rows that the model sees; with `last`, only those among the session's last so many."""
        outline = self.outline(session_id) if last is None else self.outline_of(self.ids(session_id)[-last:])
        ids = [row_id for row_id, _role, state, _special in outline if state == LIVE]
        rows = self.rows(ids)
        return [rows[row_id] for row_id in ids if row_id in rows]

    def opening_prompts(self, session_id: str) -> Iterator[Row]:
        """A session's user rows that were not undone, in order and read only as far as they are wanted."""
        ids, start, size = self.ids(session_id), 0, 4
        standing = cache(lambda: set(self.uids(session_id, standing=True).values()))
        while start < len(ids):
            for row_id, role, state, _special in self.outline_of(ids[start : start + size]):
                for row in self.rows([row_id]).values() if role == "user" else ():
                    if state != UNDONE or (row.uid and row.uid in standing()):
                        yield row
            start, size = start + size, min(size * 4, _BATCH)

    def has_several_prompts(self, session_id: str) -> bool:
        """Different ones, since compaction copies the first."""
        seen: set[str] = set()
        for row in self.opening_prompts(session_id):
            if not summary_parts(row) and (message := decode(row)).is_prompt:
                seen.add(message.text)
            if len(seen) > 1:
                return True
        return False

    def raw(self, session_id: str) -> Iterator[dict[str, object]]:
        """Every column of every row of a session, by name."""
        for batch in self.batches(self.ids(session_id), lambda row_id: [row_id]):
            rows = self.raw_rows(batch)
            yield from (rows[row_id] for row_id in batch if row_id in rows)


class Messages(MessageReader):
    def __init__(self, database: Database, schema: Schema) -> None:
        self._database = database
        self._schema = schema
        self._select_rows = f"SELECT {schema.select('messages', _COLUMNS)} FROM messages"
        compacted = schema.column("messages", "compacted", "0")
        live = f"CASE WHEN kept_vanished THEN {VANISHED} ELSE {LIVE} END" if schema.is_kept else LIVE
        state = f"CASE WHEN {schema.live} THEN {live} WHEN {compacted} IS 1 THEN {COMPACTED} ELSE {UNDONE} END"
        # The cast looks past the NUL byte that opens multimodal content.
        start, end = "substr(CAST(content AS BLOB), 1, 160)", "substr(CAST(content AS BLOB), -80)"
        special = [
            f"CASE role WHEN 'tool' THEN instr({end}, CAST('{STEER_END}' AS BLOB))"
            f" ELSE instr({start}, CAST('CONTEXT' AS BLOB))"
            f" OR instr({start}, CAST('{RESTATED_REQUEST}' AS BLOB)) = 1 END"
        ]
        for column, test in (
            ("display_kind", "display_kind IS 'hidden'"),
            ("display_metadata", "instr(display_metadata, 'model_only')"),
            ("_compressed_summary", "_compressed_summary IS 1"),
        ):
            special += [test] if schema.has("messages", column) else []
        is_special = " OR ".join([*special, "0"])
        self._stands = f"({state}) <> {UNDONE}"
        self._outline_columns = f"id, role, {state}, {is_special}"
        self._select_outline = f"SELECT {self._outline_columns} FROM messages"
        self._owners: tuple[Stamp | None, dict[str, list[int]]] = None, {}

    def _of_session(self, columns: str, session_id: str) -> list[Cells]:
        if not self._database.hides_rows:
            return self._database.salvage(columns, "messages", *cells.among("session_id", [session_id]))
        # One walk through the table stands in for the index, for all sessions.
        if self._owners[0] != (stamp := self._database.stamp()):
            owners = defaultdict(list)
            for row_id, owner in self._database.salvage("id, session_id", "messages", "1"):
                owners[cells.key(owner)].append(row_id)
            self._owners = stamp, owners
        return self._database.query_by_rowid(f"SELECT {columns} FROM messages", self._owners[1].get(session_id, []))

    def _index_hides_rows(self, session_id: str, ids: Sequence[int]) -> bool:
        """A damaged index gives fewer rows and no error. Rows next to those it gave, or too few, give it away."""
        known, (owner, values) = set(ids), cells.among("session_id", [session_id])
        beside = {row_id + step for row_id in ids for step in (-1, 1)} - known
        # A row above the highest may be new, so the index is asked again for each, in the same statement.
        indexed = f"SELECT id FROM messages WHERE {owner}"
        hidden = f"{owner} AND id NOT IN ({indexed})"
        counted = f"SELECT {self._schema.column('sessions', 'message_count')} FROM sessions WHERE id = ?"
        with tolerating(Damaged):
            if self._database.query_by_rowid("SELECT 1 FROM messages", [*beside], hidden, values * 2):
                self._database.found_hidden_rows()
            elif any(cells.count(count) > len(ids) for (count,) in self._database.query(counted, [session_id])):
                self._database.check_indexes()
        return self._database.hides_rows

    def outline(self, session_id: str) -> Outline:
        if self._schema.is_kept:
            return self.outline_of(self.ids(session_id))
        hid_rows = self._database.hides_rows
        rows = self._of_session(self._outline_columns, session_id)
        if not hid_rows and self._index_hides_rows(session_id, [row[0] for row in rows]):
            rows = self._of_session(self._outline_columns, session_id)
        return sorted(_outline(rows))

    def outline_of(self, ids: Sequence[int]) -> Outline:
        found = {row[0]: row for row in _outline(self._by_id(self._select_outline, ids))}
        return [found[row_id] for row_id in ids if row_id in found]

    def _by_id(self, select: str, ids: Sequence[int]) -> list[Cells]:
        batches = (ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH))
        return [row for batch in batches for row in self._database.query_by_rowid(select, batch)]

    def rows(self, ids: Sequence[int]) -> dict[int, Row]:
        return {values[0]: _row(values) for values in self._by_id(self._select_rows, ids)}

    def raw_rows(self, ids: Sequence[int]) -> dict[int, dict[str, object]]:
        names, columns = self._schema.every_column("messages")
        rows = self._by_id(f"SELECT {columns} FROM messages", ids)
        return {values[0]: dict(zip(names, values, strict=True)) for values in rows}

    def sizes(self, ids: Sequence[int]) -> dict[int, int]:
        return dict(self._by_id("SELECT id, ifnull(length(CAST(content AS BLOB)), 0) FROM messages", ids))

    def measures(self, ids: Sequence[int]) -> dict[int, Measure]:
        content, calls, reasoning = (
            f"ifnull(length(CAST({self._schema.column('messages', name)} AS BLOB)), 0)"
            for name in ("content", "tool_calls", "reasoning")
        )
        has_image = "substr(CAST(content AS BLOB), 1, 1) IS x'00'"
        columns = f"id, {self._schema.column('messages', 'timestamp')}, {content} + {calls}, {reasoning}, {has_image}"
        rows = self._by_id(f"SELECT {columns} FROM messages", ids)
        return {row_id: Measure(cells.moment(written), *rest) for row_id, written, *rest in rows}

    def likenesses(self, ids: Sequence[int]) -> dict[int, Likeness]:
        found: dict[int, Likeness] = {}
        for batch in self.batches(ids, lambda row_id: [row_id]):
            states = {row_id: state for row_id, _role, state, _special in self._by_id(self._select_outline, batch)}
            found |= {key: Likeness.of(row, states.get(key, LIVE)) for key, row in self.rows(batch).items()}
        return found

    def signs(self, ids: Sequence[int]) -> dict[int, RowSign]:
        timestamp, opening = self._schema.column("messages", "timestamp"), "substr(CAST(content AS BLOB), 1, 200)"
        rows = self._by_id(f"SELECT id, session_id, role, {timestamp}, {opening} FROM messages", ids)
        return {row_id: RowSign(*sign) for row_id, *sign in rows}

    def uids(self, session_id: str, *, standing: bool = False) -> dict[int, str]:
        if not self._schema.has("messages", "message_uid"):
            return {}
        rows = self._of_session(f"id, message_uid, {self._stands if standing else 1}", session_id)
        return {row_id: uid for row_id, uid, meets in rows if meets and uid and isinstance(uid, str)}

    def ids(self, session_id: str) -> list[int]:
        if self._schema.is_kept:
            return [row_id for _place, row_id in sorted(self._of_session("ifnull(kept_place, 0), id", session_id))]
        return sorted(row_id for (row_id,) in self._of_session("id", session_id))

    def has_called(self, session_id: str, tool: str) -> bool:
        mentions = f"id, instr({self._schema.column('messages', 'tool_calls')}, '{tool}')"
        ids = [row_id for row_id, found in self._of_session(mentions, session_id) if found]
        rows = (row for row_id in ids for row in self.rows([row_id]).values())
        return any(part.name == tool for row in rows for call in shown_calls(row.tool_calls) for part in call.parts)

    def any_between(self, session_ids: Sequence[str], start: float, end: float) -> bool:
        condition, values = cells.among("session_id", session_ids)
        timestamp = self._schema.column("messages", "timestamp")
        condition += f" AND {timestamp} >= ? AND {timestamp} < ?"
        try:
            rows = self._database.query(f"SELECT 1 FROM messages WHERE {condition} LIMIT 1", [*values, start, end])
        except Damaged:
            rows = self._database.salvage("1", "messages", condition, [*values, start, end])
        return bool(rows)

    def highest_id(self) -> int:
        return int(self._database.query("SELECT coalesce(max(id), 0) FROM messages")[0][0])

    def has_never_used(self, row_id: int) -> bool:
        """Deleting rows leaves their ids used up; only an older copy of the file does not know them."""
        if "sqlite_sequence" not in self._schema.objects:
            return False
        sql = "SELECT 1 FROM sqlite_sequence WHERE name = 'messages' AND seq < ?"
        try:
            return bool(self._database.query(sql, (row_id,))) and self.highest_id() < row_id
        except Damaged:
            return False

    def last_id_given(self) -> int:
        """Hermes gives out no id up to this one again."""
        sql = "SELECT seq FROM sqlite_sequence WHERE name = 'messages'"
        rows = self._database.query(sql) if "sqlite_sequence" in self._schema.objects else []
        return cells.count(rows[0][0]) if rows else 0

    def owners_above(self, row_id: int) -> set[str]:
        rows = self._database.query("SELECT DISTINCT +session_id FROM messages WHERE id > ?", (row_id,))
        return {cells.key(raw_id) for (raw_id,) in rows}

    def census(self) -> tuple[int, float | None]:
        """The number of rows; and the sum of inactive ids, unless the session digests already cover it."""
        ((rows,),) = self._database.query("SELECT count(*) FROM messages")
        if not self._schema.has("messages", "active") or "idx_messages_session_active" in self._schema.objects:
            return rows, None
        return rows, self._database.query("SELECT total(id) FROM messages WHERE active IS 0")[0][0]

    def fingerprints(self, ids: Sequence[int]) -> dict[int, int]:
        """A checksum for each of these rows that exists, to tell a restored file from the one that was indexed."""
        select = "SELECT id, CAST(session_id AS BLOB), substr(CAST(content AS BLOB), 1, 2000) FROM messages"
        rows = self._database.query_by_rowid(select, ids)
        return {row_id: zlib.crc32((owner or b"") + (content or b"")) for row_id, owner, content in rows}

    def find_input(self, session_id: str, after_id: int, timestamp: float) -> int | None:
        """The user row that was stored with exactly this timestamp."""
        rows = self._database.query(
            "SELECT id FROM messages WHERE session_id = ? AND timestamp = ? AND id > ? AND role = 'user'",
            (session_id, timestamp, after_id),
        )
        return rows[0][0] if rows else None
