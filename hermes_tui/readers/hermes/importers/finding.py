"""Which files hold a profile's history: those that were named, and those in a folder or a zip."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from hermes_tui.readers.hermes.importers import sources
from hermes_tui.readers.hermes.importers.names import (
    DATABASE,
    DEFAULT_PROFILE,
    HOME_FOLDERS,
    HOME_MARKS,
    is_wanted,
    profile_of,
)
from hermes_tui.readers.hermes.importers.reading import complaint
from hermes_tui.readers.hermes.importers.sources import SQLITE_MAGIC, BadInput, Complain, InputFile, NotHistory
from hermes_tui.readers.hermes.importers.zips import open_zip, tar_inputs, zip_inputs
from hermes_tui.text.i18n import _


class Finder:
    """The zips that it opens stay open until it is closed."""

    def __init__(self, profile: str, live_database: Path, show_error: Complain) -> None:
        self._profile = profile
        self._live_database = os.path.realpath(live_database)
        self._complain = show_error
        self._zips = ExitStack()
        self._seen: set[str] = set()
        self.other_profiles: dict[Path, set[str]] = {}
        """By the zip or folder that holds history of theirs, which was left."""

    def inputs(self, path: Path) -> Iterator[InputFile]:
        if not os.path.isdir(path):
            yield from self.in_file(path)
            return
        found = self._in_folder(path)
        if not found and path not in self.other_profiles:
            self._complain(complaint(path, NotHistory(_("It holds no Hermes history."))))
        for file, is_expected in found.items():
            yield from self.in_file(file, is_expected=is_expected)

    def in_home(self, home: Path) -> list[Path]:
        """The files of the profile whose own folder this is."""
        files = (file for file, _is_expected in self._walk(home, 0, in_home=True, is_home=True))
        return [
            file
            for file in files
            if file.relative_to(home).parts[0] != "profiles" and os.path.realpath(file) != self._live_database
        ]

    def _in_folder(self, top: Path) -> dict[Path, bool]:
        """Each file, and whether it should hold history. A folder without this profile is taken to be this profile."""
        by_profile: dict[str, dict[Path, bool]] = {}
        for file, is_expected in self._walk(top, 0, in_home=False, is_home=False):
            by_profile.setdefault(profile_of(file.parent.relative_to(top).parts), {})[file] = is_expected
        found = by_profile.pop(self._profile, None) or by_profile.pop(DEFAULT_PROFILE, {})
        if by_profile:
            self.other_profiles[top] = set(by_profile)
        return {file: expected for file, expected in found.items() if os.path.realpath(file) != self._live_database}

    def _walk(self, folder: Path, depth: int, *, in_home: bool, is_home: bool) -> Iterator[tuple[Path, bool]]:
        try:
            if depth > sources.MOST_FOLDER_LEVELS:
                raise BadInput(_("It is nested more than {n} levels deep.").format(n=sources.MOST_FOLDER_LEVELS))
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except (OSError, BadInput) as error:
            self._complain(complaint(folder, error))
            return
        is_home = is_home or any(entry.name in HOME_MARKS for entry in entries)
        in_home = in_home or is_home
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                is_hidden = entry.name.startswith(".") and entry.name != ".hermes"
                if entry.name in HOME_FOLDERS if is_home else not is_hidden:
                    yield from self._walk(Path(entry), depth + 1, in_home=in_home, is_home=folder.name == "profiles")
            elif is_wanted(entry.name, in_home=in_home):
                yield Path(entry), not is_home

    def in_file(self, path: Path, *, is_expected: bool = True) -> list[InputFile]:
        """Its first bytes say what it is."""
        if (real_path := os.path.realpath(path)) in self._seen:
            return []
        self._seen.add(real_path)
        try:
            if not stat.S_ISREG((status := path.stat()).st_mode):
                raise NotHistory(_("It is not a regular file."))
            start = SQLITE_MAGIC
            if real_path != self._live_database:  # Closing that file would drop this process's locks on it.
                with path.open("rb") as file:
                    start = file.read(len(SQLITE_MAGIC))
            if start.startswith((b"PK", b"\x1f\x8b")):
                return self._in_packed(path, is_zip=start.startswith(b"PK"))
            is_database = start == SQLITE_MAGIC or DATABASE.fullmatch(path.name)
            return [
                InputFile(
                    path,
                    "",
                    "database" if is_database else "text",
                    status.st_size,
                    lambda: path.open("rb"),
                    None,
                    is_expected,
                )
            ]
        except (OSError, BadInput) as error:
            if is_expected or not isinstance(error, NotHistory):
                self._complain(complaint(path, error))
            return []

    def _in_packed(self, path: Path, *, is_zip: bool) -> list[InputFile]:
        if is_zip:
            found, others = zip_inputs(self._zips.enter_context(open_zip(path)), path, self._profile)
        else:
            found, others = tar_inputs(path, self._profile, self._zips)
        if others:
            self.other_profiles[path] = others
        return found

    def close(self) -> None:
        self._zips.close()
