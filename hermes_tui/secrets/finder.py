"""Finding the secrets in a text, each with its kind and its place: by a rule, or by a value that is known."""

import json
import re
import string
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from hermes_tui.model.payload import COLOUR_CODE
from hermes_tui.secrets.named import is_placeholder, is_plain_name, is_usual, named_values


class Finding(NamedTuple):
    start: int
    end: int
    kind: str
    is_stated: bool = False
    """Whether a sentence says that it is a password, so that even a plain word is no sample."""


class _Shape(NamedTuple):
    kind: str
    start: str
    rest: str
    also_in_names: bool


class _Rules(NamedTuple):
    shapes: list[_Shape]
    any_shape: re.Pattern[str]
    places: list[tuple[str, str, re.Pattern[str]]]
    """Each with its kind, and the fixed text that it begins with."""


_SHORTEST = 6
# grep colours a part of a key, UTF-16 puts a zero after each letter, and a web page may add characters of no width.
_UNSEEN = "\0\u200b\u200c\u200d\u2060\ufeff"
_INVISIBLE = re.compile(f"{COLOUR_CODE.pattern}|[{_UNSEEN}]+")
# These end in a letter or digit, and would hide the start of a key that follows.
_ESCAPES = (re.compile(r"\\(?:[nrt]|u[0-9a-fA-F]{4}|(?:x1b|033|e)\[[\d;]*m)"), re.compile("%[0-9A-F]{2}"))
_KEY_CHARACTERS = (string.ascii_letters + string.digits + "_-.:+/=~").encode()
_KEY_MAP = bytes(ord("k" if code in _KEY_CHARACTERS else " ") for code in range(256))
_LONG_WORD = re.compile(b"k" * 13 + b"k*")
_TAIL = re.compile(r"[\w-]*+(?:\.[\w-]++)*+(?:=+(?![\w\"']))?", re.ASCII)
_IN_BASE64 = re.compile(r"(?<=[A-Za-z0-9+/\n]{40}[+/])[A-Za-z0-9+/]{16}")
_FIXED_START = re.compile(r"^\(?((?:[\w :/-](?![?*{]))*)")
_VALUE = r"""(?:"([^"\n]{1,200})"|'([^'\n]{1,200})'|((?!-)[!#-&(-_a-~]{1,200}+))"""


@cache
def _rules() -> _Rules:
    import tomllib

    tables = tomllib.loads(Path(__file__).with_name("rules.toml").read_text(encoding="utf-8"))
    shapes = [
        _Shape(kind, start, row.get("rest", r"[\w-]{10}"), row.get("also_in_names", False))
        for kind, row in tables["shapes"].items()
        for start in row["starts"]
    ]
    # Grouped by their first letter, so that most words are passed over after one comparison.
    by_initial: dict[str, list[str]] = {}
    for shape in shapes:
        initial = shape.start[0] if shape.start[0].isalnum() else ""
        by_initial.setdefault(initial, []).append(shape.start.removeprefix(initial) + shape.rest)
    any_shape = "|".join(f"{initial}(?:{'|'.join(rests)})" for initial, rests in by_initial.items())
    places = [
        (kind, _FIXED_START.findall(pattern)[0], re.compile(pattern.replace("VALUE", _VALUE), re.ASCII))
        for kind, patterns in tables["places"].items()
        for pattern in patterns
    ]
    return _Rules(shapes, re.compile(f"(?<![A-Za-z0-9])(?:{any_shape})", re.ASCII), places)


def _shape_at(text: str, start: int) -> tuple[Finding | None, int]:
    """Match the key that starts here, unless it is a name or an example. Also give where to look for the next."""
    for shape in _rules().shapes:
        if found := re.compile(f"(?:{shape.start})({shape.rest})", re.ASCII).match(text, start):
            end = (_TAIL.match(text, found.end()) or found).end()
            rest = text[found.start(1) : end]
            if _IN_BASE64.match(text, start) or "your" in re.split("[_-]", rest.lower()):
                return None, end
            return None if shape.also_in_names and is_plain_name(rest) else Finding(start, end, shape.kind), end
    return None, start + 1


def _by_shape(text: str) -> Iterator[Finding]:
    """Find keys of known shapes. Only long words are looked at, which a map with a byte a character finds quickly."""
    for escape in _ESCAPES:
        text = escape.sub(lambda found: " " * len(found[0]), text)
    search = _rules().any_shape.search
    for word in _LONG_WORD.finditer(text.encode("ascii", "replace").translate(_KEY_MAP)):
        position, end = word.span()
        while found := search(text, position, end):
            finding, position = _shape_at(text, found.start())
            if finding:
                yield finding


def _by_place(text: str, lower: str) -> Iterator[Finding]:
    for kind, fixed, pattern in _rules().places:
        for found in pattern.finditer(lower) if fixed in lower else ():
            start, end = found.span(found.lastindex or 0)
            if not is_placeholder(value := text[start:end]) and not (is_usual(value) and len(value) <= 12):
                yield Finding(start, end, kind)


def _in_plain_text(text: str) -> Iterator[Finding]:
    lower = text.replace("İ", "I").lower()  # The one letter whose lower case is longer.
    yield from _by_shape(text)
    yield from _by_place(text, lower)
    for start, end, is_password, is_stated in named_values(text, lower):
        yield Finding(start, end, "password" if is_password else "named secret", is_stated)


def past_invisible(text: str, finder: Callable[[str], Iterable[Finding]]) -> list[Finding]:
    """Run a finder on the text as it shows, and give the places in the text as it is."""
    if "\x1b" not in text and not any(map(text.__contains__, _UNSEEN)):
        return list(finder(text))
    gaps = [found.span() for found in _INVISIBLE.finditer(text)]
    removed = [0, *accumulate(end - start for start, end in gaps)]
    places = [start - before for (start, _end), before in zip(gaps, removed, strict=False)]
    return [
        each._replace(
            start=each.start + removed[bisect_right(places, each.start)],
            end=each.end + removed[bisect_left(places, each.end)],
        )
        for each in finder(_INVISIBLE.sub("", text))
    ]


def visible(text: str) -> str:
    """Drop colour codes and characters of no width."""
    return _INVISIBLE.sub("", text)


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Join those that overlap, in the order of the text. The kind is the first one's."""
    joined: list[Finding] = []
    for each in sorted(findings, key=lambda each: each.start):
        if joined and each.start < joined[-1].end:
            joined[-1] = joined[-1]._replace(end=max(joined[-1].end, each.end))
        else:
            joined.append(each)
    return joined


def find(text: str) -> list[Finding]:
    """Find secrets by their shape, place or name. The findings may overlap; `merged` gives each secret once."""
    if len(text) < _SHORTEST:
        return []
    found = past_invisible(text, _in_plain_text)
    # A zero may also stand between two values, as in a process's environment.
    return found + list(_in_plain_text(text)) if "\0" in text else found


_PART = 14
"""A text that was cut holds only a part. This is just longer than a maker's prefix such as `sk-ant-api03-`."""
_BLOCK = _PART // 2
_BLOCKS = re.compile(f".{{{_BLOCK}}}", re.DOTALL)
_SEARCHED_ONE_BY_ONE = 300
"""Up to about this many, a search for each value is faster than a look at each position of the text."""


class KnownValues:
    def __init__(self, named: Mapping[str, str] = {}) -> None:
        """`named` gives each value's name, which becomes the kind of its findings."""
        self._whole: dict[str, str] = {}
        self._lengths: set[int] = set()
        self._parts: dict[str, str] = {}
        self._blocks: set[str] = set()
        for value, name in named.items():
            self.add(value, name)

    def add(self, value: str, name: str, *, in_part: bool = True) -> None:
        for form in {value, json.dumps(value)[1:-1], quote(value, safe="", errors="replace")}:
            if in_part and len(form) >= _PART:
                self._parts |= {form[at : at + _PART]: name for at in range(len(form) - _PART + 1)}
                self._blocks.update(form[at : at + _BLOCK] for at in range(len(form) - _BLOCK + 1))
            elif form:
                self._whole[form] = name
                self._lengths.add(len(form))

    def find(self, text: str) -> list[Finding]:
        return past_invisible(text, lambda plain: [*self._find_whole(plain), *self._find_parts(plain)])

    def _find_whole(self, text: str) -> Iterator[Finding]:
        values = self._whole.keys()
        if len(values) > _SEARCHED_ONE_BY_ONE:
            pieces = (text[at : at + length] for length in self._lengths for at in range(len(text) - length + 1))
            values = dict.fromkeys(filter(self._whole.__contains__, pieces), "").keys()
        for value in filter(text.__contains__, values):
            yield from (Finding(*found.span(), self._whole[value]) for found in re.finditer(re.escape(value), text))

    def _find_parts(self, text: str) -> Iterator[Finding]:
        """Cut the text into blocks of half a part's length: any part in it covers one of them whole."""
        blocks = _BLOCKS.findall(text) if self._blocks else []
        if self._blocks.isdisjoint(blocks):
            return
        for start in (number * _BLOCK for number, block in enumerate(blocks) if block in self._blocks):
            for at in range(max(0, start - _BLOCK), start + 1):
                if (name := self._parts.get(text[at : at + _PART])) is not None:
                    yield Finding(at, at + _PART, name)
