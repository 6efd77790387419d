"""Telling which of the archive's profiles a folder is. A profile is known by its sessions, not by its path."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache, partial

from hermes_tui.archive.file import ArchiveFile
from hermes_tui.archive.layout import ProfileRow
from hermes_tui.archive.reading import Records
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import Busy, StoreError
from hermes_tui.model import cells
from hermes_tui.readers.agents import AGENTS
from hermes_tui.sync.forgetting import forget_profile
from hermes_tui.system.log import handled, note

SessionKeys = set[tuple[str, float | None]]
"""Each id with its start, since two different chats can have one id."""


def _keys_in_files(profile: Profile) -> SessionKeys:
    try:
        with closing(AGENTS[profile.agent].reader(profile)) as reader:
            return {(each.id, cells.moment(each.columns.get("started_at"))) for each in reader.sessions()}
    except Busy:
        raise
    except StoreError as error:
        handled(error)
        return set()


def _records(file: ArchiveFile, row: ProfileRow) -> Records:
    return Records(file, row.number, AGENTS[row.agent].columns_of)


def _keys_in_archive(records: Records) -> SessionKeys:
    return {(each.id, each.started_at) for each in records.sessions(records.session_ids("1")).values()}


def _shared(row: ProfileRow, ours: SessionKeys, folder: Profile, theirs: SessionKeys) -> int:
    """Count the sessions in common. A few chats that moved between two profiles count only with another sign."""
    common = len(ours & theirs)
    is_akin = row.file_id == folder.file_id or (row.name == folder.name and row.path != folder.location)
    return common if is_akin or 2 * common >= min(len(ours), len(theirs)) else 0


def _move(file: ArchiveFile, row: ProfileRow, profile: Profile) -> None:
    note("profile %d has moved", row.number)
    for other in file.profiles():
        if other.path == profile.location and other.number != row.number:
            if _records(file, other).session_ids("1 LIMIT 1"):
                file.update_profile(other.number, path=file.path_for_homeless(other.number), file_id=0, stamp=None)
            else:
                forget_profile(_records(file, other))
    here = os.fsencode(file.path)
    file.update_profile(
        row.number, name=profile.name, kind=profile.kind, path=profile.location, archive_path=here, stamp=None
    )
    file.update_profile(row.number, file_id=profile.file_id)


def _may_have_moved(row: ProfileRow) -> bool:
    return row.kind not in ("own", "demo", "machine") and not (row.kind == "file" and os.path.exists(row.path))


def follow_moves(file: ArchiveFile, found: Sequence[Profile]) -> None:
    """Let each folder inherit the profile whose earlier folder is not among those found, or has lost its sessions."""
    folders = {each.location: each for each in found if each.exists and each.kind not in ("file", "own", "demo")}
    keys_in: Callable[[bytes], SessionKeys] = cache(lambda path: _keys_in_files(folders[path]))
    keys_of: Callable[[ProfileRow], SessionKeys] = cache(lambda row: _keys_in_archive(_records(file, row)))

    def shared(row: ProfileRow, path: bytes) -> int:
        return _shared(row, keys_of(row), folders[path], keys_in(path))

    with file.writing():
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
            best = max(free, key=partial(shared, row))
            if not shared(row, best):
                # On a new machine the archive or a backup comes along, and the agent's files may have started again.
                unclaimed = [path for path in free if all(each.path != path for each in rows)]
                namesakes = [path for path in unclaimed if folders[path].name == row.name]
                if not namesakes or (row.archive_path == os.fsencode(file.path) and not file.is_only_imported(row)):
                    continue
                best = namesakes[0]
            _move(file, row, folders[best])
            settled.add(best)


def claim(file: ArchiveFile, profile: Profile, found: Sequence[Profile], *, keeping: bool) -> ProfileRow:
    """Find a profile's row after looking for moves, or add one. `keeping` is the switch of a new one."""
    with file.writing():
        if profile.kind != "file":
            follow_moves(file, [*found, profile])
        rows = file.profiles()
        here = os.fsencode(file.path)
        if (row := file.find_profile(profile.agent, profile.kind, profile.name, profile.location)) is None:
            # The notes stay under the path at which the profile was first found, unless another has taken that along.
            key = (
                profile.name
                if profile.kind == "own"
                else os.fsdecode(profile.location).encode(errors="replace").decode()
            )
            taken = {each.notes_key for each in rows}
            key = next(each for each in (key, *(f"{key}#{n}" for n in range(2, len(rows) + 3))) if each not in taken)
            row = file.add_profile(
                ProfileRow(0, profile.agent, profile.name, profile.kind, profile.location, here, key, keeping)
            )
        values = {"name": profile.name, "path": profile.location, "archive_path": here, "file_id": profile.file_id}
        file.update_profile(row.number, **values)
        return file.profile(row.number) or row
