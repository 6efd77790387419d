"""The places from which a value was removed, so that it can be removed again from the same records without knowing it.

A place has the length of its text and the spans in it. Two short checksums keep another text of that length from being
cut: one of the characters beside the spans, and one byte of what was in them, which is too little to tell what it was.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from hermes_tui.secrets.finder import Finding
from hermes_tui.secrets.masker import MASK, Rewrite, rewrite_record, with_masks
from hermes_tui.secrets.spellings import Spellings

_CONTEXT = 12
_spellings = lru_cache(maxsize=1)(Spellings)
Spans = Sequence[Sequence[int]]


class Holder(NamedTuple):
    """A message; with no role, a session's own row; with no session, the notes."""

    session: str = ""
    role: str = ""
    time: float | None = None


class Place(NamedTuple):
    holder: Holder
    length: int
    spans: Spans
    checksum: int

    @property
    def is_telling(self) -> bool:
        return _is_telling(self.length, self.spans)


def _is_telling(length: int, spans: Spans) -> bool:
    """Whether enough text is left to know it by."""
    return length - sum(end - start for start, end in spans) >= _CONTEXT


def _checksum(text: str, name: str, spans: Spans) -> int:
    rest = with_masks(text, (Finding(start, end, "") for start, end in spans)).split(MASK)
    beside = [rest[0][-_CONTEXT:], rest[-1][:_CONTEXT], "" if _is_telling(len(text), spans) else name]
    removed = [text[start:end] for start, end in spans]
    return (zlib.crc32(ascii(beside).encode()) & 0xFFFF) << 8 | zlib.crc32(ascii(removed).encode()) & 0xFF


class Remover:
    """Removes one value, and notes where."""

    def __init__(self, value: str) -> None:
        self._value = value
        self.spellings = Spellings(value)
        self.places: list[Place] = []
        self.count = 0

    def text(self, text: str) -> str:
        """Remove it from a file of ours, which nothing writes again."""
        found = self.spellings.find(text)
        self.count += len(found)
        return with_masks(text, found)

    def is_in_name(self, name: str, spelled: Callable[[str], str]) -> bool:
        """Whether a file's name has it, as `spelled` writes it there. Such a name counts as a place."""
        in_names = spelled(self._value)
        is_telling = len(in_names) > min(len(self._value) // 2, _CONTEXT)
        found = bool(self.spellings.find(name) or (is_telling and _spellings(in_names).find(name)))
        self.count += found
        return found

    def record(self, record: Any, holder: Holder | None = None) -> Any:
        def remove(text: str, name: str) -> str:
            if not (found := self.spellings.find(text)):
                return text
            self.count += len(found)
            if holder is not None:
                spans = [(each.start, each.end) for each in found]
                self.places.append(Place(holder, len(text), spans, _checksum(text, name, spans)))
            return with_masks(text, found)

        return rewrite_record(record, remove)


def places_from(stored: Iterable[Any]) -> list[Place]:
    return [Place(Holder(*holder), *rest) for holder, *rest in stored]


def removing_at(places: Iterable[Place]) -> Rewrite:
    """Give a function that masks these places, in any text that fits one."""
    by_length = defaultdict(list)
    for place in places:
        by_length[place.length].append(place)

    def remove(text: str, name: str) -> str:
        for place in by_length.get(len(text), ()):
            if _checksum(text, name, place.spans) == place.checksum:
                masked = with_masks(text, (Finding(start, end, "") for start, end in place.spans))
                if masked != text:  # A later scrub may have found another value in what was left.
                    return remove(masked, name)
        return text

    return remove
