"""The marks in stored text that make a row more than one plain message."""

from hermes_tui.model import cells
from hermes_tui.model.columns import Columns
from hermes_tui.model.summaries import SUMMARY_MARKS
from hermes_tui.model.wrappers import RESTATED_REQUEST, STEER_END


def may_be_special(role: str, columns: Columns) -> bool:
    """Tell cheaply whether a row may be a summary, hidden, or more than one message.

    The archive stores the answer with each message, so a new kind of such row needs a migration that asks again.
    """
    get = columns.get
    content = cells.text(get("content")) or ""
    if get("display_kind") == "hidden" or get("_compressed_summary") == 1:
        return True
    if get("author"):
        return False
    if "model_only" in (cells.text(get("display_metadata")) or ""):
        return True
    if role == "tool":
        return STEER_END in content[-80:]
    return content.startswith(RESTATED_REQUEST) or any(map(content[:160].__contains__, SUMMARY_MARKS))
