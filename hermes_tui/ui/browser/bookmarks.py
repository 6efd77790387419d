"""Where the user left off in each conversation."""

from functools import partial

from hermes_tui.archive.archive import Archive
from hermes_tui.ui.reader.sheet import Place, Sheet
from hermes_tui.ui.reader.widget import Reader
from hermes_tui.ui.shell import Shell


class Bookmarks:
    """A bookmark names a message by its id, so it holds when the conversation grows. None stands for the end."""

    def __init__(self, shell: Shell, reader: Reader) -> None:
        self._shell = shell
        self._reader = reader
        self._unmoved: tuple[Place, bool] | None = None
        # The notes are written in the background, and may be unwritable.
        self._recent: dict[tuple[Archive, str], list[int] | None] = {}

    def place_in(self, sheet: Sheet, conversation_id: str) -> Place | None:
        stored = sheet.archive.notes.get("position", conversation_id)
        saved = self._recent.get((sheet.archive, conversation_id), stored)
        index = sheet.index_of(saved[0]) if saved else None
        return Place(index, *saved[1:]) if saved and index is not None else None

    def note_opening(self) -> None:
        """A place that the user never moved from, such as a hit, is not where they left off."""
        self._unmoved = self._reader.top, self._reader.follows_end

    def save(self, *, even_unmoved: bool = False) -> None:
        reader, sheet = self._reader, self._reader.sheet
        if not (sheet and sheet.family and (entry := sheet.entry(reader.top.item))):
            return
        if even_unmoved or self._unmoved != (reader.top, reader.follows_end):
            self.note_opening()
            key, place = sheet.family.conversation.id, None if reader.follows_end else [entry.id, *reader.top[1:]]
            self._recent[sheet.archive, key] = place
            self._shell.save(partial(sheet.archive.notes.put, "position", key, place))
