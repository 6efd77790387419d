"""Expands a description's terms into the words that the text index holds: other forms, relatives and typos."""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import log
from typing import Any, NamedTuple

from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.index.catalogue import Catalogue
from hermes_tui.index.text.fts import Fts5, best_engine
from hermes_tui.index.text.text_index import shard_table
from hermes_tui.query.description import QueryTerm, terms_in
from hermes_tui.query.terms import Term
from hermes_tui.query.wordforms import irregular_forms, root, shared_start, stem, stop_words, typos
from hermes_tui.text.fold import fold
from hermes_tui.text.i18n import _

_ENOUGH_MESSAGES = 200
_SHARDS_FOR_TYPOS = 4, 16
"""The least that are looked through, and the most in which a typo in the first letters is looked for."""
_SAMPLE_MESSAGES = 4000
_PAIRED_UP_TO_MESSAGES = 12_000
"""Two words that are both commoner are slow to find side by side, and stand so mostly by chance."""
_MOST_FORMS = 12
_LONGEST_ENDING = 7
_RELATED_FROM_LETTERS = 5
_WEIGHED_TERMS, _DISTINCTIVE_TERMS = 120, 16


class ExpandedTerm(NamedTuple):
    """A term of the description, as the index can find it."""

    asked: QueryTerm
    forms: tuple[Term, ...]
    messages: float
    """About how many hold it."""
    relatives: tuple[Term, ...] = ()
    """Words that count for less, as photography does for photo."""
    corrected: str = ""
    """The word that it is taken for, if the index lacks it."""

    @property
    def sureness(self) -> float:
        """How likely it is what was meant. A short word is one typo away from many."""
        return 1 if not self.corrected else 0.9 if len(self.asked.text) >= 6 else 0.4


def _terms(words: Iterable[str]) -> tuple[Term, ...]:
    return tuple(map(Term, sorted(words)))


def _are_related(word: str, other: str) -> bool:
    return len(shared_start(word, other)) >= max(_RELATED_FROM_LETTERS, min(len(word), len(other)) - 1)


class Vocabulary:
    """One snapshot of a profile's text index. It may list words of deleted text, so show none without its message."""

    def __init__(self, connection: sqlite3.Connection, engine: Fts5, profile: int, check_cancelled: CancelCheck):
        self._connection, self._check_cancelled = connection, check_cancelled
        self.engine, self.profile = engine, profile
        sql = "SELECT number, size FROM shards WHERE profile = ? ORDER BY newest DESC"
        self.shards: dict[int, int] = dict(self.query(sql, profile))
        """The size of each, newest first."""
        self.messages = sum(self.shards.values())

    def query(self, sql: str, *values: object) -> list[Any]:
        self._check_cancelled()
        return self._connection.execute(sql, values).fetchall()

    def _count(self, shard: int, starts: Iterable[str], longest: int, words: Collection[str]) -> dict[str, int]:
        """Count the messages that hold each of `words`, and each word with one of these `starts`."""
        table = self.engine.vocabulary(self._connection, shard_table(shard))
        rows = self.query(f"SELECT term, doc FROM json_each(?) CROSS JOIN {table} ON term = value", json.dumps(words))
        for start in starts:
            sql = f"SELECT term, doc FROM {table} WHERE term >= ? AND term < ? AND length(term) <= ?"
            rows += self.query(sql, start, start + "\U0010ffff", longest)
        return dict(rows)

    def _frequency(self, text: str) -> float:
        """Estimate from the newest messages how many hold a phrase."""
        found = seen = 0
        for shard, size in self.shards.items():
            if seen < _SAMPLE_MESSAGES:
                sql = "SELECT count(*) FROM {0} WHERE {0} MATCH ?".format(shard_table(shard))
                found, seen = found + self.query(sql, self.engine.phrase(Term(text)))[0][0], seen + size
        return found * self.messages / (seen or 1)

    def _forms(self, word: str, language: str) -> tuple[list[str], list[str], float]:
        """Find a word's forms and its relatives, and estimate how many messages hold one of them."""
        bases = {word, *irregular_forms(word, language)}
        stems = {stem(base, language) for base in bases}
        roots = tuple(root(base, language) for base in bases if language and len(base) > 2)
        starts = tuple({each[:_RELATED_FROM_LETTERS] for each in roots})
        others = [base for base in bases if not base.startswith(starts)]
        forms, relatives, seen = Counter[str](), Counter[str](), 0
        for shard, size in self.shards.items():
            for other, count in self._count(shard, starts, len(word) + _LONGEST_ENDING, others).items():
                if other in bases or (other.startswith(roots) and stem(other, language) in stems):
                    forms[other] += count
                elif _are_related(word, other):
                    relatives[other] += count
            seen += size
            if forms.total() >= _ENOUGH_MESSAGES:
                break
        own, related = ([other for other, _n in each.most_common(_MOST_FORMS)] for each in (forms, relatives))
        return own, related, (forms.total() + relatives.total()) * self.messages / (seen or 1)

    def corrections(self, word: str) -> list[str]:
        """List the words that are one typo away, commonest first."""
        candidates, counts = typos(word), Counter[str]()
        # Most share its start and lie together. The others cost a look-up each.
        scattered = sorted(each for each in candidates if not each.startswith(word[:3]))
        for at, shard in enumerate(self.shards if candidates else ()):
            if counts and at >= _SHARDS_FOR_TYPOS[0]:
                break
            found = self._count(shard, [word[:3]], len(word) + 1, scattered if at < _SHARDS_FOR_TYPOS[1] else ())
            counts.update({other: found[other] for other in found if other in candidates})
        return [other for other, _count in counts.most_common()]

    def _expand_word(self, asked: QueryTerm) -> ExpandedTerm:
        word, corrected, stop = asked.text, "", stop_words(asked.language)
        forms, relatives, messages = self._forms(word, asked.language)
        if not forms:
            if (corrections := self.corrections(word)[:3]) and corrections[0] not in stop:
                forms, relatives, messages = self._forms(corrected := corrections[0], asked.language)
                relatives += set(corrections) - {*forms, *relatives} - stop
            if word.isalpha() and len(word) < 20:  # It may have been written apart: road trip, check-ups.
                forms += [f"{word[:at]} {word[at:]}" for at in range(3, len(word) - 2)]
        # A title may hold the word as it was typed.
        return ExpandedTerm(asked, _terms({word, *forms}), messages, _terms(relatives), corrected)

    def expand(self, terms: Sequence[QueryTerm]) -> list[ExpandedTerm]:
        """Give what to look for. Two forms of one word count once."""
        words = {term.text: self._expand_word(term) for term in terms if term.kind == "word"}
        expanded = [*words.values()]
        for term in (term for term in terms if term.kind != "word"):
            parts = term.text.split()
            if not all(part in words and words[part].messages > _PAIRED_UP_TO_MESSAGES for part in parts):
                phrase = " ".join((part in words and words[part].corrected) or part for part in parts)
                expanded.append(ExpandedTerm(term, _terms({phrase, phrase.replace(" ", "")}), self._frequency(phrase)))
        expanded.sort(key=lambda each: each.asked.weight)
        return [*{stem(each.corrected or each.asked.text, each.asked.language): each for each in expanded}.values()]

    def distinctive_terms(self, texts: Iterable[str]) -> tuple[QueryTerm, ...]:
        """Pick the words that these texts use often and the rest of the archive seldom does."""
        terms = (term for text in texts for term in sorted(set(terms_in(fold(text)))))
        counts = Counter(term for term in terms if term.is_keyword and not term.text.isdigit())

        def tf_idf(term: QueryTerm) -> float:
            return (1 + log(counts[term])) * log(1 + self.messages / max(self._frequency(term.text), counts[term] + 1))

        often = sorted(counts, key=lambda term: (-counts[term], -len(term.text.encode())))[:_WEIGHED_TERMS]
        return tuple(sorted(often, key=tf_idf, reverse=True)[:_DISTINCTIVE_TERMS])


@contextmanager
def open_vocabulary(catalogue: Catalogue, check_cancelled: CancelCheck) -> Iterator[Vocabulary]:
    if (engine := best_engine()) is None:
        raise UserError(_("Recall needs full-text search, which this SQLite lacks."))
    with catalogue.file.transaction() as connection:
        yield Vocabulary(connection, engine, catalogue.profile, check_cancelled)
