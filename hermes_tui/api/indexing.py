"""Looking after the search index."""

from hermes_tui.api.archive import Archive
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import ReportProgress, UserError, unreported
from hermes_tui.index import cache_file
from hermes_tui.query.language import Query
from hermes_tui.text.i18n import _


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
    folder = cache_file.folder_for(profile.database)
    try:
        cache_file.remove_folder(folder)
    except OSError as error:
        message = _("The index is still there: {path} cannot be deleted ({reason}). Close hermes-tui everywhere first.")
        raise UserError(message.format(path=error.filename or folder, reason=error.strerror or error)) from error
    remove_orphaned_indexes()
