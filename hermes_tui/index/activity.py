"""Records where each of the agent's calls is and how it ended, and queries that. Their text is in the archive."""

import json
import ntpath
import posixpath
import zlib
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from operator import add
from typing import Any, NamedTuple

from hermes_tui.archive.reading import Records
from hermes_tui.index.catalogue import Catalogue, Chain, Condition
from hermes_tui.model.activity import KINDS, ActivityEntry, ActivityKind, LooseEnds, entries_of, steps_of, without_cd
from hermes_tui.model.records import Message, latest
from hermes_tui.model.transcript import Entry, pair_calls
from hermes_tui.query.language import Filter
from hermes_tui.system.sqlite import AMONG
from hermes_tui.text.fold import fold

STORE_ROW = f"INSERT INTO activity VALUES ({', '.join('?' * 15)})"
FAILED, _ANY = Condition("failed"), Condition()
_NAMED = Condition("subject > ''")
_FEW_CONVERSATIONS = 300
_CALLS_FOR_COMPLETION = 2000
_NEWEST_FIRST = "ORDER BY time DESC, chain DESC, place DESC, call DESC, a.number DESC"


class IndexedCall(NamedTuple):
    """Where one entry of activity is stored."""

    time: float | None
    conversation: str
    root: str
    session_id: str
    message_id: int
    is_carried: bool
    call: int
    number: int
    result_id: int | None
    subject: str | None
    """A file's whole path, or a command folded."""
    call_id: str | None


class FileActivity(NamedTuple):
    path: str
    changes: int
    reads: int
    failures: int
    conversations: int
    time: float | None

    def plus(self, other: "FileActivity") -> "FileActivity":
        counts = map(add, self[1:-1], other[1:-1])
        return FileActivity._make((self.path, *counts, latest(self.time, other.time)))


class ActivityTotals(NamedTuple):
    files_changed: int = 0
    commands: int = 0
    failed_commands: int = 0
    failures: int = 0


def of_kinds(*kinds: ActivityKind) -> Condition:
    return Condition(f"kind IN ({', '.join(str(KINDS.index(kind)) for kind in kinds)})")


FILES, COMMANDS = of_kinds("read", "write"), of_kinds("command")
CHANGES = of_kinds("write") & Condition("failed IS 0")


def subject_filter(wanted: Filter) -> Condition:
    """Make the condition for `touched:`, `changed:` or `ran:`, before any negation."""
    holds_any = Condition(" OR ".join(["instr(coalesce(folded, subject), ?)"] * len(wanted.values)), wanted.values)
    return {"ran": COMMANDS, "touched": FILES, "changed": CHANGES}[wanted.key] & holds_any


def at_path(path: str) -> Condition:
    return FILES & Condition("subject = ?", (path,))


def between(start: float, end: float) -> Condition:
    return Condition("time >= ? AND time < ?", (start, end))


def in_messages(ids: Collection[int]) -> Condition:
    return Condition(f"message_id {AMONG}", (json.dumps([*ids]),))


class ActivityTable:
    """The calls that meet `where` in some of a profile's conversations, or with None in all."""

    def __init__(self, catalogue: Catalogue, conversations: Collection[str] | None, where: Condition = _ANY) -> None:
        self._file, self._where = catalogue.file, where
        self._chains = Condition(f"profile = {catalogue.profile}")
        self._rows = Condition(f"a.profile = {catalogue.profile}")
        if conversations is not None:
            self._chains &= Condition(f"conversation {AMONG}", (json.dumps([*conversations]),))
            chosen = Condition(f"chain IN (SELECT number FROM chains WHERE {self._chains.sql})", self._chains.values)
            # The plus sign keeps SQLite to the order of time, where going chain by chain would sort everything.
            is_few = len(conversations) < _FEW_CONVERSATIONS
            self._rows = chosen if is_few else self._rows & chosen._replace(sql=f"+{chosen.sql}")

    def _select(self, columns: str, where: Condition = _ANY, rest: str = "") -> list[Any]:
        where &= self._where & self._rows
        source = "activity a CROSS JOIN chains c ON c.number = chain"
        return self._file.query(f"SELECT {columns} FROM {source} WHERE {where.sql} {rest}", where.values)

    def newest(self, limit: int | None = None) -> list[IndexedCall]:
        columns = """time, conversation, root, coalesce(session, root), message_id, carried, call, a.number, result_id,
            subject, call_id"""
        return [*map(IndexedCall._make, self._select(columns, rest=f"{_NEWEST_FIRST} LIMIT {limit or -1}"))]

    def passing(self, wanted: Filter) -> set[str]:
        """Find the conversations that pass `touched:`, `ran:` or one state of activity, before any negation."""
        if wanted.key == "is" and wanted.values == ("unfinished",):
            return set(self.loose_ends())
        where = FAILED if wanted.key == "is" else subject_filter(wanted)
        both = self._chains & Condition(f"number IN (SELECT chain FROM activity WHERE {where.sql})", where.values)
        return {key for (key,) in self._file.query(f"SELECT conversation FROM chains WHERE {both.sql}", both.values)}

    def files(self) -> list[FileActivity]:
        counts = f"sum({CHANGES.sql}), sum({of_kinds('read').sql} AND failed IS 0), sum(failed IS 1)"
        columns = f"subject, {counts}, count(DISTINCT conversation), max(time)"
        return [*map(FileActivity._make, self._select(columns, FILES & _NAMED, "GROUP BY 1"))]

    def totals(self) -> ActivityTotals:
        changed = f"count(DISTINCT CASE WHEN {CHANGES.sql} THEN subject END)"
        (row,) = self._select(f"{changed}, total({COMMANDS.sql}), total({COMMANDS.sql} AND failed), total(failed)")
        return ActivityTotals._make(map(int, row))

    def loose_ends(self) -> dict[str, LooseEnds]:
        """Find the unfinished conversations. A sub-agent that gave up leaves nothing for the user to finish."""
        where = self._chains & Condition("root = conversation AND (unanswered OR open_todos)")
        rows = self._file.query(f"SELECT root, unanswered, open_todos FROM chains WHERE {where.sql}", where.values)
        return {key: LooseEnds(bool(unanswered), open_todos) for key, unanswered, open_todos in rows}

    def completions(self) -> dict[str, list[str]]:
        """List the names of the files and programs of late, the commonest first."""

        def of_late(where: Condition) -> Iterator[str]:
            rest = f"ORDER BY time DESC LIMIT {_CALLS_FOR_COMPLETION}"
            return (text for (text,) in self._select("subject", where & _NAMED, rest))

        files = Counter(ntpath.basename(path) for path in of_late(FILES))
        programs = Counter(word for command in of_late(COMMANDS) for word in without_cd(command).split(maxsplit=1)[:1])
        return {
            key: [name for name, _n in names.most_common() if name]
            for key, names in (("touched", files), ("changed", files), ("ran", programs))
        }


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
