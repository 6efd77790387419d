"""The one transcript builder: every turn of a chain once, in order, without reading more rows than it must."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise, zip_longest
from typing import Generic, Literal, NamedTuple, TypeVar

from hermes_tui.model.decode import (
    decode,
    decode_summary,
    is_hidden,
    steer_in,
    summary_parts,
    text_and_images,
    tool_calls,
    was_queued,
)
from hermes_tui.model.records import COMPACTED, LIVE, UNDONE, Message, Row, ToolCall
from hermes_tui.model.wrappers import RESTATED_REQUEST, without_memory

MAX_HEAD = 40
MAX_TAIL = 2000
# Copies with new timestamps are written in one burst with their summary.
_BURST_SECONDS = 5
_NEAR_SECONDS = 60

T = TypeVar("T")


def _essence(row: Row) -> object:
    # Compression may shorten tool output and arguments, so call ids stand in for them.
    if row.role == "tool":
        return row.tool_call_id or row.content
    calls = [(call.name, call.id or call.arguments) for call in tool_calls(row.tool_calls)]
    return without_memory(text_and_images(row.content)[0]), calls


def same_message(one: Row, other: Row) -> bool:
    if one.uid and one.uid == other.uid:
        return True
    return one.role == other.role and _essence(one) == _essence(other)


class CopyFinder(Generic[T]):
    """Pairs the rows that compression copied with their originals. Rows are fetched only where they are compared.

    A new generation opens with some of the first messages, the summary, and some of the last. Older Hermes gives the
    copies new timestamps, so they are matched by content, and only there: people do repeat themselves.
    """

    def __init__(self, row_of: Callable[[T], Row], role_of: Callable[[T], str]) -> None:
        self._row = row_of
        self._role = role_of

    def _same(self, one: T, other: T) -> bool:
        return self._role(one) == self._role(other) and same_message(self._row(one), self._row(other))

    def _written_with(self, copy: T, original: T, moment: float | None, seconds: float) -> bool:
        written = self._row(copy).timestamp
        if written is None or moment is None:
            return True
        return written == self._row(original).timestamp or abs(written - moment) <= seconds

    def common_start(self, previous: Sequence[T], opening: Sequence[T]) -> int:
        """Count the items at the start of `opening` that repeat the start of `previous`."""
        count, limit = 0, min(len(previous), len(opening))
        while count < limit and self._same(previous[count], opening[count]):
            count += 1
        return count

    def head_length(self, rows: Sequence[T], summary: T, following: T | None) -> int:
        """Count the items at the end of `rows`, just before a summary, that repeat its start."""
        moment = self._row(summary).timestamp
        counts = range(min(MAX_HEAD, len(rows) // 2), 0, -1)
        matching = [count for count in counts if self.common_start(rows[:count], rows[-count:]) == count]
        for count in matching:
            if self._in_one_burst([*rows[-count:], summary], rows):
                return count
        # Where the times give away the copies after the summary, they would give away these too.
        after = self._row(following).timestamp if following is not None else None
        times_tell = moment is not None and after is not None and after - moment <= _BURST_SECONDS
        return matching[0] if matching and not times_tell else 0

    def _in_one_burst(self, copies: Sequence[T], originals: Sequence[T]) -> bool:
        return all(
            self._written_with(copy, original, self._row(following).timestamp, _BURST_SECONDS)
            for copy, following, original in zip(copies, copies[1:], originals, strict=False)
        )

    def tail(self, previous: Sequence[T], opening: Sequence[T], moment: float | None) -> list[tuple[T, T]]:
        """Pair the items after a summary, which was written at `moment`, with their originals."""
        previous = previous[-MAX_TAIL:]
        longest: list[tuple[T, T]] = []
        for count in range(min(len(previous), len(opening)), 0, -1):
            if self._same(previous[-count], opening[0]) and self.common_start(previous[-count:], opening) == count:
                pairs = list(zip(opening, previous[-count:], strict=False))
                if all(self._written_with(*pair, moment, _BURST_SECONDS) for pair in pairs):
                    return pairs
                longest = longest or pairs
        return longest or self._scattered(previous, opening, moment)

    def _scattered(self, previous: Sequence[T], opening: Sequence[T], moment: float | None) -> list[tuple[T, T]]:
        """Pair copies that are in order, but not the very end of the generation before."""
        pairs: list[tuple[T, T]] = []
        remaining = iter(previous)
        for item in opening:
            matches = (old for old in remaining if self._same(old, item))
            original = next((old for old in matches if self._written_with(item, old, moment, _NEAR_SECONDS)), None)
            if original is None:
                # A prompt that goes on to new tool calls was compressed in mid-turn: it exists only here.
                if pairs and self._role(pairs[-1][0]) == "user" and self._row(item).tool_calls:
                    pairs.pop()
                break
            pairs.append((item, original))
        return pairs


Outline = Sequence[tuple[int, str, int, int]]
"""A session's rows in order: id, role, state, and whether it may be a summary, hidden, or more than one message."""
LoadRows = Callable[[Sequence[int]], Mapping[int, Row]]
RowPart = Literal["whole", "summary", "carried"]
_BATCH = 64
_LOOK_AHEAD = 16
_PROMPTS_LOOKED_BACK = 50


class Entry:
    """One place in a transcript. A row that carries a real message along with a summary or a result gives two."""

    __slots__ = ("hidden", "id", "in_context", "original", "piece", "role", "session_id", "state")

    def __init__(self, row_id: int, session_id: str, role: str, state: int, piece: RowPart = "whole") -> None:
        self.id = row_id
        self.session_id = session_id
        self.role = role
        self.state = state
        self.piece = piece
        self.hidden = False
        self.in_context = False
        self.original: Entry | None = None

    @property
    def key(self) -> tuple[int, RowPart]:
        return self.id, self.piece


def piece_of(row: Row, piece: RowPart) -> Row:
    if piece != "carried":
        return row
    if row.role == "tool":
        return Row(row.id, "user", steer_in(row), row.timestamp, display_kind="steer")
    parts = summary_parts(row)
    carried = parts[1] if parts else ""
    role = "user" if carried.startswith(RESTATED_REQUEST) else row.role
    return row._replace(role=role, content=carried, uid=None, display_kind=None, is_summary=False)


def decode_piece(row: Row, piece: RowPart) -> Message:
    return decode_summary(row) if piece == "summary" else decode(piece_of(row, piece))


class Transcript:
    """The order of a chain's messages. Their text is read on demand, so size costs little."""

    def __init__(self, parts: Sequence[tuple[str, Outline]], load: LoadRows, uids: Mapping[int, str]) -> None:
        """`uids` gives rows' identities by id, where Hermes stores them: a copy has its original's."""
        self._load = load
        self.chain = tuple(session_id for session_id, _outline in parts)
        builder = _Builder(load, uids, _copied_forward(parts, uids, load))
        for session_id, outline in parts:
            builder.add_part(session_id, outline, is_tip=session_id == self.chain[-1])
        self.entries: list[Entry] = builder.entries
        self.undone: list[Entry] = builder.undone
        rows = (row for _session_id, outline in parts for row in outline) if self.undone else ()
        self._places = {row_id: place for place, (row_id, *_rest) in enumerate(rows)}
        self.boundaries: dict[tuple[int, RowPart], float | None] = builder.boundaries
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
        """List the entries with the undone turns in their places."""
        undone_rows = self._load([entry.id for entry in self.undone])
        # Without uids, the originals of copied rows look undone too; those are no turns of their own.
        moments = {row.timestamp for row in undone_rows.values()}
        first = min(map(self._places.__getitem__, undone_rows), default=0)
        twins: dict[float | None, list[Row]] = {}
        later = [entry.id for entry in self.entries if self._places[entry.id] > first] if undone_rows else []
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
        return sorted([*self.entries, *truly_undone], key=lambda entry: self._places.get(entry.id, 0))


def _copied_forward(parts: Sequence[tuple[str, Outline]], uids: Mapping[int, str], load: LoadRows) -> set[int]:
    """Find the rows that are flagged as undone only because compaction copied them. The copy may lack their text."""
    rows = [row for _session_id, outline in parts for row in outline] if uids else []
    standing = {uids[row_id] for row_id, _role, state, _special in rows if state != UNDONE and row_id in uids}
    found = {row_id: role for row_id, role, state, _special in rows if state == UNDONE and uids.get(row_id) in standing}
    # A queued prompt is stored again when its turn comes, and belongs there.
    prompts = load([row_id for row_id, role in found.items() if role == "user"])
    return found.keys() - {row.id for row in prompts.values() if was_queued(row)}


class _Builder:
    def __init__(self, load: LoadRows, uids: Mapping[int, str], copied_forward: set[int]) -> None:
        self._load = load
        self._uids = uids
        self._copied_forward = copied_forward
        self._first_by_uid: dict[str, Entry] = {}
        self._undone_uids: set[str] = set()
        self._steered: set[int] = set()
        self._steers: list[tuple[Entry, Entry]] = []
        self._restating: set[Entry] = set()
        self._rows: dict[int, Row] = {}
        self._neighbours: list[Entry] = []
        self._positions: dict[int, int] = {}
        self._previous: list[Entry] = []
        self._pending_boundary: list[float | None] = []
        self.entries: list[Entry] = []
        self.undone: list[Entry] = []
        self.boundaries: dict[tuple[int, RowPart], float | None] = {}

    @property
    def _finder(self) -> CopyFinder[Entry]:
        """Make a `CopyFinder`. A stored one would form a cycle with the builder, and keep every entry in memory."""
        return CopyFinder(self._row, lambda entry: entry.role)

    def _row(self, entry: Entry) -> Row:
        if entry.id not in self._rows:
            if entry.id not in self._positions:
                self._positions = {each.id: position for position, each in enumerate(self._neighbours)}
            position = self._positions[entry.id]
            self._rows.update(self._load([each.id for each in self._neighbours[position : position + _LOOK_AHEAD]]))
        return piece_of(self._rows.setdefault(entry.id, Row(entry.id, "", None)), entry.piece)

    def add_part(self, session_id: str, outline: Outline, *, is_tip: bool) -> None:
        if revived := self._copied_forward:
            outline = [(key, role, COMPACTED if key in revived else state, odd) for key, role, state, odd in outline]
        self._rows = dict(self._load([row_id for row_id, _role, state, special in outline if special and state]))
        entries = list(self._entries_of(session_id, outline))
        self._neighbours = self._previous + entries
        self._positions = {}
        for generation in self._generations(entries):
            self._add_generation(generation, is_tip=is_tip)

    def _entries_of(self, session_id: str, outline: Outline) -> Iterator[Entry]:
        for row_id, role, state, special in outline:
            entry = Entry(row_id, session_id, role, state)
            uid = self._uids.get(row_id)
            if state == UNDONE:
                self.undone += [] if uid in self._undone_uids else [entry]
                self._undone_uids.update([uid] if uid else [])
                continue
            if uid and (first := self._first_by_uid.setdefault(uid, entry)) is not entry:
                entry.original = first
            yield entry
            if special and (row := self._rows.get(row_id)):
                yield from self._also_in(entry, row)

    def _also_in(self, entry: Entry, row: Row) -> Iterator[Entry]:
        """Look closer at a row that the outline marks, and yield the message that a summary carries."""
        entry.hidden = is_hidden(row)
        if row.role == "tool":
            self._steered.update([row.id] if steer_in(row) else [])
        elif parts := summary_parts(row):
            entry.piece = "summary"
            if (parts[1] or row.tool_calls) and entry.original is None:
                carried = Entry(row.id, entry.session_id, entry.role, entry.state, "carried")
                if parts[1].startswith(RESTATED_REQUEST):
                    carried.role = "user"
                    self._restating.add(carried)
                yield carried
        elif row.role == "user" and (row.content or "").startswith(RESTATED_REQUEST):
            self._restating.add(entry)

    def _request_behind(self, restating: Entry) -> Entry | None:
        """Find the prompt that Hermes repeated after a summary, to keep the model at it."""
        row = self._row(restating)
        words = decode(row).words
        prompts = (entry for entry in reversed(self.entries) if entry.role == "user" and entry.piece != "summary")
        for entry in islice(prompts, _PROMPTS_LOOKED_BACK):
            if (uid := self._uids.get(entry.id)) and uid in (row.absorbed_uids or ""):
                return entry
            if any(decode_piece(each, entry.piece).words == words for each in self._load([entry.id]).values()):
                return entry
        return None

    def _generations(self, entries: list[Entry]) -> Iterable[list[Entry]]:
        """Split a session at its in-place compactions. The live rows are always one generation."""
        # Rows that a rollback took away can lie among compacted ones.
        first_live = next((at + 1 for at in reversed(range(len(entries))) if entries[at].state < LIVE), 0)
        first_live = next((at for at, entry in enumerate(entries[:first_live]) if entry.state == LIVE), first_live)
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
        """Yield the positions of summaries, but for old ones that were copied into a later generation's opening."""
        positions = [position for position, entry in enumerate(entries) if entry.piece == "summary"]
        seen = {self._row(entry).content for entry in self._previous if entry.piece == "summary"}
        for position, following in zip_longest(positions, positions[1:]):
            content = self._row(entries[position]).content
            precedes_another = following is not None and following - position <= MAX_HEAD
            if not (content in seen and precedes_another and self._row(entries[following]).content != content):
                yield position
            seen.add(content)

    def _add_generation(self, generation: list[Entry], *, is_tip: bool) -> None:
        compared = [entry for entry in generation if entry not in self._restating] if self._restating else generation
        if self._previous:
            self._mark_copies(compared or generation)
        else:
            # Some commands rewrite a session to its compressed form, and keep nothing of the generation before.
            summaries = (entry for entry in generation[1:] if entry.piece == "summary" and not entry.hidden)
            self.boundaries.update((entry.key, self._row(entry).timestamp) for entry in summaries)
        for entry in generation:
            if entry.original is None and entry in self._restating:
                entry.original = self._request_behind(entry)
            while entry.original and entry.original.original:
                entry.original = entry.original.original
            shown = entry.original or entry
            if is_tip and entry.state == LIVE:
                shown.in_context = True
            if entry.original is None and not entry.hidden:
                if self._pending_boundary:
                    self.boundaries[entry.key] = self._pending_boundary.pop()
                self.entries.append(entry)
                if entry.id in self._steered:
                    steer = Entry(entry.id, entry.session_id, "user", entry.state, "carried")
                    self._steers.append((entry, steer))
                    self.entries.append(steer)
        for result, steer in self._steers:
            steer.in_context = result.in_context
        self._previous = compared or generation

    def _own_summary(self, generation: list[Entry]) -> int | None:
        """Find the summary that made this generation. An older one may have been copied along."""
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
        # Where copies keep their uids, a row with a new one is new, however much it looks like an old one.
        by_uid = any(entry.original for entry in generation)
        for copy, original in pairs:
            if copy.original is None and not (by_uid and copy.piece == "whole"):
                copy.original = original.original or original
        if summary is not None or not all(entry.id in self._copied_forward for entry in previous):
            self._pending_boundary = [moment]


class ToolUse(NamedTuple):
    """A call and its result. Either may be missing: a run can die before its result, and damage can take the call."""

    call: ToolCall | None
    result: Message | None

    @property
    def name(self) -> str:
        return (self.call and self.call.title) or (self.result and self.result.tool_name) or "?"


def group_entries(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Group each message with the tool results that answer it, even if the user spoke in between."""
    groups: list[list[Entry]] = []
    caller: list[Entry] | None = None
    for entry in entries:
        if entry.role == "tool" and caller is not None and (caller[0].state == UNDONE) == (entry.state == UNDONE):
            caller.append(entry)
            continue
        groups.append([entry])
        if entry.piece == "summary":
            caller = None
        elif entry.role == "assistant":
            caller = groups[-1]
    return groups


def pair_calls(calls: Sequence[ToolCall], results: Sequence[Message]) -> list[ToolUse]:
    """Pair calls with results by id, then by order where an id is missing."""
    if len(calls) == len(results) and all(c.id == r.call_id for c, r in zip(calls, results, strict=True)):
        return [*map(ToolUse, calls, results)]
    by_id: dict[str | None, deque[int]] = defaultdict(deque)
    for number, result in enumerate(results):
        by_id[result.call_id or None].append(number)
    answers = {at: by_id[call.id].popleft() for at, call in enumerate(calls) if call.id and by_id[call.id]}
    taken = set(answers.values())
    any_result = iter(range(len(results)))
    without_id = iter(by_id[None])
    for at, call in enumerate(calls):
        candidates = () if at in answers else without_id if call.id else any_result
        if (free := next((number for number in candidates if number not in taken), None)) is not None:
            answers[at] = free
            taken.add(free)
    paired = [ToolUse(call, results[answers[at]] if at in answers else None) for at, call in enumerate(calls)]
    return paired + [ToolUse(None, result) for number, result in enumerate(results) if number not in taken]


def split_group(messages: Sequence[Message]) -> tuple[Message | None, list[ToolUse]]:
    """Split a group into its own message (None if it holds only results) and its tool uses."""
    lead = messages[0] if messages and messages[0].role != "tool" else None
    return lead, pair_calls(lead.calls if lead else (), [message for message in messages if message.role == "tool"])
