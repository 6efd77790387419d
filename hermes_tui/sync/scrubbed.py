"""Keeping a scrubbed value out: its places are masked again in whatever a sync, an import or a pull brings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from hermes_tui.model import cells
from hermes_tui.model.columns import Columns
from hermes_tui.model.incoming import ColumnsOf, IncomingSession, Reader, Record
from hermes_tui.notes.notes import Notes

# The masker takes 20 ms to import, and most people have scrubbed nothing.
if TYPE_CHECKING:
    from hermes_tui.secrets.removing import Place

Moment = tuple[str, float | None]
T = TypeVar("T")


def moment_of(columns: Columns) -> Moment:
    """Give a message's role and time. They stay when it is numbered anew, compacted, or copied to another profile."""
    time = cells.moment(columns.get("timestamp"))
    return cells.text(columns.get("role")) or "?", time and round(time, 3)


def _places_in(notes: Notes) -> "list[Place]":
    if not (stored := notes.get("secrets", "scrubbed")):
        return []
    from hermes_tui.secrets.removing import places_from

    return places_from(stored)


def remember_places(notes: Notes, places: "Sequence[Place]") -> None:
    distinct = {(each.holder, each.length, each.checksum): each for each in (*_places_in(notes), *places)}
    notes.put("secrets", "scrubbed", [*distinct.values()])


def _masked(record: T, places: "Sequence[Place]") -> T:
    if not places:
        return record
    from hermes_tui.secrets.masker import rewrite_record
    from hermes_tui.secrets.removing import removing_at

    clean: T = rewrite_record(record, removing_at(places))
    return clean


class Scrubbed:
    """Masks the places that have been scrubbed so far, which it finds by their messages' roles and times."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self.places = _places_in(notes)
        self._by_moment: dict[Moment, list[Place]] = defaultdict(list)
        self.by_session: dict[str, list[Place]] = defaultdict(list)
        for place in self.places:
            self.by_session[place.holder.session].append(place)
            if place.holder.time:
                self._by_moment[place.holder.role, place.holder.time].append(place)

    def message(self, record: Record, columns_of: ColumnsOf, adrift: "Sequence[Place]" = ()) -> Record:
        """Mask the places in a message. `adrift` are those whose messages may have another time now."""
        if not self.places:
            return record
        role, time = moment_of(columns_of(record))
        places = [*self._by_moment.get((role, time), ()), *(each for each in adrift if each.holder.role == role)]
        if time is None:  # Hermes' oldest files have no times, and repeat a chat under other ids.
            places += (each for each in self.places if each.holder.role and each.is_telling)
        return _masked(record, places)

    def session(self, session: IncomingSession, columns_of: ColumnsOf) -> IncomingSession:
        if not self.places:
            return session
        own, messages, adrift = self.by_session.get(session.id, ()), session.messages, []
        if own and not session.is_tail:  # Old releases write a session's rows anew, with new times.
            messages = [*messages]
            moments = {moment_of(columns_of(record)) for record in messages}
            adrift = [each for each in own if not each.holder.time or each.holder[1:] not in moments]
        columns, usage = _masked((session.columns, session.usage), [each for each in own if not each.holder.role])
        masked = (self.message(record, columns_of, adrift) for record in messages)
        return session._replace(
            columns=columns, usage=usage, messages=[*masked] if isinstance(messages, list) else masked
        )

    def notes(self, carried: Any) -> Any:
        """Mask the drafts and searches that a backup brings."""
        return self._notes.without_scrubbed(carried)


class ScrubbedReader:
    """A reader whose records have their scrubbed places masked. It looks them up each time, under the sync's lock."""

    def __init__(self, reader: Reader, notes: Notes, columns_of: ColumnsOf) -> None:
        self._reader = reader
        self._notes = notes
        self._columns_of = columns_of

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def sessions(self, ids: Sequence[str] | None = None) -> Iterator[IncomingSession]:
        scrubbed = Scrubbed(self._notes)
        return (scrubbed.session(each, self._columns_of) for each in self._reader.sessions(ids))

    def read(self, versions: Mapping[str, str | None]) -> Iterator[IncomingSession]:
        scrubbed = Scrubbed(self._notes)
        # A tail would not show which messages have other times now.
        wanted = {key: None if key in scrubbed.by_session else version for key, version in versions.items()}
        return (scrubbed.session(each, self._columns_of) for each in self._reader.read(wanted))

    def records(self, ids: Sequence[int]) -> dict[int, Record]:
        scrubbed = Scrubbed(self._notes)
        return {key: scrubbed.message(each, self._columns_of) for key, each in self._reader.records(ids).items()}
