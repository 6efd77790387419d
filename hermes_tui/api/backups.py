"""Writing a backup of all profiles, or the answer to a pull."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from math import inf
from pathlib import Path
from tempfile import mkstemp
from typing import IO

from hermes_tui.api.archive import Archive, notes_file_for
from hermes_tui.api.machines import Seen
from hermes_tui.api.storage import all_profiles, is_in_archive
from hermes_tui.archive.backup import MAGIC, VERSION, FrameWriter, Start, add_profile
from hermes_tui.archive.file import ArchiveFile
from hermes_tui.archive.reading import Records
from hermes_tui.errors import ReportProgress, StoreError, UserError, unreported
from hermes_tui.notes import carrying
from hermes_tui.notes.notes import Notes
from hermes_tui.readers.agents import AGENTS
from hermes_tui.readers.hermes.importers.inputs import BadInput, abandoned
from hermes_tui.sync.receiving import parts_of
from hermes_tui.system.folders import cannot_write, data_folder
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _

_UNFINISHED = ".hermes-tui-backup-"


def write_archive(
    stream: IO[bytes], progress: ReportProgress = unreported, known: Sequence[Seen] | None = None
) -> list[str]:
    """Sync, and write everything; or for a pull, what is new since `known` in this machine's own profiles.

    Returns a sentence for each profile that could not be brought up to date.
    """
    problems: list[str] = []
    held = (each for each in all_profiles() if (each.agent == "hermes" and each.exists) or is_in_archive(each))
    with ExitStack() as stack:
        archives = [stack.enter_context(closing(Archive(profile, read_only=True))) for profile in held]
        for archive in (each for each in archives if each.profile.exists):
            try:
                archive.syncer.refresh(progress, backlog=inf)
                problems += filter(None, [archive.damage_report()])
            except StoreError as error:
                problems.append(str(error))
        if reason := next((each.syncer.file.no_room for each in archives if each.syncer.file.no_room), None):
            raise UserError(reason)
        _write(FrameWriter(stream), archives, progress, known)
    with closing(notes_file_for(None)) as notes:
        if known is None and notes.path.exists() and notes.read("PRAGMA quick_check(1)") != [("ok",)]:
            problems.append(_("{path} cannot be read, so tags and pins may be missing.").format(path=notes.path))
    return problems


def _write(
    frames: FrameWriter, archives: Sequence[Archive], progress: ReportProgress, known: Sequence[Seen] | None
) -> None:
    names = {archive.records.profile: archive.profile.name for archive in archives}
    folder = archives[0].path.parent if archives else data_folder()
    with closing(ArchiveFile(folder)) as file, closing(notes_file_for(None)) as notes, file.transaction():
        rows = [row for row in file.profiles() if known is None or row.kind != "machine"]
        if not rows:
            raise UserError(_("There is no history on this machine."))
        frames.add("start", *Start(VERSION, uid := file.uid(), [row.number for row in rows]))
        since = {(each.number, each.epoch): each.change for each in known or () if each.archive == uid}
        done, total = 0, file.query("SELECT count(*) FROM sessions")[0][0]
        for row in rows:
            records, name = Records(file, row.number, AGENTS[row.agent].columns_of), names.get(row.number, row.name)
            name = f"{name}~{row.number}" if row.number not in names and name in names.values() else name
            noted = carrying.notes_of(notes, row.notes_key, marks_only=known is not None)
            for _session in add_profile(frames, records, name, noted, since.get((row.number, row.epoch), -1)):
                progress(done := done + 1, total)
        frames.add("preferences", carrying.preferences_of(notes) if known is None else {})
        if file.is_damaged:
            raise UserError(_("{path} is damaged. Run this again, which repairs it first.").format(path=file.path))
    frames.finish()


def is_backup(path: Path) -> bool:
    with suppress_and_log(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(MAGIC)) == MAGIC
    return False


def write_backup(path: Path, progress: ReportProgress = unreported) -> list[str]:
    """Write a backup, and put it in place once it has been read back. Only an earlier backup is replaced."""
    path = Path(os.path.realpath(path))
    if path.exists() and not (is_backup(path) or (path.is_file() and not path.stat().st_size)):
        raise UserError(_("{path} exists and is no backup, so it is not replaced.").format(path=path))
    try:
        for scrap in abandoned(path.parent, _UNFINISHED):
            scrap.unlink(missing_ok=True)
        handle, name = mkstemp(".part", f"{_UNFINISHED}{os.getpid()}-", path.parent)
        try:
            with open(handle, "wb") as stream:
                problems = write_archive(stream, progress)
                os.fsync(handle)
            for _part in parts_of(Path(name), len(MAGIC)):
                pass
            os.replace(name, path)
        finally:
            Path(name).unlink(missing_ok=True)
    except (OSError, BadInput) as error:
        raise cannot_write(path, error) from error
    with closing(notes_file_for(None)) as file:
        Notes(file, "").remember_path("backups", path)
    return problems
