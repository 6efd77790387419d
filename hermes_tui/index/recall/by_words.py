"""Scores conversations by a description's words: BM25 over each, plus its best passage, plus its title.

Tool output counts less than speech, and so do long messages and sub-agents. A score is about the share of the
description that a conversation covers, so it also says whether a match is weak.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import exp, inf, log

from hermes_tui.index.catalogue import Catalogue
from hermes_tui.index.conditions import Condition
from hermes_tui.index.recall.postings import Postings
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

_Strengths = Mapping[int, Mapping[int, float]]
"""By a term's position, and then by message."""


def _idf(holding: float, total: float) -> float:
    """Weigh a term by its rarity, as if one more held it: in a small archive, one occurrence says little."""
    holding = min(holding, total)
    return log(1 + (total - holding + 0.5) / (holding + 1.5))


def _weight(term: ExpandedTerm, holding: int | None, chains: int, messages: int) -> float:
    """Weigh a term that is in so many chains, or with None one that is too common to have been counted."""
    if holding is None:
        # A word comes in bursts of about two messages. One that is in every chain still tells passages apart.
        rarity = max(
            _idf(chains * (1 - exp(-term.messages / (2 * chains or 1))), chains), _idf(term.messages, messages) / 2
        )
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

    def _score(self, strengths: _Strengths) -> tuple[dict[str, float], dict[str, int]]:
        """Score conversations by these hits and their titles. Also gives the middle of each one's best passage."""
        chain_of, chains = self._postings.chain_of, self._chains
        whole, passages = defaultdict[int, float](float), defaultdict[int, float](float)
        for at, own in strengths.items():
            weight, near, by_chain = self._weights[at], dict(own), defaultdict(list)
            for message, strength in own.items():
                by_chain[chain := chain_of[message]].append(strength)
                for step, share in _NEIGHBOURS:
                    if chain_of.get(message + step) == chain and near.get(message + step, 0) < strength * share:
                        near[message + step] = strength * share
            for message, strength in near.items():
                passages[message] += weight * strength
            for chain, found in by_chain.items():
                count, damping = sum(found), _K1 * (1 - _B + _B * chains[chain].rows / self._mean_rows)
                whole[chain] += weight * max(found) * count * (_K1 + 1) / (count + damping)
        scores, middles = defaultdict[str, float](float), {}
        best_last = sorted(sorted(passages, reverse=True), key=passages.__getitem__)
        for chain, message in {chain_of[message]: message for message in best_last}.items():
            root, key, _rows = chains[chain]
            score = (_WHOLE * whole[chain] + _PASSAGE * passages[message]) * (1 if root == key else _SUBAGENT)
            if score > scores[key]:
                scores[key], middles[key] = score, message
        for key, positions in self._titles.items():
            scores[key] += _TITLE * sum(self._weights[at] for at in positions)
        return scores, middles

    def candidates(self, most: int | None) -> list[Candidate]:
        """Score all that have a hit, look for the common terms in the best of them, and score those again."""
        postings = self._postings
        scores, middles = self._score(dict(enumerate(postings.strengths)))
        shortlist = [match.id for match in self._ranking.ranked(scores, {})][: most and max(_SHORTLIST, 2 * most)]
        postings.read_around(middles[key] for key in shortlist[:_SHORTLIST] if key in middles)
        found: dict[str, dict[int, dict[int, float]]] = {key: defaultdict(dict) for key in shortlist}
        by_chain = {
            number: found[each.conversation] for number, each in self._chains.items() if each.conversation in found
        }
        listed: dict[int, dict[int, float]] = {}
        for at, strengths in enumerate(postings.strengths):
            listed[at] = {
                message: each for message, each in strengths.items() if postings.chain_of[message] in by_chain
            }
            for message, strength in listed[at].items():
                by_chain[postings.chain_of[message]][at][message] = strength
        scores, middles = self._score(listed)
        held = {key: {*found[key], *self._titles.get(key, ())} for key in shortlist}
        best = max((scores[key] for key in shortlist if self._is_on_subject(held[key])), default=inf)
        return [
            self._candidate(key, scores[key], middles.get(key), found[key], held[key])
            for key in shortlist
            if any(self._terms[at].asked.is_keyword for at in held[key]) or scores[key] >= best * _SCRAPS_FROM
        ]

    def _is_on_subject(self, held: Collection[int]) -> bool:
        """Whether these terms are more than chance. Of many characters, one is in every Chinese text."""
        characters = {at for at, term in enumerate(self._terms) if term.asked.kind == "character"}
        enough = 1 if len(characters) <= 3 else 2
        return len(characters.intersection(held)) >= enough or any(self._terms[at].asked.is_keyword for at in held)

    def _candidate(self, key: str, score: float, middle: int | None, found: _Strengths, held: set[int]) -> Candidate:
        own = defaultdict[int, float](float)
        for at, strengths in found.items():
            for message, strength in strengths.items():
                own[message] += self._weights[at] * strength
        messages = dict.fromkeys([middle, *heapq.nlargest(2, own, key=own.__getitem__)] if middle else ())
        hits = tuple(self._postings.hit(self._chains[self._postings.chain_of[each]], each) for each in messages)
        terms = (self._terms[at] for at in sorted(held, key=self._weights.__getitem__, reverse=True))
        marked = tuple(each for term in terms if term.asked.kind != "word pair" for each in term.forms + term.relatives)
        return Candidate(key, score, hits, marked, len(held))
