"""What one pass over a session's lines finds: where its messages lie, its model calls, and its own facts.

It holds no message's text, so a file of any size goes through. The messages are read afterwards, by their places.
"""

import zlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from hermes_tui.model import cells
from hermes_tui.model.incoming import Record
from hermes_tui.readers.jsonl.lines import Line, Source, parsed
from hermes_tui.system.log import handled

ODD_SHAPES = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""What a line raises whose fields are not of the usual types. It costs only that line."""
Place = tuple[int, int, int]
"""A line: the number of its source, its position there, and its checksum."""


class Slot:
    """One message."""

    __slots__ = ("at", "details", "kind", "node", "places", "uid", "undone")

    def __init__(self, uid: str, kind: str, at: float | None, place: Place, node: Any, details: Record | None) -> None:
        self.uid = uid
        self.kind = kind
        self.at = at
        self.places = [place]
        self.node = node
        """Where it stands in the agent's own order, to tell whether it was taken back."""
        self.details = details
        """What its record needs and its lines do not say."""
        self.undone = False


class Call(NamedTuple):
    """One model call. `input` leaves out the cached tokens."""

    at: float | None
    model: str
    input: int
    output: int
    cache_read: int
    cache_write: int
    reasoning: int = 0
    long_cache_write: int = 0
    """The part of the writes that is kept for an hour."""
    cost: float = 0


class Outline:
    """Each agent's subclass knows its lines. It can go on from where it stopped, when its sources have grown."""

    skipped: tuple[bytes, ...] = ()
    """How the lines begin that are not worth parsing."""
    is_ordered = True
    """Whether each source goes on from the one before, so that only the last may grow."""

    def __init__(self, session_id: str) -> None:
        self.id = session_id
        self.slots: list[Slot] = []
        self.calls: dict[str, Call] = {}
        """By a key that a fork's copy of the call has too."""
        self.columns: dict[str, Any] = {}
        self.origin: str | None = None
        """The session that it says it copied its opening from."""
        self.sources: Sequence[Source] = ()
        self._read: list[tuple[str, object, int, float, Place | None]] = []

    def take(self, line: Line, place: Place) -> None:
        raise NotImplementedError

    def begin(self, source: Source) -> None:
        """The lines that follow are this source's."""

    def settle(self) -> None:
        """Work out what depends on all the lines so far."""

    def complete(self, record: Record, source: Source) -> None:
        """Take out of a record what is no history, and add what lies in other files."""

    def add(self, uid: str, kind: str, at: float | None, place: Place, node: Any = None, **details: Any) -> Slot:
        self.slots.append(slot := Slot(uid, kind, at, place, node, details or None))
        return slot

    def extend(self, sources: Sequence[Source]) -> bool:
        """Take in the new lines. False if the earlier ones have changed, and the outline is of no more use."""
        if len(sources) < len(self._read):
            return False
        for number, source in enumerate(sources):
            if number == len(self._read):
                self._read.append((source.name, source.identity, -1, 0, None))
            name, identity, size, modified, last = self._read[number]
            if (name, identity, size, modified) == (source.name, source.identity, source.size, source.modified):
                continue
            is_out_of_turn = self.is_ordered and number < len(self._read) - 1
            if (name, identity) != (source.name, source.identity) or source.size <= size or is_out_of_turn:
                return False
            lines = source.lines(last[1] if last else 0)
            if last and zlib.crc32(next(lines, (0, b""))[1]) != last[2]:
                return False
            self.begin(source)
            last = self._take_all(number, lines) or last
            self._read[number] = name, identity, source.size, source.modified, last
        self.sources = sources
        self.settle()
        return True

    def _take_all(self, number: int, lines: Iterator[tuple[int, bytes]]) -> Place | None:
        position, raw = -1, b""
        for position, raw in lines:
            if self.is_wanted(raw) and (line := parsed(raw)):
                try:
                    self.take(line, (number, position, zlib.crc32(raw)))
                except ODD_SHAPES as error:
                    handled(error)
        return (number, position, zlib.crc32(raw)) if position >= 0 else None

    def is_wanted(self, raw: bytes) -> bool:
        return not raw.startswith(self.skipped)

    @property
    def anchors(self) -> list[str]:
        """The messages with which a copy of it would begin: the first, and each summary."""
        return [slot.uid for at, slot in enumerate(self.slots) if not at or slot.kind == "summary"]


class Tree:
    """Lines that each name their parent. Parallel calls and retries branch too, so only a prompt starts a dead end."""

    def __init__(self) -> None:
        self.parents: dict[str, str | None] = {}
        self.prompts: set[str] = set()
        self.tip: str | None = None

    def mark_undone(self, slots: Sequence[Slot]) -> None:
        attached: set[str | None] = set()
        node = self.tip
        while node not in attached:
            attached.add(node)
            node = self.parents.get(node or "", node)  # At a line that is lost, nothing before it can be judged.
        abandoned = set[str | None]()
        for node, parent in self.parents.items():
            if node not in attached and (parent in abandoned or parent in attached):
                (abandoned if parent in abandoned or node in self.prompts else attached).add(node)
        for slot in slots:
            slot.undone = slot.node in abandoned


def time_of(line: Line) -> float | None:
    stamp = line.get("timestamp")
    if type(stamp) is str:
        from_iso = _from_iso(stamp)
        return from_iso and cells.moment(from_iso)
    return cells.moment(stamp / 1000) if isinstance(stamp, int | float) else None


def _from_iso(stamp: str) -> float | None:
    try:
        return datetime.fromisoformat(stamp).timestamp()
    except (ValueError, OverflowError, OSError) as error:
        handled(error)
        return None
