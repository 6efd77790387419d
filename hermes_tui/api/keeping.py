"""The switch for keeping, and the state of the archive."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from math import inf
from pathlib import Path
from typing import NamedTuple

from hermes_tui.api.agents import is_due, retention_of
from hermes_tui.api.archive import Archive
from hermes_tui.api.storage import all_profiles, folder_of_file, folders_for, is_in_archive
from hermes_tui.api.trash import finish_forgetting
from hermes_tui.archive.file import ArchiveFile
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import ReportProgress, StoreError, UserError, unreported
from hermes_tui.index.catalogue import Condition
from hermes_tui.model.columns import SessionRecord, row_of, session_of, state_of
from hermes_tui.model.incoming import Retention
from hermes_tui.model.lineage import Evidence, Lineage
from hermes_tui.model.records import UNDONE, Conversation, Row
from hermes_tui.system.folders import data_folder
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _


class KeepStatus(NamedTuple):
    """Its fields are the keys of `keep status --json`."""

    on: bool
    path: Path
    size: int
    last_run: float | None
    conversations: int
    """Those of which the archive holds everything, for good."""
    only_kept: int
    expiring: int
    uncopied: int
    """Those with anything that the archive lacks."""
    deleted: int
    at_risk: int
    """Those that are not kept, and that the first start of a newer Hermes would delete."""
    incomplete: int


class SyncReport(NamedTuple):
    sessions: int
    """Those that were new or had changed."""
    problem: str | None


def uncopied_conversations(archive: Archive) -> list[Conversation]:
    """Find the conversations with anything that the archive lacks, as the agent has them now. Nothing is synced."""
    records, reader = archive.records, archive.syncer.reader
    versions = records.agent_versions()
    lacking = set(records.session_ids("pending"))
    if archive.syncer.has_changed():
        lacking.update(reader.changes(records.cursor(), versions).changed)
    if not lacking:
        return []

    def rows_of(key: str, role: str) -> Iterator[Row]:
        messages = (records.columns_of(record) for session in reader.read({key: None}) for record in session.messages)
        return (row_of(0, each) for each in messages if each.get("role") == role and state_of(each) != UNDONE)

    held = records.sessions(records.relatives(lacking))
    theirs = {each.id: session_of(each.id, SessionRecord(each.columns), each.tally) for each in reader.sessions()}
    linked = {
        key: each._replace(parent_id=each.parent_id or (held[key].parent_id if key in held else None))
        for key, each in theirs.items()
    }
    lineage = Lineage((held | linked).values(), Evidence(rows_of))
    return [*map(lineage.conversation, {lineage.root_of(key) for key in lacking & theirs.keys()})]


def count_conversations(archive: Archive, uncopied: Iterable[Conversation]) -> int:
    """Count those that the archive shows, together with those that it has yet to get."""
    shown = archive.run(lambda: archive.catalogue.ids(Condition("NOT deleted")))
    return len({*shown, *(each.id for each in uncopied)})


def keep_status(archive: Archive) -> KeepStatus:
    """Describe the archive without syncing it."""
    syncer, catalogue = archive.syncer, archive.catalogue
    uncopied: list[Conversation] = []
    with suppress_and_log(StoreError):
        uncopied = uncopied_conversations(archive)
    retention, state = retention_of(archive), syncer.state()
    changed = Condition("id IN (SELECT value FROM json_each(?))", (json.dumps([each.id for each in uncopied]),))

    def count(condition: str, among: Condition | None = None) -> int:
        return archive.run(lambda: catalogue.count(Condition(condition) & (among or Condition())))

    passing = archive.run(lambda: catalogue.ids(Condition("NOT copied AND NOT deleted") & ~changed))
    exposed = [*uncopied, *archive.conversations(passing)]
    due = {each.id for each in exposed if is_due(each, retention)}
    at_risk = {each.id for each in exposed if is_due(each, Retention(retention.days_once_upgraded))}
    return KeepStatus(
        *(archive.is_keeping, syncer.file.path, syncer.file.size_with_pictures(), state.last_run),
        count("copied AND NOT deleted", ~changed),
        count("kept AND NOT deleted", ~changed) + sum(each.kept and not each.deleted for each in uncopied),
        len(due | at_risk if archive.is_keeping else due),
        *(len(uncopied), count("deleted"), len(at_risk), count("incomplete")),
    )


def open_to_keep(profile: Profile) -> Archive:
    """Open a profile in the lasting archive, also if it has no history yet or is a `--db` file."""
    if profile.kind == "demo":
        raise UserError(_("The demo's sample history is not kept."))
    if not (folders := folders_for(profile, to_keep=True)).lasts:
        raise UserError(folders.problem)
    if profile.kind == "file":
        import shutil

        shutil.rmtree(folder_of_file(profile), ignore_errors=True)
    return Archive(profile, folders=folders)


def switch(archive: Archive, *, on: bool) -> bool:
    """Turn keeping on or off, and say whether that changed anything. Nothing is deleted."""
    was_on = bool(archive.syncer.state().keeping)
    archive.syncer.sync(lambda sync: sync.switch(archive.syncer.left_out(), keeping=on))
    return was_on != on


def sync_now(archive: Archive, progress: ReportProgress = unreported, *, thorough: bool = False) -> SyncReport:
    """Copy all that is new, and look for edits: in a share of the sessions, or with `thorough` in all."""
    from hermes_tui.archive.repair import verify

    syncer = archive.syncer
    if thorough:
        verify(syncer.file)
    before = syncer.state().change
    syncer.refresh(progress, backlog=inf)
    if syncer.is_present() and not syncer.behind:
        syncer.sync(
            lambda sync: sync.compare(None, progress, surely=True) if thorough else sync.compare_share(progress)
        )
    if syncer.state().holds_erased:
        finish_forgetting(archive)
    elif thorough and syncer.state().change != before:  # An edit leaves scraps too, if rarely.
        with syncer.file.locked():
            syncer.file.scrub(rewrite=True)
    archive.run(archive.purge_index)
    changed = len(archive.records.session_ids("change > ? AND record IS NOT NULL", before))
    return SyncReport(changed, syncer.behind or syncer.state().problem)


def keep_now(profile: Profile, progress: ReportProgress = unreported) -> None:
    """Turn keeping on, and sync."""
    with closing(open_to_keep(profile)) as archive:
        switch(archive, on=True)
        if problem := sync_now(archive, progress).problem:
            raise UserError(problem)


def profiles_to_sync() -> list[Profile]:
    """List the profiles whose files are here. Another agent's counts once the user has opened it."""
    return [each for each in all_profiles() if each.exists and (not each.is_foreign or is_in_archive(each))]


def _was_asked_for(archive: Archive) -> bool:
    """Another agent's profile is synced once the user has opened it, here or on the machine that a backup came from."""
    is_known = archive.syncer.state().announced or archive.records.session_ids("record NOT NULL LIMIT 1")
    return bool(is_known) or not archive.profile.is_foreign


def sync_kept(
    profiles: Iterable[Profile], progress: ReportProgress = unreported, *, thorough: bool = False
) -> Iterator[SyncReport]:
    """Sync those of these profiles that are kept. One that fails costs only itself."""
    for profile in profiles:
        try:
            with closing(Archive(profile)) as archive:
                if archive.folders.problem and not archive.folders.lasts:
                    yield SyncReport(0, archive.folders.problem)
                elif archive.is_keeping and _was_asked_for(archive):
                    yield sync_now(archive, progress, thorough=thorough)
        except UserError as error:
            yield SyncReport(0, str(error))


def damaged_copies(archive: Archive | None = None) -> list[Path]:
    """List the damaged files that repairs have set aside."""
    return (archive.syncer.file if archive else ArchiveFile(data_folder())).damaged_copies()
