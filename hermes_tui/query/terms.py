"""What a search term matches, and the tokens by which the index finds it.

A word is a run of letters, their marks and digits. In scripts written without spaces each character is a token of its
own, and a boundary token follows each run, so that a phrase of characters cannot match across punctuation.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from math import inf
from typing import NamedTuple

from hermes_tui.text.fold import fold

_UNSPACED = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1100, 0x11FF),  # Hangul jamo
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x3007),  # 々 〆 〇
    (0x3040, 0x31FF),  # Kana, Bopomofo
    (0x3400, 0x9FFF),  # Han
    (0xAC00, 0xD7FF),  # Hangul
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),
)
_BOUNDARY = "·"
_UNKNOWN, _OTHER = "\x00", "\x01"
# Written so, and not with `+`, the engine skips to the next run in a tight loop.
_NON_ASCII = re.compile("[^\x00-\x7f][^\x00-\x7f]*")
_TOKEN = re.compile("[^\x00-/:-@[-`{-\x7f]+")


def is_unspaced(char: str) -> bool:
    return char >= "\u0e00" and any(low <= ord(char) <= high for low, high in _UNSPACED)


def is_word_character(char: str) -> bool:
    """Whether it is a letter, digit or mark of a spaced script. Python takes a Devanagari vowel sign for none."""
    is_mark = char >= "\u0300" and unicodedata.category(char) in ("Mn", "Mc")
    return (is_mark or char.isalnum()) and not is_unspaced(char)


class _Spellings(dict[int, str]):
    def __missing__(self, code: int) -> str:
        char = chr(code)
        self[code] = f"\x02{char}\x03" if is_unspaced(char) else char if is_word_character(char) else " "
        return self[code]


_SPELLINGS = _Spellings()


@cache
def _plain_characters() -> list[str]:
    """Give the table of `_plain_form` by code point, which is filled as characters are met."""
    return [_UNKNOWN] * 0x10000


def _plain_form(char: str) -> str:
    """Give an unspaced character's folded form, a space for punctuation, or `_OTHER`."""
    folded = fold(char)
    # Jamo and voicing marks fold together with the character before them.
    if len(folded) != 1 or "\u1100" <= folded <= "\u11ff" or folded in "\u3099\u309a" or is_word_character(folded):
        return _OTHER
    return folded if is_unspaced(folded) else " "


def _spell(found: re.Match[str]) -> str:
    """Fold a run of non-ASCII text and space its tokens. One of only CJK and punctuation goes thrice as fast."""
    run, table = found[0], _plain_characters()
    if len(run.encode("utf-16-le")) == 2 * len(run):
        if _UNKNOWN in (plain := run.translate(table)):
            for char in {char for char, form in zip(run, plain, strict=True) if form == _UNKNOWN}:
                table[ord(char)] = _plain_form(char)
            plain = run.translate(table)
        if _OTHER not in plain:
            return _BOUNDARY.join([*plain.split(), ""]).replace("", " ")
    return fold(run).translate(_SPELLINGS).replace("\x03\x02", " ").replace("\x03", f" {_BOUNDARY} ")


def indexed_form(text: str) -> str:
    """Give text that SQLite's plain ASCII tokenizer splits into exactly our tokens, once it has lowered their case."""
    if not text.isascii():
        text = _NON_ASCII.sub(_spell, text)
    return text.replace("\x00", " ")


@lru_cache(maxsize=256)
def _pattern(text: str, prefix: bool) -> re.Pattern[str]:
    """Compile a term, with ASCII word boundaries only. It starts with plain text, which `re` finds fastest."""
    first, *rest = map(re.escape, text.split(" "))
    start = f"(?<![a-z0-9]{first})" if is_word_character(text[0]) else ""
    end = "(?![a-z0-9])" if is_word_character(text[-1]) and not prefix else ""
    return re.compile(r"\s+".join([first + start, *rest]) + end)


@lru_cache(maxsize=256)
def _tokens(text: str) -> list[str]:
    """Split folded text into tokens. A search asks once for each shard."""
    tokens = _TOKEN.findall(indexed_form(text))
    return tokens[:-1] if tokens[-1:] == [_BOUNDARY] else tokens


class Term(NamedTuple):
    """Literal text, folded. Where it starts or ends in a word, that is the start or end of a word in the match."""

    text: str
    prefix: bool = False

    @classmethod
    def of(cls, typed: str, *, prefix: bool = False) -> "Term":
        text = " ".join(fold(typed).split())
        return cls(text, prefix and is_word_character(text[-1:]))

    @property
    def tokens(self) -> list[str]:
        return list(_tokens(self.text))

    @property
    def exact(self) -> bool:
        """Whether the tokens alone decide a match. If not, they give candidates to confirm against the text."""
        return all(map(is_word_character, self.text)) or all(map(is_unspaced, self.text))

    def spans(self, folded: str) -> Iterator[tuple[int, int]]:
        starts_word = is_word_character(self.text[0])
        ends_word = is_word_character(self.text[-1]) and not self.prefix
        pattern, position = _pattern(*self), 0
        while found := pattern.search(folded, position):
            start, end = found.span()
            if (starts_word and is_word_character(folded[start - 1 : start] if start else "")) or (
                ends_word and is_word_character(folded[end : end + 1])
            ):
                position = start + 1
                continue
            while self.prefix and is_word_character(folded[end : end + 1]):
                end += 1
            yield start, end
            position = end

    def occurs_in(self, folded: str) -> bool:
        if not _pattern(*self).search(folded):
            return False
        return folded.isascii() or next(self.spans(folded), None) is not None


SPOKEN_WEIGHT = 9
"""From this weight on, a message is speech and not tool output."""


class Hit(NamedTuple):
    """One matching message; or, for a common word, the best of several in a chain."""

    conversation: str
    chain: str
    message_id: int
    piece: int
    weight: int
    relevance: float = 1.0
    """BM25 relative to the other hits, where it was worth computing."""
    messages: int = 1

    @property
    def merit(self) -> tuple[bool, bool, float]:
        """Speech before tool output, and the conversation's own words before a sub-agent's."""
        return self.weight >= SPOKEN_WEIGHT, self.chain == self.conversation, self.weight * self.relevance


class Match(NamedTuple):
    """A conversation that a search found."""

    rank: tuple[bool, bool, bool, float]
    """People before automation, terms together before apart, speech before tool output; then the score."""
    last_active: float
    id: str
    surface: str
    hits: tuple[Hit, ...]
    """The messages that would make the best snippet, best first."""

    @property
    def is_by_id(self) -> bool:
        """Whether the query is the id of one of its sessions."""
        return self.rank[-1] == inf
