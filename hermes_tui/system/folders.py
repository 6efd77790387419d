"""Where our own files live. All of them are private to the user."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _

APP = "hermes-tui"


def _user_folder(kind: str, under_home: str) -> Path:
    """On Linux the answer is the one that platformdirs gives, whose import would be a tenth of a quick command."""
    if sys.platform == "linux":
        for base in (os.environ.get(f"XDG_{kind.upper()}_HOME", ""), f"{os.environ.get('HOME') or '~'}/{under_home}"):
            if os.path.isabs(base):
                return Path(base, APP)
    import platformdirs

    return Path(getattr(platformdirs.PlatformDirs(APP, appauthor=False), f"user_{kind}_dir"))


def data_folder() -> Path:
    return _user_folder("data", ".local/share")


def cache_folder() -> Path:
    return _user_folder("cache", ".cache")


def settings_file() -> Path:
    return _user_folder("config", ".config") / "settings.toml"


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


def shown_path(path: Path) -> str:
    home = os.path.expanduser("~")
    return str(Path("~", path.relative_to(home))) if path.is_relative_to(home) else str(path)
