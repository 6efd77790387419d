"""The demo profile: generated on first use, and kept in the cache."""

import os
import sqlite3
import tempfile
from pathlib import Path

from hermes_tui.config.profiles import DATABASE_NAME, Profile
from hermes_tui.system.folders import cache_folder, cannot_write, make_private_folder
from hermes_tui.system.log import handled


def demo_profile() -> Profile:
    profile = Profile("demo", cache_folder() / "demo" / DATABASE_NAME, "demo")
    if not profile.exists:
        try:
            _create(profile)
        except (OSError, sqlite3.Error) as error:
            raise cannot_write(profile.folder, error) from error
    return profile


def _create(profile: Profile) -> None:
    from hermes_tui.demo.generator import generate

    with tempfile.TemporaryDirectory(prefix=".new-", dir=make_private_folder(profile.folder)) as scratch:
        fresh = Path(scratch) / DATABASE_NAME
        generate(fresh)
        try:
            # A link never replaces a file that another process has just made and may have open.
            os.link(fresh, profile.database)
        except OSError as error:
            handled(error)
            if not profile.exists:
                fresh.replace(profile.database)
