"""Bringing history back from backups, exports and old transcript files, and noticing those that would add some."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from math import inf
from pathlib import Path
from typing import NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.keeping import open_to_keep, switch
from hermes_tui.archive.layout import SERIES_SIZE
from hermes_tui.config.profiles import OWN_PREFIX, Profile, hermes_root
from hermes_tui.errors import Checkpoint, ReportProgress, StoreError, UserError, never_superseded, unreported
from hermes_tui.model.incoming import IncomingSession, MergedSession, MergeOutcome
from hermes_tui.readers.hermes.importers.databases import remove_abandoned_copies
from hermes_tui.readers.hermes.importers.finding import Finder
from hermes_tui.readers.hermes.importers.names import DEFAULT_PROFILE
from hermes_tui.readers.hermes.importers.reading import sessions_of
from hermes_tui.readers.hermes.importers.sources import InputFile
from hermes_tui.readers.hermes.importers.survey import survey
from hermes_tui.readers.hermes.importers.transcripts import before_review
from hermes_tui.sync.importing import Importer, forgotten_among
from hermes_tui.system.folders import cache_folder, name_for
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line

_MOST_NAMED = 1000
_MOST_TELLING_FIRST: tuple[MergeOutcome, ...] = ("new", "branched", "extended", "forgotten", "known")


class ImportReport:
    """A session that several files hold counts once."""

    def __init__(self) -> None:
        self.outcomes: dict[str, MergeOutcome] = {}
        self.added_messages = 0
        self.turned_on = False
        self.unreadable = 0
        self.problems: list[str] = []
        """A sentence for each file, line or message that was unreadable, up to a thousand."""
        self.other_profiles: dict[Path, set[str]] = {}

    def complain(self, problem: str) -> None:
        self.unreadable += 1
        if len(self.problems) < _MOST_NAMED:
            self.problems.append(one_line(problem, 2000))

    def count(self, merged: MergedSession) -> None:
        before = self.outcomes.get(merged.id, "known")
        self.outcomes[merged.id] = min(before, merged.outcome, key=_MOST_TELLING_FIRST.index)
        self.added_messages += merged.added

    @property
    def is_complete(self) -> bool:
        """False also if there was history, but only other profiles'."""
        return not self.unreadable and bool(self.outcomes or not self.other_profiles)

    def notices(self) -> list[str]:
        message = _("{path} also holds these profiles, which were left: {names}. Import each with --profile.")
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
                    "{n} known session went on differently there, which is kept as a branch.",
                    "{n} known sessions went on differently there, which is kept as branches.",
                    n,
                )
            )
        if n := counts["forgotten"]:
            lines.append(ngettext("{n} forgotten session stays out.", "{n} forgotten sessions stay out.", n))
        return "\n".join(lines)


def _name_in_backups(profile: Profile) -> str:
    return profile.name.removeprefix(OWN_PREFIX) if profile.kind in ("hermes", "own") else DEFAULT_PROFILE


def _fullest_first(file: InputFile) -> tuple[bool, bool, int]:
    """A database has ids, times and usage. A `.json` has none of them, and only the model's last context."""
    return file.kind != "database", file.name.lower().endswith(".json"), -file.size


def _sessions(
    files: Sequence[InputFile], report: ImportReport, progress: ReportProgress
) -> Generator[IncomingSession, None, None]:
    done, total = 0, max(1, sum(file.size for file in files))

    def reached(share: float) -> None:
        progress(int(100 * (done + min(1, share) * file.size) / total), 100)

    for file in files:
        reached(0)
        yield from sessions_of(file, report.complain, reached)
        done += file.size


def _merge(
    archive: Archive, files: Sequence[InputFile], sessions: Iterator[IncomingSession], report: ImportReport
) -> None:
    report.turned_on = switch(archive, on=True)
    if archive.profile.exists:  # The agent's own version comes first: it is the one that others extend, or branch from.
        with tolerating(StoreError):
            archive.syncer.refresh(backlog=inf)
    records, state = archive.records, archive.syncer.state()
    forgotten = forgotten_among(records, _sessions(files, ImportReport(), unreported))
    free_below = 0 if state.problem else records.cursor().get("given", 0) + 1
    importer = Importer(records, forgotten, min(free_below, SERIES_SIZE) if archive.profile.exists else SERIES_SIZE)
    try:
        reviews = []
        for session in sessions:
            if repeated := before_review(session):
                reviews.append((session, repeated))  # The chat itself may come later.
            else:
                report.count(importer.merge(session))
        for session, repeated in sorted(reviews, key=lambda each: -len(each[1])):
            report.count(importer.merge_unless_held(session, repeated))
    finally:
        archive.syncer.derive()


def import_history(profile: Profile, paths: Iterable[Path], progress: ReportProgress = unreported) -> ImportReport:
    """Merge what these files and folders hold into the archive. Progress is in percent, and may raise to stop it."""
    report = ImportReport()
    remove_abandoned_copies()
    with closing(Finder(_name_in_backups(profile), profile.database, report.complain)) as finder:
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


def importable_files(profile: Profile, checkpoint: Checkpoint = never_superseded) -> list[ImportableFile]:
    """Hermes' backups and old transcripts that hold sessions we lack, the richest first. The profile need not open.

    The first look at a zip unpacks it, so the app calls this in a thread.
    """
    if profile.kind != "hermes":
        return []
    memory = cache_folder() / "importable" / name_for(profile.database)
    found = survey(profile.name, profile.database, hermes_root(), memory, checkpoint)
    lacked = {key for keys in found.values() for key in keys}
    if lacked:
        with tolerating(UserError), closing(Archive(profile, read_only=True)) as archive:
            lacked -= set(archive.records.session_ids("(record IS NOT NULL OR forgotten IS NOT NULL)"))
            lacked -= {each.id for each in archive.syncer.reader.sessions([*lacked])}
    files = (ImportableFile(path, frozenset(lacked.intersection(keys))) for path, keys in found.items())
    return sorted((file for file in files if file.sessions), key=lambda file: -len(file.sessions))
