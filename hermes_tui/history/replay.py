"""A session's live rows as Hermes loads them for the model, before any repair."""

from collections.abc import Iterable

from hermes_tui.history.decode import stored_content
from hermes_tui.history.records import Row
from hermes_tui.history.wrappers import BACKGROUND_REVIEW, without_memory


def loaded_content(row: Row) -> object:
    content = stored_content(row.content)
    return without_memory(content) if isinstance(content, str) and row.role in ("user", "assistant") else content


def replay(live_rows: Iterable[Row]) -> list[Row]:
    """Leave out Hermes' background review prompts and their replies, which are no part of the chat."""
    kept, after_review = [], False
    for row in live_rows:
        if row.role == "user" and (row.content or "").lstrip().startswith(BACKGROUND_REVIEW):
            after_review = True
            continue
        if not (after_review and row.role == "assistant"):
            kept.append(row)
        after_review = False
    return kept
