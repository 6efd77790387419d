"""The closest conversations, which follow the exact results when those are few."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hermes_tui.api.archive import Archive
from hermes_tui.api.filters import asks_for_trash
from hermes_tui.api.results import Results
from hermes_tui.config.settings import EmbeddingSettings
from hermes_tui.errors import CancelCheck

if TYPE_CHECKING:
    from hermes_tui.api.recall import Recalled

PAUSE_SECONDS = 0.15
"""Recall starts once typing pauses."""
_FEW = 5


def wants_closest(exact: Results) -> bool:
    """Whoever excludes a word means the query exactly."""
    query = exact.request.query
    is_complete = exact.final and not exact.partial
    return (
        bool(query.required)
        and not (query.excluded or asks_for_trash(query))
        and is_complete
        and len(exact.keys) < _FEW
    )


def find_closest(
    archives: Sequence[Archive], exact: Results, embeddings: EmbeddingSettings, check_cancelled: CancelCheck
) -> "Recalled":
    from hermes_tui.api.recall import RecallRequest, recall  # The first frame does without.
    from hermes_tui.query.description import description_of

    description = description_of(exact.request.query)
    request = RecallRequest(description, source=exact.request.source, without=exact.keys, embeddings=embeddings)
    found = recall(archives, request, check_cancelled)
    found.rows = {key: row and found.marked(row) for key, row in found.rows.items()}
    return found
