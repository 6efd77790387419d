"""Makes the demo profile: anew each day, in the cache, so that it always has a today and a last week."""

import os
import shutil
import sqlite3
import tempfile
import time
from pathlib import Path

from hermes_tui.config.profiles import DATABASE_NAME, Profile, demo_profiles
from hermes_tui.system.folders import cannot_write, demo_folder, make_private_folder
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.figures import DAY, local_time

_UNUSED_SECONDS = 2 * DAY
"""Yesterday's may still be open."""


def demo_profile() -> Profile:
    now = time.time()
    profile = demo_profiles(demo_folder() / local_time(now, "%Y-%m-%d"))[0]
    if not profile.exists:
        _create(profile, now)
    return profile


def _create(profile: Profile, now: float) -> None:
    from hermes_tui.demo.sample import add_notes, write_chats, write_sample

    try:
        with tempfile.TemporaryDirectory(prefix=".new-", dir=make_private_folder(demo_folder())) as scratch:
            for path in demo_folder().iterdir():
                with suppress_and_log(OSError):
                    if path.lstat().st_mtime < now - _UNUSED_SECONDS:
                        shutil.rmtree(path) if path.is_dir() else path.unlink()
            fresh = Path(scratch, "home")
            scripts = write_sample(fresh / DATABASE_NAME, now)
            write_chats(demo_profiles(fresh)[1].database, now)
            if _move_in(fresh, profile):
                add_notes(profile, scripts)
    except (OSError, sqlite3.Error) as error:
        raise cannot_write(demo_folder(), error) from error


def _move_in(fresh: Path, profile: Profile) -> bool:
    """Move a fresh home into place, and say whether we did so before any other process."""
    try:
        os.rename(fresh, profile.folder)
    except OSError as error:
        handled(error)
        if profile.exists:
            return False
        shutil.rmtree(profile.folder)  # It has lost its database.
        os.rename(fresh, profile.folder)
    return True
