"""Keeping a profile's history: the switch, copying, merging what comes from elsewhere, restoring and forgetting."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from hermes_tui.api.archive import Archive, Family, notes_for
from hermes_tui.api.expiry import count_expiring
from hermes_tui.api.indexing import delete_index, update_index
from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import KeepSettings, load_settings
from hermes_tui.errors import ReportProgress, UserError, unreported
from hermes_tui.index.catalogue.conditions import Condition
from hermes_tui.keep.copying import Copier, CopyReport
from hermes_tui.keep.file import PATIENCE_SECONDS, KeptCopy, writing_copy
from hermes_tui.keep.forgetting import finish_forgetting, forget_sessions
from hermes_tui.keep.merging import Merger
from hermes_tui.keep.pictures import Pictures
from hermes_tui.keep.restoring import is_restored, restore_sessions
from hermes_tui.model.incoming import IncomingSession, MergedSession
from hermes_tui.readers.hermes.importers.databases import remove_abandoned_copies
from hermes_tui.readers.hermes.union import kept_damage
from hermes_tui.system.folders import kept_file
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import N_, _

OUTLIVES_DELETION = N_(
    "The copy also outlives a conversation that you delete in Hermes; “hermes-tui keep forget” removes one from it."
)


class KeepStatus(NamedTuple):
    """Its fields are the keys of `keep status --json`."""

    on: bool
    path: Path
    size: int
    last_run: float | None
    conversations: int
    """Those of which the copy holds everything."""
    only_kept: int
    expiring: int


def keep_status(archive: Archive) -> KeepStatus:
    archive.refresh()
    union, state = archive.union, archive.union.state
    copied, only_kept = archive.cache.run(
        lambda: [archive.cache.catalogue.count(Condition(column)) for column in ("copied", "kept")]
    )
    files = (Path(folder, name) for folder, _folders, names in os.walk(union.kept_path.parent) for name in names)
    size = 0
    for path in files:
        with tolerating(OSError):
            size += path.stat().st_size
    return KeepStatus(state.keeping, union.kept_path, size, state.last_run, copied, only_kept, count_expiring(archive))


@contextmanager
def _writing(profile: Profile, patience: float = PATIENCE_SECONDS, *, also_demo: bool = False) -> Iterator[KeptCopy]:
    if profile.kind == "demo" and not also_demo:
        raise UserError(_("The demo's sample history is not kept."))
    with writing_copy(profile.database, patience) as copy:
        yield copy
        if copy.kept.database.damaged:
            raise UserError(kept_damage(copy.union.kept_path))


@contextmanager
def _copier(profile: Profile, copy: KeptCopy) -> Iterator[Copier]:
    """The notes follow the messages that it renumbers."""
    notes = notes_for(profile)
    with closing(notes.file):
        copier = Copier(copy, notes.message_ids())
        try:
            yield copier
        finally:
            with tolerating(UserError):
                notes.renumber(copier.renumbered())


def _switch(copy: KeptCopy, *, on: bool) -> None:
    if copy.state.keeping != on:
        with copy.transaction():
            copy.set_state(keeping=on)


def turn_on(profile: Profile) -> bool:
    """Whether it was off."""
    with _writing(profile) as copy:
        _switch(copy, on=True)
        return not copy.state.keeping


def turn_off(profile: Profile) -> None:
    if kept_file(profile.database).exists():
        with _writing(profile) as copy:
            _switch(copy, on=False)


def copy_new(
    profile: Profile,
    settings: KeepSettings,
    progress: ReportProgress = unreported,
    *,
    thorough: bool = False,
    wait: bool = True,
) -> CopyReport:
    """With `thorough`, every session is compared for rows that were edited in place."""
    with _writing(profile, PATIENCE_SECONDS if wait else 0) as copy:
        if not copy.state.keeping:
            return CopyReport()
        with _copier(profile, copy) as copier:
            return copier.run(settings.leave_out, progress, thorough=thorough)


def merge_sessions(profile: Profile, sessions: Iterable[IncomingSession]) -> Iterator[MergedSession]:
    """Merge each into the kept copy, wholly or not at all, and turn keeping on. The profile need not have a database.

    An error that a session's `messages` raise is passed on; the sessions before it stay merged.
    """
    with _writing(profile) as copy:
        _switch(copy, on=True)
        if (hermes := copy.union.hermes) is None:
            yield from map(Merger(copy).merge, sessions)
            return
        with _copier(profile, copy) as copier:
            # Hermes' own version comes first: it is the one that others extend, or branch from.
            copier.run(load_settings().keep.leave_out)
            merger, forgotten = Merger(copy), copy.union.forgotten()
            for session in sessions:
                keys = [str(session.columns["id"])]
                if not copy.kept.sessions.present(keys) and hermes.sessions.present(keys) - forgotten:
                    copier.copy_sessions(keys, keys)
                yield merger.merge(session)


def needs_restoring(archive: Archive, family: Family) -> bool:
    """Whether a turn cannot be added as Hermes has it. Earlier parts and sub-agents are not needed for that."""
    return not is_restored(archive.union, family.parts[-1])


def restore(archive: Archive, session_id: str) -> bool:
    """Put a conversation back into Hermes' database, with its sub-agents. False if nothing was missing there."""
    archive.require_writable()
    archive.union.refresh()
    if archive.union.hermes is None:
        advice = _("Start Hermes once, or repair its database; then this conversation can be restored to it.")
        raise UserError(f"{archive.union.hermes_problem}\n{advice}")
    family = archive.family(archive.family(session_id).root_id)
    if not family.conversation.kept:
        return False
    members = [*family.conversation.chain, *family.conversation.subagents]
    with _writing(archive.profile, also_demo=True) as copy, _copier(archive.profile, copy) as copier:
        copier.follow_hermes()
        lineage = copy.union.lineage(members)
        Pictures(copy).put_back(members)
        restored = restore_sessions(copy.union, lineage.conversation(family.conversation.id), lineage)
        with tolerating(UserError):  # It is restored whatever happens now, and the next copy would do the same.
            copier.follow_hermes()
            held = [*copy.kept.sessions.present(members)]
            copier.copy_sessions(held, held)
    archive.union.refresh()
    return restored > 0


def is_in_hermes(archive: Archive, family: Family) -> bool:
    members = (*family.conversation.chain, *family.conversation.subagents)
    return bool(archive.union.hermes and archive.union.hermes.sessions.present(members))


def forget(archive: Archive, family: Family) -> None:
    """Remove a conversation and its sub-agents from all of our files. Hermes' database is not touched."""
    members = [*family.conversation.chain, *family.conversation.subagents]
    with _writing(archive.profile) as copy:
        archive.notes.forget(members)
        forget_sessions(copy, members)
        remove_abandoned_copies()
        finish_forgetting(copy)
    cache = archive.cache
    cache.ledger.file.discard()
    is_ledger_held = cache.ledger.file.inode() > 0  # On Windows, by a running app. `delete_index` then says so.
    if is_ledger_held or is_in_hermes(archive, family) or not (cache.index and cache.index.file.inode() > 0):
        cache.close()
        delete_index(archive.profile)  # Bringing it up to date would read the conversation again, or build an index.
    else:
        update_index(archive)
        cache.run(lambda: cache.catalogue.file.scrub(rewrite=True))
