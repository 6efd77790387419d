"""Tells which words are one word to a person who half remembers it: its other forms, and its misspellings."""

import tomllib
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache
from os.path import commonprefix
from pathlib import Path
from typing import NamedTuple

from hermes_tui.text.fold import fold

_CORRECTED_FROM = 4
"""A shorter word is one typo away from too many others."""
_LONGEST_WORD = 32
_SHORTEST_ROOT = 3


class Language(NamedTuple):
    name: str
    script: str
    stop: frozenset[str]
    framing: frozenset[str]
    irregular: dict[str, list[str]]


@cache
def languages() -> dict[str, Language]:
    tables = tomllib.loads(Path(__file__).with_name("recall_words.toml").read_text(encoding="utf-8"))
    return {
        name: Language(
            name,
            table["script"],
            frozenset(fold(table["stop"]).split()),
            frozenset(fold(table.get("framing", "")).split()),
            {form: forms for forms in map(str.split, table.get("irregular", "").split(",")) for form in forms},
        )
        for name, table in tables.items()
    }


def script_of(word: str) -> str:
    return "LATIN" if word[0].isascii() else unicodedata.name(word[0], "").partition(" ")[0]


def languages_by_script(words: Sequence[str]) -> dict[str, Language]:
    """Guess each script's language by its stop words. One alone may be a name, as in Los Angeles."""

    def evidence(language: Language) -> float:
        return len(language.stop.intersection(words)) + 1.5 * (language.name == "english")

    return {language.script: language for language in sorted(languages().values(), key=evidence)}


@lru_cache(maxsize=20_000)
def stem(word: str, language: str) -> str:
    if not language or len(word) > _LONGEST_WORD or (not word[-1].isalpha() and word.isascii()):
        return word
    import snowballstemmer

    # A stemmer holds the word that it works on, so threads cannot share one.
    return str(snowballstemmer.stemmer(language).stemWord(word)) or word


def shared_start(word: str, other: str) -> str:
    return commonprefix([word, other])  # noqa: RUF071 - these are no paths.


def root(word: str, language: str) -> str:
    """Give what all the word's regular forms start with. A stem need not: happi, happy; hope, hoping."""
    shared = shared_start(word, stem(word, language))
    if language == "english" and len(shared) > _SHORTEST_ROOT and shared[-1] in "eiy":
        return shared[:-1]
    return shared if len(shared) >= _SHORTEST_ROOT else word


def irregular_forms(word: str, language: str) -> list[str]:
    known = languages()[language].irregular if language else {}
    return known.get(word) or known.get(stem(word, language)) or [word]


@cache
def _alphabet(block: int) -> str:
    letters = map(chr, range(block << 7, (block + 1) << 7))
    return "".join(letter for letter in letters if letter.isalpha() and fold(letter) == letter)


def typos(word: str) -> set[str]:
    """Give what the word would be with one letter dropped, added, changed, or swapped with the next."""
    if not _CORRECTED_FROM <= len(word) <= _LONGEST_WORD or not word.isalpha():
        return set()
    letters, found = _alphabet(ord(word[0]) >> 7), set()
    for at in range(len(word) + 1):
        before, after = word[:at], word[at:]
        found |= {before + after[1:], before + after[1:2] + after[:1] + after[2:]}
        found.update(before + letter + rest for letter in letters for rest in (after, after[1:]))
    return found - {word}


def stop_words(language: str) -> frozenset[str]:
    return languages()[language].stop | languages()[language].framing if language else frozenset()
