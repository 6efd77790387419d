"""The state of a database, of its index and of the SQLite that reads them."""

import os
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.api.storage import folders_for
from hermes_tui.archive.file import ArchiveFile
from hermes_tui.config.profiles import Profile
from hermes_tui.index.text.fts import best_engine
from hermes_tui.readers.hermes.transaction import damage_hazard
from hermes_tui.readers.hermes.writer import hazard_for
from hermes_tui.system.folders import data_folder
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.shells import typed_command
from hermes_tui.system.sqlite import SharedFile
from hermes_tui.text.figures import megabytes
from hermes_tui.text.i18n import _

LARGE_WAL_BYTES = 20_000_000
"""Five times the size at which SQLite would checkpoint by itself."""
_NOTABLE_COLUMNS = (
    ("messages", "active"),
    ("messages", "compacted"),
    ("messages", "message_uid"),
    ("sessions", "archived"),
    ("sessions", "pinned"),
    ("session_model_usage", "task"),
)
_NOTABLE_TABLES = {"compression_locks", "session_turn_leases", "session_admissions", "system_prompts"}


class DatabaseHealth(NamedTuple):
    features: list[str]
    damage: str | None
    unwritable: str | None
    """Why we would not append to it."""


class IndexHealth(NamedTuple):
    path: Path
    size: int
    unindexed: int
    folder_problem: str | None

    @property
    def summary(self) -> str:
        if self.unindexed:
            return _("About {n} messages are not indexed yet.").format(n=f"{self.unindexed:,}")
        return _("The index is up to date ({size}).").format(size=megabytes(self.size))


def full_text_version() -> int | None:
    return engine.number if (engine := best_engine()) else None


def database_health(archive: Archive) -> DatabaseHealth:
    store = archive.store
    features = [f"{table}.{column}" for table, column in _NOTABLE_COLUMNS if store.schema.has(table, column)]
    store.database.check_indexes()
    damage, hazard = damage_hazard(store), hazard_for(store)
    features += sorted(store.schema.objects & _NOTABLE_TABLES)
    return DatabaseHealth(features, damage and damage.reason, hazard and hazard.reason)


def large_wal(archive: Archive) -> tuple[str, str] | None:
    """The finding and its remedy. We never checkpoint Hermes' file, so with no Hermes running its WAL only grows."""
    profile, size = archive.profile, 0
    with suppress_and_log(OSError):
        size = os.stat(f"{os.path.realpath(profile.database)}-wal").st_size
    if profile.kind in ("own", "demo") or size < LARGE_WAL_BYTES:
        return None
    text = _("{path}-wal has grown to {size}. Nothing is lost, but opening the history gets slower.")
    by_sqlite = typed_command(["sqlite3", str(profile.database), "PRAGMA wal_checkpoint(TRUNCATE)"])
    by_hermes = typed_command(["hermes", "-p", profile.name, "sessions", "stats"])
    ways = _("{one}, or {other}").format(one=by_hermes, other=by_sqlite) if profile.kind == "hermes" else by_sqlite
    remedy = _("Never delete it. To shrink it, close Hermes and hermes-tui, and run {command}").format(command=ways)
    return text.format(path=profile.database, size=megabytes(size)), remedy


def index_health(archive: Archive) -> IndexHealth:
    syncer = archive.syncer
    unindexed = archive.run(lambda: archive.text_index(wait=False).backlog()) + syncer.uncopied()
    return IndexHealth(syncer.index_file.path, syncer.index_file.size(), unindexed, syncer.folders.problem)


def delete_index(archive: Archive) -> None:
    """Delete the index, which all profiles share, and this profile's vectors."""
    archive.syncer.delete_index()
    SharedFile(archive.vectors_path, lambda _connection: None).delete()


def damaged_archive(profile: Profile) -> Path | None:
    """Check every page and block of the archive that holds a profile, before opening it would repair them."""
    from hermes_tui.archive.repair import verify

    with closing(ArchiveFile(folders_for(profile).archive)) as file:
        return None if verify(file) and not file.is_damaged else file.path


def damaged_copies(archive: Archive | None = None) -> list[Path]:
    """List the damaged files that repairs have set aside."""
    return (archive.syncer.file if archive else ArchiveFile(data_folder())).damaged_copies()


def notes_problem(archive: Archive) -> str | None:
    return archive.notes.file.problem() if archive.notes.file.path.exists() else None
