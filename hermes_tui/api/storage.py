"""Where a profile's archive and index lie, and which profiles there are."""

import errno
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

from hermes_tui.archive.file import ARCHIVE_NAME, ArchiveFile
from hermes_tui.archive.layout import ProfileRow
from hermes_tui.config import profiles
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import UserError
from hermes_tui.system.folders import cache_folder, data_folder, make_private_file, make_private_folder, name_for
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.i18n import _

_SOURCE_FILE = "source.txt"


class Folders(NamedTuple):
    archive: Path
    cache: Path
    lasts: bool = True
    """Whether the archive there is the user's own, and not a cache or a stand-in."""
    problem: str | None = None
    """Why a temporary folder stands in."""


@cache
def _temporary_folder(_replaced: Path) -> Path:
    import atexit
    import shutil
    import tempfile

    folder = Path(tempfile.mkdtemp(prefix="hermes-tui-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _unwritable(folder: Path, name: str) -> str | None:
    """Say why a file cannot be kept in a folder. A full disk is the file's own affair."""
    try:
        if not os.path.exists(folder / name):
            make_private_file(folder / name)
    except OSError as error:
        handled(error)
        return None if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror or str(error)
    return None if os.access(folder, os.W_OK) and os.access(folder / name, os.W_OK) else os.strerror(errno.EACCES)


def _temporary_copy(folder: Path, reason: str) -> Folders:
    """Work from a temporary copy of whatever archive there is."""
    temporary = _temporary_folder(folder)
    if os.path.exists(folder / ARCHIVE_NAME) and not (temporary / ARCHIVE_NAME).exists():
        copy = sqlite3.connect(make_private_file(temporary / ARCHIVE_NAME))
        with suppress_and_log(UserError), ArchiveFile(folder).connection() as original:
            original.backup(copy)
        copy.close()
    problem = _("Nothing is being kept: {path} cannot be written ({reason}).").format(path=folder, reason=reason)
    return Folders(temporary, temporary, False, problem)


def folder_of_file(profile: Profile) -> Path:
    """Give the folder in which the records of a `--db` file live until it is kept."""
    return cache_folder() / "files" / name_for(profile.database)


def folders_for(profile: Profile, *, to_keep: bool = False) -> Folders:
    """Choose the folders of a profile's archive and index. A temporary one stands in for any that is unwritable."""
    if profile.kind == "demo":
        return Folders(profile.folder / "archive", profile.folder / "archive")
    if profile.kind == "file" and not to_keep and not is_in_archive(profile):
        folder = folder_of_file(profile)
        if _unwritable(folder, ARCHIVE_NAME):
            folder = make_private_folder(_temporary_folder(folder))
        elif not (folder / _SOURCE_FILE).exists():
            make_private_file(folder / _SOURCE_FILE).write_bytes(profile.location)
        return Folders(folder, folder, lasts=False)
    if reason := _unwritable(data_folder(), ARCHIVE_NAME):
        return _temporary_copy(data_folder(), reason)
    if reason := _unwritable(cache_folder(), "index.db"):
        problem = _("The index is built anew each time: {path} cannot be written ({reason}).")
        return Folders(
            data_folder(), _temporary_folder(cache_folder()), True, problem.format(path=cache_folder(), reason=reason)
        )
    return Folders(data_folder(), cache_folder())


def cached_files() -> list[tuple[Profile, Folders]]:
    """List the `--db` files whose records are in the cache."""
    labels = sorted((cache_folder() / "files").glob(f"*/{_SOURCE_FILE}"))
    paths = {label.parent: Path(os.fsdecode(label.read_bytes())) for label in labels}
    return [(Profile(path.name, path, "file"), Folders(folder, folder, lasts=False)) for folder, path in paths.items()]


def remove_orphans() -> None:
    """Delete what was read from `--db` files that have gone."""
    with suppress_and_log(OSError):
        for label in (cache_folder() / "files").glob(f"*/{_SOURCE_FILE}"):
            if not os.path.exists(label.read_bytes()):
                import shutil

                shutil.rmtree(label.parent, ignore_errors=True)


def is_in_archive(profile: Profile) -> bool:
    file = ArchiveFile(data_folder())
    try:
        return file.find_profile(profile.agent, profile.kind, profile.name, profile.location) is not None
    except UserError as error:
        handled(error)
        return profile.kind != "file"  # Opening it says what is wrong, or repairs it.
    finally:
        file.close()


def has_history(profile: Profile) -> bool:
    return profile.exists or is_in_archive(profile)


def _only_in_archive(file: ArchiveFile, found: Sequence[Profile]) -> list[ProfileRow]:
    """List the archive's profiles that are not among those found, once any that has only moved has been followed."""
    locations, rows = {each.location for each in found}, file.profiles()
    paths = {row.path for row in rows}
    unknown = {each.agent for each in found if each.exists and each.kind != "own" and each.location not in paths}
    if any(row.agent in unknown and row.path not in locations and row.kind != "machine" for row in rows):
        from hermes_tui.sync.identity import follow_moves

        follow_moves(file, found)
    return [row for row in file.profiles() if row.path not in locations]


def all_profiles() -> list[Profile]:
    """List the profiles that are found on this machine, and then the archive's others, whose files may be gone."""
    found = profiles.found_profiles()
    with suppress_and_log(UserError), closing(ArchiveFile(data_folder())) as file:
        for row in _only_in_archive(file, found):
            is_taken = row.name in {each.name for each in found}
            # `-p work` must not open the profile of that name under another HERMES_HOME.
            is_of_another_home = row.kind == "hermes" and os.path.exists(row.path)
            if not (row.kind == "own" and is_taken):
                name = f"{row.name.partition('~')[0]}~{row.number}" if is_taken or is_of_another_home else row.name
                found.append(row.as_profile()._replace(name=name))
    return found


def named_profile(name: str) -> Profile:
    return profiles.named_profile(name, all_profiles)


def active_profile() -> Profile:
    """Give Hermes' active profile, or ours where that has no history."""
    default = profiles.active_hermes_profile(all_profiles)
    for profile in (default, profiles.own_profile()):
        if has_history(profile):
            return profile
    for profile in all_profiles():  # The home has moved, and Hermes has not run there yet.
        is_namesake = profile.name.partition("~")[0] == default.name and profile.kind == "hermes"
        if is_namesake and not profile.exists and has_history(profile):
            return profile
    raise profiles.no_history_in(default)
