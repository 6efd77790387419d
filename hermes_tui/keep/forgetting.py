"""Removing sessions from the copy for good."""

from collections.abc import Iterable

from hermes_tui.keep.file import KeptCopy
from hermes_tui.keep.pictures import Pictures

_OWNER_COLUMNS = {
    "messages": "session_id",
    "session_model_usage": "session_id",
    "kept_calls": "session_id",
    "kept_pictures": "session_id",
    "kept_sessions": "id",
    "sessions": "id",
}


def forget_sessions(copy: KeptCopy, session_ids: Iterable[str]) -> None:
    """Only their ids stay, so that they are not copied or imported again. `finish_forgetting` must follow."""
    with copy.transaction():
        for key in session_ids:
            for table, column in _OWNER_COLUMNS.items():
                copy.query(f"DELETE FROM {table} WHERE {column} = ?", [key])
            copy.put("kept_forgotten", {"id": key})
        copy.drop_unused_prompts()
        copy.set_state(holds_deleted=True)


def finish_forgetting(copy: KeptCopy) -> None:
    """SQLite overwrites a deleted row, but not the scraps that it left when it moved between pages."""
    copy.checkpoint()
    Pictures(copy).drop_unused()
    copy.query("PRAGMA temp_store = FILE")  # It holds the whole new file.
    copy.query("VACUUM")
    copy.query("PRAGMA temp_store = MEMORY")
    copy.checkpoint()
    with copy.transaction():
        copy.set_state(holds_deleted=False)
