"""Removing one value from the archive, and masking its places again in whatever a sync, an import or a pull brings."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from hermes_tui.archive.blocks import unpack
from hermes_tui.archive.layout import MessageHeader, SessionRow
from hermes_tui.archive.reading import Block, Records, SessionVersions
from hermes_tui.archive.writing import ArchiveWriter
from hermes_tui.model import cells
from hermes_tui.model.columns import Columns, SessionRecord
from hermes_tui.model.incoming import ColumnsOf, IncomingSession, Reader, Record
from hermes_tui.notes.notes import Notes

# The masker takes 20 ms to import, and most people have scrubbed nothing.
if TYPE_CHECKING:
    from hermes_tui.secrets.removing import Place, Remover, Spellings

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

    def message(self, record: Record, columns_of: ColumnsOf, retimed: "Sequence[Place]" = ()) -> Record:
        """Mask the places in a message. `retimed` are those whose messages may have another time now."""
        if not self.places:
            return record
        role, time = moment_of(columns_of(record))
        places = [*self._by_moment.get((role, time), ()), *(each for each in retimed if each.holder.role == role)]
        if time is None:  # Hermes' oldest files have no times, and repeat a chat under other ids.
            places += (each for each in self.places if each.holder.role and each.is_telling)
        return _masked(record, places)

    def session(self, session: IncomingSession, columns_of: ColumnsOf) -> IncomingSession:
        if not self.places:
            return session
        own, messages, retimed = self.by_session.get(session.id, ()), session.messages, []
        if own and not session.is_tail:  # Old releases write a session's rows anew, with new times.
            messages = [*messages]
            moments = {moment_of(columns_of(record)) for record in messages}
            retimed = [each for each in own if not each.holder.time or each.holder[1:] not in moments]
        columns, usage = _masked((session.columns, session.usage), [each for each in own if not each.holder.role])
        masked = (self.message(record, columns_of, retimed) for record in messages)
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


def sessions_that_may_hold(records: Records, spellings: "Spellings", after_change: int = -1) -> set[str]:
    """Find the sessions whose bytes may hold the value, among those that changed later than `after_change`."""
    changed, values = "s.profile = ? AND change > ?", (records.profile, after_change)
    is_its_own = "(b.profile, session) = (s.profile, id)"
    packed = {
        f"SELECT id, record FROM sessions s WHERE {changed} AND record NOT NULL": False,
        f"SELECT id, records FROM sessions s JOIN blocks b ON {is_its_own} WHERE {changed}": True,
    }
    prompts = f"SELECT hash, data FROM prompts WHERE hash IN (SELECT prompt FROM sessions s WHERE {changed})"
    found = set[str]()
    with records.file.transaction() as connection:
        for sql, roughly in packed.items():
            rows = connection.execute(sql, values)
            found.update(key for key, data in rows if spellings.may_be_in(records.bytes_of(data), roughly=roughly))
        for digest, data in connection.execute(prompts, values):
            if spellings.may_be_in(records.bytes_of(data)):
                found.update(records.session_ids("prompt = ?", digest))
    return found


class SessionScrub:
    """Works out one session's records without the value, counts the places, and can `write` the result."""

    def __init__(self, records: Records, row: SessionRow, remover: "Remover", known: Collection[int]) -> None:
        """The `known` messages are read whatever their bytes say: colour codes may lie inside a key."""
        self._records = records
        self._row = row
        self._remover = remover
        self._blocks = records.blocks(row.id)
        before = remover.count
        self._messages = {key: record for block in self._blocks for key, record in self._changed(block, known)}
        old = records.versions(row)
        agents = old.agents and self._own_row(old.agents)
        self._versions = SessionVersions(self._own_row(old.ours), agents, remover.record(old.spent))
        prompts = records.file.query("SELECT data FROM prompts WHERE hash = ?", (row.prompt,))
        with records.file.decoding():
            prompt = {"system_prompt": unpack(prompts[0][0]) if prompts else None}
        self._prompt = self._without_value(prompt)["system_prompt"]
        self.count = remover.count - before

    def _without_value(self, record: object, role: str = "", time: float | None = None) -> Any:
        from hermes_tui.secrets.removing import Holder

        return self._remover.record(record, Holder(self._row.id, role, time))

    def _own_row(self, record: SessionRecord) -> SessionRecord:
        return SessionRecord(*self._without_value(record))

    def _changed(self, block: Block, known: Collection[int]) -> Iterator[tuple[int, Record]]:
        records, remover = self._records, self._remover
        ((data,),) = records.file.query("SELECT records FROM blocks WHERE number = ?", (block.number,))
        if remover.spellings.may_be_in(records.bytes_of(data)) or any(each.id in known for each in block.headers):
            for header, record in zip(block.headers, records.block_records(block.number), strict=False):
                before = remover.count
                clean = self._without_value(record, *moment_of(records.columns_of(record)))
                if remover.count > before:
                    yield header.id, clean

    def write(self, writer: ArchiveWriter) -> None:
        row = self._row
        messages: Iterator[tuple[MessageHeader, Any]] = (
            (header, self._messages.get(header.id)) for block in self._blocks for header in block.headers
        )
        changed = writer.put_messages(row.id, self._blocks, messages)
        prompt = writer.put_prompt(self._prompt)
        row = row._replace(revision=row.revision + changed, edits=row.edits + 1, prompt=prompt)
        writer.put_session(self._row, row, self._versions)
        writer.set_state(holds_erased=True)
