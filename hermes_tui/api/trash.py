"""Bringing conversations back, into view or into Hermes, and erasing them."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.storage import all_profiles, folder_of_file
from hermes_tui.archive.file import ARCHIVE_NAME, ArchiveFile
from hermes_tui.archive.layout import DELETED, GONE, IN_DOUBT, LEFT, LEFT_COPY, MessageHeader
from hermes_tui.archive.reading import shown_state
from hermes_tui.errors import UserError
from hermes_tui.index.catalogue import Condition
from hermes_tui.model.records import COMPACTED, UNDONE, VANISHED, Link
from hermes_tui.system.folders import make_private_folder
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.sqlite import AMONG
from hermes_tui.text.i18n import _

# What writes is imported where it is needed: the app and `send` load this module to ask `needs_restoring`.


def trash_ids(archive: Archive) -> list[str]:
    return archive.run(lambda: archive.catalogue.ids(Condition("deleted")))


def _members(archive: Archive, conversation_ids: Sequence[str]) -> list[str]:
    found = archive.conversations(conversation_ids, with_trash=True)
    return [key for each in found for key in each.chain + each.subagents]


def branches_of(archive: Archive, conversation_ids: Sequence[str]) -> list[str]:
    """Find the conversations that were branched from these, or from those. Each begins with a copy of its origin."""
    lineage, found = archive.records.lineage(conversation_ids), set(conversation_ids)
    links = [(key, lineage.parents[key]) for key, link in lineage.links.items() if link is Link.BRANCH]
    while new := {lineage.root_of(key) for key, parent in links if lineage.root_of(parent) in found} - found:
        found |= new
    return sorted(found.difference(conversation_ids))


def _require_own_archive(archive: Archive) -> None:
    """Refuse to change a temporary archive. That would be reported as done, and be gone at the next start."""
    if not archive.folders.lasts and archive.folders.problem:
        raise UserError(archive.folders.problem)


def undelete(archive: Archive, conversation_ids: Sequence[str]) -> None:
    """Take conversations out of the trash. They are then only here."""
    from hermes_tui.archive.writing import writing

    _require_own_archive(archive)
    with writing(archive.records) as writer:
        writer.update_sessions(
            _members(archive, conversation_ids), f"status = iif(status = {DELETED}, {GONE}, status)", shows=True
        )
    archive.syncer.derive()


def _lost_end(headers: Sequence[MessageHeader]) -> list[MessageHeader]:
    """Give the last messages of a session, where the agent has only the earlier ones."""
    last_present = max((at for at, each in enumerate(headers) if not each.fate), default=-1)
    return [each for each in headers[last_present + 1 :] if each.fate == LEFT and each.state != UNDONE]


def needs_restoring(archive: Archive, family: Family) -> bool:
    """Whether a turn cannot be added as Hermes has it. Earlier parts and sub-agents are not needed for that."""
    tip = family.parts[-1]
    if not tip.kept:
        return False
    is_gone = archive.records.session_row(tip.id).status > IN_DOUBT
    return is_gone or any(shown_state(each) == VANISHED for each in _lost_end(archive.records.headers(tip.id)))


def _put_pictures_back(archive: Archive, members: Iterable[str]) -> None:
    """Copy the sessions' pictures to where Hermes had them, unless something is there."""
    from hermes_tui.archive.writing import copy_whole
    from hermes_tui.readers.hermes.reader import PICTURE_FOLDERS

    for relative, copy in archive.records.pictures(members).items():
        parts, target = Path(relative).parts, archive.profile.folder / relative
        if parts[0] in PICTURE_FOLDERS and ".." not in parts and not os.path.lexists(target) and copy.exists():
            make_private_folder(target.parent)
            copy_whole(copy, target)


def restore(archive: Archive, session_id: str) -> bool:
    """Put a conversation back into Hermes' database, with its sub-agents. False if nothing could be added there."""
    from hermes_tui.api.reading import read_whole
    from hermes_tui.readers.hermes.session_edits import Restorable, restore_sessions

    archive.require_writable()
    try:
        store = archive.store
    except UserError as error:
        if archive.profile.is_foreign:
            raise
        advice = _("Start Hermes once, or repair its database; then this conversation can be restored to it.")
        raise UserError(f"{error}\n{advice}") from error
    records = archive.records

    def restorable(family: Family, key: str) -> Restorable:
        headers, session = records.headers(key), family.lineage.sessions[key]
        end = {each.id for each in _lost_end(headers)}

        def messages(only_the_end: bool) -> Iterable[dict[str, object]]:
            for header, record in records.messages(
                key, lambda each: each.id in end if only_the_end else each.fate != LEFT_COPY
            ):
                # What Hermes dropped from the middle was no longer sent to the model, and must not be again.
                is_dropped = shown_state(header) == VANISHED and header.id not in end
                yield {**records.exported(key, header._replace(state=COMPACTED) if is_dropped else header, record)}

        return Restorable(session, records.session_columns(key), records.session_record(key).usage, messages)

    def put_back(family: Family) -> int:
        if family.conversation.incomplete:
            raise UserError(_("Damage has cost this conversation some of its messages, so it is not restored."))
        if not family.conversation.kept:
            return 0
        _put_pictures_back(archive, family.members)
        parents_first = [key for _depth, key in family.lineage.tree(family.conversation.id) if key in family.members]
        return restore_sessions(store, family.conversation, [restorable(family, key) for key in parents_first])

    archive.refresh()
    if archive.syncer.behind:  # We cannot tell what Hermes lacks.
        raise UserError(archive.syncer.behind)
    root = archive.family(session_id).root_id
    restored = read_whole(archive, root, put_back)
    with suppress_and_log(UserError):  # It is restored whatever happens now, and the next sync would do the same.
        archive.refresh()
        archive.family(root, exactly=True)
    return restored > 0


def _held_elsewhere(archive: Archive, session_ids: Sequence[str]) -> str | None:
    """Say which other profiles hold one of these sessions too, since forgetting it here leaves those alone."""
    holders = f"SELECT profile FROM sessions WHERE profile = p.number AND id {AMONG} AND record NOT NULL"
    values = archive.records.profile, json.dumps(session_ids)
    paths = archive.syncer.file.query(f"SELECT path FROM profiles p WHERE number <> ? AND EXISTS ({holders})", values)
    names = [each.name for each in all_profiles() if (each.location,) in paths] if paths else []
    message = _("Another profile has a copy, which stays until you forget it there: {profiles}.")
    return message.format(profiles=", ".join(names)) if names else None


def _drop_cached_files(archive: Archive, session_ids: Sequence[str]) -> None:
    """Delete what was read from those `--db` files that hold one of these sessions, such as a backup."""
    import shutil

    for path in folder_of_file(archive.profile).parent.glob(f"*/{ARCHIVE_NAME}"):
        holds_one = True
        with suppress_and_log(UserError), closing(ArchiveFile(path.parent)) as file:
            sql = f"SELECT 1 FROM sessions WHERE record NOT NULL AND id {AMONG}"
            holds_one = bool(file.query(sql, (json.dumps(session_ids),)))
        if holds_one and path != archive.path:
            shutil.rmtree(path.parent, ignore_errors=True)


def forget(archive: Archive, conversation_ids: Sequence[str]) -> list[str]:
    """Erase a profile's conversations and their sub-agents from all of our files, and say where copies remain."""
    from hermes_tui.readers.hermes.inputs import remove_abandoned_copies
    from hermes_tui.sync.forgetting import forget_sessions

    _require_own_archive(archive)
    if not (members := _members(archive, conversation_ids)):
        return []
    # Another agent's sub-agents go with their parents, whatever we last saw of them.
    asked = conversation_ids if archive.profile.is_foreign else members
    in_agent = any(archive.records.session_row(key).status <= IN_DOUBT for key in asked)
    archive.syncer.compare(members, surely=True)  # So that the marks cover all that has been said.
    archive.notes.forget(members)
    _drop_cached_files(archive, members)
    remove_abandoned_copies()
    forget_sessions(archive.records, members)
    finish_forgetting(archive)
    remark = _("The agent still has it, so delete it there too. Anything new that is said in it will show here.")
    return [*filter(None, (remark if in_agent else None, _held_elsewhere(archive, members)))]


def finish_forgetting(archive: Archive) -> None:
    """Rewrite the index and the archive. If that is cut short, the next `keep` does it again."""
    from hermes_tui.sync.forgetting import finish_erasing

    archive.syncer.derive()
    archive.run(lambda: archive.purge_index(rewrite=True))
    finish_erasing(archive.syncer.file)


def forget_profile(archive: Archive) -> None:
    """Erase all that we hold of a profile. If its files are still there, it stays with keeping off."""
    from hermes_tui.sync import forgetting, identity

    _require_own_archive(archive)
    file, state = archive.syncer.file, archive.syncer.state()
    archive.notes.forget_all()
    _drop_cached_files(archive, archive.records.session_ids("1"))
    archive.vectors_path.unlink(missing_ok=True)
    with file.writing():
        forgetting.forget_profile(archive.records)
        if archive.profile.exists:
            row = identity.add_row(file, archive.profile, keeping=False)
            file.update_profile(row.number, announced=state.announced)
    forgetting.finish_erasing(file)
    archive.syncer.delete_index()
