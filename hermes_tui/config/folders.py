"""Where our own files live. All of them are private to the user."""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs

APP = "hermes-tui"


def data_folder() -> Path:
    return platformdirs.user_data_path(APP, appauthor=False)


def cache_folder() -> Path:
    return platformdirs.user_cache_path(APP, appauthor=False)


def settings_file() -> Path:
    return platformdirs.user_config_path(APP, appauthor=False) / "settings.toml"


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
