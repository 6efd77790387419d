"""Looking after the search index."""

from hermes_tui.archive.archive import Archive
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import ReportProgress, unreported
from hermes_tui.index import cache_file
from hermes_tui.query.language import Query


def remove_orphaned_indexes() -> None:
    cache_file.remove_orphans()


def update_index(archive: Archive, progress: ReportProgress = unreported) -> None:
    archive.refresh()
    remove_orphaned_indexes()
    archive.cache.update_index(progress)


def prepare_for(archive: Archive, query: Query, progress: ReportProgress = unreported) -> None:
    """Only a query for text or for activity waits for the index."""
    if query.needs_index:
        update_index(archive, progress)
    else:
        archive.refresh()


def delete_index(profile: Profile) -> None:
    cache_file.remove_folder(cache_file.folder_for(profile.database))
    remove_orphaned_indexes()
