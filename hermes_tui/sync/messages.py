"""Merging a session's messages with those in the archive, and telling an edit from a loss."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Literal, NamedTuple

from hermes_tui.archive.layout import LEFT, LEFT_COPY, SERIES_SIZE, STAYS, TAKEN_BACK, MessageHeader, SessionRow
from hermes_tui.archive.reading import Block, shown_state, transcript_of
from hermes_tui.archive.writing import ArchiveWriter, IdInUse
from hermes_tui.model import cells
from hermes_tui.model.columns import Columns, may_be_special, row_of, state_of
from hermes_tui.model.incoming import Record
from hermes_tui.model.payload import MULTIMODAL_PREFIX
from hermes_tui.model.records import UNDONE, Row
from hermes_tui.sync.sessions import Overlap

if TYPE_CHECKING:
    from hermes_tui.sync.alignment import Alignment, MatchKey, Origin


Trust = Literal["sound", "doubtful", "damaged"]
"""How far the agent's version is believed where it differs from ours: wholly, unless it is poorer, or not at all."""

_TEXTS = ("content", "tool_calls", "reasoning", "reasoning_content")
_MANY_ZEROS = "\0" * 16


def _ends_in_nul(cell: object) -> bool:
    return isinstance(cell, str | bytes) and cell[-1:] in ("\0", b"\0")


def ends_in_zeros(columns: Columns) -> bool:
    """Whether a message has lost its end to a zeroed page, judged with no other version to compare."""
    # The time lies after the text and is lost with it, unless SQLite has taken it from an index.
    zeros = "\0" if columns.get("timestamp") == 0 else _MANY_ZEROS
    return any(type(cell := columns.get(name)) is str and cell.endswith(zeros) for name in _TEXTS)


def is_zeroed(theirs: Columns, ours: Columns) -> bool:
    """Whether a row ends in the NULs of a zeroed page. SQLite does not notice that in the last page of a long row."""

    def lost_its_end(name: str) -> bool:
        new, old = theirs.get(name), ours[name]
        if isinstance(old, float) and name in ("timestamp", "started_at"):
            return bool(old) and new == 0
        return _ends_in_nul(new) and old != "" and not _ends_in_nul(old)

    return any(map(lost_its_end, ours))


def is_poorer(theirs: Columns, ours: Columns) -> bool:
    """Whether a message lacks the pictures or one of the texts that ours has."""
    has_pictures = [(cells.text(each.get("content")) or "").startswith(MULTIMODAL_PREFIX) for each in (theirs, ours)]
    return has_pictures == [False, True] or any(ours.get(name) and not theirs.get(name) for name in _TEXTS)


def text_checksum(columns: Columns) -> int:
    """Sum up a message's texts, so that a version which was not believed is known again. Never zero."""
    return zlib.crc32(repr([*map(columns.get, _TEXTS)]).encode(errors="replace")) or 1


Stored = tuple[MessageHeader, Record | None]
"""A message to store. A record of None stands for the one that is stored under that id."""

NO_ID = -(2**63)


class NewMessage(NamedTuple):
    """A message as it comes in."""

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


class _Totals:
    """What a session's row says of its messages, added up one by one."""

    def __init__(self) -> None:
        self.rows, self.last_time, self.only_here = 0, 0.0, False

    def add(self, header: MessageHeader) -> None:
        self.rows += 1
        if header.time and header.fate <= LEFT and header.time > self.last_time:
            self.last_time = header.time
        if header.fate == LEFT and header.state != UNDONE:
            self.only_here = True


class MessageMerge:
    """Merges one session's messages. After `write`, its fields say what came of it."""

    def __init__(self, writer: ArchiveWriter, row: SessionRow, tail_from: Record | None = None) -> None:
        """With `tail_from`, the blocks before the one that has this message are only counted, and are not held."""
        self._writer = writer
        self._columns_of = writer.records.columns_of
        self._row = row
        self._totals = _Totals()
        self._earlier_replies = self._shared_replies = self._new_replies = 0
        blocks = writer.records.each_block(row.id)
        self._blocks = [*(self._from(header_of(self._columns_of(tail_from)), blocks) if tail_from else blocks)]
        self._earlier_rows = self._totals.rows
        self._places = {each.id: (block, at) for block in self._blocks for at, each in enumerate(block.headers)}
        self.old = [header for block in self._blocks for header in block.headers]
        self.moved: dict[int, int] = {}
        """New ids, by the old."""
        self.edited = False
        """Whether any text changed or went."""
        self.has_zeroed = bool(self._earlier_rows and row.unread)
        """Whether damage has cost a stored message its end."""
        self._has_left = self._has_returned = False

    def _from(self, first: MessageHeader, blocks: Iterator[Block]) -> Iterator[Block]:
        """Give the blocks from the one with this message, or else the last, and count the messages before them."""
        block = next(blocks, None)
        while (
            block
            and not any(_is_same(each, first, "sound") for each in block.headers)
            and (later := next(blocks, None))
        ):
            for header in block.headers:
                self._totals.add(header)
                if header.role == "assistant":
                    self._earlier_replies += 1
                    self._shared_replies += header.fate == STAYS
            block = later
        return chain([block] if block else [], blocks)

    def stored(self, header: MessageHeader) -> Record:
        return self._writer.stored_record(*self._places[header.id])

    def arrivals(self, records: Iterable[Record]) -> Iterator[NewMessage]:
        return (NewMessage(header_of(self._columns_of(record)), record) for record in records)

    def write(self, messages: Iterable[Stored]) -> SessionRow:
        """Store the merged messages, and give the session's row as it should then be."""

        def noted() -> Iterator[Stored]:
            for header, record in messages:
                self._totals.add(header)
                if record is not None or self._row.unread:
                    self.has_zeroed |= ends_in_zeros(self.stored(header) if record is None else record)
                yield header, record

        row = self._row
        changed = self._writer.put_messages(row.id, self._blocks, noted())
        self._writer.records.file.holds_replaced_text |= self.edited
        return row._replace(
            revision=row.revision + changed,
            edits=row.edits + self.edited,
            rows=self._totals.rows,
            last_time=self._totals.last_time or None,
            only_here=self._totals.only_here,
        )

    def overlap(self, last_time: float | None) -> Overlap:
        """Say how the two versions shared their messages. `last_time` is that of the other one."""
        replies = self._earlier_replies + sum(header.role == "assistant" for header in self.old)
        parted = self._has_left or self._has_returned
        return Overlap(replies, self._shared_replies, self._new_replies, parted, last_time, self._has_returned)

    def following(self, records: Iterable[Record], trust: Trust, *, is_tail: bool) -> Iterator[Stored]:
        """Pair the agent's messages with ours. As long as they come in the same order, none is held in memory."""
        old, arrivals, at = self.old, self.arrivals(records), 0
        if is_tail:
            first = next(arrivals, None)
            at = next((at for at, each in enumerate(old) if first and _is_same(each, first.header, trust)), len(old))
            self._shared_replies += sum(each.role == "assistant" and each.fate == STAYS for each in old[:at])
            yield from ((header, None) for header in old[:at])
            arrivals = chain([first] if first else [], arrivals)
        last_paired, rest = None, []
        for new in arrivals:
            if at == len(old):
                yield self._added(new)
            elif _is_same(old[at], new.header, trust):
                yield self._combined(old[at], new, trust)
                at, last_paired = at + 1, new
            else:
                rest = [new, *arrivals]
        if at < len(old) and last_paired:
            yield from self._aligned(old[at - 1 :], [last_paired, *rest], trust, is_anchored=True)
        elif at < len(old):
            yield from self._aligned(old[at:], rest, trust, is_anchored=False)

    def align(
        self, old: Sequence[MessageHeader], new: Sequence[NewMessage], same: Mapping[int, int], origin: "Origin"
    ) -> "Alignment":
        """Pair two versions, by their positions."""
        from hermes_tui.sync.alignment import Aligner, MatchKey  # An ordinary append does without it.

        # A snapshot from before a rewrite has earlier times, and only its words tell that it has what we saw vanish.
        predates = origin == "replaced file" and old and new and (new[0].header.time or 0) < (old[0].time or 0)

        def state(header: MessageHeader) -> int:
            return header.state if predates and header.fate == LEFT else shown_state(header)

        def keys(headers: Iterable[tuple[int, MessageHeader, Record]]) -> "dict[int, MatchKey]":
            rows = ((at, header, row_of(header.id, self._columns_of(record))) for at, header, record in headers)
            return {at: MatchKey.of(row, state(header)) for at, header, row in rows}

        return Aligner(range(len(old)), range(len(new)), same, origin).align(
            lambda places: keys((at, old[at], self.stored(old[at])) for at in places),
            lambda places: keys((at, *new[at]) for at in places),
        )

    def _aligned(
        self, old: Sequence[MessageHeader], new: Sequence[NewMessage], trust: Trust, *, is_anchored: bool
    ) -> Iterator[Stored]:
        """Merge the rest, whose order differs. If it `is_anchored`, both open with a pair that is merged already."""
        same = _same_by_id(old, new, trust, skipped=int(is_anchored)) | ({0: 0} if is_anchored else {})
        copies = self._copies() if trust == "doubtful" else set()
        alignment = self.align(old, new, same, "same file" if trust == "sound" else "replaced file")
        for ours, theirs in alignment.pairs:
            if ours is not None and theirs is not None:
                if not (is_anchored and ours == 0):
                    yield self._combined(old[ours], new[theirs], trust)
            elif theirs is not None:
                yield self._added(new[theirs])
            elif ours is not None:
                fate = TAKEN_BACK if ours in alignment.undone else LEFT_COPY if old[ours].id in copies else LEFT
                yield from self._left(old[ours], trust, fate)

    def _added(self, new: NewMessage) -> Stored:
        return self.arrived(new, new.header.id if new.header.id != NO_ID else self._writer.new_id(imported=False))

    def arrived(self, new: NewMessage, key: int, fate: int = STAYS) -> Stored:
        """Give a message that we lack, to be stored under this id."""
        self._new_replies += new.header.role == "assistant"
        if (key, fate) == (new.header.id, STAYS):
            return new
        return new.header._replace(id=key, fate=fate), new.record

    def _combined(self, old: MessageHeader, new: NewMessage, trust: Trust) -> Stored:
        """Choose between the two versions of one message. It takes the agent's id either way."""
        self._shared_replies += old.role == "assistant"
        self._has_returned |= old.fate != STAYS
        header = new.header._replace(id=old.id) if new.header.id == NO_ID else new.header
        if header.id != old.id:
            self.moved[old.id] = header.id
        stored = self.stored(old)
        our_record = None if header.id == old.id else stored
        if stored == new.record:
            return header, our_record
        theirs, ours = self._columns_of(new.record), self._columns_of(stored)
        is_damaged = trust == "damaged" or is_zeroed(theirs, ours)
        if not is_damaged and new.header.id == old.id:
            has_other_text = theirs.get("content") != ours.get("content")
            if old.role != header.role or (old.time != header.time and has_other_text and not old.poorer):
                raise IdInUse
        checksum = text_checksum(theirs)
        has_lost_its_file = theirs.get("is_preview") and not ours.get("is_preview")
        is_worse = has_lost_its_file or (trust == "doubtful" and is_poorer(theirs, ours))
        if is_damaged or is_worse or old.poorer == checksum:
            state = old.state if is_damaged else header.state
            poorer = 0 if checksum == text_checksum(ours) else checksum
            return old._replace(id=header.id, state=state, fate=STAYS, poorer=poorer), our_record
        self.edited |= row_of(0, theirs) != row_of(0, ours)
        return header, new.record

    def _copies(self) -> set[int]:
        """Find those of our messages that compaction made as copies of earlier ones."""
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
        elif lasting is not None and old.id in self._unkept_ids:
            self.edited = True
        elif old.fate != STAYS:
            yield old, None
        else:
            self._has_left = True
            yield old._replace(fate=fate), None

    @cached_property
    def _unkept_ids(self) -> set[int]:
        return {header.id for header in self.old[max(0, (self._row.lasting or 0) - self._earlier_rows) :]}


def _same_by_id(old: Sequence[MessageHeader], new: Sequence[NewMessage], trust: Trust, skipped: int) -> dict[int, int]:
    """Pair the positions whose ids show them to be one message, but for the first `skipped` of each version."""
    by_id = {each.header.id: at for at, each in enumerate(new) if each.header.id != NO_ID and at >= skipped}
    same = {}
    # An id that is the agent's now comes before one that it gave out in an earlier database.
    for at in sorted(range(skipped, len(old)), key=lambda at: old[at].id >= SERIES_SIZE):
        twin = by_id.get(old[at].id, by_id.get(old[at].id % SERIES_SIZE))
        if twin is not None and _is_same(old[at], new[twin].header, trust):
            same[at] = by_id.pop(new[twin].header.id)
    return same


def _is_same(old: MessageHeader, new: MessageHeader, trust: Trust) -> bool:
    if new.id == NO_ID:
        return old.uid is not None and old.uid == new.uid
    if old.id == new.id:
        return True
    is_from_earlier_database = trust != "sound" and old.id % SERIES_SIZE == new.id
    return is_from_earlier_database and (old.role, old.time) == (new.role, new.time)
