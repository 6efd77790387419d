"""Reading one profile's sessions and messages from the archive."""

import itertools
import json
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from hermes_tui.archive.blocks import BLOCK_BYTES, BadBlock, decompress, unpack
from hermes_tui.archive.file import ArchiveFile
from hermes_tui.archive.layout import (
    DELETED,
    GONE,
    IN_DOUBT,
    LEFT,
    LEFT_COPY,
    MISSING,
    TAKEN_BACK,
    UNCOPIED,
    MessageHeader,
    ProfileRow,
    SessionRow,
)
from hermes_tui.errors import UserError
from hermes_tui.model import cells
from hermes_tui.model.columns import Columns, SessionRecord, row_of, session_of, state_of
from hermes_tui.model.incoming import ColumnsOf, Record
from hermes_tui.model.lineage import Evidence, Lineage
from hermes_tui.model.records import COMPACTED, LIVE, UNDONE, VANISHED, MessageTally, Row, Session
from hermes_tui.system.log import handled
from hermes_tui.system.sqlite import AMONG
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import valid_unicode

if TYPE_CHECKING:
    from hermes_tui.model.call_log import LoggedCall
    from hermes_tui.model.transcript import LoadRows, Transcript

T = TypeVar("T")

_CACHED_BYTES = 3_000_000
_BATCH, _BATCH_BYTES = 500, 4_000_000
_PICTURE_NAME = r"[0-9a-f]{64}\.[a-z]{3,4}"
_SESSIONS = f"SELECT {', '.join(SessionRow._fields)} FROM sessions WHERE profile = ?"


class Block(NamedTuple):
    number: int
    place: int
    headers: list[MessageHeader]


class SessionVersions(NamedTuple):
    """What a session's `record` holds."""

    ours: SessionRecord = SessionRecord()
    agents: SessionRecord | None = None
    """As the agent last had it, if ours is richer."""
    spent: Sequence[Any] = ()
    """What it had spent at earlier syncs, to tell what two versions that part ways have in common."""


def shown_state(header: MessageHeader) -> int:
    """Give the state in which a message is shown, which also depends on whether it has left the agent's files."""
    if header.fate in (TAKEN_BACK, LEFT_COPY):
        return UNDONE
    return VANISHED if header.fate == LEFT and header.state == LIVE else header.state


class Records:
    """Reads one profile's records. A damaged block reads as empty, and has the archive repaired at the next sync."""

    def __init__(self, file: ArchiveFile, profile: int, columns_of: ColumnsOf) -> None:
        self.file = file
        self.profile = profile
        self.columns_of = columns_of
        self._cache: dict[tuple[int, int], tuple[int, list[Record]]] = {}
        self._caching = threading.Lock()

    def state(self) -> ProfileRow:
        if (row := self.file.profile(self.profile)) is None:
            raise UserError(_("This profile is no longer in {path}. Start again.").format(path=self.file.path))
        return row

    def _unpacked(self, block: bytes, otherwise: Any) -> Any:
        try:
            return unpack(block)
        except BadBlock as error:
            handled(error)
            self.file.mark_damaged()
            return otherwise

    def bytes_of(self, block: bytes) -> bytes:
        """Give a block's bytes to be searched. Its texts stand in them as UTF-8."""
        with self.file.decoding():
            return decompress(block)

    def cursor(self) -> dict[str, Any]:
        rows = self.file.query("SELECT data FROM cursors WHERE profile = ?", (self.profile,))
        return dict(self._unpacked(rows[0][0], {})) if rows else {}

    def session_rows(self, condition: str = "1", *values: object) -> list[SessionRow]:
        return [*map(SessionRow._make, self.file.query(f"{_SESSIONS} AND {condition}", (self.profile, *values)))]

    def session_row(self, session_id: str) -> SessionRow:
        """Give the stored row, or an empty one."""
        return next(iter(self.session_rows("id = ?", session_id)), None) or SessionRow(None, self.profile, session_id)

    def session_ids(self, condition: str, *values: object) -> list[str]:
        sql = f"SELECT id FROM sessions WHERE profile = ? AND {condition}"
        return [key for (key,) in self.file.query(sql, (self.profile, *values))]

    def agent_versions(self, ids: Iterable[str] | None = None) -> dict[str, str | None]:
        """Give the reader's version of each session that its files last had, which an emptied one in the trash is."""
        sql = f"SELECT id, version FROM sessions WHERE (status <= {IN_DOUBT} OR version NOT NULL OR pending)"
        if ids is None:  # The plus sign has SQLite read the table in its own order, which is thrice as fast.
            return dict(self.file.query(f"{sql} AND +profile = ?", (self.profile,)))
        return dict(self.file.query(f"{sql} AND profile = ? AND id {AMONG}", (self.profile, json.dumps([*ids]))))

    def missing_ids(self) -> list[str]:
        """List the sessions whose loss is yet to be judged. The plus sign has SQLite read only a narrow index."""
        sql = f"SELECT id FROM sessions WHERE +profile = ? AND status = {MISSING}"
        return [key for (key,) in self.file.query(sql, (self.profile,))]

    def versions(self, row: SessionRow) -> SessionVersions:
        ours, agents, spent = self._unpacked(row.record, ((), None, ())) if row.record else ((), None, ())
        return SessionVersions(SessionRecord(*ours), agents and SessionRecord(*agents), spent)

    def session(self, row: SessionRow) -> Session:
        """Turn a stored row into a `Session`."""
        return session_of(row.id, self.versions(row).ours, MessageTally(row.rows, row.last_time))._replace(
            kept=bool(row.status >= GONE or row.only_here),
            copied=(row.lasting is None or 0 < row.rows <= row.lasting) and row.pending != UNCOPIED,
            deleted=row.status == DELETED,
            incomplete=bool(row.unread or row.rows < row.rows_before_loss),
            revision=row.revision,
            edits=row.edits,
        )

    def sessions(self, ids: Iterable[str]) -> dict[str, Session]:
        rows = self.session_rows(f"id {AMONG} AND record IS NOT NULL", json.dumps([*map(valid_unicode, ids)]))
        return {row.id: self.session(row) for row in rows}

    def relatives(self, ids: Iterable[str]) -> set[str]:
        """Find these sessions and all that are connected to them through parents and children."""
        known = set(map(valid_unicode, ids))
        frontier = set(known)
        select = "SELECT id, parent FROM sessions WHERE profile = ?1 AND {} IN (SELECT value FROM json_each(?2))"
        sql = f"{select.format('id')} UNION ALL {select.format('parent')}"
        while frontier:
            links = self.file.query(sql, (self.profile, json.dumps([*frontier])))
            frontier = {key for link in links for key in link if key is not None} - known
            known |= frontier
        return known

    def lineage(self, ids: Iterable[str]) -> Lineage:
        with self.file.transaction():
            return Lineage(self.sessions(self.relatives(ids)).values(), Evidence(self.rows_by))

    def system_prompt(self, session_id: str) -> str | None:
        sql = "SELECT data FROM sessions JOIN prompts ON hash = prompt WHERE profile = ? AND id = ?"
        rows = self.file.query(sql, (self.profile, session_id))
        return cells.text(self._unpacked(rows[0][0], None)) if rows else None

    def session_record(self, session_id: str) -> SessionRecord:
        return self.versions(self.session_row(session_id)).ours

    def session_columns(self, session_id: str) -> dict[str, object]:
        columns = self.session_record(session_id).columns or {"id": session_id}
        return {**columns, "system_prompt": self.system_prompt(session_id)}

    def calls(self, session_ids: Iterable[str]) -> "dict[str, list[LoggedCall]]":
        from hermes_tui.model.call_log import LoggedCall

        sql = f"SELECT session, data FROM calls WHERE profile = ? AND session {AMONG}"
        rows = self.file.query(sql, (self.profile, json.dumps([*session_ids])))
        return {key: [LoggedCall(key, *call) for call in self._unpacked(data, ())] for key, data in rows}

    def pictures(self, session_ids: Iterable[str]) -> dict[str, Path]:
        """Give our copy of each picture, by its path in the profile's folder."""
        sql = f"SELECT path, file FROM pictures WHERE profile = ? AND session {AMONG}"
        rows = self.file.query(sql, (self.profile, json.dumps([*session_ids])))
        return {path: self.file.pictures / name for path, name in rows if re.fullmatch(_PICTURE_NAME, name)}

    def blocks(self, session_id: str) -> list[Block]:
        return [*self.each_block(session_id)]

    def each_block(self, session_id: str) -> Iterator[Block]:
        """Go through a session's blocks, unpacking the headers of one at a time."""
        sql = "SELECT number, place, headers FROM blocks WHERE profile = ? AND session = ? ORDER BY place"
        for number, place, headers in self.file.query(sql, (self.profile, session_id)):
            yield Block(number, place, [*map(MessageHeader._make, self._unpacked(headers, ()))])

    def headers(self, session_id: str) -> list[MessageHeader]:
        """Give a session's message headers in reading order, in which the ids need not ascend."""
        return [header for block in self.blocks(session_id) for header in block.headers]

    def _header_cells(self, session_id: str) -> Iterator[Sequence[Any]]:
        """Go through a session's headers as plain cells. A `MessageHeader` of each would double the time."""
        sql = "SELECT headers FROM blocks WHERE profile = ? AND session = ? ORDER BY place"
        rows = self.file.query(sql, (self.profile, session_id))
        return itertools.chain.from_iterable(self._unpacked(headers, ()) for (headers,) in rows)

    def ids(self, session_ids: Sequence[str]) -> list[int]:
        return [header[0] for session_id in session_ids for header in self._header_cells(session_id)]

    def block_checksums(self, session_id: str) -> dict[int, str]:
        """Give the number of each of a session's blocks, with the checksum that ends its records."""
        sql = "SELECT number, hex(substr(records, -4)) FROM blocks WHERE profile = ? AND session = ?"
        return dict(self.file.query(sql, (self.profile, session_id)))

    def block_records(self, number: int) -> list[Record]:
        """Unpack a block. Blocks never change: one that is written anew gets another number."""
        if cached := self._cache.get(key := (number, self.file.rollbacks)):
            return cached[1]
        rows = self.file.query("SELECT records, size FROM blocks WHERE number = ?", (number,))
        records: list[Record] = self._unpacked(rows[0][0], []) if rows else []
        with self._caching:
            while sum(size for size, _records in self._cache.values()) > _CACHED_BYTES:
                del self._cache[next(iter(self._cache))]
            if records:
                self._cache[key] = max(rows[0][1], BLOCK_BYTES), records
        return records

    def _places(self, ids: Iterable[int]) -> dict[int, list[tuple[int, int]]]:
        """Look messages up. Gives, for each block, the ids with their positions there."""
        places = defaultdict(list)
        sql = f"SELECT block, id, position FROM messages WHERE profile = ? AND id {AMONG}"
        for block, key, position in self.file.query(sql, (self.profile, json.dumps([*ids]))):
            places[block].append((key, position))
        return places

    def records(self, ids: Iterable[int]) -> dict[int, Record]:
        found = {}
        with self.file.transaction():
            for block, places in self._places(ids).items():
                records = self.block_records(block)
                found.update({key: records[position] for key, position in places if position < len(records)})
        return found

    def rows(self, ids: Sequence[int]) -> dict[int, Row]:
        columns_of = self.columns_of
        return {key: row_of(key, columns_of(record)) for key, record in self.records(ids).items()}

    def owners(self, ids: Iterable[int]) -> dict[int, str]:
        """Give the session of each of these messages."""
        sql = f"SELECT id, session FROM messages m JOIN blocks ON number = block WHERE m.profile = ? AND id {AMONG}"
        return dict(self.file.query(sql, (self.profile, json.dumps([*ids]))))

    def batches(self, items: Sequence[T], ids_of: Callable[[T], Sequence[int]]) -> Iterator[list[T]]:
        """Split items into runs whose rows are small enough to be held in memory together."""
        sql = f"SELECT id, block, size FROM messages m JOIN blocks ON number = block WHERE m.profile = ? AND id {AMONG}"
        for start in range(0, len(items), _BATCH):
            run = items[start : start + _BATCH]
            rows = self.file.query(sql, (self.profile, json.dumps([key for item in run for key in ids_of(item)])))
            blocks = {key: (block, size) for key, block, size in rows}
            batch: list[T] = []
            held: dict[int, int] = {}
            for item in run:
                batch.append(item)
                held.update(blocks[key] for key in ids_of(item) if key in blocks)
                if sum(held.values()) > _BATCH_BYTES:
                    yield batch
                    batch, held = [], {}
            if batch:
                yield batch

    def messages(
        self, session_id: str, wanted: Callable[[MessageHeader], bool]
    ) -> Iterator[tuple[MessageHeader, Record]]:
        """Go through a session in order, unpacking only the blocks that hold a wanted message."""
        sql = "SELECT number, place, headers FROM blocks WHERE profile = ? AND session = ? AND place > ? ORDER BY place"
        place = -1
        while True:
            with self.file.transaction():
                if not (rows := self.file.query(f"{sql} LIMIT 1", (self.profile, session_id, place))):
                    return
                number, place, packed = rows[0]
                headers = [*map(MessageHeader._make, self._unpacked(packed, ()))]
                records = self.block_records(number) if any(map(wanted, headers)) else ()
            yield from (each for each in zip(headers, records, strict=False) if wanted(each[0]))

    def message_columns(self, session_id: str) -> Iterator[dict[str, object]]:
        """Give every column of every message of a session, under the id and in the state that it has here."""
        blank = dict.fromkeys(self.cursor().get("message_columns", ()))
        for header, record in self.messages(session_id, lambda _header: True):
            yield {**blank, **self.exported(session_id, header, record)}

    def exported(self, session_id: str, header: MessageHeader, record: Record) -> Columns:
        """Give a message's columns under the id and in the state that it has here."""
        columns = {"session_id": session_id, **self.columns_of(record), "id": header.id}
        state = UNDONE if header.fate in (TAKEN_BACK, LEFT_COPY) else header.state
        if state != state_of(columns):
            columns |= {"active": int(state == LIVE), "compacted": int(state == COMPACTED)}
        return columns

    def rows_by(self, session_id: str, role: str) -> Iterator[Row]:
        """Give a session's rows of one role that were not undone, reading only as far as they are wanted."""
        standing = cache(lambda: {each.uid for each in self.headers(session_id) if shown_state(each) != UNDONE})

        def wanted(header: MessageHeader) -> bool:
            # Compaction flags the rows that it copies as undone.
            return header.role == role and (
                shown_state(header) != UNDONE or bool(header.uid and header.uid in standing())
            )

        return (row_of(header.id, self.columns_of(record)) for header, record in self.messages(session_id, wanted))

    def live_rows(self, session_id: str) -> list[Row]:
        """Give the rows that the model sees."""
        live = self.messages(session_id, lambda header: shown_state(header) == LIVE and header.role != "session_meta")
        return [row_of(header.id, self.columns_of(record)) for header, record in live]

    def transcript(self, chain: Sequence[str]) -> "Transcript":
        """Put a chain's messages in order. Their text is read when it is asked for, as it is then."""
        with self.file.transaction():
            return transcript_of({session_id: self._header_cells(session_id) for session_id in chain}, self.rows)

    @contextmanager
    def whole_transcript(self, chain: Sequence[str]) -> Iterator["Transcript"]:
        """Lend a transcript that will be read from end to end. It stays in one state, so no id is looked up."""
        with self.file.transaction():
            blocks = {session_id: self.blocks(session_id) for session_id in chain}
            every_block = [block for own in blocks.values() for block in own]
            places = {each.id: (block.number, at) for block in every_block for at, each in enumerate(block.headers)}

            def load(ids: Sequence[int]) -> dict[int, Row]:
                rows = {}
                for key in ids:
                    number, position = places[key]
                    if records := self.block_records(number):
                        rows[key] = row_of(key, self.columns_of(records[position]))
                return rows

            headers = {key: [each for block in own for each in block.headers] for key, own in blocks.items()}
            yield transcript_of(headers, load)

    def any_between(self, session_ids: Sequence[str], start: float, end: float) -> bool:
        times = (header.time for session_id in session_ids for header in self.headers(session_id))
        return any(time is not None and start <= time < end for time in times)


def transcript_of(parts: Mapping[str, Iterable[Sequence[Any]]], load: "LoadRows") -> "Transcript":
    """Build a transcript from the message headers of a chain's sessions."""
    from hermes_tui.model.transcript import Transcript  # A list does without it.

    outlines: dict[str, list[tuple[int, str, int, int]]] = {}
    uids: dict[int, str] = {}
    may_hold_copies = len(parts) > 1
    for session_id, headers in parts.items():
        outline = outlines[session_id] = []
        for header in headers:
            key, role, state, special, _time, uid, fate, _poorer = header
            if uid:
                uids[key] = uid
            if role != "session_meta" and fate != LEFT_COPY:
                state = shown_state(MessageHeader._make(header)) if fate else state
                may_hold_copies = may_hold_copies or state != LIVE
                outline.append((key, role, state, special))
    return Transcript([*outlines.items()], load, uids if may_hold_copies else {})
