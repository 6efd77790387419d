"""Bringing history back from backups, exports and old transcript files, and offering those that would add some."""

import json
import re
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from math import inf
from pathlib import Path
from typing import NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.keeping import open_to_keep, switch
from hermes_tui.api.storage import named_profile
from hermes_tui.archive.layout import SERIES_SIZE
from hermes_tui.config.profiles import DATABASE_NAME, OWN_PREFIX, Profile, hermes_root
from hermes_tui.errors import CancelCheck, ReportProgress, StoreError, UserError, never_cancelled, unreported
from hermes_tui.model.incoming import IncomingSession, MergedSession, MergeOutcome
from hermes_tui.readers.hermes.input_sessions import before_review, sessions_of
from hermes_tui.readers.hermes.inputs import DEFAULT_PROFILE, Finder, InputFile, remove_abandoned_copies
from hermes_tui.sync.importing import Importer, forgotten_among
from hermes_tui.sync.scrubbing import Scrubbed
from hermes_tui.system.folders import cache_folder, make_private_file, name_for
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line

HERMES_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_MOST_NAMED = 1000
_OUTCOMES_BY_PRIORITY: tuple[MergeOutcome, ...] = ("new", "branched", "extended", "forgotten", "known")


class ImportReport:
    """What came of an import, a backup's merge or a pull. A session that several files hold counts once."""

    def __init__(self) -> None:
        self.outcomes: dict[str, MergeOutcome] = {}
        self.added_messages = 0
        self.turned_on = False
        self.unreadable = 0
        self.problems: list[str] = []
        """A sentence for each file, line or message that was unreadable, up to a thousand."""
        self.other_profiles: dict[Path, set[str]] = {}
        self.profiles: list[str] = []
        """Those that a backup or a pull went into."""
        self.trashed = self.still_in_agent = 0

    def show_error(self, problem: str) -> None:
        self.unreadable += 1
        if len(self.problems) < _MOST_NAMED:
            self.problems.append(one_line(problem, 2000))

    def count(self, merged: MergedSession) -> None:
        before = self.outcomes.get(merged.id, "known")
        self.outcomes[merged.id] = min(before, merged.outcome, key=_OUTCOMES_BY_PRIORITY.index)
        self.added_messages += merged.added

    @property
    def is_complete(self) -> bool:
        """Whether all could be read. False also if there was history, but only other profiles'."""
        return not self.unreadable and bool(self.outcomes or not self.other_profiles)

    def notices(self) -> list[str]:
        message = _("{path} also holds these profiles, which were not imported: {names}. Import each with --profile.")
        others = self.other_profiles.items()
        return [one_line(message.format(path=path, names=", ".join(sorted(names))), 2000) for path, names in others]

    def summary(self) -> str:
        counts = Counter(self.outcomes.values())
        message = _("Sessions: {new} new, {known} known. Messages added: {added}. Unreadable: {unreadable}.")
        known = len(self.outcomes) - counts["new"] - counts["forgotten"]
        lines = [message.format(new=counts["new"], known=known, added=self.added_messages, unreadable=self.unreadable)]
        if n := counts["extended"]:
            lines.append(ngettext("{n} known session gained messages.", "{n} known sessions gained messages.", n))
        if n := counts["branched"]:
            lines.append(
                ngettext(
                    "{n} known session went on differently there, which is kept as a fork.",
                    "{n} known sessions went on differently there, which is kept as forks.",
                    n,
                )
            )
        if n := counts["forgotten"]:
            lines.append(ngettext("{n} forgotten session stays out.", "{n} forgotten sessions stay out.", n))
        if n := self.trashed:
            lines.append(ngettext("{n} session went to the trash.", "{n} sessions went to the trash.", n))
        if n := self.still_in_agent:
            lines.append(
                ngettext(
                    "{n} session that was deleted there stays in view, because the agent here has it.",
                    "{n} sessions that were deleted there stay in view, because the agent here has them.",
                    n,
                )
            )
        if self.profiles:
            lines.append(_("Profiles: {names}.").format(names=", ".join(dict.fromkeys(self.profiles))))
        return "\n".join(lines)


def _name_in_backups(profile: Profile) -> str:
    name = profile.name.removeprefix(OWN_PREFIX).partition("@")[0]
    return name if profile.kind in ("hermes", "own", "machine") else DEFAULT_PROFILE


def hermes_profile_named(name: str) -> Profile | None:
    """Give the profile that Hermes has or would make under this name, if it is one that Hermes allows."""
    folder = hermes_root() if name == DEFAULT_PROFILE else hermes_root() / "profiles" / name
    return Profile(name, folder / DATABASE_NAME, "hermes") if HERMES_NAME.fullmatch(name) else None


def profile_only_in(paths: Iterable[Path], name: str) -> Profile | None:
    """Give a place for a profile that these files hold and this machine lacks. A mistyped name gets none."""
    if not (profile := hermes_profile_named(name)):
        return None
    with suppress_and_log(UserError):
        named_profile(name)
        return None
    with closing(Finder("", profile.database, lambda _problem: None)) as finder:
        for path in paths:
            finder.inputs(path)
    return profile if any(name in names for names in finder.other_profiles.values()) else None


def _fullest_first(file: InputFile) -> tuple[bool, bool, int]:
    """Rank an input. A database has ids, times and usage; a `.json` has only the model's last context."""
    return not file.is_database, file.name.lower().endswith(".json"), -file.size


def _sessions(
    files: Sequence[InputFile], report: ImportReport, progress: ReportProgress
) -> Generator[IncomingSession, None, None]:
    done, total = 0, max(1, sum(file.size for file in files))
    for file in files:
        progress(100 * done // total, 100)
        for session, share in sessions_of(file, report.show_error):
            progress(int(100 * (done + share * file.size) / total), 100)
            yield session
        done += file.size


def prepare_for_import(archive: Archive) -> int:
    """Sync the agent's own version, which others extend or branch from. Returns the first id that it may yet use."""
    if not archive.profile.exists:
        return SERIES_SIZE
    with suppress_and_log(StoreError):
        archive.syncer.refresh(backlog=inf)
    return 0 if archive.syncer.state().problem else min(int(archive.records.cursor().get("given", 0)) + 1, SERIES_SIZE)


def note_arrival(archive: Archive) -> None:
    """Record that another machine's profile has been brought up to date, since no sync ever does that."""
    if archive.profile.kind == "machine":
        archive.syncer.file.update_profile(archive.records.profile, last_run=time.time())


def _merge(
    archive: Archive, files: Sequence[InputFile], sessions: Iterator[IncomingSession], report: ImportReport
) -> None:
    report.turned_on = switch(archive, on=True)
    free_below = prepare_for_import(archive)
    forgotten = forgotten_among(archive.records, _sessions(files, ImportReport(), unreported))
    importer, scrubbed = Importer(archive.records, forgotten, free_below), Scrubbed(archive.notes)
    try:
        reviews = []
        for session in (scrubbed.session(each, archive.records.columns_of) for each in sessions):
            if repeated := before_review(session):
                reviews.append((session, repeated))  # The chat itself may come later.
            else:
                report.count(importer.merge(session))
        for session, repeated in sorted(reviews, key=lambda each: -len(each[1])):
            report.count(importer.merge_unless_held(session, repeated))
        note_arrival(archive)
    finally:
        archive.syncer.derive()


def import_history(
    profile: Profile, paths: Iterable[Path], progress: ReportProgress = unreported, report: ImportReport | None = None
) -> ImportReport:
    """Merge what these files and folders hold into the archive. Progress is in percent, and may raise to stop it."""
    if profile.agent != "hermes":
        raise UserError(_("Only Hermes' history can be imported from such files."))
    report = report or ImportReport()
    remove_abandoned_copies()
    with closing(Finder(_name_in_backups(profile), profile.database, report.show_error)) as finder:
        files = sorted((file for path in paths for file in finder.inputs(path)), key=_fullest_first)
        report.other_profiles = finder.other_profiles
        with closing(_sessions(files, report, progress)) as sessions:
            if first := next(sessions, None):  # A mistyped path is no reason to start keeping.
                with closing(open_to_keep(profile)) as archive:
                    _merge(archive, files, chain([first], sessions), report)
    return report


class ImportableFile(NamedTuple):
    path: Path
    sessions: frozenset[str]
    """The ids of those that we lack."""


def _ids_in_backups(profile: Profile, check_cancelled: CancelCheck) -> dict[Path, list[str]]:
    """Find the sessions in each backup and old transcript. They are cached, since a zip must be unpacked to tell."""
    memory = cache_folder() / "importable" / name_for(profile.database)
    known, current, found = dict[str, list[str]](), dict[str, list[str]](), dict[Path, list[str]]()
    with suppress_and_log(OSError, ValueError, TypeError, AttributeError):
        known = {key: list(map(str, ids)) for key, ids in json.loads(memory.read_bytes()).items()}
    of_all_profiles = [*sorted(hermes_root().glob("backups/*.zip")), *sorted(Path.home().glob("hermes-backup-*.zip"))]
    problems: list[str] = []
    with closing(Finder(profile.name, profile.database, problems.append)) as finder:
        for path in dict.fromkeys([*finder.in_home(profile.folder), *of_all_profiles]):
            check_cancelled()
            with suppress_and_log(OSError):
                problems.clear()
                key = f"{path.stat().st_size} {path.stat().st_mtime_ns} {path}"
                files = [] if key in known else finder.in_file(path, is_expected=False)
                sessions = (
                    each for file in files for each, _share in sessions_of(file, problems.append, ids_only=True)
                )
                found[path] = known.get(key) or sorted({each.id for each in sessions if not before_review(each)})
                if found[path] or not problems:  # A full disk or a missing permission may pass.
                    current[key] = found[path]
    if current != known:
        with suppress_and_log(OSError):
            make_private_file(memory).write_text(json.dumps(current))
    return found


def importable_files(profile: Profile, check_cancelled: CancelCheck = never_cancelled) -> list[ImportableFile]:
    """List Hermes' backups and old transcripts that hold sessions we lack, the richest first. It can take seconds."""
    found = _ids_in_backups(profile, check_cancelled) if profile.kind == "hermes" else {}
    lacked = {key for keys in found.values() for key in keys}
    if lacked:
        with suppress_and_log(UserError), closing(Archive(profile, read_only=True)) as archive:
            lacked -= set(archive.records.session_ids("(record IS NOT NULL OR forgotten IS NOT NULL)"))
            lacked -= {each.id for each in archive.syncer.reader.sessions([*lacked])}
    files = (ImportableFile(path, frozenset(lacked.intersection(keys))) for path, keys in found.items())
    return sorted((file for file in files if file.sessions), key=lambda file: -len(file.sessions))


def _declined(archive: Archive) -> set[str]:
    """Give the sessions that the user has declined. Hermes makes new backups of the same ones."""
    return set(archive.notes.get("offer", "backups") or ())


def sessions_to_offer(archive: Archive, check_cancelled: CancelCheck) -> set[str]:
    files = importable_files(archive.profile, check_cancelled)
    return {key for file in files for key in file.sessions} - _declined(archive)


def decline_offer(archive: Archive, files: Iterable[ImportableFile]) -> None:
    archive.notes.put("offer", "backups", sorted(_declined(archive).union(*(file.sessions for file in files))))
