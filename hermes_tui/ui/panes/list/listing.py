"""What the list holds for one request, and how each part of that is found. Nothing here touches the screen."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.filters import asks_for_trash
from hermes_tui.api.results import ConversationKey, Results
from hermes_tui.config.settings import EmbeddingSettings
from hermes_tui.errors import CancelCheck
from hermes_tui.query.language import Query
from hermes_tui.text.i18n import _

if TYPE_CHECKING:
    from hermes_tui.api.advice import Advice
    from hermes_tui.api.recall import Recalled

_FEW = 5


class Listing(NamedTuple):
    """The list's rows: the exact results or else advice, and after them the closest conversations."""

    results: Results
    advice: Sequence["Advice"] = ()
    """Other queries to try, when nothing matches."""
    closest: "Recalled | None" = None
    """None until they have been looked for."""

    @property
    def first_closest(self) -> int:
        return len(self.advice or self.results.keys)

    @property
    def closest_keys(self) -> list[ConversationKey]:
        return self.closest.keys if self.closest else []

    def at(self, row: int) -> tuple[Results, ConversationKey | None]:
        """Give the results that a row belongs to, and its conversation."""
        results = self.results
        if self.closest and row >= self.first_closest:
            results, row = self.closest, row - self.first_closest
        return results, results.keys[row] if row < len(results.keys) else None

    def row_of(self, key: ConversationKey | None) -> int | None:
        for first, keys in ((0, self.results.keys), (self.first_closest, self.closest_keys)):
            if key and key in keys:
                return first + keys.index(key)
        return None

    def query_for(self, key: ConversationKey | None) -> Query:
        """Give the terms to mark in a conversation."""
        return self.closest.query_for(key) if self.closest and key in self.closest.keys else self.results.request.query

    @property
    def has_stale_hit(self) -> bool:
        """Whether text that matched has changed since it was indexed."""
        rows = [*self.results.rows.values()] if self.results.matches else []
        is_dropped = self.closest and len(self.closest.rows) > len(self.closest.keys)
        return bool(is_dropped) or any(row and row.snippet is None for row in rows)

    @property
    def _is_whole_search(self) -> bool:
        results = self.results
        return results.final and not (results.index_is_behind or asks_for_trash(results.request.query))

    @property
    def wants_advice(self) -> bool:
        return self._is_whole_search and not (self.results.found or self.results.request.query.is_empty)

    @property
    def wants_closest(self) -> bool:
        """Whether the exact results are few. Whoever excludes a word means the query exactly."""
        query, is_few = self.results.request.query, len(self.results.keys) < _FEW
        return self.closest is None and is_few and self._is_whole_search and bool(query.required) and not query.excluded

    def with_advice(self, archives: Sequence[Archive], check_cancelled: CancelCheck) -> "Listing":
        from hermes_tui.api.advice import Advice, advice_in  # The first frame does without.

        advice = advice_in(archives, self.results.request.query, check_cancelled)
        return self._replace(advice=[Advice(_("Nothing matches."), "", ""), *advice]) if advice else self

    def with_closest(
        self, archives: Sequence[Archive], embeddings: EmbeddingSettings, check_cancelled: CancelCheck
    ) -> "Listing":
        from hermes_tui.api.recall import RecallRequest, recall  # The first frame does without.
        from hermes_tui.query.description import description_of

        asked, exact = self.results.request, self.results.keys
        request = RecallRequest(description_of(asked.query), source=asked.source, without=exact, embeddings=embeddings)
        found = recall(archives, request, check_cancelled)
        found.rows = {key: row and found.marked(row) for key, row in found.rows.items()}
        return self._replace(closest=found)
