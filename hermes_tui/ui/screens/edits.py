"""Renaming, archiving, pinning and tagging, with undo. None of it is for the UI thread."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from hermes_tui.api import edit
from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.model.records import Conversation
from hermes_tui.text.i18n import _, ngettext


class Edited(NamedTuple):
    what: str
    warning: str | None = None


Change = Callable[[Archive, Sequence[Conversation]], tuple[edit.Undo, Edited]]


def toggle_archived(archive: Archive, chosen: Sequence[Conversation]) -> tuple[edit.Undo, Edited]:
    archiving = not all(each.archived for each in chosen)
    return edit.set_archived(archive, chosen, archiving), Edited(_("Archived") if archiving else _("Unarchived"))


def toggle_pinned(archive: Archive, chosen: Sequence[Conversation]) -> tuple[edit.Undo, Edited]:
    pinning = not all(each.pinned for each in chosen)
    edited = Edited(_("Pinned"), edit.pin_warning(archive)) if pinning else Edited(_("Unpinned"))
    return edit.set_pinned(archive, chosen, pinning), edited


def retag(words: str, archive: Archive, chosen: Sequence[Conversation]) -> tuple[edit.Undo, Edited]:
    return edit.edit_tags(archive, chosen, words), Edited(_("Tagged"))


class EditHistory:
    def __init__(self) -> None:
        self._undos: list[list[edit.Undo]] = []

    def apply(self, change: Change, keys: Sequence[ConversationKey]) -> Edited:
        undos, edited = [], Edited("")
        try:
            for archive in dict.fromkeys(key.archive for key in keys):
                archive.refresh()
                undo, edited = change(
                    archive, archive.conversations([key.id for key in keys if key.archive is archive])
                )
                undos.append(undo)
                archive.refresh()
        finally:
            self._undos += [undos] if undos else []
        return edited._replace(what=f"{edited.what}: " + ngettext("{n} conversation", "{n} conversations", len(keys)))

    def rename(self, archive: Archive, family: Family, title: str) -> Edited:
        self._undos.append([edit.rename(archive, family, title)])
        archive.refresh()
        return Edited(_("Renamed"))

    def undo(self) -> None:
        if not self._undos:
            raise UserError(_("There is nothing to undo."))
        for undo in self._undos[-1]:
            undo()
        self._undos.pop()
