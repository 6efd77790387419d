"""Sessions from JSON: Hermes' exports and ours, `session_<id>.json`, and `<id>.jsonl` with a message to a line."""

import json
import math
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import IO

from hermes_tui.model import cells
from hermes_tui.model.incoming import IncomingSession, Record
from hermes_tui.model.payload import MULTIMODAL_PREFIX
from hermes_tui.model.wrappers import BACKGROUND_REVIEW
from hermes_tui.readers.hermes.importers import sources
from hermes_tui.readers.hermes.importers.json_text import json_values, too_deep, too_large
from hermes_tui.readers.hermes.importers.sources import BadInput, Complain, InputFile, NotHistory
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.clock import unix_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import valid_unicode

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


def require_shallow(value: object) -> None:
    level = [value]
    for _depth in range(sources.MOST_JSON_LEVELS + 1):
        lists = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [item for items in lists for item in items]):
            return
    raise too_deep()


def _cell(name: str, value: object) -> object:
    """As Hermes stores it."""
    if isinstance(value, dict | list):
        require_shallow(value)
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
    """A message as the model was sent it, which may carry any provider's keys."""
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
    def __init__(self, file: InputFile, show_error: Complain) -> None:
        self._file = file
        self._complain = show_error
        self._names: set[str] = set()
        self._loose: dict[str, list[Record]] = {}
        self._facts: Record = {}

    def _row(self, record: Record) -> dict[str, object]:
        """Columns that we do not know are kept, and each stays in the archive for good."""
        names = [name for name in record if name not in _NOT_STORED and _COLUMN_NAME.fullmatch(name)]
        if not self._names.issuperset(names):
            if len(self._names.union(names)) > sources.MOST_FIELD_NAMES:
                raise BadInput(_("It has more than {n} different fields.").format(n=sources.MOST_FIELD_NAMES))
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
                self._complain(_("{path}, message {n}: {reason}").format(path=place, n=number, reason=error))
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
            if self._file.size > sources.MOST_RECORD_CHARACTERS:
                raise too_large()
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


def sessions_in_text(file: InputFile, stream: IO[bytes], show_error: Complain) -> Iterator[IncomingSession]:
    """Faults are held back until something has been read, so that a file of another kind is one fault."""
    reader, has_history = _RecordReader(file, show_error), False
    held: list[tuple[str, BadInput]] = []
    for line, record in json_values(stream, file.size):
        place = file.label if line is None else _("{path}, line {n}").format(path=file.label, n=line)
        try:
            sessions, has_history = reader.take(record, place), True
        except BadInput as error:
            sessions = []
            held.append((place, error))
        while has_history and held:
            place, fault = held.pop(0)
            show_error(_("{path}: {reason}").format(path=place, reason=fault))
        if len(held) == _MOST_LEADING_FAULTS:
            break
        yield from sessions
    if not has_history and (held or not file.name.lower().endswith(".jsonl")):  # An empty export is no fault.
        raise NotHistory(str(held[0][1]) if held else _("It holds no Hermes history."))
    yield from reader.of_loose_messages()
