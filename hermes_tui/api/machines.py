"""Merging a backup or a pull, each profile under its own name or as another machine's."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.importing import HERMES_NAME, ImportReport, hermes_profile_named, note_arrival, prepare_for_import
from hermes_tui.api.keeping import open_to_keep, switch
from hermes_tui.api.storage import all_profiles, is_in_archive
from hermes_tui.archive.backup import MAGIC, ProfileFrame, Start
from hermes_tui.archive.file import IMPORTED_FOLDER, ArchiveFile
from hermes_tui.archive.layout import DELETED, SERIES_SIZE, ProfileRow
from hermes_tui.archive.writing import IdInUse, writing
from hermes_tui.config.profiles import DATABASE_NAME, OWN_PREFIX, Profile, own_profile
from hermes_tui.errors import ReportProgress, UsageError, unreported
from hermes_tui.notes import backup as notes_backup
from hermes_tui.readers.hermes.inputs import BadInput, cut_short, fault_in
from hermes_tui.sync.importing import forgotten_among
from hermes_tui.sync.receiving import Marks, NotesFrame, Part, Received, Receiver, parts_of
from hermes_tui.sync.scrubbing import Scrubbed
from hermes_tui.system.folders import data_folder
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, ngettext, sentences

_MACHINE = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")


def machine_name(name: str) -> str:
    if not _MACHINE.fullmatch(name := name.strip().lower()):
        raise UsageError(_("“{name}” is not a machine's name: use a-z, 0-9, ., - and _.").format(name=name))
    return name


def plain_name(name: str) -> str:
    """Make a stranger's name for a profile safe to show and to type."""
    return re.sub(r"[^\w.:@~-]+", "-", name.lower()).strip("-")[:150] or "default"


def machine_profile(name: str, agent: str = "hermes") -> Profile:
    """Find or add the profile `NAME@MACHINE`."""
    with closing(ArchiveFile(data_folder())) as file, file.writing():
        row = next((row for row in file.profiles() if (row.kind, row.name) == ("machine", name)), None)
        if row is None:
            row = file.add_profile(ProfileRow(0, agent, name, "machine", b"", b"", "", announced=True))
            path = file.placeholder_path(row.number)
            file.update_profile(row.number, path=path, notes_key=f"machine:{row.number}:{row.epoch}")
            row = row._replace(path=path)
        return row.as_profile()


def named_on(machine: str, name: str) -> Profile:
    """Give the profile of another machine that one of Hermes' files is imported into."""
    return machine_profile(f"{plain_name(name).partition('@')[0]}@{machine}")


class PullCursor(NamedTuple):
    """How far a profile of another archive has been taken in. It is the cursor of its profile here."""

    archive: str = ""
    number: int = 0
    epoch: int = 0
    change: int = 0
    marks: Sequence[Sequence[str]] = ()
    host: str = ""
    command: str = ""

    @classmethod
    def of(cls, archive: Archive) -> "PullCursor":
        return cls(*archive.records.cursor().get("seen", ()))


def machines() -> dict[Profile, PullCursor]:
    found = {}
    for profile in (each for each in all_profiles() if each.kind == "machine"):
        with closing(Archive(profile)) as archive:
            found[profile] = PullCursor.of(archive)
    return found


_MOST_PROFILES = 1000
_ROWS_PER_STEP = 4000


def _placeholder_path(name: str) -> Path:
    """Make up the path of a profile that has no files here."""
    return data_folder() / IMPORTED_FOLDER / name.encode().hex()[:200] / DATABASE_NAME


def _profile_here(start: Start, frame: ProfileFrame) -> Profile:
    """Give the profile of this machine that has that name, or would have."""
    with closing(ArchiveFile(data_folder())) as file:
        # This very archive wrote it, so also a profile that has been renamed since is known.
        if file.inode() and file.uid() == start.archive and (row := file.profile(frame.number)):
            return row.as_profile()
    name = plain_name(frame.name)
    if frame.kind == "machine" and "@" in name:
        return machine_profile(name, frame.agent)
    name = name.replace("@", "-")
    if found := next((each for each in all_profiles() if (each.name, each.agent) == (name, frame.agent)), None):
        return found
    if frame.agent != "hermes":
        qualified = f"{frame.agent}:{name.removeprefix(f'{frame.agent}:')}"
        return Profile(qualified, _placeholder_path(name), "other", frame.agent)
    if name.startswith(OWN_PREFIX) and HERMES_NAME.fullmatch(name.removeprefix(OWN_PREFIX)):
        return own_profile(name.removeprefix(OWN_PREFIX))
    if frame.kind == "hermes" and (profile := hermes_profile_named(name)):
        return profile
    return Profile(name.replace(":", "-"), _placeholder_path(name), "hermes")


class Source(NamedTuple):
    """Where a backup or a pull lies, and how its profiles are filed."""

    path: Path
    label: str
    offset: int = len(MAGIC)
    machine: str | None = None
    host: str = ""
    command: str = ""


def _without_scrubbed(archive: Archive, parts: Iterator[Part]) -> Iterator[Part]:
    scrubbed = Scrubbed(archive.notes)
    for part in parts:
        if isinstance(part, Received):
            clean = scrubbed.session(part.session, archive.records.columns_of)
            messages = [*zip((header for header, _record in part.messages), clean.messages, strict=True)]
            columns, usage = {**clean.columns}, [{**row} for row in clean.usage]
            yield part._replace(frame=part.frame._replace(columns=columns, usage=usage), messages=messages)
        else:
            yield part._replace(notes=scrubbed.notes(part.notes)) if isinstance(part, NotesFrame) else part


def _adopt_numbering(archive: Archive, frame: ProfileFrame, *, is_same: bool) -> int:
    """Let messages keep the ids that they have in the other archive. Returns the first id beyond those."""
    with writing(archive.records) as writer:
        while is_same and writer.state.series < frame.series:
            writer.begin_series()
        writer.set_state(
            series=max(writer.state.series, frame.series), last_id=max(writer.state.last_id, frame.last_id)
        )
        writer.set_cursor({"message_columns": frame.message_columns} | archive.records.cursor())
    return (frame.series + 2) * SERIES_SIZE + frame.last_id + 1


class _Merge:
    """Files each profile of a checked backup or pull, and hands its parts to a `Receiver`."""

    def __init__(self, source: Source, report: ImportReport, progress: ReportProgress, total: int) -> None:
        self._source = source
        self._report = report
        self._progress = progress
        self._done, self._total = 0, total
        self._mirrors = {
            profile: seen for profile, seen in machines().items() if profile.name.rpartition("@")[2] == source.machine
        }

    def _parts(self) -> Iterator[Part]:
        with suppress_and_log(BadInput):  # It has been named.
            yield from parts_of(self._source.path, self._source.offset)

    def _by_profile(self) -> Iterator[tuple[ProfileFrame | None, Iterator[Part]]]:
        current = None

        def owner(part: Part) -> ProfileFrame | None:
            nonlocal current
            return (current := part) if isinstance(part, ProfileFrame) else current

        return groupby(self._parts(), owner)

    def run(self, start: Start) -> None:
        for profile, seen in self._mirrors.items():
            is_gone_there = seen.archive == start.archive and seen.number not in (0, *start.profiles)
            if is_gone_there and self._source.host:
                self._trash_all(profile, seen)
        for frame, parts in self._by_profile():
            if frame is None:
                continue
            is_filed = self._source.machine is not None and frame.kind != "machine"
            profile = self._mirror_of(start, frame) if is_filed else _profile_here(start, frame)
            is_new, done = not is_in_archive(profile), self._done
            if profile.agent != frame.agent:
                raise BadInput
            with closing(open_to_keep(profile)) as archive:
                if is_new and not frame.keeping:
                    switch(archive, on=False)
                try:
                    self._merge(archive, start, frame, parts, is_filed=is_filed)
                finally:
                    archive.syncer.derive()
                if profile.kind == "machine" and self._done > done:  # What was edited there leaves the index too.
                    archive.run(archive.purge_index)
            self._report.profiles.append(profile.name)

    def _trash_all(self, profile: Profile, seen: PullCursor) -> None:
        """Move to the trash all of a profile that was forgotten there."""
        with closing(Archive(profile)) as archive, writing(archive.records) as writer:
            receiver = Receiver(archive.records, 0, set(), is_mirror=True)
            for row in archive.records.session_rows("record IS NOT NULL"):
                receiver.trash(writer, row)
            writer.set_cursor(archive.records.cursor() | {"seen": seen._replace(number=0)})
        self._report.trashed += len(receiver.trashed)

    def _mirror_of(self, start: Start, frame: ProfileFrame) -> Profile:
        """Give `PROFILE@MACHINE`. One that was renamed there is renamed here, and a namesake inherits nothing."""
        name = f"{plain_name(frame.name).replace('@', '-')}@{self._source.machine}"
        there = {
            os.fsencode(each.database): seen.number
            for each, seen in self._mirrors.items()
            if seen.archive == start.archive
        }
        with closing(ArchiveFile(data_folder())) as file, file.writing():
            rows = [row for row in file.profiles() if row.kind == "machine"]
            holder = next((row for row in rows if row.name == name), None)
            same = next((row for row in rows if there.get(row.path) == frame.number), None)
            if holder and holder != same and (same or there.get(holder.path) in start.profiles):
                file.update_profile(holder.number, name=name.replace("@", f"~{holder.number}@"))
            if same and same != holder:
                file.update_profile(same.number, name=name)
        return machine_profile(name, frame.agent)

    def _forgotten(self, archive: Archive, frame: ProfileFrame) -> set[str]:
        own = (part for each, parts in self._by_profile() if each == frame for part in parts)
        return forgotten_among(archive.records, (part.session for part in own if isinstance(part, Received)))

    def _merge(
        self, archive: Archive, start: Start, frame: ProfileFrame, parts: Iterator[Part], *, is_filed: bool
    ) -> None:
        """Merge one profile's parts, in transactions of some thousand messages."""
        records, report, seen = archive.records, self._report, PullCursor.of(archive)
        free_below, is_empty = prepare_for_import(archive), not records.session_ids("1 LIMIT 1")
        is_same = (seen.archive, seen.number) == (start.archive, frame.number)
        # An older backup only fills gaps: it must not take back what has been followed since.
        is_current = frame.change >= seen.change if is_same else is_filed or is_empty
        is_mirror = archive.profile.kind == "machine" and is_current
        if is_empty or is_mirror:
            free_below = _adopt_numbering(archive, frame, is_same=is_same)
        receiver = Receiver(records, free_below, self._forgotten(archive, frame), is_mirror=is_mirror)
        batch, size = list[Received](), 0
        for part in _without_scrubbed(archive, parts):
            if isinstance(part, Received):
                batch.append(part)
                size += len(part.messages) + 10 + len(part.pictures) * 500
                self._progress(self._done, self._total)
                self._done += 1
            if batch and (size > _ROWS_PER_STEP or not isinstance(part, Received)):
                self._take(archive, receiver, batch)
                batch, size = [], 0
            if isinstance(part, Marks) and part.by_id:
                receiver.take_marks(part)
            elif isinstance(part, NotesFrame) and part.are_preferences:
                if self._source.machine is None:
                    notes_backup.merge_preferences(archive.notes.file, part.notes)
            elif isinstance(part, NotesFrame):
                marks = self._take_notes(archive, part.notes, seen.marks if is_mirror else ())
                if is_mirror:
                    way = self._source if self._source.host else seen
                    now = PullCursor(
                        start.archive, frame.number, frame.epoch, frame.change, marks, way.host, way.command
                    )
                    with writing(records) as writer:
                        writer.set_cursor(records.cursor() | {"seen": now})
        self._take(archive, receiver, batch)
        note_arrival(archive)
        if receiver.needs_sync:
            archive.refresh()
        report.trashed += len(receiver.trashed)
        report.still_in_agent += len(receiver.still_in_agent)

    def _take(self, archive: Archive, receiver: Receiver, batch: Sequence[Received]) -> None:
        for merged in receiver.take(batch) if batch else ():
            self._report.count(merged._replace(id=f"{archive.profile.name}/{merged.id}"))

    def _take_notes(self, archive: Archive, notes: Any, earlier: Sequence[Sequence[str]]) -> list[notes_backup.Mark]:
        """Merge the notes. Of another machine's marks only the changes are applied, so that those made here stay."""
        records, key = archive.records, archive.syncer.state().notes_key
        held = set(records.session_ids("record IS NOT NULL"))

        def is_same(conversation: str, message_id: int) -> bool:
            owner = records.owners([message_id]).get(message_id) if 0 < message_id < 2**62 else None
            return owner is not None and owner in records.relatives([conversation])

        before = {(conversation, kind, value) for conversation, kind, value in earlier}
        now = {mark for mark in notes_backup.marks_in(notes) if mark[0] in held}
        trashed = set(records.session_ids(f"status = {DELETED}"))  # Forgetting there takes the marks too.
        notes_backup.change_marks(
            archive.notes.file, key, now - before, (each for each in before - now if each[0] not in trashed)
        )
        notes_backup.merge_notes(archive.notes.file, key, notes, held.__contains__, is_same)
        return sorted(now)


def merge_backup(
    source: Source, report: ImportReport, progress: ReportProgress = unreported, *, salvage: bool = False
) -> None:
    """Check the whole file, and then merge it. With `salvage`, what lies before any damage is merged too."""
    start, sessions, profiles = None, 0, 0
    try:
        for part in parts_of(source.path, source.offset):
            progress(0, 0)
            start = part if isinstance(part, Start) else start
            sessions += isinstance(part, Received)
            if (profiles := profiles + isinstance(part, ProfileFrame)) > _MOST_PROFILES:
                raise BadInput(_("It has more than {n} profiles.").format(n=_MOST_PROFILES))
    except (BadInput, OSError) as error:
        advice = ngettext(
            "Nothing was imported. --salvage imports the {n} session before the damage.",
            "Nothing was imported. --salvage imports the {n} sessions before the damage.",
            sessions,
        )
        fault, is_offered = fault_in(source.label, error), sessions and not (salvage or source.host)
        report.show_error(sentences(fault, advice) if is_offered else fault)
        if not salvage or profiles > _MOST_PROFILES:
            return
    try:
        if start:
            _Merge(source, report, progress, sessions).run(start)
    except (BadInput, IdInUse):
        report.show_error(fault_in(source.label, cut_short()))
