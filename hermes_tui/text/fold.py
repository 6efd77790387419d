"""The form in which text is compared: no case, optional marks or width, and Simplified for Traditional Chinese."""

import re
import unicodedata
from bisect import bisect_right
from functools import cache
from pathlib import Path

_NON_ASCII = re.compile("[^\x00-\x7f]+")
# Hangul vowels and finals, and kana voicing marks: they merge with the character before them.
_COMPOSING = re.compile("[\u1160-\u11ff\u3099\u309a]")
_SYLLABLE = re.compile(f".?{_COMPOSING.pattern}+")
_ACCENT = re.compile("[\u0300-\u036f]")
_ACCENTED_CYRILLIC = re.compile(f"[\u0400-\u04ff]{_ACCENT.pattern}+")
# The marks that people leave out. Those of Thai, kana and the scripts of India are spelling, and stay.
_IGNORED = re.compile(
    "[\u0300-\u036f\u0483-\u0487\u1ab0-\u1aff\u1dc0-\u1dff\ufe20-\ufe2f"  # Latin, Greek and Cyrillic accents
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\ufb1e"  # Hebrew points and cantillation
    "\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed\u08d3-\u08ff"  # Arabic, with tatweel
    "\u0711\u0730-\u074a"  # Syriac vowels
    "\u00ad\u061c\u200e\u200f\ufe00-\ufe0f]"  # Invisible: the soft hyphen, direction marks, variation selectors
)
# In Cyrillic a mark makes another letter (й, ї, ў), except in these.
_OPTIONAL_IN_CYRILLIC = "ёѐѝ"
# What people type instead of a letter that Unicode does not take apart.
_TYPED_AS = str.maketrans(
    {"ı": "i", "æ": "ae", "œ": "oe", "ð": "d", "þ": "th", "’": "'", "ʼ": "'"}
    | {"\u05f3": "'", "\u05f4": '"', "\u05be": "-"}  # Geresh, gershayim, maqaf
    | {"\u05f0": "\u05d5\u05d5", "\u05f1": "\u05d5\u05d9", "\u05f2": "\u05d9\u05d9"}  # Yiddish digraphs
    | {"\u0671": "\u0627", "\u0629": "\u0647", "\u0649": "\u064a"}  # Alef wasla, teh marbuta, alef maksura
    | {"\u06cc": "\u064a", "\u06a9": "\u0643"}  # Persian yeh and kaf
)
_WITH_STROKE_OR_HOOK = re.compile("LATIN SMALL LETTER ([A-Z]) WITH ")


@cache
def _simplified() -> tuple[str, str]:
    lines = (Path(__file__).parent / "han_variants.txt").read_text(encoding="utf-8").splitlines()
    return lines[-2], lines[-1]


def _without_marks(char: str) -> str:
    """Fold one character. It is left decomposed, so that it makes no difference how the text was stored."""
    if "\u0400" <= char <= "\u04ff" and char.isalpha() and char.lower() not in _OPTIONAL_IN_CYRILLIC:
        return char.lower()
    # Marks go before case does, which would turn Greek's iota subscript into a letter.
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", char))
    bare = _IGNORED.sub("", unicodedata.normalize("NFKD", bare.casefold())).translate(_TYPED_AS)
    latin = _WITH_STROKE_OR_HOOK.match(unicodedata.name(bare, "")) if len(bare) == 1 else None
    return latin[1].lower() if latin else bare


def _composed(found: re.Match[str]) -> str:
    return unicodedata.normalize("NFC", found[0])


class _FoldedCharacters(dict[int, str]):
    def __missing__(self, code: int) -> str:
        folded = _SYLLABLE.sub(_composed, _without_marks(chr(code)))
        if len(folded) == 1 and folded >= "\u3400":
            variants, standard = _simplified()
            if (found := variants.find(folded)) >= 0:
                folded = standard[found]
        self[code] = folded
        return folded


_CHARACTERS = _FoldedCharacters()


def _fold_run(run: str) -> str:
    folded = (_ACCENTED_CYRILLIC.sub(_composed, run) if _ACCENT.search(run) else run).translate(_CHARACTERS)
    return _SYLLABLE.sub(_composed, folded) if _COMPOSING.search(folded) else folded


def fold(text: str) -> str:
    """Fold text for comparing."""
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
