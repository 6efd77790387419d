"""The app's offer to import old history, which is made until the user declines it."""

from collections.abc import Iterable

from hermes_tui.api.archive import Archive
from hermes_tui.api.importing import ImportableFile, importable_files
from hermes_tui.errors import CancelCheck


def _declined(archive: Archive) -> set[str]:
    """Give the sessions that the user has declined. Hermes makes new backups of the same ones."""
    return set(archive.notes.get("offer", "backups") or ())


def sessions_to_offer(archive: Archive, check_cancelled: CancelCheck) -> set[str]:
    files = importable_files(archive.profile, check_cancelled)
    return {key for file in files for key in file.sessions} - _declined(archive)


def decline_offer(archive: Archive, files: Iterable[ImportableFile]) -> None:
    archive.notes.put("offer", "backups", sorted(_declined(archive).union(*(file.sessions for file in files))))
