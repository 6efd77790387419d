"""Removing one value from all of our files.

All that needs the value is done before it leaves the archive, which happens in one transaction. So after a kill either
the secret is still listed and can be scrubbed again, or only the rewriting of files is left, which `finish` does.
"""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from math import inf
from pathlib import Path
from typing import NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.secrets import Secret, is_in_agents_files
from hermes_tui.api.storage import Folders, all_profiles, cached_files, folders_for
from hermes_tui.archive.file import ARCHIVE_NAME, ArchiveFile
from hermes_tui.archive.reading import Records
from hermes_tui.archive.writing import writing
from hermes_tui.config.profiles import Profile, hermes_profiles, other_profiles, own_profile
from hermes_tui.errors import ReportProgress, StoreError, UserError, unreported
from hermes_tui.readers.hermes import own_profiles
from hermes_tui.readers.hermes.inputs import remove_abandoned_copies
from hermes_tui.secrets.removing import Holder, Remover
from hermes_tui.sync.forgetting import finish_erasing
from hermes_tui.sync.scrubbing import SessionScrub, remember_places, sessions_that_may_hold
from hermes_tui.system.folders import cannot_write, data_folder, make_private_file, old_folders, shown_path
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, ngettext

SHORTEST_VALUE = 8
ScrubMirrors = Callable[[Archive, Remover, bool], Sequence[str]]
"""Removes the value from the known mirrors, or only counts it unless told to write. Gives what went wrong."""
_BESIDE_HERMES = (
    *(".env", "config.yaml", "auth.json", ".hermes_history", "spawn-ledger.json", "logs/*", "pastes/*", "memories/*"),
    *("sessions/**/*.json*", "cache/spillover/**/*"),
)
_BESIDE_OTHERS = ("history.jsonl", "paste-cache/*")
"""Where Claude Code and Codex note what was typed or pasted."""
_HERMES_BACKUPS = ("state-snapshots", "backups", "state.db.*", "state.db-*.bak")
_SETTINGS = (".env", "config.yaml", "auth.json")
_LARGEST_READ = 200_000_000
_MOST_NAMED = 20


class PlaceCounts(NamedTuple):
    """How many places hold the value."""

    archive: int
    own_files: int
    mirrors: int


def _held_in(folders: Folders) -> Iterator[Profile]:
    """Give every profile of an archive, straight from its rows, so that none can be missed."""
    listed = {(each.agent, each.location): each for each in all_profiles()}
    with closing(ArchiveFile(folders.archive)) as file:
        for row in file.profiles():
            stored = Profile(row.name, Path(os.fsdecode(row.path)), row.kind, row.agent)  # type: ignore[arg-type]
            is_own = row.kind == "own"
            yield own_profile(row.name.partition(":")[2]) if is_own else listed.get((row.agent, row.path), stored)


@contextmanager
def everything_held(chosen: Archive) -> Iterator[list[Archive]]:
    """Open each profile of which we hold anything. The chosen one is first. The demo keeps to itself."""
    others: list[tuple[Profile, Folders]] = []
    if chosen.profile.kind != "demo":
        if os.path.exists(data_folder() / ARCHIVE_NAME):
            if not (folders := folders_for(own_profile())).lasts:
                raise UserError(folders.problem)
            others += [(profile, folders) for profile in _held_in(folders)]
        others += cached_files()
    with ExitStack() as stack:
        archives = [chosen]
        for profile, folders in others:
            if (profile.location, folders.archive) != (chosen.profile.location, chosen.syncer.folders.archive):
                archives.append(stack.enter_context(closing(Archive(profile, read_only=True, folders=folders))))
        yield archives


def _by_file(archives: Sequence[Archive]) -> list[list[Archive]]:
    """Group the profiles by the archive that holds them. The chosen one's is last."""
    paths = dict.fromkeys(each.path for each in archives)
    return [[each for each in archives if each.path == path] for path in reversed(paths)]


def _own_profiles(chosen: Archive) -> list[Profile]:
    return [each for each in hermes_profiles() if each.kind == "own" and each.exists and chosen.profile.kind != "demo"]


def _is_unfinished(archive: Archive) -> bool:
    return any(row.holds_erased for row in archive.syncer.file.profiles())


def _files_in(folder: Path, *patterns: str) -> list[Path]:
    found = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return [path for path in found if path.is_file() and not path.is_symlink()]


def _scrub_file(path: Path, remover: Remover, *, write: bool) -> None:
    try:
        if not remover.spellings.may_be_in(data := path.read_bytes()):
            return
        clean = b"\n".join(map(remover.record, remover.record(data).split(b"\n")))  # Each line may be JSON.
        if write and clean != data:
            with open(staged := make_private_file(path.with_name(f"{path.name}.part")), "wb") as file:
                file.write(clean)
                os.fsync(file.fileno())
            staged.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from error


class Scrub:
    """One value's removal: `count` its places, ask the `question`, `run` it, and give the `advice`."""

    def __init__(self, archives: Sequence[Archive], value: str, mirrors: ScrubMirrors, secret: Secret | None) -> None:
        """`archives` are those of `everything_held`."""
        self._archives, self._chosen = archives, archives[0]
        self._value = value
        self._mirrors = mirrors
        self._listed = secret.occurrences if secret else []
        self._sessions: dict[Archive, set[str]] = {}
        self._seen_up_to: dict[Archive, int] = {}
        self._own = _own_profiles(self._chosen)
        self.problems: list[str] = []

    def count(self, progress: ReportProgress = unreported) -> PlaceCounts:
        """Sync every profile, so that no place is left to come in later, and find the places. Nothing is removed."""
        if problem := not self._chosen.syncer.folders.lasts and self._chosen.syncer.folders.problem:
            raise UserError(problem)
        in_archive, in_files, in_mirrors = (Remover(self._value) for _each in PlaceCounts._fields)
        for archive in self._archives:
            if archive is self._chosen or archive.syncer.folders.lasts:
                with suppress_and_log(StoreError):
                    archive.syncer.refresh(progress, backlog=inf)
            self._sessions[archive] = {each.session for each in self._listed if each.archive.profile == archive.profile}
            archive.run(partial(self._count_in, archive, in_archive))
        self._own_files(in_files, write=False)
        self._mirrors(self._chosen, in_mirrors, False)
        return PlaceCounts(in_archive.count, in_files.count, in_mirrors.count)

    def _count_in(self, archive: Archive, remover: Remover) -> None:
        with archive.snapshot():
            self._sessions[archive] = {key for key, _scrub in self._scrubs(archive, archive.records, remover)}
            self._seen_up_to[archive] = archive.records.state().change

    def _scrubs(self, archive: Archive, records: Records, remover: Remover) -> Iterator[tuple[str, SessionScrub]]:
        since = self._seen_up_to.get(archive, -1)
        known = {each.message_id or 0 for each in self._listed if each.archive.profile == archive.profile}
        for key in sorted(self._sessions[archive] | sessions_that_may_hold(records, remover.spellings, since)):
            if (row := records.session_row(key)).record and (scrub := SessionScrub(records, row, remover, known)).count:
                yield key, scrub

    def _own_files(self, remover: Remover, *, write: bool) -> None:
        """Remove the value from the notes, the hand-off notes and our own profiles, or only count it there."""
        notes = self._chosen.notes

        def in_notes(text: str) -> str:
            clean: str = remover.record(text, Holder())
            return clean if write else text

        notes.rewrite_texts(in_notes)
        handoffs = _files_in(notes.file.path.parent, "handoffs/*")
        beside = [path for each in self._own for path in _files_in(each.folder, *_BESIDE_HERMES)]
        for path in (*handoffs, *(path for path in beside if path.name not in _SETTINGS)):
            _scrub_file(path, remover, write=write)

        def in_row(row: dict[str, object]) -> dict[str, object]:
            texts = (cell.encode(errors="replace") if isinstance(cell, str) else cell for cell in row.values())
            data = b" ".join(text for text in texts if isinstance(text, bytes))
            return remover.record(row) if remover.spellings.may_be_in(data) or b"\x1b" in data else row

        for profile in self._own:
            if own_profiles.rewrite_rows(profile.database, in_row, write=write) and write:
                self._compact(profile)

    def _compact(self, profile: Profile) -> None:
        if not own_profiles.compact(profile.database):
            self.problems.append(_still_read(profile.database))

    def run(self) -> None:
        """Remove the value. `count` must have run."""
        remover, notes, was_killed = Remover(self._value), self._chosen.notes, _is_unfinished(self._chosen)
        self.problems += self._mirrors(self._chosen, remover, True)
        for archive in self._archives:  # From here on, a run that is killed is finished by the next.
            archive.syncer.file.update_profile(archive.records.profile, holds_erased=True)
        self._own_files(remover, write=True)
        remove_abandoned_copies()
        for group in _by_file(self._archives):
            with group[0].syncer.file.writing():
                for archive in group:
                    self._write(archive, group[0].syncer.file, remover)
                remember_places(notes, remover.places)
        self.problems += finish(self._archives, was_killed=was_killed)

    def _write(self, archive: Archive, file: ArchiveFile, remover: Remover) -> None:
        """Rewrite one profile's sessions, within the transaction that `file` has begun for all of its profiles."""
        records = Records(file, archive.records.profile, archive.records.columns_of)
        with writing(records) as writer:
            writer.set_state(holds_erased=True)
            for key, scrub in self._scrubs(archive, records, remover):
                self._sessions[archive].add(key)
                scrub.write(writer)

    def cleaner(self) -> Callable[[str], str]:
        """Give a function that takes the value out of a text."""
        return Remover(self._value).text

    def question(self, counts: PlaceCounts) -> str:
        lines = [ngettext("The value is in {n} place:", "The value is in {n} places:", sum(counts))]
        places = _("in the archive"), _("in drafts, notes and hermes-tui's own profiles"), _("in mirrors")
        for count, where in zip(counts, places, strict=True):
            lines += [f"  {count:,} {where}"] * bool(count)
        if any(archive.syncer.file.damaged_copies() for archive in self._archives):
            lines.append(_("The damaged copies of the archive, which repairs set aside, are deleted too."))
        return "\n".join([*lines, _("Replace it with [REDACTED] there? This cannot be undone.")])

    def advice(self) -> list[str]:
        """Say what we cannot do ourselves."""
        lines = [_("First revoke the key or change the password: it may have been sent to a model's provider.")]
        for archive in self._archives:
            lines += self._advice_on(archive)
        held, backups = self._other_copies()
        lines += [_("These files hold it too. Edit or delete them:"), *_named(held)] if held else []
        lines += [_("These backups may hold it. Make new ones, and delete these:"), *_named(backups)] if backups else []
        unknown = _("Other backups and exports, and your other machines, may still hold it too.")
        return [*map(Remover(self._value).text, [*lines, unknown])]  # A file may be named after it.

    def _other_copies(self) -> tuple[list[Path], list[Path]]:
        """Find the files of Hermes and of the user that hold the value, and the backups, which are not read."""
        notes, spellings = self._chosen.notes, Remover(self._value).spellings
        profiles = [] if self._chosen.profile.kind == "demo" else hermes_profiles()

        def holds_it(path: Path) -> bool:
            with suppress_and_log(OSError):
                data = path.read_bytes() if path.stat().st_size < _LARGEST_READ else self._value.encode()
                return spellings.may_be_in(data) and bool(spellings.find(data.decode(errors="replace")))
            return False

        files = [path for each in profiles for path in _files_in(each.folder, *_BESIDE_HERMES)]
        others = other_profiles() if self._chosen.profile.kind != "demo" else []
        files += [path for each in others for path in _files_in(each.folder, *_BESIDE_OTHERS)]
        files += [path for folder in notes.paths("exports") for path in _files_in(folder, "*.md", "*.html", "*.jsonl")]
        backups = [*notes.paths("backups"), *sorted(Path.home().glob("hermes-backup-*.zip"))]
        backups += [path for each in profiles for name in _HERMES_BACKUPS for path in sorted(each.folder.glob(name))]
        backups += [old_folders()[0], data_folder() / "kept-other", *sorted(data_folder().glob("damaged/kept-*"))]
        return [*filter(holds_it, files)], [*filter(os.path.exists, backups)] if any(self._sessions.values()) else []

    def _advice_on(self, archive: Archive) -> list[str]:
        profile, records = archive.profile, archive.records
        if not (sessions := self._sessions.get(archive)) or profile.kind in ("own", "demo"):
            return []
        if profile.kind == "machine":
            return [_("“{name}” came from another machine. Scrub it there too.").format(name=profile.name)]
        if not profile.exists:
            return []
        held = sorted(key for key in sessions if is_in_agents_files(archive, records.session_row(key)))
        where = {"path": shown_path(profile.database)}
        if profile.kind == "file":
            return [_("{path} may still hold it.").format(**where)]
        if profile.agent != "hermes":
            message = _("{path} still holds it. Delete these sessions there, then run “{command}”:")
            command = f"hermes-tui -p {shlex.quote(profile.name)} keep undelete ID"
            return [message.format(**where, command=command), *_named(held)] if held else []
        hermes, ours = (f"{program} -p {shlex.quote(profile.name)}" for program in ("hermes", "hermes-tui"))
        optimize = f"  {hermes} sessions optimize"
        if not held:
            return [_("The search index in {path} may still hold its words. Run:").format(**where), optimize]
        roots = sorted(set(archive.run(lambda: archive.catalogue.owners(held)).values()))
        # Hermes deletes one part at a time, and its sub-agents with it.
        members = [key for each in archive.conversations(roots, with_trash=True) for key in each.subagents + each.chain]
        present = [key for key in members if is_in_agents_files(archive, records.session_row(key))]
        return [
            _("{path} still holds it, and hermes-tui never edits that file. Stop Hermes, then run:").format(**where),
            f"  {ours} keep",
            *(f"  {hermes} sessions delete --yes {shlex.quote(key)}" for key in present),
            optimize,
            f"  {ours} keep restore {shlex.join(roots)}",
        ]


def _named(things: Sequence[Path | str]) -> list[str]:
    shown = [f"  {shown_path(each) if isinstance(each, Path) else each}" for each in things[:_MOST_NAMED]]
    return shown + ["  …"] * (len(things) > _MOST_NAMED)


def _still_read(path: Path) -> str:
    message = _("Another program is reading {path}, so the old text is still on disk. Close it, and run “{command}”.")
    return message.format(path=shown_path(path), command="hermes-tui secrets")


def _purge_index(archive: Archive) -> None:
    """Drop the shards that held the value. The next search fills them again, which would double a scrub's time."""
    if not archive.catalogue.file.query("SELECT 1 FROM shards WHERE profile = ? LIMIT 1", (archive.records.profile,)):
        archive.vectors_path.unlink(missing_ok=True)
    elif not archive.index_text(refill=False):  # The disk is full.
        archive.vectors_path.unlink(missing_ok=True)
        archive.syncer.delete_index()


def finish(archives: Sequence[Archive], *, was_killed: bool) -> list[str]:
    """Have the old text leave the index, the vectors, free pages and WALs. Gives what stood in the way."""
    problems = []
    archives[0].notes.file.rewrite()
    for profile in _own_profiles(archives[0]) if was_killed else ():
        if not own_profiles.compact(profile.database):
            problems.append(_still_read(profile.database))
    for group in _by_file(archives):
        for archive in group:
            archive.syncer.derive()
            archive.run(partial(_purge_index, archive))
        file, index = group[0].syncer.file, group[0].syncer.index_file
        with ThreadPoolExecutor(1) as pool:  # SQLite rewrites the two files at once.
            rewritten = pool.submit(index.scrub, rewrite=True)
            finish_erasing(file, rewritten.result)
        with file.locked():
            stuck = [
                each.path for each, is_clean in ((index, rewritten.result()), (file, file.scrub())) if not is_clean
            ]
        problems += map(_still_read, stuck)
    if problems:
        archives[0].syncer.file.update_profile(archives[0].records.profile, holds_erased=True)
    return problems


def finish_if_killed(archive: Archive) -> list[str]:
    """Finish a scrub that was killed after its transaction, if there was one."""
    if not _is_unfinished(archive):
        return []
    with everything_held(archive) as archives:
        return finish(archives, was_killed=True)
