"""Reading a backup or a pull as a stranger's file, and merging it into the archive."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from hermes_tui.archive.backup import VERSION, ProfileFrame, SessionFrame, Start, TooLarge, bounded, frames
from hermes_tui.archive.blocks import BadBlock
from hermes_tui.archive.layout import DELETED, GONE, IN_DOUBT, LEFT_COPY, SERIES_SIZE, MessageHeader, SessionRow
from hermes_tui.archive.reading import Records, SessionVersions
from hermes_tui.archive.writing import ArchiveWriter, writing
from hermes_tui.model import cells
from hermes_tui.model.call_log import LoggedCall, is_clock
from hermes_tui.model.columns import SessionRecord, row_of
from hermes_tui.model.incoming import IncomingSession, MergedSession, Record
from hermes_tui.model.pictures import has_picture_suffix
from hermes_tui.model.records import COMPACTED, LIVE, UNDONE
from hermes_tui.readers.agents import AGENTS
from hermes_tui.readers.hermes import inputs
from hermes_tui.readers.hermes.inputs import BadInput, require_plausible_size, require_shallow, room_to_unpack
from hermes_tui.sync.alignment import is_within, key_of, keys_in
from hermes_tui.sync.forgetting import Forgotten, forgotten_in
from hermes_tui.sync.importing import Importer, is_branch_of_ours, store_whole
from hermes_tui.sync.messages import header_of
from hermes_tui.sync.sessions import SPENDING_COLUMNS
from hermes_tui.system.folders import make_private_file
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import valid_unicode

_RELATIVE_PATH = re.compile(r"(?:(?!\.\./)[^/\\:\0]+/)+[^/\\:\0]+")
_CELLS = (str, bytes, int, float, type(None))
_OF_A_FORK = (*SPENDING_COLUMNS, "last_copied_call", "parent_session_id", "model_config", "started_at")
_MOST_SERIES = 1000
_MARK_BYTES = 2**22
_RECORDS_IN_A_SESSION = 8
"""A session is held in memory whole. It may be so many times as large as one record."""


class Received(NamedTuple):
    """One session, checked."""

    frame: SessionFrame
    messages: list[tuple[MessageHeader, Record]]
    pictures: list[tuple[str, bytes]]

    @property
    def session(self) -> IncomingSession:
        frame, records = self.frame, [record for _header, record in self.messages]
        calls = [LoggedCall(frame.id, *call) for call in frame.calls]
        return IncomingSession(frame.id, frame.columns, records, frame.usage, calls)


class Marks(NamedTuple):
    """The sessions that are gone there: each with what stays of it, if it was forgotten."""

    by_id: dict[str, bytes | None]


class NotesFrame(NamedTuple):
    notes: Any
    are_preferences: bool = False


Part = Start | ProfileFrame | Marks | Received | NotesFrame


def _require(condition: object) -> None:
    if not condition:
        raise BadBlock


def _is_text(value: object) -> bool:
    return type(value) is str and valid_unicode(value) == value


def _is_id(value: Any) -> bool:
    return _is_text(value) and bool(value) and "\0" not in value


def _are_counts(*values: object) -> bool:
    return all(type(value) is int and 0 <= value < 2**62 for value in values)


def _is_row(row: object) -> bool:
    return isinstance(row, dict) and all(
        type(name) is str and isinstance(cell, _CELLS) and (type(cell) is not int or cell < 2**63)
        for name, cell in row.items()
    )


def _mark(packed: bytes) -> bytes:
    mark = Forgotten(*bounded(packed, _MARK_BYTES, _MARK_BYTES)[0])
    _require(all(each is None or type(each) in (int, float) for each in (mark.until, mark.started_at, mark.ended_at)))
    _require(
        _are_counts(*mark.checksums)
        and all(each is None or _is_text(each) for each in (mark.parent_id, mark.end_reason))
    )
    return packed


def _is_call(call: LoggedCall) -> bool:
    figures = call.number, call.prompt, call.output, call.cache_read, call.cache_write or 0, call.reasoning
    has_time = cells.moment(call.at) == call.at and (
        is_clock(call.clock) or (call.clock == "" and call.key is not None)
    )
    is_plain = _is_text(call.model) and _is_text(call.key or "") and isinstance(call.cost, int | float | None)
    return has_time and is_plain and _are_counts(*figures)


def _is_picture(path: Any, data: object) -> bool:
    return _is_text(path) and bool(_RELATIVE_PATH.fullmatch(path)) and has_picture_suffix(path) and type(data) is bytes


def _profile(values: Sequence[Any]) -> ProfileFrame:
    frame = ProfileFrame(*values)
    _require(_are_counts(frame.number, frame.epoch, frame.change, frame.series, frame.last_id))
    _require(frame.series < _MOST_SERIES and frame.last_id < SERIES_SIZE // 2 and frame.series % 2 == 0)
    _require(all(map(_is_id, (frame.agent, frame.name, frame.kind, *frame.message_columns))))
    return frame._replace(message_columns=frame.message_columns[: inputs.MOST_FIELD_NAMES])


def _session(values: Sequence[Any]) -> Received:
    frame = SessionFrame(*values)
    _require(_is_id(frame.id) and _are_counts(frame.rows) and all(map(_is_row, (frame.columns, *frame.usage))))
    calls = [call for call in frame.calls if _is_call(LoggedCall(frame.id, *call))]
    return Received(frame._replace(calls=calls, forgotten=frame.forgotten and _mark(frame.forgotten)), [], [])


def _message(agent: str, key: int, state: int, fate: int, record: Record) -> tuple[MessageHeader, Record]:
    _require(_are_counts(state, fate) and type(key) is int and state in (LIVE, COMPACTED, UNDONE) and fate <= LEFT_COPY)
    _require(_is_row(record) if agent == "hermes" else isinstance(record, dict))
    if agent != "hermes":
        require_shallow(record)
    row_of(0, columns := AGENTS[agent].columns_of(record))
    return header_of(columns)._replace(id=key, state=state, fate=fate), record


def _parts(stream: IO[bytes], packed_size: int) -> Iterator[Part]:
    most, total, held = inputs.MOST_RECORD_CHARACTERS, 0, 0
    agent, current = "", None
    for number, (kind, values, size) in enumerate(frames(stream, most, inputs.MOST_RECORD_VALUES)):
        require_plausible_size(total := total + size, packed_size)
        _require((kind == "start") == (number == 0))
        if current and kind in ("messages", "picture"):
            if (held := held + size) > most * _RECORDS_IN_A_SESSION:
                raise TooLarge
            if kind == "messages":
                current.messages.extend(_message(agent, *each) for each in values)
            elif _is_picture(*values):
                current.pictures.append((values[0], values[1]))
            continue
        if current:
            yield current
            current, held = None, 0
        if values[0] > VERSION if kind == "start" else kind == "profile" and _profile(values).agent not in AGENTS:
            raise BadInput(_("It was written by a newer hermes-tui. Please upgrade."))
        if kind == "start":
            _require(_is_id((start := Start(*values)).archive) and _are_counts(*start.profiles))
            yield start
        elif kind == "profile":
            yield (profile := _profile(values))
            agent = profile.agent
        elif kind == "session" and agent:
            current = _session(values)
        elif kind == "marks" and agent:
            _require(all(map(_is_id, values[0])))
            yield Marks({key: mark and _mark(mark) for key, mark in values[0].items()})
        else:
            _require(kind == "preferences" or (kind == "notes" and agent))
            require_shallow(values[0])
            yield NotesFrame(values[0], kind == "preferences")
    _require(current is None)


def parts_of(path: Path, offset: int) -> Iterator[Part]:
    """Go through the frames that begin at `offset`. Raises `BadInput` at the first that is not sound."""
    try:
        with path.open("rb") as stream:
            stream.seek(offset)
            yield from _parts(stream, path.stat().st_size)
    except TooLarge as error:
        raise inputs.too_large() from error
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise inputs.cut_short() from error


class Receiver:
    """Merges one profile. As a mirror of another machine's, it also follows edits there."""

    def __init__(self, records: Records, free_below: int, forgotten: set[str], *, is_mirror: bool) -> None:
        """A message keeps its id if that is below `free_below` and unused."""
        self._records = records
        self._free_below = free_below
        self._forgotten = forgotten
        self._is_mirror = is_mirror
        self.needs_sync = False
        self.trashed: set[str] = set()
        self.still_in_agent: set[str] = set()
        """Those that would have gone to the trash, but for the agent here having them."""

    def trash(self, writer: ArchiveWriter, row: SessionRow) -> None:
        if row.record and row.status <= IN_DOUBT:
            self.still_in_agent.add(row.id)
        elif row.record and row.status != DELETED:
            writer.put_session(row, row._replace(status=DELETED))
            self.trashed.add(row.id)

    def take_marks(self, marks: Marks) -> None:
        """Take in what is gone there. What we hold goes to the trash and is not erased, and the rest is kept out."""
        with writing(self._records) as writer:
            for key, mark in marks.by_id.items():
                row = self._records.session_row(key)
                if row.record and not row.rows and not mark and self._is_mirror:
                    writer.erase(row)  # Hermes clears empty sessions away itself.
                elif row.record and (mark or self._is_mirror) and not (mark and row.forgotten):
                    self.trash(writer, row)
                elif mark and not (row.record or row.forgotten):
                    writer.put_session(row, row._replace(forgotten=mark))

    def take(self, batch: Sequence[Received]) -> list[MergedSession]:
        with writing(self._records) as writer:
            return [self._take(writer, each) for each in batch]

    def _take(self, writer: ArchiveWriter, new: Received) -> MergedSession:
        records, frame = self._records, new.frame
        before = records.session_row(frame.id)
        # One that went on after it was forgotten there comes with that mark, and with the later turns alone.
        goes_on = frame.forgotten is not None and before.forgotten in (None, frame.forgotten)
        if (before.forgotten or frame.id in self._forgotten) and not goes_on:
            return MergedSession(frame.id, "forgotten")
        if not self._is_mirror and is_branch_of_ours(records, new.session):
            return MergedSession(frame.id, "known")
        if not before.record or (self._is_mirror and self._loses_nothing(before, new)):
            merged = self._put(writer, before, new)
        elif before.forgotten:
            return MergedSession(frame.id, "known")
        else:
            shown = [(header, record) for header, record in new.messages if header.fate != LEFT_COPY]
            rows = [
                {**records.exported(frame.id, header, record)} if writer.state.agent == "hermes" else record
                for header, record in shown
            ]
            merged = Importer(records, set(), min(self._free_below, SERIES_SIZE)).merge(
                new.session._replace(messages=rows)
            )
            if frame.columns.get("last_copied_call") and before.status <= IN_DOUBT and merged.outcome != "branched":
                self._count_as_fork(writer, before, new)
            holds_forgotten = (mark := forgotten_in(before._replace(forgotten=frame.forgotten))) and mark.is_own
            if frame.deleted or holds_forgotten:
                self.trash(writer, records.session_row(frame.id))
        for relative, data in new.pictures:
            with room_to_unpack(len(data)) as folder:
                make_private_file(path := folder / f"picture{Path(relative).suffix}").write_bytes(data)
                writer.add_picture(frame.id, relative, path)
        return merged

    def _count_as_fork(self, writer: ArchiveWriter, before: SessionRow, new: Received) -> None:
        """Take the spending of a fork that was read here without its original, and so paid for their common past.

        What it spent here afterwards comes back when its file is read again.
        """
        records, theirs = self._records, new.frame.columns
        if records.versions(before).ours.columns.get("last_copied_call"):
            return
        row = records.session_row(before.id)
        columns = {**records.versions(row).ours.columns, **{name: theirs.get(name) for name in _OF_A_FORK}}
        writer.drop_calls(row.id)
        versions = SessionVersions(SessionRecord(columns, new.frame.usage))
        writer.put_session(row, row._replace(status=IN_DOUBT, version=None), versions)
        writer.add_calls(new.session.calls)
        writer.set_state(stamp=None)
        self.needs_sync = True

    def _loses_nothing(self, before: SessionRow, new: Received) -> bool:
        """Whether each of our messages is still there, perhaps edited."""
        records = self._records
        places = {(header.id, header.role, header.time) for header, _record in new.messages}
        if new.frame.incomplete or len(new.messages) < before.rows:
            return False
        if all((each.id, each.role, each.time) in places for each in records.headers(before.id)):
            return True
        return is_within(
            keys_in(records, before.id), [key_of(records.columns_of(each)) for each in new.session.messages]
        )

    def _numbered(self, writer: ArchiveWriter, new: Received) -> Iterator[tuple[MessageHeader, Record]]:
        """Give the messages under their own ids where those are free, and under new ones otherwise."""
        owners = self._records.owners(header.id for header, _record in new.messages if abs(header.id) < 2**62)
        used = {key for key, owner in owners.items() if owner != new.frame.id}
        wanted = {header.id for header, _record in new.messages}
        for header, record in new.messages:
            key = header.id
            if not 0 < key < self._free_below or key in used:
                while (key := writer.new_id(imported=True)) in wanted or self._records.owners([key]):
                    pass
            used.add(key)
            yield header._replace(id=key), record

    def _put(self, writer: ArchiveWriter, before: SessionRow, new: Received) -> MergedSession:
        frame, messages = new.frame, [*self._numbered(writer, new)]
        merged = store_whole(
            writer,
            new.session,
            messages,
            status=DELETED if frame.deleted else GONE,
            rows_before_loss=max(frame.rows, len(messages) + 1) if frame.incomplete else 0,
            forgotten=before.forgotten or frame.forgotten,
        )
        if frame.deleted and before.status != DELETED:
            self.trashed.add(frame.id)
        return merged
