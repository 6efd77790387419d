"""Recall by words, over one snapshot of the text index."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import log

from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.index.catalogue import Catalogue
from hermes_tui.index.conditions import Condition
from hermes_tui.index.recall.postings import Postings
from hermes_tui.index.recall.scoring import Candidate, Scorer
from hermes_tui.index.recall.vocabulary import Vocabulary
from hermes_tui.index.text.documents import Scope
from hermes_tui.index.text.fts import Fts5, best_engine
from hermes_tui.query.description import Description, QueryTerm, clues_in
from hermes_tui.query.terms import Term
from hermes_tui.text.fold import fold
from hermes_tui.text.i18n import _

_WEIGHED_CLUES = 120
_TELLING_CLUES = 16
_SAMPLE = 4000


class WordRecall:
    def __init__(
        self, connection: sqlite3.Connection, engine: Fts5, profile: int, check_cancelled: CancelCheck
    ) -> None:
        self._connection = connection
        self._engine = engine
        self._check_cancelled = check_cancelled
        self.vocabulary = Vocabulary(connection, engine, profile, check_cancelled)

    def candidates(
        self, catalogue: Catalogue, description: Description, where: Condition, most: int | None
    ) -> list[Candidate]:
        scope = Scope.of(description.filters)
        allowed = None if where == Condition() else [key for (key,) in catalogue.select("id", where)]
        postings = Postings(self._connection, self._engine, catalogue.profile, scope, allowed, self._check_cancelled)
        scorer = Scorer(postings, self.vocabulary.wanted(description.clues))
        return scorer.candidates(catalogue, where, description, most, titles=scope.covers_titles)

    def telling_clues(self, texts: Iterable[str]) -> tuple[QueryTerm, ...]:
        """The words that these texts use often and the rest of the archive seldom does."""
        clues = (set(clues_in(fold(text))) for text in texts)
        counts = Counter(clue for own in clues for clue in sorted(own) if clue.is_telling and not clue.text.isdigit())

        def worth(clue: QueryTerm) -> float:
            messages = self.vocabulary.frequency(Term(clue.text), _SAMPLE)
            return (1 + log(counts[clue])) * log(1 + self.vocabulary.messages / max(messages, counts[clue] + 1))

        often = sorted(counts, key=lambda clue: (-counts[clue], -len(clue.text.encode())))[:_WEIGHED_CLUES]
        return tuple(sorted(often, key=worth, reverse=True)[:_TELLING_CLUES])


@contextmanager
def open_word_recall(catalogue: Catalogue, check_cancelled: CancelCheck) -> Iterator[WordRecall]:
    if (engine := best_engine()) is None:
        raise UserError(_("Recall needs full-text search, which this SQLite lacks."))
    with catalogue.file.transaction() as connection:
        yield WordRecall(connection, engine, catalogue.profile, check_cancelled)
