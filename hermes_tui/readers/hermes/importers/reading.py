"""The sessions in any input file. What cannot be read is complained of, and never raised."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hermes_tui.errors import Damaged, StoreError
from hermes_tui.model import cells
from hermes_tui.model.incoming import IncomingSession
from hermes_tui.readers.hermes.call_log import kept_calls
from hermes_tui.readers.hermes.changes import digests
from hermes_tui.readers.hermes.importers.databases import opened_database
from hermes_tui.readers.hermes.importers.sources import BadInput, Complain, InputFile, NotHistory
from hermes_tui.readers.hermes.importers.transcripts import before_review, sessions_in_text
from hermes_tui.text.i18n import _

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)


def _reason(error: Exception) -> str:
    if isinstance(error, (Damaged, *_ZIP_ERRORS)):
        return _("It is damaged or cut short.")
    if isinstance(error, UnicodeError):
        return _("It is not UTF-8 text.")
    return f"{error.strerror}." if isinstance(error, OSError) and error.strerror else str(error)


def complaint(place: object, error: Exception) -> str:
    if isinstance(error, StoreError) and str(place) in str(error) and not isinstance(error, Damaged):
        return str(error)
    return _("{path}: {reason}").format(path=place, reason=_reason(error))


@contextmanager
def _costing_only_itself(file: InputFile, show_error: Complain) -> Iterator[None]:
    try:
        yield
    except (BadInput, StoreError, OSError, UnicodeError, *_ZIP_ERRORS) as error:
        if file.is_expected or not isinstance(error, NotHistory):
            show_error(complaint(file.label, error))


def sessions_of(file: InputFile, show_error: Complain, reached: Callable[[float], None]) -> Iterator[IncomingSession]:
    """`reached` is told which share of the file has been read."""
    with _costing_only_itself(file, show_error):
        if file.kind == "text":
            with file.open() as stream:
                for session in sessions_in_text(file, stream, show_error):
                    reached(1 if stream.closed else stream.tell() / max(1, file.size))
                    yield session
            return
        with opened_database(file) as reader:
            starts = {each.id: cells.moment(each.columns.get("started_at")) or 0 for each in reader.sessions()}
            oldest_first = sorted((key for key in starts if not cells.is_respelled(key)), key=starts.__getitem__)
            for done, session in enumerate(reader.read(dict.fromkeys(oldest_first))):
                reached(done / len(starts))
                yield session._replace(calls=[*kept_calls(reader.store, [session.id])])
            if reader.store.database.damaged or reader.store.database.schema_damaged:
                raise BadInput(_("It is damaged. What could be read was taken."))


def session_ids_of(file: InputFile, show_error: Complain) -> set[str]:
    """Without reading a database's messages."""
    if file.kind == "text":
        return {each.id for each in sessions_of(file, show_error, lambda _share: None) if not before_review(each)}
    with _costing_only_itself(file, show_error), opened_database(file) as reader:
        return {key for key in digests(reader.store) if not cells.is_respelled(key)}
    return set()
