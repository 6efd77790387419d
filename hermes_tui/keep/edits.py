"""Titles and flags of sessions that only the copy holds."""

from collections.abc import Mapping
from pathlib import Path

from hermes_tui.keep.file import writing_copy
from hermes_tui.model.incoming import Columns

_PATIENCE_SECONDS = 15


def set_columns(database: Path, wanted: Mapping[str, Columns]) -> Mapping[str, Columns]:
    """Set columns by session, all or none. Returns what they were."""
    before = {}
    with writing_copy(database, _PATIENCE_SECONDS) as copy, copy.transaction():
        for key, columns in wanted.items():
            if row := copy.kept.sessions.raw(key):
                before[key] = {name: row.get(name) for name in columns}
                copy.put("sessions", {**row, **columns})
                copy.note_change(key)
    return before
