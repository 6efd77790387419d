"""Merging a session's messages, as its agent or a backup has them, with those in the archive."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Literal, NamedTuple

from hermes_tui.archive.layout import LEFT, LEFT_COPY, SERIES_SIZE, STAYS, TAKEN_BACK, MessageHeader, SessionRow
from hermes_tui.archive.reading import shown_state, transcript_of
from hermes_tui.archive.writing import IdInUse, Writer
from hermes_tui.model import cells
from hermes_tui.model.columns import Columns, row_of, state_of
from hermes_tui.model.incoming import Record
from hermes_tui.model.markers import may_be_special
from hermes_tui.model.payload import MULTIMODAL_PREFIX
from hermes_tui.model.records import UNDONE, Row

if TYPE_CHECKING:
    from hermes_tui.sync.alignment import Alignment, MatchKey, Origin

Trust = Literal["sound", "doubtful", "damaged"]
"""How far the agent's version is believed where it differs from ours."""
Stored = tuple[MessageHeader, Record | None]
"""A message to store. A record of None stands for the one that is stored under that id."""

NO_ID = -(2**63)
_TEXTS = ("content", "tool_calls", "reasoning", "reasoning_content")


class Arrival(NamedTuple):
    header: MessageHeader
    record: Record


def header_of(columns: Columns) -> MessageHeader:
    get = columns.get
    key, uid, role = get("id"), get("message_uid"), cells.text(get("role")) or ""
    return MessageHeader(
        key if type(key) is int else NO_ID,
        role,
        state_of(columns),
        may_be_special(role, columns),
        cells.moment(get("timestamp")),
        uid if uid and type(uid) is str else None,
    )


def is_zeroed(theirs: Columns, ours: Columns) -> bool:
    """Whether a row ends in the NULs of a zeroed page. SQLite does not notice that in the last page of a long row."""

    def lost_its_end(name: str) -> bool:
        new, old = theirs.get(name), ours[name]
        if isinstance(old, float) and name in ("timestamp", "started_at"):
            return bool(old) and new == 0
        return (
            isinstance(new, str | bytes)
            and new != old
            and new[-1:] in ("\0", b"\0")
            and old != ""
            and not (isinstance(old, str | bytes) and old[-1:] in ("\0", b"\0"))
        )

    return any(map(lost_its_end, ours))


def _is_poorer(theirs: Columns, ours: Columns) -> bool:
    has_pictures = [(cells.text(each.get("content")) or "").startswith(MULTIMODAL_PREFIX) for each in (theirs, ours)]
    return has_pictures == [False, True] or any(ours.get(name) and not theirs.get(name) for name in _TEXTS)


def _text_checksum(columns: Columns) -> int:
    return zlib.crc32(repr([*map(columns.get, _TEXTS)]).encode(errors="replace")) or 1


class MessageMerge:
    """One session's merge. After `write`, its fields say what came of it."""

    def __init__(self, writer: Writer, row: SessionRow) -> None:
        self._writer = writer
        self._columns_of = writer.records.columns_of
        self._row = row
        self._blocks = writer.records.blocks(row.id)
        self._places = {each.id: (block, at) for block in self._blocks for at, each in enumerate(block.headers)}
        self.old = [header for block in self._blocks for header in block.headers]
        self.headers: list[MessageHeader] = []
        self.added = 0
        self.moved: dict[int, int] = {}
        """New ids, by the old."""
        self.edited = False
        """Whether any text changed or went."""
        self.parted = False
        """Whether a message left the agent's version, or came back to it."""
        self.shared_replies = self.new_replies = 0

    def stored(self, header: MessageHeader) -> Record:
        return self._writer.stored_record(*self._places[header.id])

    def arrivals(self, records: Iterable[Record]) -> Iterator[Arrival]:
        return (Arrival(header_of(self._columns_of(record)), record) for record in records)

    def write(self, messages: Iterable[Stored]) -> SessionRow:
        """Store the merged messages, and give the session's row as it should then be."""

        def noted() -> Iterator[Stored]:
            for message in messages:
                self.headers.append(message[0])
                yield message

        row = self._row
        changed = self._writer.put_messages(row.id, self._blocks, noted())
        self._writer.records.file.holds_replaced_text |= self.edited
        return row._replace(
            revision=row.revision + changed,
            edits=row.edits + self.edited,
            rows=len(self.headers),
            last_time=max((each.time for each in self.headers if each.time and each.fate <= LEFT), default=None),
            only_here=any(each.fate == LEFT and each.state != UNDONE for each in self.headers),
        )

    def following(self, records: Iterable[Record], trust: Trust, *, is_tail: bool) -> Iterator[Stored]:
        """Pair the agent's messages with ours. As long as they come in the same order, none is held in memory."""
        old, arrivals, at = self.old, self.arrivals(records), 0
        if is_tail:
            first = next(arrivals, None)
            at = next((at for at, each in enumerate(old) if first and _is_same(each, first.header, trust)), len(old))
            self.shared_replies += sum(each.role == "assistant" and each.fate == STAYS for each in old[:at])
            yield from ((header, None) for header in old[:at])
            arrivals = chain([first] if first else [], arrivals)
        last, rest = None, []
        for new in arrivals:
            if at == len(old):
                yield self.arrived(
                    new, new.header.id if new.header.id != NO_ID else self._writer.new_id(imported=False)
                )
            elif _is_same(old[at], new.header, trust):
                yield self._combined(old[at], new, trust)
                at, last = at + 1, new
            else:
                rest = [new, *arrivals]
        if at < len(old):
            yield from self._aligned(old[at - bool(last) :], [last, *rest] if last else rest, trust, bool(last))

    def align(
        self, old: Sequence[MessageHeader], new: Sequence[Arrival], same: Mapping[int, int], origin: "Origin"
    ) -> "Alignment":
        """Pair two versions, by their positions."""
        from hermes_tui.sync.alignment import Aligner, MatchKey  # An ordinary append does without it.

        def keys(headers: Iterable[tuple[int, MessageHeader, Record]]) -> "dict[int, MatchKey]":
            rows = ((at, header, row_of(header.id, self._columns_of(record))) for at, header, record in headers)
            return {at: MatchKey.of(row, shown_state(header)) for at, header, row in rows}

        return Aligner(range(len(old)), range(len(new)), same, origin).align(
            lambda places: keys((at, old[at], self.stored(old[at])) for at in places),
            lambda places: keys((at, *new[at]) for at in places),
        )

    def _aligned(
        self, old: Sequence[MessageHeader], new: Sequence[Arrival], trust: Trust, done: int
    ) -> Iterator[Stored]:
        """Merge the rest, whose order differs. The first `done` of each version have been merged already."""
        by_id = {each.header.id: at for at, each in enumerate(new) if each.header.id != NO_ID}
        same = {0: 0} if done else {}
        # An id that is the agent's now comes before one that it gave out in an earlier database.
        for at, header in sorted(enumerate(old), key=lambda each: each[1].id >= SERIES_SIZE):
            twin = by_id.get(header.id, by_id.get(header.id % SERIES_SIZE))
            if (
                twin is not None
                and at not in same
                and not (done and twin == 0)
                and _is_same(header, new[twin].header, trust)
            ):
                same[at] = by_id.pop(new[twin].header.id)
        copies = self._copies if trust == "doubtful" else set()
        alignment = self.align(old, new, same, "same file" if trust == "sound" else "replaced file")
        for ours, theirs in alignment.pairs:
            if done and (ours, theirs) == (0, 0):
                continue
            if ours is None:
                key = new[theirs or 0].header.id
                yield self.arrived(new[theirs or 0], key if key != NO_ID else self._writer.new_id(imported=False))
            elif theirs is not None:
                yield self._combined(old[ours], new[theirs], trust)
            else:
                fate = TAKEN_BACK if ours in alignment.undone else LEFT_COPY if old[ours].id in copies else LEFT
                yield from self._left(old[ours], trust, fate)

    def arrived(self, new: Arrival, key: int, fate: int = STAYS) -> Stored:
        self.new_replies += new.header.role == "assistant"
        self.added += 1
        return (
            new.header if (key, fate) == (new.header.id, STAYS) else new.header._replace(id=key, fate=fate)
        ), new.record

    def _combined(self, old: MessageHeader, new: Arrival, trust: Trust) -> Stored:
        self.shared_replies += old.role == "assistant"
        header = new.header._replace(id=old.id) if new.header.id == NO_ID else new.header
        if header.id != old.id:
            self.moved[old.id] = header.id
        self.parted |= old.fate != STAYS
        if (stored := self.stored(old)) == new.record:
            return header, None if header.id == old.id else stored
        theirs, ours = self._columns_of(new.record), self._columns_of(stored)
        zeroed = is_zeroed(theirs, ours)
        if trust != "damaged" and not zeroed and new.header.id == old.id:
            has_other_text = theirs.get("content") != ours.get("content")
            if old.role != header.role or (old.time != header.time and has_other_text and not old.poorer):
                raise IdInUse
        checksum = _text_checksum(theirs)
        if trust == "damaged" or zeroed or old.poorer == checksum or (trust == "doubtful" and _is_poorer(theirs, ours)):
            state = old.state if trust == "damaged" or zeroed else header.state
            poorer = 0 if checksum == _text_checksum(ours) else checksum
            return old._replace(
                id=header.id, state=state, fate=STAYS, poorer=poorer
            ), None if header.id == old.id else stored
        self.edited |= row_of(0, theirs) != row_of(0, ours)
        return header, new.record

    @property
    def _copies(self) -> set[int]:
        """Those of our messages that compaction made as copies of earlier ones."""
        if not any(header.special for header in self.old):
            return set()
        by_id = {header.id: header for header in self.old}

        def load(ids: Sequence[int]) -> dict[int, Row]:
            return {key: row_of(key, self._columns_of(self.stored(by_id[key]))) for key in ids}

        transcript = transcript_of({self._row.id: self.old}, load)
        shown = {entry.id for entry in (*transcript.entries, *transcript.undone)}
        return {header.id for header in self.old if header.id not in shown and header.role != "session_meta"}

    def _left(self, old: MessageHeader, trust: Trust, fate: int) -> Iterator[Stored]:
        """Keep a message that the agent's version lacks, unless it was only held while the agent had it."""
        lasting = self._row.lasting
        if trust == "damaged":
            yield old, None
        elif lasting is not None and old.id in self._passing:
            self.edited = True
        elif old.fate != STAYS:
            yield old, None
        else:
            self.parted = True
            yield old._replace(fate=fate), None

    @cached_property
    def _passing(self) -> set[int]:
        return {header.id for header in self.old[self._row.lasting :]}


def _is_same(old: MessageHeader, new: MessageHeader, trust: Trust) -> bool:
    if new.id == NO_ID:
        return old.uid is not None and old.uid == new.uid
    if old.id == new.id:
        return True
    is_from_earlier_database = trust != "sound" and old.id % SERIES_SIZE == new.id
    return is_from_earlier_database and (old.role, old.time) == (new.role, new.time)
