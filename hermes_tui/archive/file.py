"""The archive's file: its profiles, the lock that one writer holds at a time, and the mark that it is damaged."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hermes_tui.archive.layout import MIGRATIONS, VERSION_TABLE, ProfileRow
from hermes_tui.errors import Busy
from hermes_tui.system.folders import make_private_file
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.sqlite import FileFailure, SharedFile, migrate, time_left
from hermes_tui.text.i18n import _

ARCHIVE_NAME = "archive.db"
IMPORTED_FOLDER = "imported"
"""Below it lie the made-up paths of the profiles that came from a backup, and have never had files here."""
WRITE_TIMEOUT = 600.0
_PROFILES = f"SELECT {', '.join(ProfileRow._fields)} FROM profiles"


class ArchiveFile(SharedFile):
    """The archive's SQLite file, which all profiles share."""

    def __init__(self, folder: Path) -> None:
        path = folder / ARCHIVE_NAME
        super().__init__(path, lambda connection: migrate(connection, VERSION_TABLE, MIGRATIONS, path))
        self.pictures = folder / "pictures"
        self._damage_mark = folder / "archive.damaged"
        self.rollbacks = 0
        """After one, a block's number may be given out again."""
        self.holds_replaced_text = False
        """Set inside `writing` to have the WAL emptied afterwards."""

    @contextmanager
    def locked(self, timeout: float = WRITE_TIMEOUT) -> Iterator[None]:
        """Keep out other writers. With only one at a time, checkpoints are safe from SQLite's WAL-reset bug."""
        # Whoever waits holds the gate, so a long sync cannot take the lock again ahead of them.
        gate, lock = (self.lock(name) for name in ("archive-gate", "archive"))
        deadline = time.monotonic() + time_left(timeout)
        try:
            try:
                for each in (gate, lock):
                    while not each.acquire(min(timeout, 0.2)):  # In steps, so that Ctrl+C is heard.
                        if time.monotonic() > deadline or not time_left(timeout):
                            raise Busy(_("{path} is locked by another program.").format(path=self.path))
            except (OSError, sqlite3.Error) as error:
                raise FileFailure(self, error) from error
            finally:
                gate.release()
            yield
        finally:
            lock.release()

    @contextmanager
    def writing(self, timeout: float = WRITE_TIMEOUT) -> Iterator[sqlite3.Connection]:
        """Run one write transaction, or join the one that this thread has begun."""
        if self.is_writing:
            with self.transaction(write=True) as connection:
                yield connection
            return
        with self.locked(timeout):
            try:
                with self.transaction(write=True) as connection:
                    yield connection
            except BaseException:
                self.rollbacks += 1
                raise
            if self.holds_replaced_text:
                self.holds_replaced_text = False
                self.scrub()

    def uid(self) -> str:
        with self.decoding():
            return str(self.query("SELECT uid FROM identity")[0][0])

    def profiles(self) -> list[ProfileRow]:
        return [*map(ProfileRow._make, self.query(_PROFILES))] if self.inode() else []

    def profile(self, number: int) -> ProfileRow | None:
        return next(map(ProfileRow._make, self.query(f"{_PROFILES} WHERE number = ?", (number,))), None)

    def find_profile(self, agent: str, kind: str, name: str, path: bytes) -> ProfileRow | None:
        """Find a profile by its path. Our own profiles move with the archive, so they are found by name."""
        if kind in ("own", "demo"):
            return next((row for row in self.profiles() if (row.kind, row.name) == (kind, name)), None)
        return next((row for row in self.profiles() if (row.agent, row.path) == (agent, path)), None)

    def placeholder_path(self, number: int) -> bytes:
        """Make up a path where nothing is, for a profile whose folder is unknown or has become another's."""
        return os.fsencode(self.path.with_name("gone") / str(number) / "state.db")

    def is_only_imported(self, row: ProfileRow) -> bool:
        return Path(os.fsdecode(row.path)).is_relative_to(self.path.with_name(IMPORTED_FOLDER))

    def add_profile(self, row: ProfileRow) -> ProfileRow:
        """Store a profile under the next free number."""
        row = row._replace(epoch=time.time_ns())
        with self.writing() as connection:
            cursor = connection.execute(f"INSERT INTO profiles VALUES (NULL{', ?' * (len(row) - 1)})", row[1:])
        return row._replace(number=cursor.lastrowid or 0)

    def update_profile(self, number: int, **values: object) -> None:
        with self.writing() as connection:
            sql = f"UPDATE profiles SET {', '.join(f'{name} = ?' for name in values)} WHERE number = ?"
            connection.execute(sql, (*values.values(), number))

    @property
    def is_damaged(self) -> bool:
        """Whether any process has met damage that has not been repaired since."""
        return os.path.exists(self._damage_mark)

    def mark_damaged(self, damaged: bool = True) -> None:
        with suppress_and_log(OSError):
            make_private_file(self._damage_mark) if damaged else self._damage_mark.unlink()

    def size_with_pictures(self) -> int:
        size = self.size()
        for path in self.pictures.glob("*"):
            with suppress_and_log(OSError):
                size += path.stat().st_size
        return size

    def damaged_copies(self) -> list[Path]:
        """List the files that repairs have set aside."""
        return sorted(self.path.parent.glob("archive-damaged-*"))
