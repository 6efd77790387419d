"""Reading the sessions in an input. What cannot be read is reported, and costs only itself.

An input is a database of any schema, or JSON: an export, `session_<id>.json`, or `<id>.jsonl` with a message to a line.
"""

import io
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import IO

from hermes_tui.config.profiles import Profile
from hermes_tui.errors import StoreError
from hermes_tui.model import cells
from hermes_tui.model.call_log import LoggedCall, is_clock
from hermes_tui.model.incoming import IncomingSession, Record
from hermes_tui.model.payload import MULTIMODAL_PREFIX
from hermes_tui.model.wrappers import BACKGROUND_REVIEW
from hermes_tui.readers.hermes import inputs
from hermes_tui.readers.hermes.inputs import (
    BadInput,
    InputFile,
    NotHistory,
    ShowError,
    fault_in,
    room_to_unpack,
    unpack,
)
from hermes_tui.readers.hermes.reader import HermesReader
from hermes_tui.readers.hermes.store import Store, batches
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.figures import unix_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import valid_unicode

_READ_TABLES = "'sessions', 'messages', 'session_model_usage', 'system_prompts', 'kept_calls'"
_DECODER = json.JSONDecoder(strict=False)
_CONTENT = re.compile(r"[^\s\0\ufeff]")
_DOCUMENT_OPENINGS = ("{", "[", "[{", '{"sessions":', '{"sessions":[', '{"sessions":[{')
_COLUMN_NAME = re.compile(r"(?!(?:rowid|oid|_rowid_)$)[a-z_][a-z0-9_]{0,62}")
_NOT_STORED = {"messages", "segments", "lineage_session_ids", "timings", "last_active", "preview", "display_identity"}
"""What an export adds to the columns, and Hermes' own index of copies."""
_CHAT_FIELDS = (
    "role content timestamp tool_calls tool_call_id tool_name finish_reason reasoning reasoning_content "
    "reasoning_details codex_reasoning_items codex_message_items api_content platform_message_id observed "
    "effect_disposition display_kind display_metadata _compressed_summary message_uid absorbed_message_uids"
)
_LOG_FIELDS = {"model": "model", "platform": "source", "base_url": "billing_base_url", "system_prompt": "system_prompt"}
_LOG_TIMES = {"session_start": "started_at", "last_updated": "last_activity_at"}
_TIMES = {"timestamp", "started_at", "ended_at", "last_activity_at"}
_TIME_IN_ID = re.compile(r"\d{8}_\d{6}")
_MOST_LEADING_FAULTS = 1000


def _values(text: str) -> Iterator[object | BadInput]:
    """Parse the values in a text, taking lists apart, also one wrapped as `{"sessions": […]}`. A fault ends them."""
    position = 0
    try:
        if len(text) > inputs.MOST_RECORD_CHARACTERS or sum(map(text.count, ",[{")) > inputs.MOST_RECORD_VALUES:
            raise inputs.too_large()
        if valid_unicode(text) != text:
            raise BadInput(_("It is not UTF-8 text."))
        while start := _CONTENT.search(text, position):
            value, position = _DECODER.raw_decode(text, start.start())
            if isinstance(value, dict) and isinstance(value.get("sessions"), list) and "messages" not in value:
                value = value["sessions"]
            yield from value if isinstance(value, list) else [value]
    except BadInput as fault:
        yield fault
    except RecursionError:
        yield inputs.too_deep(inputs.MOST_JSON_LEVELS)
    except ValueError:
        yield BadInput(_("It is not valid JSON, or is cut short."))


def _json_values(file: InputFile, stream: IO[bytes]) -> Iterator[tuple[str, object | BadInput]]:
    """Give each value with its place. A file has one to a line, or is a whole document."""
    encoding = json.detect_encoding(stream.read(4))
    stream.seek(0)
    text, limit, is_first = io.TextIOWrapper(stream, encoding, "surrogateescape"), inputs.MOST_RECORD_CHARACTERS, True
    for number in count(1):
        if not (line := text.readline(limit + 1)):
            return
        place = _("{path}, line {n}").format(path=file.label, n=number)
        if is_first and "".join(line[:100].split()) in _DOCUMENT_OPENINGS:
            values = [inputs.too_large()] if file.size > limit else _values(line + text.read())
            yield from ((file.label, value) for value in values)
            return
        is_first = is_first and line.isspace()
        yield from ((place, value) for value in _values(line))
        while line and not line.endswith("\n"):
            line = text.readline(2**20)


def _cell(name: str, value: object) -> object:
    """Turn a JSON value into the cell that Hermes would store."""
    if isinstance(value, dict | list):
        inputs.require_shallow(value)
        return (MULTIMODAL_PREFIX if name == "content" else "") + json.dumps(value)
    if name in _TIMES:
        if isinstance(value, int | float) and 1e12 < value < 1e13:
            return cells.moment(value / 1000)
        return cells.moment(value if not isinstance(value, int) else str(value))
    if isinstance(value, str):
        return valid_unicode(value)
    if isinstance(value, int):
        return int(value) if abs(value) < 2**63 else str(value)
    return value if isinstance(value, float) and math.isfinite(value) else None


def _session_id(value: object) -> str | None:
    text = valid_unicode(str(value)) if type(value) in (str, int) else ""
    return text if text and cells.key(text) == text else None


def _is_message(record: object) -> bool:
    if not isinstance(record, dict) or not isinstance(role := record.get("role"), str):
        return False
    return role == "session_meta" or "content" in record or "tool_calls" in record


def _chat_message(record: Record) -> Record:
    """Take the known fields of a message as the model was sent it, which may carry any provider's keys."""
    row = {name: _cell(name, record[name]) for name in _CHAT_FIELDS.split() if record.get(name) is not None}
    if record["role"] == "tool" and "name" in record:
        row.setdefault("tool_name", _cell("tool_name", record["name"]))
    return row


def _logged_session(session_id: str, facts: Record, messages: list[Record]) -> IncomingSession:
    columns = {column: _cell(column, facts.get(key)) for key, column in (_LOG_FIELDS | _LOG_TIMES).items()}
    columns["started_at"] = columns["started_at"] or next(
        filter(None, (each.get("timestamp") for each in messages)), None
    )
    if not columns["started_at"] and (stamp := _TIME_IN_ID.search(session_id)):
        with suppress_and_log(ValueError, OverflowError, OSError):
            columns["started_at"] = unix_time(datetime.strptime(stamp[0], "%Y%m%d_%H%M%S"))
    return IncomingSession(
        session_id, {"id": session_id} | {name: cell for name, cell in columns.items() if cell}, messages
    )


def before_review(session: IncomingSession) -> list[Record] | None:
    """Give the chat that a log repeats, if it is that of a background review, which ran under an id of its own."""
    messages = [*session.messages]
    prompts = [at for at, each in enumerate(messages) if each.get("role") == "user"]
    if len(prompts) < 2 or any("id" in each for each in messages):
        return None
    is_review = (cells.text(messages[prompts[-1]].get("content")) or "").startswith(BACKGROUND_REVIEW)
    return messages[: prompts[-1]] if is_review else None


class _RecordReader:
    def __init__(self, file: InputFile, show_error: ShowError) -> None:
        self._file = file
        self._show_error = show_error
        self._names: set[str] = set()
        self._loose: dict[str, list[Record]] = {}
        self._facts: Record = {}

    def _row(self, record: Record) -> dict[str, object]:
        """Take all columns, also unknown ones. Each stays in the archive for good, so their number is limited."""
        names = [name for name in record if name not in _NOT_STORED and _COLUMN_NAME.fullmatch(name)]
        if not self._names.issuperset(names):
            if len(self._names.union(names)) > inputs.MOST_FIELD_NAMES:
                raise BadInput(_("It has more than {n} different fields.").format(n=inputs.MOST_FIELD_NAMES))
            self._names.update(names)
        return {name: _cell(name, record[name]) for name in names}

    def _stored_message(self, record: Record) -> Record:
        row = self._row(record)
        if not (isinstance(row_id := row.get("id"), int) and 0 < row_id < 2**48):
            row.pop("id", None)
        return row

    def _messages(self, records: list[object], convert: Callable[[Record], Record], place: str) -> list[Record]:
        messages = []
        for number, record in enumerate(records, 1):
            try:
                if not isinstance(record, dict) or not _is_message(record):
                    raise BadInput(_("It is neither a session nor a message."))
                messages.append(convert(record))
            except BadInput as error:
                self._show_error(_("{path}, message {n}: {reason}").format(path=place, n=number, reason=error))
        return messages

    def _session(self, record: object, place: str) -> IncomingSession:
        if not isinstance(record, dict) or not isinstance(messages := record.get("messages"), list):
            raise BadInput(_("It is neither a session nor a message."))
        if session_id := _session_id(record.get("id")):
            columns = self._row(record) | {"id": session_id}
            return IncomingSession(session_id, columns, self._messages(messages, self._stored_message, place))
        in_name = re.fullmatch(r"session_(.+)\.json", self._file.name)
        if session_id := _session_id(record.get("session_id") or (in_name and in_name[1])):
            return _logged_session(session_id, record, self._messages(messages, _chat_message, place))
        raise BadInput(_("The session has no id."))

    def take(self, record: object, place: str) -> list[IncomingSession]:
        if isinstance(record, BadInput):
            raise record
        if isinstance(record, dict) and _is_message(record):
            if self._file.size > inputs.MOST_RECORD_CHARACTERS:
                raise inputs.too_large()
            if not (session_id := _session_id(record.get("session_id") or self._file.name.rsplit(".", 1)[0])):
                raise BadInput(_("The session has no id."))
            if record["role"] == "session_meta":
                self._facts = record
            self._loose.setdefault(session_id, []).append(_chat_message(record))
            return []
        # A chain that was exported as one session has its true sessions inside.
        segments = record.get("segments") if isinstance(record, dict) else None
        return [
            self._session(each, place) for each in (segments if segments and isinstance(segments, list) else [record])
        ]

    def of_loose_messages(self) -> Iterator[IncomingSession]:
        return (_logged_session(session_id, self._facts, messages) for session_id, messages in self._loose.items())


def _sessions_in_text(file: InputFile, stream: IO[bytes], show_error: ShowError) -> Iterator[IncomingSession]:
    """Read JSON. Faults are held back until something has been read, so that a file of another kind is one fault."""
    reader, has_history = _RecordReader(file, show_error), False
    held: list[tuple[str, BadInput]] = []
    for place, record in _json_values(file, stream):
        try:
            sessions, has_history = reader.take(record, place), True
        except BadInput as error:
            sessions = []
            held.append((place, error))
        while has_history and held:
            show_error(fault_in(*held.pop(0)))
        if len(held) == _MOST_LEADING_FAULTS:
            break
        yield from sessions
    if not has_history and (held or not file.name.lower().endswith(".jsonl")):  # An empty export is no fault.
        raise NotHistory(str(held[0][1]) if held else "")
    yield from reader.of_loose_messages()


def kept_calls(kept: Store, session_ids: Sequence[str]) -> Iterator[LoggedCall]:
    """Read the calls in a kept copy of 0.2.0. The file may be an import's, so nothing in it is trusted."""
    columns = "session_id, logged_at, number, model, prompt, output, cache_read, cache_write"
    for batch in batches(session_ids) if "kept_calls" in kept.schema.objects else ():
        rows = kept.database.salvage(columns, "kept_calls", *cells.among("session_id", batch))
        for session, clock, number, model, *counters, written in rows:
            prompt, output, read = map(cells.count, counters)
            write = cells.count(written) or None
            if is_clock(clock) and read + (write or 0) <= prompt:
                name = cells.text(model) or ""
                yield LoggedCall(cells.key(session), clock, cells.count(number), name, prompt, output, read, write)


def _opened_database(file: InputFile, stack: ExitStack) -> HermesReader:
    path = file.path
    if file.member:
        path = unpack(file.open, stack.enter_context(room_to_unpack(file.size)) / "state.db", inputs.SQLITE_MAGIC)
        if file.open_wal:
            unpack(file.open_wal, Path(f"{path}-wal"))
    reader = stack.enter_context(closing(HermesReader(Profile("", path, "file"), is_input=True)))
    views = f"SELECT 1 FROM sqlite_master WHERE type = 'view' AND lower(name) IN ({_READ_TABLES})"
    if reader.store.database.query(views):  # A view can yield rows without end.
        raise BadInput(str(NotHistory()))
    return reader


def sessions_of(
    file: InputFile, show_error: ShowError, *, ids_only: bool = False
) -> Iterator[tuple[IncomingSession, float]]:
    """Give each session, with the share of the file that has been read. `ids_only` spares a database's messages."""
    try:
        with ExitStack() as stack:
            if not file.is_database:
                stream = stack.enter_context(file.open())
                for session in _sessions_in_text(file, stream, show_error):
                    yield session, 1 if stream.closed else min(1, stream.tell() / max(1, file.size))
                return
            reader = _opened_database(file, stack)
            starts = {each.id: cells.moment(each.columns.get("started_at")) or 0 for each in reader.sessions()}
            oldest_first = sorted((key for key in starts if not cells.is_respelled(key)), key=starts.__getitem__)
            if ids_only:
                yield from ((IncomingSession(key, {}), 1) for key in oldest_first)
                return
            for done, session in enumerate(reader.read(dict.fromkeys(oldest_first))):
                yield session._replace(calls=[*kept_calls(reader.store, [session.id])]), done / len(starts)
            if reader.store.database.damaged or reader.store.database.schema_damaged:
                raise BadInput(_("It is damaged. What could be read was taken."))
    except (BadInput, StoreError, OSError, UnicodeError, *inputs.ZIP_ERRORS) as error:
        if file.is_expected or not isinstance(error, NotHistory):
            show_error(fault_in(file.label, error))
