"""The one transcript builder: every turn of a chain once, in order, without reading more rows than it must."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, zip_longest
from typing import Literal

from hermes_tui.history.copies import MAX_HEAD, MAX_TAIL, CopyFinder, same_message
from hermes_tui.history.decode import decode, decode_summary, is_hidden, summary_parts
from hermes_tui.history.records import LIVE, UNDONE, Message, Row

Outline = Sequence[tuple[int, str, int, int]]
"""A session's rows in order: id, role, state, and whether it may be a summary or hidden."""
LoadRows = Callable[[Sequence[int]], Mapping[int, Row]]
Piece = Literal["whole", "summary", "carried"]
_BATCH = 64
_LOOK_AHEAD = 16


class Entry:
    """One place in a transcript. A row that merges a summary with a real message gives two."""

    __slots__ = ("hidden", "id", "in_context", "original", "piece", "role", "session_id", "state")

    def __init__(self, row_id: int, session_id: str, role: str, state: int, piece: Piece = "whole") -> None:
        self.id = row_id
        self.session_id = session_id
        self.role = role
        self.state = state
        self.piece = piece
        self.hidden = False
        self.in_context = False
        self.original: Entry | None = None

    @property
    def key(self) -> tuple[int, Piece]:
        return self.id, self.piece


def piece_of(row: Row, piece: Piece) -> Row:
    if piece != "carried":
        return row
    parts = summary_parts(row)
    return row._replace(content=parts[1] if parts else "", uid=None, display_kind=None, is_summary=False)


def decode_piece(row: Row, piece: Piece) -> Message:
    return decode_summary(row) if piece == "summary" else decode(piece_of(row, piece))


class Transcript:
    """The order of a chain's messages. Their text is read on demand, so size costs little."""

    def __init__(self, parts: Sequence[tuple[str, Outline]], load: LoadRows) -> None:
        self._load = load
        self.chain = tuple(session_id for session_id, _outline in parts)
        builder = _Builder(load)
        for session_id, outline in parts:
            builder.add_part(session_id, outline, is_tip=session_id == self.chain[-1])
        self.entries: list[Entry] = builder.entries
        self.undone: list[Entry] = builder.undone
        self.boundaries: dict[tuple[int, Piece], float | None] = builder.boundaries
        """The entries that a compression comes just before, and when it happened."""

    def messages(
        self, entries: Sequence[Entry] | None = None, load: LoadRows | None = None
    ) -> Iterator[tuple[Entry, Message]]:
        """Decode entries a batch at a time. One whose row is gone or damaged is skipped."""
        entries = self.entries if entries is None else entries
        for start in range(0, len(entries), _BATCH):
            batch = entries[start : start + _BATCH]
            rows = (load or self._load)([entry.id for entry in batch])
            for entry in batch:
                if row := rows.get(entry.id):
                    yield entry, decode_piece(row, entry.piece)

    def with_undone(self) -> list[Entry]:
        """The entries with undone turns in their places."""
        undone_rows = self._load([entry.id for entry in self.undone])
        # Newer Hermes marks the originals of copied rows as undone; those are no turns of their own.
        moments = {row.timestamp for row in undone_rows.values()}
        first = min(undone_rows, default=0)
        twins: dict[float | None, list[Row]] = {}
        later = [entry.id for entry in self.entries if entry.id > first] if undone_rows else []
        for start in range(0, len(later), _BATCH):
            for row in self._load(later[start : start + _BATCH]).values():
                if row.timestamp in moments:
                    twins.setdefault(row.timestamp, []).append(row)
        truly_undone = [
            entry
            for entry in self.undone
            if (undone := undone_rows.get(entry.id))
            and not any(same_message(undone, twin) for twin in twins.get(undone.timestamp, ()))
        ]
        part_number = {session_id: number for number, session_id in enumerate(self.chain)}
        return sorted([*self.entries, *truly_undone], key=lambda entry: (part_number[entry.session_id], entry.id))


class _Builder:
    def __init__(self, load: LoadRows) -> None:
        self._load = load
        self._rows: dict[int, Row] = {}
        self._neighbours: list[Entry] = []
        self._positions: dict[int, int] = {}
        self._previous: list[Entry] = []
        self._pending_boundary: list[float | None] = []
        self.entries: list[Entry] = []
        self.undone: list[Entry] = []
        self.boundaries: dict[tuple[int, Piece], float | None] = {}

    @property
    def _finder(self) -> CopyFinder[Entry]:
        """Never kept: it refers back to the builder, and that cycle would keep every entry in memory."""
        return CopyFinder(self._row, lambda entry: entry.role)

    def _row(self, entry: Entry) -> Row:
        if entry.id not in self._rows:
            if entry.id not in self._positions:
                self._positions = {each.id: position for position, each in enumerate(self._neighbours)}
            position = self._positions[entry.id]
            self._rows.update(self._load([each.id for each in self._neighbours[position : position + _LOOK_AHEAD]]))
        return piece_of(self._rows.setdefault(entry.id, Row(entry.id, "", None)), entry.piece)

    def add_part(self, session_id: str, outline: Outline, *, is_tip: bool) -> None:
        self._rows = dict(self._load([row_id for row_id, _role, state, special in outline if special and state]))
        entries = list(self._entries_of(session_id, outline))
        self._neighbours = self._previous + entries
        self._positions = {}
        for generation in self._generations(entries):
            self._add_generation(generation, is_tip=is_tip)

    def _entries_of(self, session_id: str, outline: Outline) -> Iterator[Entry]:
        for row_id, role, state, special in outline:
            entry = Entry(row_id, session_id, role, state)
            if state == UNDONE:
                self.undone.append(entry)
                continue
            yield entry
            if special and (row := self._rows.get(row_id)):
                entry.hidden = is_hidden(row)
                if parts := summary_parts(row):
                    entry.piece = "summary"
                    if parts[1] or row.tool_calls:
                        yield Entry(row_id, session_id, role, state, "carried")

    def _generations(self, entries: list[Entry]) -> Iterable[list[Entry]]:
        """Split a session at its in-place compactions. The live rows are always one generation."""
        first_live = next((position for position, entry in enumerate(entries) if entry.state == LIVE), len(entries))
        starts = [0]
        for number, position in enumerate(self._new_summaries(entries[:first_live])):
            opens_child = number == 0 and bool(self._previous) and position <= MAX_HEAD
            if not opens_child:
                following = next((each for each in entries[position + 1 : position + 3] if each.piece == "whole"), None)
                head = self._finder.head_length(entries[starts[-1] : position], entries[position], following)
                starts.append(position - head)
        edges = sorted({*starts, first_live, len(entries)})
        return (entries[start:end] for start, end in pairwise(edges))

    def _new_summaries(self, entries: list[Entry]) -> Iterator[int]:
        """The positions of summaries, but for old ones that were copied into the opening of a later generation."""
        positions = [position for position, entry in enumerate(entries) if entry.piece == "summary"]
        seen = {self._row(entry).content for entry in self._previous if entry.piece == "summary"}
        for position, following in zip_longest(positions, positions[1:]):
            content = self._row(entries[position]).content
            precedes_another = following is not None and following - position <= MAX_HEAD
            if not (content in seen and precedes_another and self._row(entries[following]).content != content):
                yield position
            seen.add(content)

    def _add_generation(self, generation: list[Entry], *, is_tip: bool) -> None:
        if self._previous:
            self._mark_copies(generation)
        else:
            # Some commands rewrite a session to its compressed form, and keep nothing of the generation before.
            summaries = (entry for entry in generation[1:] if entry.piece == "summary" and not entry.hidden)
            self.boundaries.update((entry.key, self._row(entry).timestamp) for entry in summaries)
        for entry in generation:
            shown = entry.original or entry
            if is_tip and entry.state == LIVE:
                shown.in_context = True
            if entry.original is None and not entry.hidden:
                if self._pending_boundary:
                    self.boundaries[entry.key] = self._pending_boundary.pop()
                self.entries.append(entry)
        self._previous = generation

    def _own_summary(self, generation: list[Entry]) -> int | None:
        """Where the summary that made this generation is; an older one may have been copied along."""
        positions = [position for position, entry in enumerate(generation) if entry.piece == "summary"]
        older = [self._row(entry) for entry in self._previous if entry.piece == "summary"]
        for position in positions:
            if position == positions[-1] or not any(same_message(self._row(generation[position]), o) for o in older):
                return position
        return None

    def _mark_copies(self, generation: list[Entry]) -> None:
        previous = self._previous
        summary = self._own_summary(generation)
        head = self._finder.common_start(previous, generation[:summary])
        pairs = list(zip(generation[:head], previous, strict=False))
        if summary is not None and summary > head:
            # Hermes may have altered an opening row, or the generation before may have lost its own.
            pairs += self._finder.tail(previous[head:], generation[head:summary], None)
        moment = self._row(generation[summary or 0]).timestamp
        after = head if summary is None else summary + 1
        pairs += self._finder.tail(previous[head:], generation[after : after + MAX_TAIL], moment)
        for copy, original in pairs:
            copy.original = original.original or original
        self._pending_boundary = [moment]
