"""Telling which rows of two versions of a session are the same messages."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from hermes_tui.archive.reading import Records
from hermes_tui.model.columns import Columns, row_of, state_of
from hermes_tui.model.decode import summary_parts, text_and_images, tool_calls
from hermes_tui.model.records import LIVE, UNDONE, VANISHED, Row

Origin = Literal["same file", "replaced file", "import"]
"""Where the newer version comes from. Only within one file does an id stay with its message."""

# In `session_<id>.json` Hermes renames its thinking tags, trims the space around them, and masks secrets.
_THINKING_TAG = re.compile(r"<(/?)(?:REASONING_SCRATCHPAD|think)>")
_MASK = re.compile(r"(?<=\S)\.\.\.(?=\S)|\*{3,}|\[REDACTED[A-Z ]*\]|«redacted[^»]{0,40}»")
_MASKED_WITHIN_ROWS = 20


def _is_masked_form(masked: str, whole: str) -> bool:
    if masked.endswith("\0"):  # A zeroed page took its end, perhaps in the middle of a character.
        return whole.startswith(masked.rstrip("\0")[:-4])
    first, *rest = _MASK.split(masked)
    if not (rest and (first or any(rest)) and whole.startswith(first)):
        return False
    at = len(first)
    for piece in rest[:-1]:
        if (at := whole.find(piece, at)) < 0:
            return False
        at += len(piece)
    return whole.endswith(rest[-1], at)


class MatchKey(NamedTuple):
    """What a row is recognised by."""

    id: int
    role: str
    state: int
    uid: str | None
    timestamp: float | None
    words: int
    is_summary: bool
    calls: tuple[tuple[str, str], ...]
    text: str

    @classmethod
    def of(cls, row: Row, state: int) -> "MatchKey":
        calls = tuple((call.id, call.name) for call in tool_calls(row.tool_calls))
        text = " ".join(_THINKING_TAG.sub(r" <\1think> ", text_and_images(row.content)[0]).split())
        words = hash((row.role, text, calls))
        return cls(row.id, row.role, state, row.uid, row.timestamp, words, bool(summary_parts(row)), calls, text)

    def says(self, other: "MatchKey") -> bool:
        """Whether the two have the same words, but for secrets that one of them masks."""
        return (self.role, self.calls) == (other.role, other.calls) and (
            self.text == other.text or _is_masked_form(self.text, other.text) or _is_masked_form(other.text, self.text)
        )

    @property
    def is_turn(self) -> bool:
        return self.state != UNDONE and not self.is_summary and self.role in ("user", "assistant", "tool")


class RowPair(NamedTuple):
    """One message, by its number in each version that has it."""

    old: int | None
    new: int | None


class Alignment(NamedTuple):
    pairs: list[RowPair]
    """Every message of both versions, in reading order."""
    undone: frozenset[int] = frozenset()
    """Old rows that an undo or a retry took away."""
    diverges_at: int | None = None
    """The new row from which on the two versions tell different stories."""


LoadKeys = Callable[[Sequence[int]], Mapping[int, MatchKey]]
# Compaction gives a copy its original's uid and time, so rows in the same state are paired first.
_IDENTITIES: tuple[Callable[[MatchKey], Hashable], ...] = (
    lambda row: row.uid and (row.uid, min(row.state, LIVE)),
    lambda row: row.timestamp and (row.words, row.timestamp, min(row.state, LIVE)),
    lambda row: row.uid,
    lambda row: row.timestamp and (row.words, row.timestamp),
)


def _in_common(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    start = next((at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other), None)
    yield from ((at, at) for at in range(min(len(old), len(new)) if start is None else start))
    if start is not None:
        from difflib import SequenceMatcher  # Off the start-up path.

        for left, right, size in SequenceMatcher(None, old[start:], new[start:]).get_matching_blocks():
            yield from ((start + left + at, start + right + at) for at in range(size))


class Aligner:
    """Pairs the rows of two versions. `same` gives those that are known to be one message; only others are read."""

    def __init__(self, old: Sequence[int], new: Sequence[int], same: Mapping[int, int], origin: Origin) -> None:
        self._old, self._new, self._origin = old, new, origin
        self._partners = dict(same)
        self._old_rows: Mapping[int, MatchKey] = {}
        self._new_rows: Mapping[int, MatchKey] = {}

    def align(self, load_old: LoadKeys, load_new: LoadKeys) -> Alignment:
        old, new = self._unpaired()
        if not old or not new:
            return Alignment(self._in_order())
        self._old_rows, self._new_rows = load_old(old), load_new(new)
        for identity in _IDENTITIES:
            self._pair_by(identity)
        self._pair_edited()
        certain = set(self._partners.values())
        self._pair_by_words()
        if self._origin == "import":
            self._pair_masked()
        return Alignment(self._in_order(), self._undone(), self._divergence(certain))

    def _unpaired(self) -> tuple[list[int], list[int]]:
        taken = set(self._partners.values())
        return [key for key in self._old if key not in self._partners], [key for key in self._new if key not in taken]

    def _pair_by(self, identity: Callable[[MatchKey], Hashable]) -> None:
        old, new = self._unpaired()
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for key in old:
            if key in self._old_rows and (mark := identity(self._old_rows[key])):
                waiting[mark].append(key)
        for key in new:
            if key in self._new_rows and (twins := waiting.get(identity(self._new_rows[key]))):
                self._partners[twins.popleft()] = key

    def _gaps(self) -> dict[int | None, tuple[list[int], list[int]]]:
        """Give the unpaired rows of each version, by the new number of the pair that they follow."""
        gaps: dict[int | None, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        anchor = None
        for key in self._old:
            if key in self._partners:
                anchor = self._partners[key]
            else:
                gaps[anchor][0].append(key)
        anchor, taken = None, set(self._partners.values())
        for key in self._new:
            if key in taken:
                anchor = key
            else:
                gaps[anchor][1].append(key)
        return gaps

    def _last_anchor(self) -> int | None:
        taken = set(self._partners.values())
        return next((key for key in reversed(self._new) if key in taken), None)

    def _readable_gaps(self) -> Iterator[tuple[int | None, list[tuple[int, MatchKey]], list[tuple[int, MatchKey]]]]:
        for anchor, (old, new) in self._gaps().items():
            old_rows = [(key, self._old_rows[key]) for key in old if key in self._old_rows]
            yield anchor, old_rows, [(key, self._new_rows[key]) for key in new if key in self._new_rows]

    def _pair_edited(self) -> None:
        """Pair rows of the same roles and times that lie before rows which agree. Their text was edited."""
        last = self._last_anchor()
        for anchor, old, new in self._readable_gaps():
            slots = [[(row.role, row.timestamp) for _key, row in rows] for rows in (old, new)]
            if anchor != last and slots[0] == slots[1] and all(moment for _role, moment in slots[0]):
                self._partners.update((one, other) for (one, _old), (other, _new) in zip(old, new, strict=True))

    def _pair_by_words(self) -> None:
        """Pair rows with new times, or none, by their text. People repeat themselves, so the order has to agree."""
        by_state, last = self._origin != "import", self._last_anchor()
        for anchor, old, new in self._readable_gaps():
            if self._origin == "replaced file" and last is not None and anchor == last:
                continue  # After a snapshot was put back, a prompt that is typed again is a new message.
            old = [(key, row) for key, row in old if not (by_state and row.state == VANISHED)]
            words = [[(row.words, by_state and row.state) for _key, row in rows] for rows in (old, new)]
            self._partners.update((old[left][0], new[right][0]) for left, right in _in_common(*words))

    def _pair_masked(self) -> None:
        """Pair rows that differ only in a zeroed end, or in secrets, which only the files that have no times mask."""
        for _anchor, old, new in self._readable_gaps():
            start = 0
            for key, row in new:
                for at, (twin, other) in enumerate(old[start : start + _MASKED_WITHIN_ROWS], start):
                    may_be_masked = not (row.timestamp and other.timestamp) or other.text.endswith("\0")
                    if may_be_masked and row.says(other):
                        self._partners[twin], start = key, at + 1
                        break

    def _in_order(self) -> list[RowPair]:
        gaps, originals = self._gaps(), {new: old for old, new in self._partners.items()}
        pairs = [RowPair(key, None) for key in gaps[None][0]]
        for key in self._new:
            pairs.append(RowPair(originals.get(key), key))
            if key in gaps:
                pairs += (RowPair(old, None) for old in gaps[key][0])
        return pairs

    def _undone(self) -> frozenset[int]:
        """Find the rows that were undone. Old Hermes undoes by writing the session again without its end."""
        last = next((key for key in reversed(self._old) if key in self._partners), None)
        if self._origin != "same file" or last is None or last not in self._old_rows:
            return frozenset()
        old, _new = self._gaps()[self._partners[last]]
        rows = {key: row for key in old if (row := self._old_rows.get(key)) and row.state == LIVE and row.is_turn}
        paired = set(self._partners.values())
        compressed = any(row.is_summary for key, row in self._new_rows.items() if key not in paired)
        at_a_prompt = rows and "user" in (self._old_rows[last].role, next(iter(rows.values())).role)
        return frozenset(rows if at_a_prompt and not compressed else ())

    def _divergence(self, certain: set[int]) -> int | None:
        """Find the new row from which on the two versions are different conversations."""
        places = {key: place for place, key in enumerate(self._new)}
        agreed, last = max((places[key] for key in certain), default=-1), self._last_anchor()
        found = []
        for anchor, old, new in self._readable_gaps():
            roles = [{row.role for _key, row in rows if row.is_turn} for rows in (old, new)]
            # Before the end, only two different prompts are a different story: files differ in what else they store.
            if all(roles) and places[new[0][0]] > agreed and (anchor == last or "user" in roles[0] & roles[1]):
                found.append(new[0][0])
        return min(found, key=places.__getitem__, default=None)


def key_of(columns: Columns) -> MatchKey:
    return MatchKey.of(row_of(0, columns), state_of(columns))


def keys_in(records: Records, session_id: str) -> list[MatchKey]:
    return [key_of(records.columns_of(each)) for _header, each in records.messages(session_id, lambda _header: True)]


def is_within(new: Sequence[MatchKey], old: Sequence[MatchKey]) -> bool:
    """Whether importing the new rows would add no turn to the old."""
    aligner = Aligner(range(len(old)), range(len(new)), {}, "import")
    pairs = aligner.align(lambda _places: dict(enumerate(old)), lambda _places: dict(enumerate(new))).pairs
    return not any(pair.old is None and new[pair.new or 0].is_turn for pair in pairs)
