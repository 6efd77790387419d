"""Telling when the agent's version of a row has lost something, and is therefore no edit."""

import zlib
from typing import Literal

from hermes_tui.model import cells
from hermes_tui.model.columns import Columns
from hermes_tui.model.payload import MULTIMODAL_PREFIX

Trust = Literal["sound", "doubtful", "damaged"]
"""How far the agent's version is believed where it differs from ours: wholly, unless it is poorer, or not at all."""

_TEXTS = ("content", "tool_calls", "reasoning", "reasoning_content")


def _ends_in_nul(cell: object) -> bool:
    return isinstance(cell, str | bytes) and cell[-1:] in ("\0", b"\0")


def is_zeroed(theirs: Columns, ours: Columns) -> bool:
    """Whether a row ends in the NULs of a zeroed page. SQLite does not notice that in the last page of a long row."""

    def lost_its_end(name: str) -> bool:
        new, old = theirs.get(name), ours[name]
        if isinstance(old, float) and name in ("timestamp", "started_at"):
            return bool(old) and new == 0
        return _ends_in_nul(new) and old != "" and not _ends_in_nul(old)

    return any(map(lost_its_end, ours))


def is_poorer(theirs: Columns, ours: Columns) -> bool:
    """Whether a message lacks the pictures or one of the texts that ours has."""
    has_pictures = [(cells.text(each.get("content")) or "").startswith(MULTIMODAL_PREFIX) for each in (theirs, ours)]
    return has_pictures == [False, True] or any(ours.get(name) and not theirs.get(name) for name in _TEXTS)


def text_checksum(columns: Columns) -> int:
    """Sum up a message's texts, so that a version which was not believed is known again. Never zero."""
    return zlib.crc32(repr([*map(columns.get, _TEXTS)]).encode(errors="replace")) or 1
