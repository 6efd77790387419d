"""What one pass over a session's lines finds: where its messages lie, its model calls, and its own facts.

An outline holds no message's text: the messages are read afterwards, by their places. That of a large session lies in a
file and is saved in the cache, so that memory stays small and the next process parses only the new lines.
"""

import hashlib
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgpack

from hermes_tui import __version__
from hermes_tui.model import cells
from hermes_tui.model.incoming import Record
from hermes_tui.readers.jsonl.lines import ODD_SHAPES, Line, Source, parsed, storable
from hermes_tui.readers.jsonl.spending import Call, Totals, add_call
from hermes_tui.system.folders import make_private_file
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.system.sqlite import sqlite_uri

T = TypeVar("T")

_ROWS_AT_ONCE = 1000


def _encoder() -> Callable[[object], Any]:
    return msgpack.Packer(default=list, unicode_errors="surrogatepass").pack  # type: ignore[no-any-return]


def _decoded(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogatepass")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


class Table(Generic[T]):
    """A dictionary in the order of insertion. A value that is changed must be set again."""

    def __init__(self, name: str, make: Callable[[Any], T]) -> None:
        """`make` turns a stored value, in which tuples have become lists, back into its type."""
        self.name = name
        self.database: sqlite3.Connection | None = None
        self._make = make
        self._recent: dict[str, T] = {}

    def __setitem__(self, key: str, value: T) -> None:
        self._recent[key] = value

    def get(self, key: str) -> T | None:
        if key in self._recent or not self.database:
            return self._recent.get(key)
        sql = f"SELECT value FROM {self.name} WHERE key = ?"
        row = self.database.execute(sql, (key.encode(errors="surrogatepass"),)).fetchone()
        return self._make(_decoded(row[0])) if row else None

    def values(self, start: int = 0) -> Iterator[T]:
        """Go through the values, leaving out the first `start`."""
        if not self.database:
            return iter([*islice(self._recent.values(), start, None)])
        self.flush(self.database)
        return self._stored(self.database, start)

    def _stored(self, database: sqlite3.Connection, start: int) -> Iterator[T]:
        sql = f"SELECT value FROM {self.name} WHERE rowid > ? ORDER BY rowid LIMIT {_ROWS_AT_ONCE}"
        while rows := database.execute(sql, (start,)).fetchall():
            yield from (self._make(_decoded(value)) for (value,) in rows)
            start += len(rows)

    def flush(self, database: sqlite3.Connection) -> None:
        """Move what is in memory to the database."""
        sql = f"INSERT INTO {self.name} VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2"
        encoded = _encoder()
        rows = ((key.encode(errors="surrogatepass"), encoded(value)) for key, value in self._recent.items())
        database.execute(f"CREATE TABLE IF NOT EXISTS {self.name} (key UNIQUE, value)")
        database.executemany(sql, rows)  # The transaction stays open, which makes each later look-up cheaper.
        self.database, self._recent = database, {}


class TableFile(sqlite3.Connection):
    """The temporary file of some tables. Each process works on a copy of its own, so nothing has to be locked."""

    def __init__(self) -> None:
        super().__init__("", check_same_thread=False)
        self.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000; CREATE TABLE state (value)")

    def __del__(self) -> None:
        self.close()

    def save(self, stem: Path, state: object) -> None:
        """Store a copy with this state, under a name that ends in its checksum. Earlier copies go."""
        with self:
            self.execute("REPLACE INTO state (rowid, value) VALUES (1, ?)", (_encoder()(state),))
        with suppress_and_log(OSError, sqlite3.Error):
            remove_saved(stem)
            with closing(sqlite3.connect(path := make_private_file(stem.with_suffix(f".{os.getpid()}")))) as copy:
                copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                self.backup(copy)
            os.replace(path, stem.with_suffix(f".{_digest(path)}"))

    def load(self, stem: Path) -> Any:
        """Take in a sound saved copy, and give its state. None if there is none."""
        with suppress_and_log(OSError, sqlite3.Error):
            for path in stem.parent.glob(f"{stem.name}.*"):
                if path.suffix[1:] == _digest(path):
                    with closing(sqlite3.connect(f"{sqlite_uri(path)}?immutable=1", uri=True)) as copy:
                        copy.backup(self)
                    return _decoded(self.execute("SELECT value FROM state").fetchall()[0][0])
        return None


def remove_saved(stem: Path) -> None:
    with suppress_and_log(OSError):
        for path in stem.parent.glob(f"{stem.name}.*"):
            path.unlink()


LARGE_BYTES = 4_000_000
"""The tables move to their file each time that so much has been read."""
RECENT = 50
"""So many of the last messages may still gain lines. A change to an earlier one has the whole session read again."""
Place = Sequence[int]
"""A line: the number of its source, its position there, and its checksum."""


class Slot(NamedTuple):
    """One message."""

    uid: str
    kind: str
    at: float | None
    places: Sequence[Place]
    details: Record | None
    """What its record needs and its lines do not say."""
    number: int
    turn: int
    ordinal: int
    """Its place in the agent's own order, if that has one."""
    calls_before: int
    checksum: int
    """Of the messages' lines up to its first."""


class Counted(NamedTuple):
    key: str
    """A fork's copy of the call has the same."""
    number: int
    messages_before: int
    call: Call


class Outline:
    """Each agent's subclass knows its lines. Its attributes are saved, so they are plain values that hold no words."""

    is_ordered = True
    """Whether each source goes on from the one before, so that only the last may grow."""

    def __init__(self, session_id: str) -> None:
        self.id = session_id
        self.sources: Sequence[Source] = ()
        self.facts: dict[str, Any] = {}
        """What `describe` has made of the noted lines. They are not saved, but read again."""
        self.file: TableFile | None = None
        self.slots = Table("slots", Slot._make)
        self.calls = Table("calls", lambda values: Counted._make((*values[:3], Call._make(values[3]))))
        self.nodes = Table("nodes", int)
        """The turn of each line that has an id."""
        self.slot_count = self.call_count = self.late_changes = 0
        self.totals: Totals = {}
        self.anchors: list[str] = []
        """The messages with which a copy of it would begin: the first, and each summary."""
        self.first_time: float | None = None
        self.last_time: float | None = None
        self.origin: str | None = None
        """The session that it says it copied its opening from."""
        self.turn = 0
        self.tip: str | None = None
        self.undone: set[int] = set()
        self._earlier_turns = [-1]
        """The turn before each. The first stands for the session's start."""
        self._noted: dict[str, Place] = {}
        self._read: list[list[Any]] = []
        """Of each source: a checksum of its name and identity, its size and time, and its last line."""
        self._checksum = self._unflushed = 0

    def is_wanted(self, raw: bytes) -> bool:
        """Tell by a line's beginning whether it is worth parsing."""
        return True

    def begin(self, source: Source) -> None:
        """Get ready for the lines of this source."""

    def take(self, line: Line, place: Place) -> None:
        raise NotImplementedError

    def describe(self, line: Line) -> dict[str, Any]:
        """Give the facts in a line that was noted."""
        raise NotImplementedError

    def columns(self) -> dict[str, Any]:
        return self.facts

    def complete(self, record: Record, source: Source) -> None:
        """Take out of a record what is no history, and add what lies in other files."""

    def note(self, subject: str, line: Line, place: Place) -> None:
        """Take a line that tells of the session itself. It replaces any earlier one on that subject."""
        self.facts |= self.describe(line)
        self._noted[subject] = place

    def add(self, uid: str, kind: str, at: float | None, place: Place, ordinal: int = 0, **details: Any) -> str:
        """Add a message to the current turn, and give its id back."""
        self._checksum = zlib.crc32(place[2].to_bytes(4), self._checksum)
        counts = self.slot_count, self.turn, ordinal, self.call_count, self._checksum
        self.slots[uid] = Slot(uid, kind, at, (place,), details or None, *counts)
        if kind == "summary" or not self.slot_count:
            self.anchors.append(uid)
        if at:
            self.first_time, self.last_time = self.first_time or at, max(at, self.last_time or 0)
        self.slot_count += 1
        return uid

    def attach(self, uid: str, place: Place) -> None:
        """Add a further line to a message."""
        if slot := self.slots.get(uid):
            self._checksum = zlib.crc32(place[2].to_bytes(4), self._checksum)
            self.slots[uid] = slot._replace(places=(*slot.places, place))
            self.late_changes += self.slot_count - slot.number >= RECENT

    def count(self, key: str, call: Call) -> None:
        """Add a model call, or replace the one with this key."""
        if known := self.calls.get(key):
            add_call(self.totals, known.call, -1)
            self.calls[key] = known._replace(call=call)
            self.late_changes += self.slot_count - known.messages_before >= RECENT
        else:
            self.calls[key] = Counted(key, self.call_count, self.slot_count, call)
            self.call_count += 1
        add_call(self.totals, call)

    def follow(self, node: str, parent: str | None) -> None:
        """Put a line into the turn of its parent. If that is lost, nothing before it can be judged."""
        turn = self.nodes.get(parent) if parent else 0
        if turn is None and (turn := self.nodes.get(f"lost {parent}")) is None:
            turn = self.nodes[f"lost {parent}"] = len(self._earlier_turns)
            self._earlier_turns.append(-1)
        self.turn = self.nodes[node] = turn

    def begin_turn(self, prompt: str) -> None:
        """Let a line start a turn. Parallel calls and retries branch too, so only a prompt can start a dead end."""
        self._earlier_turns.append(self.turn)
        self.turn = self.nodes[prompt] = len(self._earlier_turns) - 1

    def find_undone(self) -> None:
        """Find the turns that were taken back: those that branch off the way to the tip."""
        standing, turn = set[int](), self.nodes.get(self.tip) if self.tip else 0
        while turn is not None and turn >= 0:
            standing.add(turn)
            turn = self._earlier_turns[turn]
        undone = set[int]()
        for turn, earlier in enumerate(self._earlier_turns):
            if turn not in standing and (earlier in standing or earlier in undone):
                undone.add(turn)
        self.undone = undone

    def extend(self, sources: Sequence[Source], saved_as: Path) -> bool:
        """Take in the new lines. False if the earlier ones have changed, and the outline is of no more use."""
        if len(sources) < len(self._read):
            return False
        self.sources, has_grown = sources, False
        for number, source in enumerate(sources):
            identity = zlib.crc32(ascii((source.name, source.identity)).encode())
            if number == len(self._read):
                self._read.append([identity, -1, 0, None])
            *before, last = self._read[number]
            if before == (now := [identity, source.size, source.modified]):
                continue
            is_out_of_turn = self.is_ordered and number < len(self._read) - 1
            if identity != before[0] or source.size <= before[1] or is_out_of_turn:
                return False
            lines = source.lines(last[1] if last else 0)
            if last and zlib.crc32(next(lines, (0, b""))[1]) != last[2]:
                return False
            self.begin(source)
            self._read[number], has_grown = [*now, self._take_all(number, lines) or last], True
        if has_grown:
            self.find_undone()
        if has_grown and self.file:
            self._flush().save(saved_as, [__version__, self._state()])
        return True

    def _take_all(self, number: int, lines: Iterator[tuple[int, bytes]]) -> Place | None:
        position, raw = -1, b""
        for position, raw in lines:
            if self.is_wanted(raw) and (line := parsed(raw)):
                try:
                    self.take(line, (number, position, zlib.crc32(raw)))
                except ODD_SHAPES as error:
                    handled(error)
            self._unflushed += len(raw)
            if self._unflushed > LARGE_BYTES:
                self._flush()
        return (number, position, zlib.crc32(raw)) if position >= 0 else None

    def _flush(self) -> TableFile:
        self.file, self._unflushed = self.file or TableFile(), 0
        for each in vars(self).values():
            if isinstance(each, Table):
                each.flush(self.file)
        return self.file

    def _state(self) -> dict[str, Any]:
        unsaved = "id", "sources", "facts", "file"
        return {name: each for name, each in vars(self).items() if name not in unsaved and not isinstance(each, Table)}

    def restore(self, sources: Sequence[Source], saved_as: Path) -> bool:
        """Go on from what an earlier process saved. False if there is nothing, or it no longer fits the sources."""
        self.file = TableFile()
        version, state = self.file.load(saved_as) or (None, {})
        if version != __version__ or state.keys() != self._state().keys():
            return False
        for name, value in state.items():
            setattr(self, name, set(value) if isinstance(getattr(self, name), set) else value)
        self._flush()
        self.sources = sources
        with suppress_and_log(OSError, IndexError), self._opened() as line_at:
            for place in self._noted.values():
                self.facts |= self.describe(line_at(place))
            return self.extend(sources, saved_as)
        return False

    @contextmanager
    def _opened(self) -> Iterator[Callable[[Place], Line]]:
        """Lend a way to read lines by their places. It raises OSError for one that has changed."""
        sources, opened = self.sources, dict[int, Callable[[int], bytes]]()

        def line_at(place: Place) -> Line:
            number, position, checksum = place
            if number not in opened:
                opened[number] = stack.enter_context(sources[number].opened())
            if zlib.crc32(raw := opened[number](position)) != checksum:
                raise FileNotFoundError
            return storable(raw)

        with ExitStack() as stack:
            yield line_at

    def records(self, slots: Iterator[Slot]) -> Iterator[Record]:
        """Read these messages from the sources."""
        with self._opened() as line_at:
            for slot in slots:
                record = {"uid": slot.uid, "kind": slot.kind, "at": slot.at, "lines": [*map(line_at, slot.places)]}
                record |= slot.details or {}
                self.complete(record, self.sources[slot.places[0][0]])
                yield record | {"undone": True} if slot.turn in self.undone else record


def time_of(line: Line) -> float | None:
    stamp = line.get("timestamp")
    if type(stamp) is not str:
        return cells.moment(stamp / 1000) if isinstance(stamp, int | float) else None
    try:
        return cells.moment(datetime.fromisoformat(stamp).timestamp())
    except (ValueError, OverflowError, OSError) as error:
        handled(error)
        return None
