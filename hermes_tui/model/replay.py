"""A session's live rows as Hermes loads them for the model, before any repair."""

from collections.abc import Sequence

from hermes_tui.model.content import content_with_pictures, stored_content
from hermes_tui.model.records import Row
from hermes_tui.model.wrappers import BACKGROUND_REVIEW, without_memory


def loaded_content(row: Row) -> object:
    content = stored_content(content_with_pictures(row))
    return without_memory(content) if isinstance(content, str) and row.role in ("user", "assistant") else content


def replay(live_rows: Sequence[Row]) -> list[Row]:
    """Leave out Hermes' background review prompts and their replies, which are no part of the chat.

    The latest prompt is the one to be answered, however it begins.
    """
    kept, after_review = [], False
    latest = next((row for row in reversed(live_rows) if row.role == "user"), None)
    for row in live_rows:
        if row.role == "user" and row is not latest and (row.content or "").lstrip().startswith(BACKGROUND_REVIEW):
            after_review = True
            continue
        if not (after_review and row.role == "assistant"):
            kept.append(row)
        after_review = False
    return kept
