"""Where our own files live. All of them are private to the user."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

from platformdirs import PlatformDirs

from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _

_FOLDERS = PlatformDirs("hermes-tui", appauthor=False)


def data_folder() -> Path:
    return _FOLDERS.user_data_path


def cache_folder() -> Path:
    return _FOLDERS.user_cache_path


def old_folders() -> tuple[Path, Path]:
    """Give the folders in which releases before 0.3.0 had their kept copies, and their index."""
    return data_folder() / "kept", cache_folder() / "index"


def name_for(database: Path) -> str:
    """Name our files about a database."""
    path = os.fsencode(os.path.realpath(database))
    return f"{zlib.crc32(path):08x}{zlib.adler32(path):08x}"


def demo_folder() -> Path:
    return cache_folder() / "demo"


def settings_file() -> Path:
    return _FOLDERS.user_config_path / "settings.toml"


def make_private_folder(folder: Path) -> Path:
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def make_private_file(path: Path) -> Path:
    """Create `path` if it is missing. An existing file is never opened: that would drop our SQLite locks on it."""
    make_private_folder(path.parent)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    return path


def cannot_write(path: Path, cause: Exception) -> UserError:
    reason = getattr(cause, "strerror", None) or cause
    return UserError(_("Cannot write {path}: {reason}.").format(path=path, reason=reason))


def shown_path(path: Path | str) -> str:
    """Give a stored path as text, so that one from another system keeps its separators."""
    home = os.path.expanduser("~")
    return str(Path("~", Path(path).relative_to(home))) if Path(path).is_relative_to(home) else str(path)
