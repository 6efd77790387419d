"""Finding secrets whose value is known, also where they are escaped or cut short."""

import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote

from hermes_tui.secrets.finder import Finding, past_invisible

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
