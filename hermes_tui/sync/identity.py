"""Telling which of the archive's profiles a folder is. A profile is known by its sessions, not by its path."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from math import inf
from pathlib import Path

from hermes_tui.archive.file import ArchiveFile
from hermes_tui.archive.layout import DELETED, STAYS, ProfileRow, SessionRow
from hermes_tui.archive.reading import Records
from hermes_tui.archive.writing import writing
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import Busy, StoreError, UserError
from hermes_tui.model import cells
from hermes_tui.model.incoming import Reader
from hermes_tui.model.records import latest
from hermes_tui.notes.notes import NOTES_NAME, Notes, NotesFile
from hermes_tui.readers.agents import AGENTS
from hermes_tui.sync.forgetting import forget_profile
from hermes_tui.system.log import handled, note, suppress_and_log

SessionKey = tuple[str, float | None]
"""An id with its start, since two different chats can have one id."""
SessionKeys = set[SessionKey]


def _versions_in_files(profile: Profile) -> dict[SessionKey, str | None]:
    try:
        with closing(AGENTS[profile.agent].reader(profile)) as reader:
            return {(each.id, cells.moment(each.columns.get("started_at"))): each.version for each in reader.sessions()}
    except Busy:
        raise
    except StoreError as error:
        handled(error)
        return {}


def _keys_in_files(profile: Profile) -> SessionKeys:
    return set(_versions_in_files(profile))


def _records(file: ArchiveFile, row: ProfileRow) -> Records:
    return Records(file, row.number, AGENTS[row.agent].columns_of)


def _keys_in_archive(records: Records) -> SessionKeys:
    return {(each.id, each.started_at) for each in records.sessions(records.session_ids("1")).values()}


def _shared(row: ProfileRow, ours: SessionKeys, folder: Profile, theirs: SessionKeys) -> int:
    """Count the sessions in common. A few chats that moved between two profiles count only with another sign."""
    common = len(ours & theirs)
    has_other_sign = row.file_id == folder.file_id or (row.name == folder.name and row.path != folder.location)
    return common if has_other_sign or 2 * common >= min(len(ours), len(theirs)) else 0


def _move(file: ArchiveFile, row: ProfileRow, profile: Profile) -> None:
    note("profile %d has moved", row.number)
    for other in file.profiles():
        if other.path == profile.location and other.number != row.number:
            if _records(file, other).session_ids("1 LIMIT 1"):
                file.update_profile(other.number, path=file.placeholder_path(other.number), file_id=0, stamp=None)
            else:
                forget_profile(_records(file, other))
    here = os.fsencode(file.path)
    file.update_profile(
        row.number, name=profile.name, kind=profile.kind, path=profile.location, archive_path=here, stamp=None
    )
    file.update_profile(row.number, file_id=profile.file_id)


def _may_have_moved(row: ProfileRow) -> bool:
    return row.kind not in ("own", "demo", "machine") and not (row.kind == "file" and os.path.exists(row.path))


def _stays_behind(file: ArchiveFile, row: ProfileRow, folder: Profile) -> bool:
    """Whether a profile's own folder still has its sessions, so that `folder` is at most a copy of it.

    A user's home that was copied with the archive in it has moved, whatever is left at the old place.
    """
    earlier = row.as_profile()
    if not earlier.exists or os.path.samefile(earlier.database, folder.database):
        return False
    old_home, new_home = Path(os.fsdecode(row.archive_path)), file.path
    while old_home != new_home and old_home.name == new_home.name != "":
        old_home, new_home = old_home.parent, new_home.parent
    if (
        old_home != new_home
        and earlier.database.is_relative_to(os.path.realpath(old_home))
        and Path(os.fsdecode(folder.location)).is_relative_to(os.path.realpath(new_home))
    ):
        return False
    return bool(_shared(row, _keys_in_archive(_records(file, row)), earlier, _keys_in_files(earlier)))


def _moves(file: ArchiveFile, found: Sequence[Profile]) -> Iterator[tuple[ProfileRow, Profile]]:
    """Pair each profile whose folder is gone, or has lost its sessions, with the folder that has them now."""
    folders = {each.location: each for each in found if each.exists and each.kind not in ("file", "own", "demo")}
    keys_in: Callable[[bytes], SessionKeys] = cache(lambda path: _keys_in_files(folders[path]))
    keys_of: Callable[[ProfileRow], SessionKeys] = cache(lambda row: _keys_in_archive(_records(file, row)))

    def shared(row: ProfileRow, path: bytes) -> int:
        return _shared(row, keys_of(row), folders[path], keys_in(path))

    def fit(row: ProfileRow, path: bytes) -> tuple[int, ...]:
        """Rank a folder. A clone has the same sessions, so the inode and the name come before their number."""
        count, folder = shared(row, path), folders[path]
        return bool(count), folder.file_id == row.file_id, folder.name == row.name, count

    rows = [row for row in file.profiles() if _may_have_moved(row)]
    settled = {row.path for row in rows if row.path in folders and row.file_id == folders[row.path].file_id}
    # A folder that still has its profile's sessions goes to no other, so those profiles come first.
    for row in sorted((row for row in rows if row.path not in settled), key=lambda row: row.path not in folders):
        free = [path for path, each in folders.items() if path not in settled and each.agent == row.agent]
        is_alone = free == [row.path] and all(each.path in settled for each in rows if each != row)
        if not free or is_alone or file.profile(row.number) is None:
            continue
        if row.path in free and shared(row, row.path):
            settled.add(row.path)
            continue
        best = max(free, key=partial(fit, row))
        if not shared(row, best):
            # On a new machine the archive or a backup comes along, and the agent's files may have started again.
            unclaimed = [path for path in free if all(each.path != path for each in rows)]
            namesakes = [path for path in unclaimed if folders[path].name == row.name]
            if not namesakes or (row.archive_path == os.fsencode(file.path) and not file.is_only_imported(row)):
                continue
            best = namesakes[0]
        if not _stays_behind(file, row, folders[best]):
            settled.add(best)
            yield row, folders[best]


def follow_moves(file: ArchiveFile, found: Sequence[Profile]) -> None:
    """Let folders inherit the profiles that have moved to them. The archive is locked only if one has."""
    if file.is_writing or any(_moves(file, found)):
        with file.writing():
            for row, folder in _moves(file, found):
                _move(file, row, folder)


def _origin_of(file: ArchiveFile, profile: Profile, found: Sequence[Profile]) -> ProfileRow | None:
    """Find the profile in another home that a new folder was copied from. A clone in one home starts afresh."""
    looked_at = {each.location for each in (*found, profile)}
    others = [row for row in file.profiles() if row.agent == profile.agent and row.path not in looked_at]
    if not (others := [*filter(_may_have_moved, others)]) or profile.kind not in ("hermes", "other"):
        return None
    versions = _versions_in_files(profile)

    def similarity(row: ProfileRow) -> tuple[float, ...]:
        """Rank a profile. Copies of copies share the same sessions, so how far each has come decides between them."""
        records = _records(file, row)
        held = records.agent_versions()
        unchanged = sum(held.get(key) == version for (key, _start), version in versions.items())
        return _shared(row, _keys_in_archive(records), profile, set(versions)), unchanged, row.last_run or 0

    rank, best = max((similarity(row), row) for row in others)
    return best if rank[0] else None


def _not_in_copy(records: Records, reader: Reader, in_original: SessionKeys) -> list[SessionRow]:
    """Find the original's sessions that a copy of its folder never had, has dropped, or has in an earlier state."""
    theirs = {each.id: each for each in reader.sessions()}
    rows = records.session_rows("record NOT NULL")
    starts = {row.id: records.session(row).started_at or 0 for row in rows}
    their_starts = {key: cells.moment(each.columns.get("started_at")) or 0 for key, each in theirs.items()}
    last_shared = max((starts[key] for key in starts.keys() & theirs.keys()), default=0)
    # The copy was made before the first session that only one of the two folders has.
    in_folders = [*their_starts.values(), *(start or 0 for _key, start in in_original)]
    parted = min((start for start in in_folders if start > last_shared), default=inf)
    original_ids = {key for key, _start in in_original}

    def is_in_copy(row: SessionRow) -> bool:
        if row.id not in theirs:
            return row.id not in original_ids and starts[row.id] < parted
        if row.id not in original_ids and row.status == DELETED:
            return False
        # What the original had lost, and only the archive has, is the past of both.
        last = latest(*(each.time for each in records.headers(row.id) if each.fate == STAYS))
        if last in (None, theirs[row.id].tally.last_time):
            return True
        messages = (records.columns_of(each) for session in reader.read({row.id: None}) for each in session.messages)
        return any(cells.moment(each.get("timestamp")) == last for each in messages)

    return [row for row in rows if not is_in_copy(row)]


def _begin_as_copy(file: ArchiveFile, origin: ProfileRow, row: ProfileRow, profile: Profile) -> None:
    """Give a copied folder the history, switches and notes that it had in common with the original."""
    note("profile %d is a copy of %d", row.number, origin.number)
    records = _records(file, row)
    with closing(AGENTS[profile.agent].reader(profile)) as reader, writing(records) as writer:
        writer.copy_from(origin)
        # The cursor tells whether the copy is older, and so gives out message ids that the original has used.
        writer.set_cursor(_records(file, origin).cursor() | {"stamp": None, "inode": None, "logs": []})
        for each in (dropped := _not_in_copy(records, reader, _keys_in_files(origin.as_profile()))):
            writer.erase(each)
        lacked = {each.id for each in dropped} - {each.id for each in reader.sessions()}
    with suppress_and_log(UserError), closing(NotesFile(file.path.with_name(NOTES_NAME))) as notes_file:
        Notes(notes_file, row.notes_key).copy_from(origin.notes_key, without=sorted(lacked))


def notes_key_of(profile: Profile) -> str:
    return profile.name if profile.kind == "own" else os.fsdecode(profile.location).encode(errors="replace").decode()


def add_row(file: ArchiveFile, profile: Profile, *, keeping: bool) -> ProfileRow:
    """Add a profile to the archive, with nothing in it."""
    # The notes stay under the path at which the profile was first found, unless another has taken that along.
    key, taken = notes_key_of(profile), {each.notes_key for each in file.profiles()}
    key = next(each for each in (key, *(f"{key}#{n}" for n in range(2, len(taken) + 3))) if each not in taken)
    place = profile.location, os.fsencode(file.path)
    return file.add_profile(
        ProfileRow(0, profile.agent, profile.name, profile.kind, *place, key, keeping, profile.file_id)
    )


def claim(file: ArchiveFile, profile: Profile, found: Sequence[Profile], *, keeping: bool) -> ProfileRow:
    """Find a profile's row after looking for moves, or add one. `keeping` is the switch of a new one."""
    with file.writing():
        if profile.kind != "file":
            follow_moves(file, [*found, profile])
        if row := file.find_profile(profile.agent, profile.kind, profile.name, profile.location):
            place = {"path": profile.location, "archive_path": os.fsencode(file.path), "file_id": profile.file_id}
            file.update_profile(row.number, name=profile.name, **place)
        else:
            origin, row = _origin_of(file, profile, found), add_row(file, profile, keeping=keeping)
            if origin:
                _begin_as_copy(file, origin, row, profile)
        return file.profile(row.number) or row
