"""The words that the index holds, and which of them a clue may stand for."""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hermes_tui.errors import CancelCheck
from hermes_tui.index.text.fts import Fts5
from hermes_tui.index.text.text_index import shard_table
from hermes_tui.query.description import QueryTerm
from hermes_tui.query.terms import Term
from hermes_tui.query.wordforms import irregular_forms, root, shared_start, slips, stem, stop_words

_ENOUGH_SHARDS = 4
_ENOUGH_MESSAGES = 200
_SHARDS_FOR_EARLY_SLIPS = 16
_SAMPLE_FOR_PHRASES = 10_000
_MOST_FORMS = 12
_LONGEST_ENDING = 7
_KIN_FROM = 5
_REPAIRED = 0.9
_REPAIRED_SHORT = 0.4
_SHORT_BELOW = 6
_REPAIRS_TRIED = 3


class ExpandedTerm(NamedTuple):
    """A clue as the index can find it."""

    clue: QueryTerm
    terms: tuple[Term, ...]
    """Any of these."""
    messages: float
    """About how many hold one."""
    kin: tuple[Term, ...] = ()
    """These count for less."""
    effort: float = 0
    """For a phrase, about how many messages must be looked at to find it."""


def _terms(words: Iterable[str]) -> tuple[Term, ...]:
    return tuple(map(Term, sorted(words)))


def _are_kin(word: str, other: str) -> bool:
    shared = len(shared_start(word, other))
    return shared >= max(_KIN_FROM, min(len(word), len(other)) - 1)


class Vocabulary:
    """It may still list the words of deleted text, so nothing from here is shown unless a message confirms it."""

    def __init__(
        self, connection: sqlite3.Connection, engine: Fts5, profile: int, check_cancelled: CancelCheck
    ) -> None:
        self._connection = connection
        self._engine = engine
        self._check_cancelled = check_cancelled
        self._sizes: dict[int, int] = dict(
            connection.execute("SELECT number, size FROM shards WHERE profile = ? ORDER BY newest DESC", (profile,))
        )
        self._tables: dict[int, str] = {}
        self.messages = sum(self._sizes.values())

    def _count(self, shard: int, source: str, *values: object) -> dict[str, int]:
        self._check_cancelled()
        if shard not in self._tables:
            self._tables[shard] = self._engine.vocabulary(self._connection, shard_table(shard))
        return dict(self._connection.execute("SELECT term, doc FROM " + source.format(self._tables[shard]), values))

    def _starting_with(self, shard: int, start: str, longest: int) -> dict[str, int]:
        return self._count(
            shard, "{} WHERE term >= ? AND term < ? AND length(term) <= ?", start, start + "\U0010ffff", longest
        )

    def _among(self, shard: int, words: Collection[str]) -> dict[str, int]:
        return self._count(shard, "json_each(?) CROSS JOIN {} ON term = value", json.dumps(sorted(words)))

    def _sample(self, counts: Counter[str]) -> Iterator[int]:
        """Shards for the caller to count in, until there is enough to go by. `counts` is then scaled to the whole."""
        seen = 0
        for shard, size in self._sizes.items():
            if counts.total() >= _ENOUGH_MESSAGES:
                break
            yield shard
            seen += size
        for word in counts:
            counts[word] = counts[word] * self.messages // seen

    def frequency(self, term: Term, sample: int) -> float:
        """About how many messages hold the term, to judge by the newest `sample` or so."""
        found = seen = 0
        for shard, size in self._sizes.items():
            if seen >= sample:
                break
            self._check_cancelled()
            sql = f"SELECT count(*) FROM {shard_table(shard)} WHERE {shard_table(shard)} MATCH ?"
            found += self._connection.execute(sql, (self._engine.phrase(term),)).fetchone()[0]
            seen += size
        return found * self.messages / seen if seen else 0

    def forms(self, word: str, language: str) -> tuple[dict[str, int], dict[str, int]]:
        """The word's own forms, and its kin, such as photo to photography; each with its count."""
        bases = {word, *irregular_forms(word, language)}
        stems = {stem(base, language) for base in bases}
        roots = {root(base, language) for base in bases if language and len(base) > 2}
        starts = {each[:_KIN_FROM] for each in roots}
        counts: Counter[str] = Counter()
        kin: Counter[str] = Counter()
        for shard in self._sample(counts):
            found = (
                self._among(shard, short) if (short := [b for b in bases if not b.startswith(tuple(starts))]) else {}
            )
            for start in starts:
                found |= self._starting_with(shard, start, len(word) + _LONGEST_ENDING)
            for other, count in found.items():
                if other in bases or (other.startswith(tuple(roots)) and stem(other, language) in stems):
                    counts[other] += count
                elif _are_kin(word, other):
                    kin[other] += count
        return dict(counts.most_common(_MOST_FORMS)), dict(kin.most_common(_MOST_FORMS))

    def repairs(self, word: str) -> list[str]:
        """The words one slip away, commonest first."""
        candidates = slips(word)
        # Most share its start and lie together. The others cost a look each.
        early = [each for each in candidates if not each.startswith(word[:3])]
        counts: Counter[str] = Counter()
        for position, shard in enumerate(self._sizes if candidates else ()):
            if position >= _ENOUGH_SHARDS and counts:
                break
            found = self._starting_with(shard, word[:3], len(word) + 1)
            found |= self._among(shard, early) if position < _SHARDS_FOR_EARLY_SLIPS else {}
            counts.update({other: count for other, count in found.items() if other in candidates})
        return [other for other, _count in counts.most_common()]

    def wanted(self, clues: Sequence[QueryTerm]) -> list[ExpandedTerm]:
        """What to look for. Two forms of one word count once."""
        words = {clue.text: self._word(clue) for clue in clues if clue.kind == "word"}
        others = [self._phrase(clue, words) for clue in clues if clue.kind != "word"]
        lightest_first = sorted([*words.values(), *others], key=lambda each: each.clue.weight)
        return list({stem(each.clue.text, each.clue.language): each for each in lightest_first}.values())

    def _phrase(self, clue: QueryTerm, words: Mapping[str, ExpandedTerm]) -> ExpandedTerm:
        parts = [words[part].clue.text if part in words else part for part in clue.text.split()]
        phrase = Term(" ".join(parts))
        effort = min((words[part].messages for part in clue.text.split() if part in words), default=0)
        messages = self.frequency(phrase, _SAMPLE_FOR_PHRASES)
        return ExpandedTerm(clue, _terms({phrase.text, "".join(parts)}), messages, effort=effort)

    def _word(self, clue: QueryTerm) -> ExpandedTerm:
        word = clue.text
        own, kin = self.forms(word, clue.language)
        # A title may hold the word as it was typed.
        as_typed = {word}
        if not own:
            # It may have been written apart: road trip, check-ups.
            as_typed.update(
                f"{word[:at]} {word[at:]}" for at in range(3, len(word) - 2) if word.isalpha() and len(word) < 20
            )
            repairs = self.repairs(word)[:_REPAIRS_TRIED]
            if repairs and repairs[0] not in stop_words(clue.language):
                sureness = _REPAIRED_SHORT if len(word) < _SHORT_BELOW else _REPAIRED
                clue = clue._replace(text=repairs[0], sureness=sureness)
                own, kin = self.forms(repairs[0], clue.language)
                kin |= dict.fromkeys(set(repairs) - own.keys() - stop_words(clue.language), 1)
        messages = sum(own.values()) + sum(kin.values())
        return ExpandedTerm(clue, _terms({*as_typed, *own}), messages, _terms(kin))
