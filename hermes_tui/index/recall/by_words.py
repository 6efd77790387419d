"""Scores conversations by a description's words: BM25 over each, plus its best passage, plus its title.

Tool output counts less than speech, and so do long messages and sub-agents. A score is about the share of the
description that a conversation covers, so it also says whether a match is weak.
"""

import heapq
from collections.abc import Collection, Iterable, Sequence
from math import exp, inf, log
from typing import NamedTuple

from hermes_tui.index.catalogue import Catalogue, Condition
from hermes_tui.index.recall.postings import Hits, Postings
from hermes_tui.index.recall.ranking import Candidate, Ranking
from hermes_tui.index.recall.vocabulary import ExpandedTerm, Vocabulary
from hermes_tui.index.text.documents import Scope

_K1, _B = 1.2, 0.75
_WHOLE, _PASSAGE, _TITLE = 1 / 3, 2 / 3, 0.4
_NEIGHBOURS = ((-2, 0.5), (-1, 0.7), (1, 0.7), (2, 0.5))
"""How much a term counts for a message when it stands so many messages away."""
_SUBAGENT = 0.7
_SCRAPS_FROM = 0.3
_SHORTLIST = 30
_MOST_TITLES = 2000


class _Scored(NamedTuple):
    score: float
    chain: int = 0
    """The conversation's best, or zero if only its title has a term."""
    middle: int = 0
    """The message in the middle of that chain's best passage."""


def _idf(holding: float, total: float) -> float:
    """Weigh a term by its rarity, as if one more held it: in a small archive, one occurrence says little."""
    holding = min(holding, total)
    return log(1 + (total - holding + 0.5) / (holding + 1.5))


def _weight(term: ExpandedTerm, holding: int | None, chains: int, messages: int) -> float:
    """Weigh a term that is in so many chains, or with None one that is too common to have been counted."""
    if holding is None:
        # A word comes in bursts of about two messages. One that is in every chain still tells passages apart.
        estimate = chains * (1 - exp(-term.messages / (2 * chains or 1)))
        rarity = max(_idf(estimate, chains), _idf(term.messages, messages) / 2)
    else:
        rarity = _idf(holding, chains)
    return rarity * term.asked.weight * term.sureness


def _titles_holding(catalogue: Catalogue, where: Condition, terms: Sequence[ExpandedTerm]) -> dict[str, set[int]]:
    """Find the conversations with some of the terms in a title, each with the positions of those."""
    forms = [(at, form) for at, term in enumerate(terms) if term.asked.kind != "character" for form in term.forms]
    starts = {form.text[:4].partition(" ")[0] for at, form in forms if terms[at].asked.is_keyword}
    any_start = " OR ".join(["instr(titles, ?)"] * len(starts)) or "0"
    # On its own, the inner query reads only the narrow index of titles.
    inner = f"SELECT id FROM conversations WHERE profile = {catalogue.profile} AND ({any_start})"
    where = Condition(f"id IN ({inner})", tuple(starts)) & where
    rows = catalogue.select("id, titles", where, f"ORDER BY last_active DESC LIMIT {_MOST_TITLES}")
    held = ((key, {at for at, form in forms if form.text in titles and form.occurs_in(titles)}) for key, titles in rows)
    return {key: positions for key, positions in held if positions}


class WordScorer:
    """Finds the conversations of one profile that meet `where` and hold some of the terms."""

    def __init__(self, index: Vocabulary, terms: Sequence[ExpandedTerm], ranking: Ranking, where: Condition) -> None:
        catalogue, scope = ranking.catalogue, Scope.of(ranking.description.filters)
        allowed = None if where == Condition() else [key for (key,) in catalogue.select("id", where)]
        self._terms, self._ranking = terms, ranking
        self._postings = postings = Postings(index, terms, scope, allowed)
        self._chains = postings.chains()
        self._titles = _titles_holding(catalogue, where, terms) if scope.covers_titles else {}
        chains, self._mean_rows = postings.census()
        weights = [
            _weight(term, postings.chains_holding.get(at), chains, index.messages) for at, term in enumerate(terms)
        ]
        self._weights = [weight / (sum(weights) or 1) for weight in weights]

    def _bm25(self, hits: Hits, rows: int) -> float:
        damping, score = _K1 * (1 - _B + _B * rows / self._mean_rows), 0.0
        for at, own in hits.items():
            count = sum(own.values())
            score += self._weights[at] * max(own.values()) * count * (_K1 + 1) / (count + damping)
        return score

    def _passages(self, hits: Hits, neighbours: Sequence[tuple[int, float]] = _NEIGHBOURS) -> dict[int, float]:
        """Score each message that has a hit, with its neighbours: a question and its answer share the terms."""
        scores = dict.fromkeys(sorted({message for own in hits.values() for message in own}), 0.0)
        for at, own in hits.items():
            near = dict(own)
            for step, share in neighbours if len(hits) > 1 else ():
                for message, strength in own.items():
                    if message + step in scores and near.get(message + step, 0) < strength * share:
                        near[message + step] = strength * share
            for message, strength in near.items():
                scores[message] += self._weights[at] * strength
        return scores

    def _score(self, chains: Iterable[int]) -> dict[str, _Scored]:
        """Score conversations by the best of these chains, and by their titles."""
        scored: dict[str, _Scored] = {}
        for chain in chains:
            (root, key, rows), hits = self._chains[chain], self._postings.by_chain[chain]
            passages = self._passages(hits)
            middle = max(passages, key=passages.__getitem__)
            score = (_WHOLE * self._bm25(hits, rows) + _PASSAGE * passages[middle]) * (1 if root == key else _SUBAGENT)
            if key not in scored or score > scored[key].score:
                scored[key] = _Scored(score, chain, middle)
        for key, positions in self._titles.items():
            score, chain, middle = scored.get(key, _Scored(0))
            scored[key] = _Scored(score + _TITLE * sum(self._weights[at] for at in positions), chain, middle)
        return scored

    def candidates(self, most: int | None) -> list[Candidate]:
        """Score all that have a hit, look for the common terms in the best of them, and score those again."""
        scored = self._score(self._chains)
        ranked = self._ranking.ranked({key: each.score for key, each in scored.items()}, {})
        shortlist = [match.id for match in ranked[: most and max(_SHORTLIST, 2 * most)]]
        self._postings.read_around(filter(None, (scored[key].middle for key in shortlist[:_SHORTLIST])))
        scored = self._score(filter(None, (scored[key].chain for key in shortlist)))
        held = {key: {*self._postings.by_chain[scored[key].chain], *self._titles.get(key, ())} for key in shortlist}
        best = max((scored[key].score for key in shortlist if self._is_on_subject(held[key])), default=inf)
        return [
            self._candidate(key, scored[key], held[key])
            for key in shortlist
            if any(self._terms[at].asked.is_keyword for at in held[key]) or scored[key].score >= best * _SCRAPS_FROM
        ]

    def _is_on_subject(self, held: Collection[int]) -> bool:
        """Whether these terms are more than chance. Of many characters, one is in every Chinese text."""
        characters = {at for at, term in enumerate(self._terms) if term.asked.kind == "character"}
        enough = 1 if len(characters) <= 3 else 2
        return len(characters.intersection(held)) >= enough or any(self._terms[at].asked.is_keyword for at in held)

    def _candidate(self, key: str, scored: _Scored, held: Collection[int]) -> Candidate:
        alone = self._passages(self._postings.by_chain[scored.chain], neighbours=())
        messages = dict.fromkeys([scored.middle, *heapq.nlargest(2, alone, key=alone.__getitem__)])
        hits = tuple(self._postings.hit(self._chains[scored.chain], each) for each in messages if each)
        terms = (self._terms[at] for at in sorted(held, key=self._weights.__getitem__, reverse=True))
        marked = tuple(each for term in terms if term.asked.kind != "word pair" for each in term.forms + term.relatives)
        return Candidate(key, scored.score, hits, marked, len(held))
