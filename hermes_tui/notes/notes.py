"""Reading and writing one profile's notes."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

from hermes_tui.config.settings import ProviderSettings
from hermes_tui.errors import UserError
from hermes_tui.model.runs import ConversationFacts, RunRecord
from hermes_tui.model.usage import ModelUsage, Usage
from hermes_tui.notes.file import NotesFile
from hermes_tui.system.log import suppress_and_log

MarkKind = Literal["pin", "archive", "tag", "approval", "seen_in_trash"]
MemoryKind = Literal["draft", "position", "chat", "provider", "session", "offer", "preference", "secrets"]
PathKind = Literal["mirrors", "exports", "backups"]


class Notes:
    def __init__(self, file: NotesFile, database: str) -> None:
        self.file = file
        self._database = database

    def marks(self, kind: MarkKind) -> dict[str, list[str]]:
        """Give the values of one kind of mark, by conversation."""
        found: dict[str, list[str]] = {}
        sql = "SELECT conversation, value FROM marks WHERE database = ? AND kind = ? ORDER BY value"
        for conversation, value in self.file.read(sql, (self._database, kind)):
            found.setdefault(conversation, []).append(value)
        return found

    def set_marks(self, kind: MarkKind, marks: Iterable[tuple[str, str, bool]]) -> None:
        """Add and remove marks. Each is (conversation, value, whether it is to be present)."""
        add = "REPLACE INTO marks (database, conversation, kind, value) VALUES (?, ?, ?, ?)"
        remove = "DELETE FROM marks WHERE database = ? AND conversation = ? AND kind = ? AND value = ?"
        self.file.write(
            *((add if present else remove, (self._database, key, kind, value)) for key, value, present in marks)
        )

    def _scope(self, kind: MemoryKind) -> str:
        return "" if kind in ("preference", "secrets") else self._database

    def get(self, kind: MemoryKind, key: str = "") -> Any:
        sql = "SELECT value FROM memory WHERE database = ? AND kind = ? AND key = ?"
        rows = self.file.read(sql, (self._scope(kind), kind, key))
        return json.loads(rows[0][0]) if rows else None

    def put(self, kind: MemoryKind, key: str, value: object) -> None:
        """Store a value, or delete it with None. Preferences, and what is known of secrets, belong to all profiles."""
        where = (self._scope(kind), kind, key)
        if value is None:
            self.file.write(("DELETE FROM memory WHERE database = ? AND kind = ? AND key = ?", where))
        else:
            value = self.without_scrubbed(value) if kind == "draft" else value  # An open app still has the old text.
            self.file.write(("REPLACE INTO memory VALUES (?, ?, ?, ?)", (*where, json.dumps(value))))

    def without_scrubbed(self, value: Any) -> Any:
        """Mask again what a scrub took out of a draft or a search."""
        if not (stored := self.get("secrets", "scrubbed")):
            return value
        from hermes_tui.secrets.masker import rewrite_record
        from hermes_tui.secrets.removing import places_from, removing_at

        remove = removing_at(each for each in places_from(stored) if not each.holder.session)
        return rewrite_record(value, lambda text, _name: remove(text, ""))

    def paths(self, kind: PathKind) -> list[Path]:
        return [*map(Path, self.get("preference", kind) or ())]

    def remember_path(self, kind: PathKind, path: Path) -> None:
        """Note where a copy of the history went, for a later scrub. Failing to is no reason to stop the copy."""
        if (path := Path(os.path.realpath(path))) not in (known := self.paths(kind)):
            with suppress_and_log(UserError):
                self.put("preference", kind, [*map(str, [*known, path])])

    def facts(self, conversation: str) -> ConversationFacts:
        facts: ConversationFacts | None = self.get("session", conversation)
        return facts or {}

    def add_facts(self, conversation: str, **facts: Unpack[ConversationFacts]) -> None:
        self.put("session", conversation, self.facts(conversation) | facts)

    def chat_session(self, chat: str) -> str | None:
        session: str | None = self.get("chat", chat)
        return session

    def set_chat_session(self, chat: str, session: str | None) -> None:
        self.put("chat", chat, session)

    def approvals(self, conversation: str) -> set[str]:
        return set(self.marks("approval").get(conversation, ()))

    def approve(self, conversation: str, subjects: Iterable[str]) -> None:
        self.set_marks("approval", [(conversation, subject, True) for subject in subjects])

    def provider(self) -> ProviderSettings:
        return ProviderSettings(**self.get("provider") or {})

    def set_provider(self, entered: ProviderSettings) -> None:
        """Remember the endpoint, model and key variable that the user typed in, and nothing else of these settings."""
        values = {"base_url": entered.base_url, "model": entered.model, "key_env": entered.key_env}
        self.put("provider", "", values if any(values.values()) else None)

    def _positions(self) -> dict[str, list[int]]:
        """Give the place where each conversation was left. Each begins with a message's id."""
        rows = self.file.read(
            "SELECT key, value FROM memory WHERE database = ? AND kind = 'position'", [self._database]
        )
        return {key: json.loads(value) for key, value in rows}

    def message_ids(self) -> set[int]:
        replies = self.file.read("SELECT reply_id FROM runs WHERE database = ? AND reply_id", [self._database])
        return {key for key, *_rest in (*replies, *self._positions().values())}

    def renumber(self, ids: Mapping[tuple[str, int], int]) -> None:
        """Follow messages to their new ids, which are given by conversation and old id."""
        if not ids:
            return
        move = "UPDATE memory SET value = ? WHERE database = ? AND kind = 'position' AND key = ?"
        places = ((key, [ids[key, old], *rest]) for key, (old, *rest) in self._positions().items() if (key, old) in ids)
        runs = self.file.read("SELECT input_id, conversation, reply_id FROM runs WHERE database = ?", [self._database])
        follow = "UPDATE runs SET reply_id = ?, after_id = 0 WHERE database = ? AND input_id = ?"
        self.file.write(
            *((move, (json.dumps(place), self._database, key)) for key, place in places),
            *((follow, (ids[key, reply], self._database, run)) for run, key, reply in runs if (key, reply) in ids),
        )

    def forget(self, session_ids: Sequence[str]) -> None:
        """Delete everything about these sessions, and every trace of it in the file."""
        if not self.file.path.exists():
            return
        among, values = "IN (SELECT value FROM json_each(?2))", (self._database, json.dumps(session_ids))
        chat = f"kind = 'chat' AND json_extract(memory.value, '$') {among}"
        self.file.write(
            (f"DELETE FROM marks WHERE database = ?1 AND conversation {among}", values),
            (f"DELETE FROM memory WHERE database = ?1 AND (key {among} OR {chat})", values),
            (f"DELETE FROM runs WHERE database = ?1 AND (conversation {among} OR session {among})", values),
        )
        self.file.rewrite()

    def copy_from(self, database: str, *, without: Sequence[str]) -> None:
        """Copy another profile's notes, but for those about some sessions."""
        copied = {
            "marks": "conversation, kind, value",
            "memory": "kind, key, value",
            "runs": ", ".join(RunRecord._fields),
        }
        sql = "INSERT OR IGNORE INTO {0} (database, {1}) SELECT ?, {1} FROM {0} WHERE database = ?"
        if self.file.path.exists():
            self.file.write(*((sql.format(*each), (self._database, database)) for each in copied.items()))
            self.forget(without)

    def forget_all(self) -> None:
        if self.file.path.exists():
            self.file.write(
                *(
                    (f"DELETE FROM {table} WHERE database = ?", [self._database])
                    for table in ("marks", "memory", "runs")
                )
            )
            self.file.rewrite()

    def rewrite_texts(self, rewrite: Callable[[str], str]) -> None:
        """Change what was typed or said, in the notes of every profile. It may be JSON."""
        texts = (("marks", "value", "1"), ("memory", "value", "kind <> 'secrets'"), ("runs", "reason", "1"))
        changes = [
            (f"UPDATE OR REPLACE {table} SET {column} = ? WHERE {column} = ? AND {condition}", (new, old))
            for table, column, condition in texts
            for (old,) in self.file.read(f"SELECT {column} FROM {table} WHERE {condition}")
            if (new := rewrite(old)) != old
        ]
        if changes:
            self.file.write(*changes)

    def save_run(self, run: RunRecord) -> None:
        cells = {"database": self._database, **run._asdict(), "calls": json.dumps(run.calls)}
        sql = f"REPLACE INTO runs ({', '.join(cells)}) VALUES ({', '.join('?' * len(cells))})"
        self.file.write((sql, [*cells.values()]))

    def _runs(self, condition: str, *values: object) -> Iterator[RunRecord]:
        sql = f"SELECT {', '.join(RunRecord._fields)} FROM runs WHERE database = ? AND {condition}"
        for row in self.file.read(sql, (self._database, *values)):
            cells = dict(zip(RunRecord._fields, row, strict=True))
            calls = [ModelUsage(model, task, Usage(*usage)) for model, task, usage in json.loads(cells.pop("calls"))]
            yield RunRecord(**cells, calls=tuple(calls))

    def _run(self, condition: str, *values: object) -> RunRecord | None:
        return next(self._runs(condition, *values), None)

    def runs_of(self, conversation: str) -> list[RunRecord]:
        return list(self._runs("conversation = ? ORDER BY timestamp", conversation))

    def recorded_calls(self) -> dict[str, int]:
        """Give, for each conversation whose runs have recorded calls, a number that changes with them."""
        sql = "SELECT conversation, sum(length(calls)) FROM runs WHERE database = ? AND calls <> '[]' GROUP BY 1"
        return dict(self.file.read(sql, [self._database]))

    def runs(self, id_start: str) -> Iterator[RunRecord]:
        return self._runs("input_id BETWEEN ? AND ?", id_start, id_start + "\U0010ffff")

    def run(self, input_id: str) -> RunRecord | None:
        return self._run("input_id = ?", input_id)

    def last_run(self, conversation: str) -> RunRecord | None:
        return self._run("conversation = ? ORDER BY timestamp DESC LIMIT 1", conversation)

    def run_after(self, run: RunRecord) -> RunRecord | None:
        return self._run(
            "conversation = ? AND timestamp > ? ORDER BY timestamp LIMIT 1", run.conversation, run.timestamp
        )
