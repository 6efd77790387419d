"""Taking over what releases before 0.3.0 left: their kept copies and vectors. Their index is deleted."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hermes_tui.api.archive import Archive, notes_file_for
from hermes_tui.api.storage import has_history
from hermes_tui.archive.file import ArchiveFile
from hermes_tui.archive.repair import repair
from hermes_tui.config.profiles import DATABASE_NAME, Profile, found_profiles, hermes_root, own_profile
from hermes_tui.errors import Busy, ReportProgress, UserError
from hermes_tui.sync.upgrade import KeptCopy, Upgrade
from hermes_tui.system.folders import data_folder, make_private_file, make_private_folder, name_for, old_folders
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.system.sqlite import ProcessLock
from hermes_tui.text.i18n import _, sentences

_KEPT = "kept.db"
# The database goes before its WAL, so that a kill leaves no older version of it behind.
_OLD_FILES = (_KEPT, f"{_KEPT}-*", "kept.new*", "pictures", "lock")
_TIMEOUT_SECONDS = 3600


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    lock = ProcessLock(path)
    if not any(lock.acquire(0.25) for _step in range(4 * _TIMEOUT_SECONDS)):  # In steps, so that Ctrl+C is heard.
        raise Busy(_("{path} is locked by another program.").format(path=path))
    try:
        yield
    finally:
        lock.release()


def _profile_at(path: Path) -> Profile:
    folder = path.parent
    if path.name != DATABASE_NAME:
        return Profile(path.name, path, "file")
    if folder.parts[-3:-1] == ("hermes-tui", "profiles"):
        return own_profile(folder.name)
    return Profile(folder.name if folder.parent.name == "profiles" else "default", path, "hermes")


def _read_notes(sql: str) -> list[str]:
    with closing(notes_file_for(None)) as notes:
        return [value for (value,) in notes.read(sql)]


def _owner(name: str, hint: str) -> Profile | None:
    """Find the profile after whose path a folder is named. The name counts: users were told to move the contents."""
    noted = _read_notes("SELECT database FROM marks UNION SELECT database FROM memory")
    paths = [hermes_root() / DATABASE_NAME, *map(Path, (hint, *noted))]
    candidates = [*found_profiles(), *(_profile_at(path) for path in paths if path.is_absolute())]
    hinted = _profile_at(Path(hint)) if hint else None
    return next((each for each in candidates if name_for(each.database) == name), hinted)


def _delete_copy(folder: Path) -> None:
    for path in (path for pattern in _OLD_FILES for path in sorted(folder.glob(pattern))):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    if any(folder.iterdir()):  # The user put them there.
        folder.rename(make_private_folder(data_folder() / "kept-other") / folder.name)
    else:
        folder.unlink() if folder.is_symlink() else folder.rmdir()


def _take_over(file: ArchiveFile, folder: Path, progress: ReportProgress) -> str | None:
    """Move one kept copy into the archive. A damaged one stays, and is read again only if it changes."""
    path, salvaged = folder / _KEPT, data_folder() / "damaged" / f"kept-{folder.name}"
    if _KEPT not in os.listdir(folder):
        _delete_copy(folder)
        return None
    damage = _("{path} is damaged. What could be read is in the archive. Move it away, or delete it.").format(path=path)
    stamp = f"{path.stat().st_size} {path.stat().st_mtime_ns}"
    if salvaged.exists() and salvaged.read_text() == stamp:
        return damage
    # A running 0.2.0 writes under this lock.
    with _locked(folder / "lock"), closing(KeptCopy(path)) as copy:
        profile = _owner(folder.name, copy.state.database) or Profile(
            f"kept-{folder.name}", data_folder() / "gone" / folder.name / DATABASE_NAME, "hermes"
        )
        if file.is_damaged:
            repair(file)
        if not Upgrade(file, copy, profile, set(_read_notes("SELECT conversation FROM marks"))).run(progress):
            make_private_file(salvaged).write_text(stamp)
            return damage
    _delete_copy(folder)
    salvaged.unlink(missing_ok=True)
    return None


def _take_vectors(folder: Path) -> None:
    hint = ""
    with suppress_and_log(OSError):
        hint = os.fsdecode((folder / "source.txt").read_bytes())
    if (profile := _owner(folder.name, hint)) is None or not has_history(profile):
        return
    if profile not in found_profiles() and profile.exists and not (profile.folder / "config.yaml").exists():
        profile = profile._replace(kind="file")
    with closing(Archive(profile, read_only=True)) as archive:
        target = archive.vectors_path
    if not target.exists():
        make_private_folder(target.parent)
        for suffix in ("-wal", ""):
            with suppress_and_log(FileNotFoundError):
                os.replace(folder / f"vectors.db{suffix}", f"{target}{suffix}")


def _folders_in(parent: Path) -> list[Path]:
    """List the folders, first those of the profiles that are found here: the others may be their earlier places."""
    names = {name_for(each.database) for each in found_profiles()}
    return sorted((path for path in parent.glob("*") if path.is_dir()), key=lambda path: (path.name not in names, path))


def _upgrade(file: ArchiveFile, progress: ReportProgress) -> Iterator[str]:
    kept, index = old_folders()
    for folder in _folders_in(kept):
        try:
            if problem := _take_over(file, folder, progress):
                yield problem
        except (UserError, OSError, sqlite3.Error) as error:
            handled(error)
            message = _("The history kept in {path} is not shown yet, and stays as it is.").format(path=folder)
            yield sentences(message, error)
    for folder in _folders_in(index):
        with suppress_and_log(OSError, UserError):  # It is tried again the next time.
            if (folder / "vectors.db").exists() and not (kept / folder.name).exists():
                _take_vectors(folder)
            for path in folder.iterdir():
                if not (path.name.startswith(("vectors.db", "source.txt")) and (kept / folder.name).exists()):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            folder.rmdir()
    for parent in (kept, index):
        with suppress_and_log(OSError):
            (parent / ".DS_Store").unlink(missing_ok=True)
            parent.rmdir()


def take_over_old_files(progress: ReportProgress) -> list[str]:
    """Upgrade, while other processes wait. Returns a sentence for each copy that was not wholly taken over."""
    try:
        with _locked(data_folder() / "locks" / "upgrade"), closing(ArchiveFile(data_folder())) as file:
            return [*_upgrade(file, progress)]
    except (OSError, sqlite3.Error) as error:
        handled(error)
        kept = old_folders()[0]
        message = _("The history kept in {path} is not shown yet, and stays as it is.").format(path=kept)
        return [sentences(message, error)] * kept.exists()
