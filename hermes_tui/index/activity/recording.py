"""Turns a chain's messages into rows of the activity table."""

import ntpath
import posixpath
import zlib
from array import array
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from hermes_tui.archive.reading import Records
from hermes_tui.index.activity.table import STORE_ROW
from hermes_tui.index.catalogue import Chain
from hermes_tui.model.activity import KINDS, ActivityEntry, entries_of, steps_of
from hermes_tui.model.records import Message
from hermes_tui.model.transcript import Entry
from hermes_tui.model.turns import pair_calls
from hermes_tui.model.unfinished import LooseEnds
from hermes_tui.text.fold import fold


class Recorded(NamedTuple):
    """How much of a chain the rows cover."""

    entries: int = 0
    outline: int = 0
    """A checksum of those entries' ids."""
    unanswered: bool = False
    open_todos: int = 0


def _outline(entries: Sequence[Entry]) -> int:
    return zlib.crc32(array("q", [entry.id for entry in entries]))


def _resuming_at(entries: Sequence[Entry], known: int) -> int:
    """Find where to go on: at the first new entry, or at the old call that a new result answers."""
    following = next((entry.role for entry in entries[known:] if entry.role in ("assistant", "tool")), None)
    callers = (at for at in reversed(range(known)) if entries[at].role == "assistant")
    return next(callers, known) if following == "tool" else known


def whole_path(path: str, folder: str | None) -> str:
    """Resolve a path in a folder, by the rules of the system that the agent ran on, which need not be this one."""
    rules = ntpath if folder and ntpath.splitdrive(folder)[0] else posixpath
    is_relative = path and folder and not path.startswith(("~", "/")) and not ntpath.splitdrive(path)[0]
    return str(rules.normpath(rules.join(folder, path))) if is_relative and folder else path


class Recorder:
    """Takes a chain's entries from `start` on, in order. Of a chain that has only grown, those are few."""

    def __init__(
        self,
        records: Records,
        execute: Callable[..., object],
        chain: Chain,
        entries: Sequence[Entry],
        before: Recorded,
    ) -> None:
        self._records, self._execute, self._entries = records, execute, entries
        self._chain, self._root = chain.number, chain.root
        self._sessions = cache(lambda: records.sessions(chain.parts))
        self._caller: tuple[int, Entry, Message] | None = None
        self._results: list[Message] = []
        self.start, self._loose_ends = 0, LooseEnds()
        if before.entries and _outline(entries[: before.entries]) == before.outline:
            self.start = _resuming_at(entries, before.entries)
            self._loose_ends = LooseEnds(bool(before.unanswered), before.open_todos)
        self._place = self.start

    def forget_from_start(self) -> None:
        # Until `finish`, a build that is killed must find nothing to go on from.
        self._execute("UPDATE chains SET entries = 0 WHERE number = ?", self._chain)
        self._execute("DELETE FROM activity WHERE chain = ? AND place >= ?", self._chain, self.start)

    def add(self, entry: Entry, message: Message) -> None:
        if entry.role == "tool":
            self._results += [message] if self._caller else []
            return
        if entry.role == "assistant" or entry.piece == "summary":
            self._record_calls()
        if message.calls and entry.role == "assistant":
            self._place = self._entries.index(entry, self._place)
            self._caller = self._place, entry, message
        self._loose_ends = self._loose_ends.after_message(message)

    def finish(self) -> None:
        self._record_calls()
        self._execute(
            "UPDATE chains SET entries = ?, outline = ?, unanswered = ?, open_todos = ? WHERE number = ?",
            *(len(self._entries), _outline(self._entries), *self._loose_ends, self._chain),
        )

    def _subject(self, done: ActivityEntry, session_id: str) -> tuple[str | None, str | None]:
        """Give what `touched:` and `ran:` look in, and its folded form if that differs."""
        if done.kind == "command":
            return fold(done.target), None
        if done.kind not in ("read", "write"):
            return None, None
        path = done.target
        if not path.startswith("/") and (session := self._sessions().get(session_id)):
            path = whole_path(path, session.cwd)
        return path, None if (folded := fold(path)) == path else folded

    def _record_calls(self) -> None:
        if self._caller is None:
            return
        (place, entry, message), results = self._caller, self._results
        self._caller, self._results = None, []
        session = None if entry.session_id == self._root else entry.session_id
        for call, use in enumerate(pair_calls(message.calls, results)):
            steps = steps_of(use)
            for step in steps:
                self._loose_ends = self._loose_ends.after_step(step)
            position = self._records.profile, self._chain, place, call
            stored = message.timestamp, entry.id, entry.piece == "carried", use.result and use.result.id, session
            for number, done in enumerate(each for step in steps for each in entries_of(step)):
                outcome = KINDS.index(done.kind), done.failed, *self._subject(done, entry.session_id)
                self._execute(STORE_ROW, *position, number, *stored, *outcome, use.call and use.call.id)
