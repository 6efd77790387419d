"""Where the user left off in each conversation."""

from functools import partial
from typing import TYPE_CHECKING

from hermes_tui.api.results import ConversationKey
from hermes_tui.ui.panes.reader.view import TranscriptView
from hermes_tui.ui.transcript.places import Place

if TYPE_CHECKING:
    from hermes_tui.ui.transcript.layout import TranscriptLayout


class Bookmarks:
    """A bookmark names a message by its id, so it holds when the conversation grows. None stands for the end."""

    def __init__(self, reader: TranscriptView) -> None:
        self._reader = reader
        self._unmoved: tuple[Place, bool] | None = None
        # The notes are written in the background, and may be unwritable.
        self._recent: dict[ConversationKey, tuple[int, int, int] | None] = {}

    def place_in(self, layout: "TranscriptLayout") -> Place | None:
        if not (saved := self._recent.get(layout.key, layout.archive.notes.get("position", layout.key.id))):
            return None
        message_id, piece, line = saved
        return None if (index := layout.index_of(message_id)) is None else layout.uncovered(Place(index, piece, line))

    def note_opening(self) -> None:
        """A place that the user never moved from, such as a hit, is not where they left off."""
        self._unmoved = self._reader.top, self._reader.follows_end

    def save(self, *, even_unmoved: bool = False) -> None:
        reader, layout = self._reader, self._reader.shown
        if not (layout and layout.family and (entry := layout.entry(reader.top.item))):
            return
        if even_unmoved or self._unmoved != (reader.top, reader.follows_end):
            self.note_opening()
            place = self._recent[layout.key] = (
                None if reader.follows_end else (entry.id, reader.top.piece, reader.top.line)
            )
            reader.app.save(partial(layout.archive.notes.put, "position", layout.key.id, place))
