"""Removing one known value in every spelling, and remembering its places, so that it can be removed again.

A place does not hold the value. It has its message's role and time, the length of its text and the spans in it. Two
short checksums keep another text of that length from being cut: one of the characters beside the spans, and one byte of
what was in them, which is too little to tell what it was.
"""

import html
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from os.path import commonprefix
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from hermes_tui.secrets.finder import Finding, merged, past_invisible
from hermes_tui.secrets.masker import MASK, Rewrite, is_random, rewrite_record, with_masks

# `commonprefix` is used on text here, not on paths.
# ruff: noqa: RUF071


SHORTEST_PART = 12
_PIECE = SHORTEST_PART // 2
"""Any part covers one whole piece of this size."""
_MOST_NEEDLES = 8
MAKERS_PREFIX = re.compile(r"(?:[a-z]{1,7}[-_]){0,2}(?:[a-z]{1,5}\d\d?-)?")
"""Such as `sk-ant-api03-`, which every key of its kind has."""
_KEY_BODY = re.compile(r"[A-Za-z0-9+/]{40,}")
_ESCAPE_BEFORE = re.compile(r"(?:\\[nrt]|\\u[0-9a-f]{4}|%[0-9a-f]{2})$")
_CUT_HERE = re.compile(r"""\s*(?:$|…|\.\.\.)| #\d+$|["\n]|</""")


def _forms(value: str) -> set[str]:
    forms = {value}
    for _depth in range(2):  # Tool arguments are JSON inside JSON.
        forms |= {json.dumps(form, ensure_ascii=only_ascii)[1:-1] for form in forms for only_ascii in (True, False)}
    forms |= {each(value, safe=safe, errors="replace") for each in (quote, quote_plus) for safe in ("", "/")}
    forms |= {value.replace("/", escaped) for escaped in ("\\/", "\\\\/")}
    forms |= {html.escape(value), html.escape(value, quote=False), html.escape(value).replace("&#x27;", "'")}
    return forms | {re.sub(r"([\\`*_\[\]<>#|~])", r"\\\1", value), value.replace("\n", "\r\n")}


def _escaped_anyhow(value: str) -> re.Pattern[str]:
    """Match a value in which any mark may have backslashes before it or be an HTML entity, as in our exports."""

    def spelled(char: str) -> str:
        spellings = "|".join(map(re.escape, dict.fromkeys((html.escape(char), char))))
        return char if char.isalnum() else rf"\\{{0,7}}(?:{spellings})"

    return re.compile("".join(map(spelled, value)))


def _pieces(form: str, size: int) -> set[str]:
    return {form[at : at + size] for at in range(0, max(1, len(form) - size + 1), size)} | {form[-SHORTEST_PART:]}


def _needles(texts: set[str]) -> set[bytes]:
    return {text.encode(errors="surrogatepass").lower() for text in texts}


def _is_key_character(text: str) -> bool:
    return text.isascii() and text.isalnum()


def _parts(form: str, text: str) -> Iterator[tuple[int, int]]:
    """Find the runs of a random value, but not where another key only begins or ends like it."""
    own_from = len(MAKERS_PREFIX.findall(form)[0])
    seen = set()
    for offset in range(0, len(form) - _PIECE + 1, _PIECE):
        at = -1
        while (at := text.find(form[offset : offset + _PIECE], at + 1)) >= 0:
            if (shift := at - offset) in seen:
                continue
            first = offset - len(commonprefix([form[:offset][::-1], text[max(0, shift) : at][::-1]]))
            last = offset + len(commonprefix([form[offset:], text[at : shift + len(form)]]))
            start, end = shift + first, shift + last
            if last - first == len(form):
                seen.add(shift)
            else:
                goes_on = last < len(form) and _is_key_character(text[end : end + 1])
                before = text[max(0, start - 6) : start]
                began_earlier = first > 0 and _is_key_character(before[-1:]) and not _ESCAPE_BEFORE.search(before)
                if goes_on or began_earlier or last - first < SHORTEST_PART or last <= own_from:
                    continue
                # A quote or a backslash at its edge may belong to the JSON around it.
                start, end = end - len(text[start:end].lstrip('"\\')), start + len(text[start:end].rstrip('"\\'))
            yield start, end


def _whole_or_cut(form: str, text: str, *, may_be_cut: bool) -> Iterator[tuple[int, int]]:
    """Find a phrase. Its beginning alone is ordinary text, unless the text is cut there."""
    at = -1
    while (at := text.find(form[:SHORTEST_PART], at + 1)) >= 0:
        common = commonprefix([form, text[at : at + len(form)]])
        if common == form:
            yield at, at + len(form)
        elif may_be_cut and _CUT_HERE.match(text, end := at + len(common.rstrip('"\\ .'))):
            yield at, end


class Spellings:
    """Finds a value as it is, escaped for JSON, a URL, HTML or Markdown, or cut short."""

    def __init__(self, value: str) -> None:
        is_key = value.isascii() and len(value) >= SHORTEST_PART and not re.search(r"\s", value) and is_random(value)
        self._is_block = value.startswith("-----")
        keys = [value] if is_key else _KEY_BODY.findall(value) if self._is_block else []
        self._keys = {form.lower() for key in keys for form in _forms(key)}
        self._phrases = set() if is_key else _forms(value)
        self._escaped = _escaped_anyhow(value)
        self._shortest = min(len(value), SHORTEST_PART)
        openings = {form[:SHORTEST_PART] for form in self._phrases | self._keys}
        openings.add(max(re.split(r"[\W_]", value), key=len)[:SHORTEST_PART])  # No escape changes this.
        self._fine = _needles(openings.union(*(_pieces(form, _PIECE) for form in self._keys)))
        # The other forms of a key share most of its long pieces, and those of a block are many.
        sampled = [each.lower() for each in keys[:: max(1, len(keys) // _MOST_NEEDLES)]]
        pieces = (_pieces(each, max(_PIECE, len(each) * len(sampled) // _MOST_NEEDLES)) for each in sampled)
        self._rough = _needles(
            {form[:SHORTEST_PART] for form in (self._keys if is_key else self._phrases)}.union(*pieces)
        )

    def find(self, text: str) -> list[Finding]:
        if len(text) < self._shortest:
            return []
        found = past_invisible(text, self._find) + ([*self._find(text)] if "\0" in text else [])
        return [each for each in merged(found) if text[each.start : each.end] not in MASK]

    def _find(self, text: str) -> Iterator[Finding]:
        lower = text.replace("İ", "I").lower() if self._keys else ""
        spans = [span for form in self._keys for span in _parts(form, lower)]
        spans += [span for form in self._phrases for span in _whole_or_cut(form, text, may_be_cut=not self._is_block)]
        spans += [found.span() for found in self._escaped.finditer(text)]
        return (Finding(start, end, "") for start, end in spans)

    def may_be_in(self, data: bytes, *, roughly: bool = False) -> bool:
        """Look at bytes quickly. `roughly` is quicker still, and passes over a short part from the middle of a key."""
        return any(map(data.lower().__contains__, self._rough if roughly else self._fine))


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


def _spans_in(text: str, name: str, place: Place) -> Spans | None:
    """Find a place in a text. One that has enough beside it is also found if the text was edited before or after it."""
    if len(text) == place.length:
        return place.spans if _checksum(text, name, place.spans) == place.checksum else None
    if not place.is_telling:
        return None
    added = len(text) - place.length
    # The text may have been edited further off, or have grown right beside the place.
    for shift, part in ((0, text), (0, text[: place.length]), (added, text), (added, text[max(0, added) :])):
        spans = [(start + shift, end + shift) for start, end in place.spans]
        # A mask makes a short value's text longer, and must not be taken for that value again.
        is_masked = any(MASK in text[max(0, start - len(MASK) + 1) : end + len(MASK) - 1] for start, end in spans)
        if spans[0][0] >= 0 and spans[-1][1] <= len(text) and not is_masked:
            within = spans if part is text else place.spans
            if _is_telling(len(part), within) and _checksum(part, name, within) == place.checksum:
                return spans
    return None


def removing_at(places: Iterable[Place]) -> Rewrite:
    """Give a function that masks these places, in any text that fits one."""
    known = [*places]

    def remove(text: str, name: str) -> str:
        for place in known:
            if spans := _spans_in(text, name, place):
                masked = with_masks(text, (Finding(start, end, "") for start, end in spans))
                if masked != text:  # A later scrub may have found another value in what was left.
                    return remove(masked, name)
        return text

    return remove
