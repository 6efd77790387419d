"""The form in which text is compared: no case, accents or width, and Simplified for Traditional Chinese."""

import re
import unicodedata
from bisect import bisect_right
from functools import cache
from pathlib import Path

_NON_ASCII = re.compile("[^\x00-\x7f]+")
# Hangul vowels and finals, and kana voicing marks: they merge with the character before them.
_COMPOSING = re.compile("[\u1160-\u11ff\u3099\u309a]")
_IGNORED = re.compile("[\u0300-\u036f\u00ad\ufe00-\ufe0f]")


@cache
def _simplified() -> tuple[str, str]:
    lines = (Path(__file__).parent / "han_variants.txt").read_text(encoding="utf-8").splitlines()
    return lines[-2], lines[-1]


class _FoldedCharacters(dict[int, str]):
    def __missing__(self, code: int) -> str:
        plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
        folded = unicodedata.normalize("NFC", _IGNORED.sub("", plain))
        if len(folded) == 1 and folded >= "\u3400":
            variants, standard = _simplified()
            if (found := variants.find(folded)) >= 0:
                folded = standard[found]
        self[code] = folded
        return folded


_CHARACTERS = _FoldedCharacters({ord("’"): "'"})


def _fold_run(run: str) -> str:
    folded = run.translate(_CHARACTERS)
    return unicodedata.normalize("NFC", folded) if _COMPOSING.search(folded) else folded


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    return _NON_ASCII.sub(lambda match: _fold_run(match[0]), text).lower()


class Folded:
    """Folded text that can say where a match lies in the original."""

    def __init__(self, original: str) -> None:
        self.text = fold(original)
        # Clusters whose length changes: start and end in the folded text, then in the original.
        self._resized: list[tuple[int, int, int, int]] = []
        if not original.isascii():
            self._note_resized(original)

    def _note_resized(self, original: str) -> None:
        shift = 0
        for run in _NON_ASCII.finditer(original):
            if all(len(each := _CHARACTERS[ord(char)]) == 1 and not _COMPOSING.match(each) for char in set(run[0])):
                continue
            start, end = run.span()
            while start < end:
                stop = start + 1
                while stop < end and _attaches(original[stop]):
                    stop += 1
                size = len(_fold_run(original[start:stop]))
                if size != stop - start:
                    self._resized.append((start + shift, start + shift + size, start, stop))
                    shift += size - (stop - start)
                start = stop

    def original_span(self, start: int, end: int) -> tuple[int, int]:
        return self._original(start, rounding_up=False), self._original(end, rounding_up=True)

    def _original(self, offset: int, *, rounding_up: bool) -> int:
        before = bisect_right(self._resized, offset, key=lambda cluster: cluster[0])
        if before == 0:
            return offset
        folded_start, folded_end, start, end = self._resized[before - 1]
        if offset >= folded_end:
            return end + offset - folded_end
        return end if rounding_up and offset > folded_start else start


def _attaches(char: str) -> bool:
    folded = _CHARACTERS[ord(char)]
    return not folded or _COMPOSING.match(folded) is not None
