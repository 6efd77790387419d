"""Renaming, archiving, pinning and tagging. Each action returns the way to undo it.

The writers are imported when they are needed: the app loads this module before its first frame.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hermes_tui.api.archive import Archive, Family
from hermes_tui.archive.layout import IN_DOUBT
from hermes_tui.errors import UserError
from hermes_tui.index.catalogue import in_state
from hermes_tui.model import cells
from hermes_tui.model.records import RECOVERED_SOURCE, Conversation
from hermes_tui.notes.notes import MarkKind
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.fold import fold
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

if TYPE_CHECKING:
    from hermes_tui.readers.hermes.session_edits import Flags

Undo = Callable[[], object]
_WAIT_FOR_ARCHIVE_SECONDS = 15


@contextmanager
def all_or_nothing() -> Iterator[list[Undo]]:
    """Collect the ways to undo steps, and run them if one fails. No transaction spans the database and the notes."""
    undos: list[Undo] = []
    try:
        yield undos
    except UserError:
        for undo in reversed(undos):
            with suppress_and_log(UserError):
                undo()
        raise


def rename(archive: Archive, family: Family, title: str) -> Undo:
    """Give the tip a title, since Hermes reads it there. It may be taken over from an earlier part."""
    from hermes_tui.readers.hermes import session_edits

    archive.require_writable()
    cleaned = session_edits.clean_title(title)
    if archive.profile.is_foreign:  # In a column of its own, which no later title from the agent replaces.
        return _set_in_copy(archive, {family.conversation.tip: {"own_title": cleaned}})
    parts = archive.family(family.conversation.id).parts
    titles: dict[str, str | None] = {part.id: None for part in parts if cleaned is None or part.title == cleaned}
    titles[parts[-1].id] = cleaned
    kept = _only_kept(archive, titles)
    before = {part.id: part.title for part in parts if part.id in titles.keys() - kept}
    with all_or_nothing() as undos:
        if before:
            session_edits.set_titles(archive.store, {key: titles[key] for key in before})
            undos.append(lambda: session_edits.set_titles(archive.store, before))
        undos.append(_set_in_copy(archive, {key: {"title": titles[key]} for key in kept}))
    return lambda: [undo() for undo in reversed(undos)]


def _only_kept(archive: Archive, session_ids: Collection[str]) -> set[str]:
    if archive.profile.is_foreign:
        return set(session_ids)
    return {key for key in archive.records.sessions(session_ids) if archive.records.session_row(key).status > IN_DOUBT}


def _set_in_copy(archive: Archive, columns: "Flags") -> Undo:
    """Set columns of sessions that only the archive holds, all or none."""
    if not columns:
        return lambda: None
    from hermes_tui.archive.writing import writing

    before = {}
    with writing(archive.records, _WAIT_FOR_ARCHIVE_SECONDS) as writer:
        for key, wanted in columns.items():
            versions = archive.records.versions(row := archive.records.session_row(key))
            before[key] = {name: versions.ours.columns.get(name) for name in wanted}
            record = versions.ours._replace(columns={**versions.ours.columns, **wanted})
            # The next sync then follows only what the agent changes.
            agents = versions.agents or (versions.ours if row.status <= IN_DOUBT else None)
            writer.put_session(row, row, versions._replace(ours=record, agents=agents))
    archive.syncer.derive()
    return lambda: _set_in_copy(archive, before)


def _hermes_has(archive: Archive, column: str) -> bool:
    return archive.has_database and archive.store.schema.has("sessions", column)


def _mark(archive: Archive, kind: MarkKind, wanted: Iterable[tuple[str, str, bool]]) -> Undo:
    present = archive.notes.marks(kind)
    changes = [(key, value, on) for key, value, on in wanted if on != (value in present.get(key, ()))]
    if not changes:
        return lambda: None
    archive.notes.set_marks(kind, changes)
    return lambda: archive.notes.set_marks(kind, [(key, value, not on) for key, value, on in changes])


def _has_cell(archive: Archive, conversation: Conversation, column: str) -> bool:
    if archive.profile.is_foreign:  # Our marks are notes. One that the agent made is taken off in the archive.
        return cells.flag(archive.records.session_record(conversation.id).columns.get(column))
    has_row = conversation.source != RECOVERED_SOURCE and not cells.is_respelled(conversation.id)
    is_only_kept = conversation.kept and len(_only_kept(archive, conversation.chain)) == len(conversation.chain)
    return has_row and (is_only_kept or _hermes_has(archive, column))


def _flag(archive: Archive, flags: "Flags", kind: MarkKind, noted: Mapping[str, bool]) -> Undo:
    """Set a flag in Hermes' column where it has one, or else in a note. A note from before it had the column goes."""
    from hermes_tui.readers.hermes import session_edits

    with all_or_nothing() as undos:
        kept = _only_kept(archive, flags)
        if stored := {key: columns for key, columns in flags.items() if key not in kept}:
            archive.require_writable()
            before = session_edits.set_flags(archive.store, stored)
            undos.append(lambda: session_edits.set_flags(archive.store, before))
        undos.append(_set_in_copy(archive, {key: flags[key] for key in kept}))
        undos.append(_mark(archive, kind, [(key, "", on) for key, on in noted.items()]))
    return lambda: [undo() for undo in reversed(undos)]


def set_archived(archive: Archive, conversations: Sequence[Conversation], archived: bool) -> Undo:
    changing = [each for each in conversations if each.archived != archived]
    stored = {each.id: each.chain for each in changing if _has_cell(archive, each, "archived")}
    flags = {part: {"archived": int(archived), "auto_archived": 0} for chain in stored.values() for part in chain}
    return _flag(archive, flags, "archive", {each.id: archived and each.id not in stored for each in changing})


def set_pinned(archive: Archive, conversations: Sequence[Conversation], pinned: bool) -> Undo:
    """Pin or unpin conversations with their sub-agents, which Hermes would prune by themselves."""
    stored = {each.id: each for each in conversations if _has_cell(archive, each, "pinned")}
    flags: dict[str, dict[str, int]] = {}
    for each in stored.values():
        flags |= {helper: {"pinned": int(pinned)} for helper in each.subagents}
        flags |= {part: {"pinned": 1, "hidden": 0} if pinned else {"pinned": 0} for part in each.chain}
    return _flag(archive, flags, "pin", {each.id: pinned and each.id not in stored for each in conversations})


def pin_warning(archive: Archive) -> str | None:
    if archive.profile.kind in ("own", "demo") or archive.is_keeping or _hermes_has(archive, "pinned"):
        return None
    if archive.profile.is_foreign:
        return _("Keeping is off, and the pin will not stop its agent from deleting the conversation.")
    return _("This version of Hermes has no pins, so the pin will not stop it from pruning the conversation.")


def unprotected_pins(archive: Archive, unsynced: Sequence[Conversation] = ()) -> list[Conversation]:
    """List the pinned conversations that Hermes may still prune, wholly or a sub-agent of theirs.

    `unsynced` are those that have changed since the last sync, as Hermes has them now.
    """
    if not _hermes_has(archive, "pinned"):
        return []
    ids = archive.run(lambda: archive.catalogue.ids(in_state("pinned", archive.marks())))
    latest, noted = {each.id: each for each in (*archive.conversations(ids), *unsynced)}, archive.marks().pinned
    pinned = [
        each for each in latest.values() if (each.pinned or each.id in noted) and _has_cell(archive, each, "pinned")
    ]
    members = archive.store.sessions(key for each in pinned for key in (each.id, *each.subagents)).values()
    exposed = {session.id for session in members if not session.pinned}
    return [each for each in pinned if not exposed.isdisjoint((each.id, *each.subagents))]


def pins_to_offer(archive: Archive) -> list[Conversation]:
    """List the pins from before Hermes had any, until the user has answered whether to carry them over."""
    noted = archive.marks().pinned
    if not noted or archive.read_only or archive.notes.get("offer", "pins"):
        return []
    found = (each for each in archive.conversations([*noted]) if not each.kept)
    return [each for each in found if _has_cell(archive, each, "pinned")]


def answer_pin_offer(archive: Archive, *, accepted: bool) -> None:
    if accepted:
        set_pinned(archive, pins_to_offer(archive), True)
    archive.notes.put("offer", "pins", True)


def tags_in(lists: Iterable[str]) -> list[str]:
    tags = (one_line(tag).lstrip("-#").strip() for each in lists for tag in each.replace("，", ",").split(","))
    return list(filter(None, tags))


def set_tags(archive: Archive, conversations: Sequence[Conversation], tags: Mapping[str, bool]) -> Undo:
    """Add and remove tags. They are told apart as `tag:` does it, whatever their case."""
    present, wanted = archive.tags(), []
    for each in conversations:
        for tag, on in tags.items():
            spellings = [old for old in present.get(each.id, ()) if fold(old) == fold(tag)]
            wanted += [(each.id, spelling, on) for spelling in spellings or [tag]]
    return _mark(archive, "tag", wanted)


def edit_tags(archive: Archive, conversations: Sequence[Conversation], words: str) -> Undo:
    """Add the tags in `words`, and remove those written as `-tag`."""
    split = words.replace(",", " ").replace("，", " ").split()
    return set_tags(archive, conversations, {tag: word[0] != "-" for word in split for tag in tags_in([word])})
