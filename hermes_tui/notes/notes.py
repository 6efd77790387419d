"""What the user adds to one database's conversations."""

import json
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from hermes_tui.notes.file import NotesFile

MarkKind = Literal["pin", "archive", "tag", "approval"]
MemoryKind = Literal["draft", "position", "chat", "provider", "session", "offer", "preference"]


class RunRecord(NamedTuple):
    """Written before the input is stored. The row with exactly this timestamp, after `after_id`, is that input."""

    input_id: str
    conversation: str
    session: str
    after_id: int
    timestamp: float
    engine: str = "builtin"
    outcome: str | None = None
    """None while the run lasts, and for good if its process died."""
    reason: str = ""
    reply_id: int = 0
    calls: tuple[Any, ...] = ()
    """The model, side task and usage of each call that the input caused."""


class Notes:
    def __init__(self, file: NotesFile, database: str) -> None:
        self.file = file
        self._database = database

    def marks(self, kind: MarkKind) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        sql = "SELECT conversation, value FROM marks WHERE database = ? AND kind = ? ORDER BY value"
        for conversation, value in self.file.read(sql, (self._database, kind)):
            found.setdefault(conversation, []).append(value)
        return found

    def set_marks(self, kind: MarkKind, marks: Iterable[tuple[str, str, bool]]) -> None:
        """Each mark is (conversation, value, whether it is to be present)."""
        add = "REPLACE INTO marks (database, conversation, kind, value) VALUES (?, ?, ?, ?)"
        remove = "DELETE FROM marks WHERE database = ? AND conversation = ? AND kind = ? AND value = ?"
        self.file.write(
            *((add if present else remove, (self._database, key, kind, value)) for key, value, present in marks)
        )

    def _scope(self, kind: MemoryKind) -> str:
        return "" if kind == "preference" else self._database

    def get(self, kind: MemoryKind, key: str = "") -> Any:
        sql = "SELECT value FROM memory WHERE database = ? AND kind = ? AND key = ?"
        rows = self.file.read(sql, (self._scope(kind), kind, key))
        return json.loads(rows[0][0]) if rows else None

    def put(self, kind: MemoryKind, key: str, value: object) -> None:
        """None forgets. Preferences are shared by all profiles."""
        where = (self._scope(kind), kind, key)
        if value is None:
            self.file.write(("DELETE FROM memory WHERE database = ? AND kind = ? AND key = ?", where))
        else:
            self.file.write(("REPLACE INTO memory VALUES (?, ?, ?, ?)", (*where, json.dumps(value))))

    def save_run(self, run: RunRecord) -> None:
        self.file.write(
            ("REPLACE INTO runs VALUES (?,?,?,?,?,?,?,?,?,?,?)", (self._database, *run[:-1], json.dumps(run.calls)))
        )

    def _run(self, condition: str, *values: object) -> RunRecord | None:
        sql = f"SELECT {', '.join(RunRecord._fields)} FROM runs WHERE database = ? AND {condition}"
        rows = self.file.read(sql, (self._database, *values))
        return RunRecord._make((*rows[0][:-1], tuple(json.loads(rows[0][-1])))) if rows else None

    def run(self, input_id: str) -> RunRecord | None:
        return self._run("input_id = ?", input_id)

    def last_run(self, conversation: str) -> RunRecord | None:
        return self._run("conversation = ? ORDER BY timestamp DESC LIMIT 1", conversation)

    def run_after(self, run: RunRecord) -> RunRecord | None:
        return self._run(
            "conversation = ? AND timestamp > ? ORDER BY timestamp LIMIT 1", run.conversation, run.timestamp
        )
