"""How close a conversation is to the clues: BM25 over the whole of it, plus its best passage."""

import heapq
from collections.abc import Collection, Mapping, Sequence
from math import exp, inf, log
from typing import NamedTuple

from hermes_tui.index.catalogue import Catalogue
from hermes_tui.index.conditions import Condition
from hermes_tui.index.recall.postings import IndexedChain, Postings, Strengths
from hermes_tui.index.recall.vocabulary import ExpandedTerm
from hermes_tui.query.description import Description
from hermes_tui.query.matches import Hit
from hermes_tui.query.terms import Term
from hermes_tui.query.times import Period

_SATURATION = 1.2
_LENGTH_NORMALISATION = 0.75
_RARITY_OF_MESSAGES = 0.5
_PAIR_OF_ITS_WORDS = 0.5
_PASSAGE = 2.0
_BEST_MESSAGE = 0.5
_NEXT_MESSAGE = 0.7
_REACH = 2
_TITLE = 1.5
_SUBAGENT = 0.7
AUTOMATED = 0.5
_SCRAPS_FROM = 0.3
_WEAK_BELOW = 0.3
_SHORTLIST = 30
_MOST_TITLES = 2000
_PREFIX_FROM = 4
_MOST_PERIODS = 200
_TOLD_WITHIN = 7 * 86400


class Candidate(NamedTuple):
    conversation: str
    score: float
    """About the share of the description that it covers."""
    hits: tuple[Hit, ...] = ()
    """The messages of its best passage, best first."""
    terms: tuple[Term, ...] = ()
    """What to mark in them."""
    clues: int = 0
    """How many it holds."""
    start: int | None = None
    """Where in its first hit the passage is, if it was found by meaning."""
    weak: bool | None = None
    """What its meaning says of that, if it was asked."""

    @property
    def is_weak(self) -> bool:
        """Whether a description of something that was never talked of would often find as good a one."""
        return self.score < _WEAK_BELOW if self.weak is None else self.weak


def during(periods: Sequence[Period], and_after: float = 0) -> Condition:
    spans = [(period.start, period.end + and_after) for period in periods[:_MOST_PERIODS]]
    return Condition(" OR ".join(["(last_active >= ? AND started_at < ?)"] * len(spans)) or "0", sum(spans, ()))


def at_places(places: Collection[str]) -> Condition:
    return Condition(f"surface IN ({', '.join('?' * len(places))})", tuple(places))


def _rarity(holding: float, total: float) -> float:
    """As if one more held it: in a small archive, a word that occurs once is not that telling."""
    holding = min(holding, total)
    return log(1 + (total - holding + 0.5) / (holding + 1.5))


class Scorer:
    def __init__(self, postings: Postings, wanted: Sequence[ExpandedTerm]) -> None:
        self._postings = postings
        self._wanted = wanted
        postings.gather(wanted)
        chains, self._mean_rows = postings.census()
        rarities = []
        for at, each in enumerate(wanted):
            # A word comes in bursts: where it occurs at all, then in two messages or so.
            holding = postings.chains_holding.get(at, chains * (1 - exp(-each.messages / (2 * chains or 1))))
            # One that is in every conversation still tells one passage from another.
            among_messages = _RARITY_OF_MESSAGES * _rarity(each.messages, chains * self._mean_rows)
            rarities.append(max(_rarity(holding, chains), among_messages * (at not in postings.chains_holding)))
        of_words = {each.clue.text: rarity for each, rarity in zip(wanted, rarities, strict=True)}
        self._worth: list[float] = []
        for each, rarity in zip(wanted, rarities, strict=True):
            if each.clue.kind == "word pair":  # Two common words are seldom side by side, and then mostly by chance.
                rarity = min(
                    rarity, _PAIR_OF_ITS_WORDS * sum(of_words.get(word, inf) for word in each.clue.text.split())
                )
            self._worth.append(rarity * each.clue.weight * each.clue.sureness)
        attainable = sum(self._worth) * (1 + _PASSAGE * (1 + _BEST_MESSAGE)) or 1
        self._worth = [worth / attainable for worth in self._worth]

    def _whole(self, found: Mapping[int, Strengths], rows: int) -> float:
        damping = _SATURATION * (1 - _LENGTH_NORMALISATION + _LENGTH_NORMALISATION * rows / self._mean_rows)
        score = 0.0
        for at, strengths in found.items():
            count = sum(strengths.values())
            score += self._worth[at] * count * (_SATURATION + 1) / (count + damping) * max(strengths.values())
        return score

    def _messages(self, found: Mapping[int, Strengths]) -> dict[int, float]:
        scores: dict[int, float] = {}
        for at, strengths in found.items():
            worth = self._worth[at]
            for document, strength in strengths.items():
                scores[document] = scores.get(document, 0) + worth * strength
        return scores

    def _passage(self, found: Mapping[int, Strengths]) -> tuple[float, list[int]]:
        """The best message with its neighbours, where a question and its answer share the clues between them."""
        own = self._messages(found)
        fading = [(step, _NEXT_MESSAGE ** abs(step)) for step in range(-_REACH, _REACH + 1)]

        def around(centre: int) -> float:
            return sum(
                self._worth[at] * max(strengths.get(centre + step, 0) * share for step, share in fading)
                for at, strengths in found.items()
            )

        best = heapq.nlargest(5, own, key=own.__getitem__)
        score, centre = max((around(document), -document) for document in best)
        return score + _BEST_MESSAGE * own[best[0]], list(dict.fromkeys([-centre, *best[:2]]))

    def _titled(self, catalogue: Catalogue, where: Condition) -> dict[str, set[int]]:
        """Which of the wanted each title holds."""
        terms = [
            (at, term) for at, each in enumerate(self._wanted) if each.clue.kind != "character" for term in each.terms
        ]
        starts = {term.text[:_PREFIX_FROM].partition(" ")[0] for at, term in terms if self._wanted[at].clue.is_telling}
        any_start = " OR ".join(["instr(titles, ?)"] * len(starts)) or "0"
        # On its own, the inner query reads only the narrow index of titles.
        holding = Condition(
            f"id IN (SELECT id FROM conversations WHERE profile = {catalogue.profile} AND ({any_start}))", tuple(starts)
        )
        rows = catalogue.select("id, titles", holding & where, f"ORDER BY last_active DESC LIMIT {_MOST_TITLES}")
        titled = {
            key: {at for at, term in terms if term.text in titles and term.occurs_in(titles)} for key, titles in rows
        }
        return {key: found for key, found in titled.items() if found}

    def _is_telling(self, positions: Collection[int]) -> bool:
        return any(self._wanted[at].clue.is_telling for at in positions)

    def _is_related(self, positions: Collection[int]) -> bool:
        """Of many characters, one is in every Chinese text."""
        asked = {at for at, each in enumerate(self._wanted) if each.clue.kind == "character"}
        found = asked.intersection(positions)
        return self._is_telling(positions) or len(found) >= (1 if len(asked) <= 3 else 2)

    def _rough(self) -> dict[int, tuple[float, int]]:
        """For each chain, a quick score and its best message."""
        chain_of, own = self._postings.chain_of, self._messages(self._postings.strengths)
        anchors = {chain_of[document]: document for document in sorted(own, key=own.__getitem__)}
        scores = {chain: _PASSAGE * own[document] for chain, document in anchors.items()}
        for at, strengths in self._postings.strengths.items():
            for chain, strength in {
                chain_of[doc]: strengths[doc] for doc in sorted(strengths, key=strengths.__getitem__)
            }.items():
                scores[chain] += self._worth[at] * strength
        return {chain: (scores[chain], document) for chain, document in anchors.items()}

    def candidates(
        self, catalogue: Catalogue, where: Condition, description: Description, most: int | None, *, titles: bool
    ) -> list[Candidate]:
        """A rough score picks a shortlist, which is then looked at closely. Time and place only help to get on it."""
        rough = self._rough()
        chains = self._postings.chains(rough)
        titled = self._titled(catalogue, where) if titles else {}
        title_scores = {key: _TITLE * sum(self._worth[at] for at in found) for key, found in titled.items()}
        automated = {key for (key,) in catalogue.select("id", Condition("automated"))}
        periods, places = description.periods, description.places
        timely = {key for (key,) in catalogue.select("id", during(periods, _TOLD_WITHIN))} if periods else ()
        there = {key for (key,) in catalogue.select("id", at_places(places))} if places else ()

        def promise(number: int) -> float:
            key = chains[number].conversation
            return (
                (rough[number][0] + title_scores.get(key, 0))
                * (1 + (key in timely))
                * (2 if key in there else AUTOMATED if key in automated else 1)
            )

        shortlist = heapq.nlargest(max(_SHORTLIST, 2 * most) if most else len(rough), rough, key=promise)
        self._postings.complete(self._wanted, [rough[number][1] for number in shortlist[: 2 * _SHORTLIST]])
        by_chain = self._postings.by_chain(shortlist)
        titled = dict(
            heapq.nlargest(len(shortlist) + _SHORTLIST, titled.items(), key=lambda each: title_scores[each[0]])
        )
        looked_at = [(Candidate(key, 0, (), self._terms(found), len(found)), found) for key, found in titled.items()]
        for number, found in by_chain.items():
            in_title = titled.get(chains[number].conversation, set())
            looked_at.append((self._close_look(chains[number], found, in_title), {*found, *in_title}))
        return self._worth_showing(
            [
                (each._replace(score=each.score + title_scores.get(each.conversation, 0)), found)
                for each, found in looked_at
            ]
        )

    def _worth_showing(self, looked_at: Sequence[tuple[Candidate, Collection[int]]]) -> list[Candidate]:
        """Each conversation's best. One that has only scraps of the clues must be near the first to stay."""
        first = max((each.score for each, found in looked_at if self._is_related(found)), default=inf)
        kept = (each for each, found in looked_at if self._is_telling(found) or each.score >= first * _SCRAPS_FROM)
        return list({each.conversation: each for each in sorted(kept, key=lambda each: each.score)}.values())

    def _close_look(self, chain: IndexedChain, found: Mapping[int, Strengths], titled: Collection[int]) -> Candidate:
        passage, documents = self._passage(found)
        score = (self._whole(found, chain.rows) + _PASSAGE * passage) * (
            1 if chain.root == chain.conversation else _SUBAGENT
        )
        hits = tuple(self._postings.hit(chain, document) for document in documents)
        return Candidate(
            chain.conversation,
            score,
            hits,
            self._terms({*found, *titled}),
            len({self._wanted[at].clue for at in {*found, *titled}}),
        )

    def _terms(self, positions: Collection[int]) -> tuple[Term, ...]:
        """The weightiest first."""
        ordered = (self._wanted[at] for at in sorted(positions, key=lambda at: -self._worth[at]))
        return tuple(term for each in ordered if each.clue.kind != "word pair" for term in each.terms + each.kin)
