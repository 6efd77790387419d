"""The transcripts in OpenClaw's database. Only the tables named here are read: logins lie beside them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hermes_tui.readers.database import Database
from hermes_tui.readers.jsonl.lines import unpacked

_PAGE = 64
_WANTED = {
    "session_windows": ("session_id", "session_key", "previous_session_id", "channel", "transcript_updated_at"),
    "session_nodes": (
        *("session_key", "current_session_id", "label", "display_name", "spawned_by", "fork_source_session_id"),
        *("pinned_at", "archived_at", "entry_json"),
    ),
    "transcript_rewrite_watermarks": ("session_id", "generation"),
    "session_transcript_archives": ("session_id", "reason", "archive_name", "created_at"),
    "session_transcript_cold_archives": ("session_id", "archive_name"),
}


class Transcripts:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._events = f"seq, CAST(event_json AS BLOB), {self._existing('transcript_events', 'event_zstd')}"

    def _existing(self, table: str, *names: str) -> str:
        present = {row[1] for row in self.database.query(f"PRAGMA table_info({table})")}
        return ", ".join(name if name in present else "NULL" for name in names) if present else ""

    def rows(self, table: str) -> list[dict[str, Any]]:
        """A table or a column that this release lacks reads as empty."""
        columns = self._existing(table, *_WANTED[table])
        rows = self.database.query(f"SELECT {columns} FROM {table}") if columns else []
        return [dict(zip(_WANTED[table], row, strict=True)) for row in rows]

    def sizes(self) -> dict[str, int]:
        sql = "SELECT session_id, count(*) + max(seq) FROM transcript_events GROUP BY 1"
        return dict(self.database.query(sql)) if self._existing("transcript_events", "seq") else {}

    def events(self, session_id: str, start: int, limit: int = _PAGE) -> dict[int, bytes]:
        sql = f"SELECT {self._events} FROM transcript_events WHERE session_id = ? AND seq >= ? ORDER BY seq LIMIT ?"
        rows = self.database.query(sql, (session_id, start, limit))
        return {seq: text or unpacked(packed if type(packed) is bytes else b"") for seq, text, packed in rows}

    def archived(self, table: str, session_id: str) -> bytes:
        sql = f"SELECT archive_blob FROM {table} WHERE session_id = ? AND archive_blob NOT NULL ORDER BY rowid DESC"
        blob = next((blob for (blob,) in self.database.query(f"{sql} LIMIT 1", (session_id,))), b"")
        return blob if type(blob) is bytes else b""


class Events:
    """One session's rows, as a `Source`."""

    def __init__(
        self, transcripts: Transcripts, session_id: str, generation: object, size: int, modified: float
    ) -> None:
        self._transcripts = transcripts
        self.name = session_id
        self.identity = generation
        self.size = size
        self.modified = modified

    def lines(self, start: int) -> Iterator[tuple[int, bytes]]:
        while page := self._transcripts.events(self.name, start):
            yield from page.items()
            start = max(page) + 1

    @contextmanager
    def opened(self) -> Iterator[Callable[[int], bytes]]:
        page: dict[int, bytes] = {}

        def line_at(position: int) -> bytes:
            nonlocal page
            page = page if position in page else self._transcripts.events(self.name, position)
            return page.get(position, b"")

        yield line_at
