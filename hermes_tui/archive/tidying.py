"""Renaming, archiving, pinning and tagging. Each action returns the way to undo it."""

from collections.abc import Callable, Iterable, Sequence

from hermes_tui.archive.archive import Archive, Family
from hermes_tui.errors import UserError
from hermes_tui.history.records import RECOVERED_SOURCE, Conversation
from hermes_tui.notes.notes import MarkKind
from hermes_tui.store import cells, tidying
from hermes_tui.text.i18n import _

Undo = Callable[[], None]


def rename(archive: Archive, family: Family, title: str) -> Undo:
    """The title goes on the tip, where Hermes reads it, and may be taken over from an earlier part."""
    archive.require_writable()
    cleaned = tidying.clean_title(title)
    parts = archive.family(family.conversation.id).parts
    titles: dict[str, str | None] = {part.id: None for part in parts if cleaned is None or part.title == cleaned}
    titles[parts[-1].id] = cleaned
    before = {part.id: part.title for part in parts if part.id in titles}
    tidying.set_titles(archive.store, titles)
    return lambda: tidying.set_titles(archive.store, before)


def _mark(archive: Archive, kind: MarkKind, wanted: Iterable[tuple[str, str, bool]]) -> Undo:
    present = archive.notes.marks(kind)
    changes = [(key, value, on) for key, value, on in wanted if on != (value in present.get(key, ()))]
    if changes:
        archive.notes.set_marks(kind, changes)
    return lambda: archive.notes.set_marks(kind, [(key, value, not on) for key, value, on in changes])


def _has_archived_cell(archive: Archive, conversation: Conversation) -> bool:
    has_row = conversation.source != RECOVERED_SOURCE and not cells.is_respelled(conversation.id)
    return has_row and archive.store.schema.has("sessions", "archived")


def set_archived(archive: Archive, conversations: Sequence[Conversation], archived: bool) -> Undo:
    changing = [each for each in conversations if each.archived != archived]
    stored = {each.id: each.chain for each in changing if _has_archived_cell(archive, each)}
    chains = list(stored.values())
    if chains:
        archive.require_writable()
        tidying.set_archived(archive.store, chains, archived)
    # A note from before Hermes gained the column must go too.
    undo_note = _mark(archive, "archive", [(each.id, "", archived and each.id not in stored) for each in changing])

    def undo() -> None:
        undo_note()
        if chains:
            tidying.set_archived(archive.store, chains, not archived)

    return undo


def set_pinned(archive: Archive, conversations: Sequence[Conversation], pinned: bool) -> Undo:
    ours = archive.marks().pinned
    if not pinned and not any(each.id in ours for each in conversations):
        raise UserError(_("This pin was set in Hermes, and only Hermes can remove it."))
    return _mark(archive, "pin", [(each.id, "", pinned) for each in conversations])


def edit_tags(archive: Archive, conversations: Sequence[Conversation], words: str) -> Undo:
    """`words` adds tags, and removes those written as `-tag`."""
    edits = {word.lstrip("-#"): not word.startswith("-") for word in words.replace(",", " ").replace("，", " ").split()}
    return _mark(archive, "tag", [(each.id, tag, on) for each in conversations for tag, on in edits.items() if tag])
