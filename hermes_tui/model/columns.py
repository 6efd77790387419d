"""From named columns to typed records.

Every reader describes its sessions and messages in the column names of Hermes' `state.db`, which are also those of a
JSONL export. Any cell can hold any value.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hermes_tui.model import cells
from hermes_tui.model.records import COMPACTED, LIVE, RECOVERED_SOURCE, UNDONE, MessageTally, Row, Session
from hermes_tui.model.usage import COUNTER_COLUMNS, ModelUsage, Usage, with_cost
from hermes_tui.model.wrappers import RESTATED_REQUEST, STEER_END, SUMMARY_MARKS
from hermes_tui.system.log import suppress_and_log

Columns = Mapping[str, Any]
"""Values as SQLite stores them: `tool_calls` is JSON text, and a time is in seconds."""

_ROW_TEXTS = (
    *("content", "tool_calls", "tool_call_id", "tool_name", "reasoning", "reasoning_content", "reasoning_details"),
    *("codex_message_items", "codex_reasoning_items", "api_content", "finish_reason", "display_kind"),
    *("display_metadata", "message_uid", "absorbed_message_uids"),
)
_PLAIN_TYPES = {str, type(None)}
_MARKERS = ("_delegate_from", "_branched_from", "_reset_from")
_TWINS = ("copies", "runs", "run_by", "later_ids")
_TWINS_IN_JSON = (
    ("copies", "origin_json", r'"foreign_session_id":\s*"([^"]+)"'),
    ("runs", "model_config", r'"codex_thread_id":\s*"([^"]+)"'),
)
_VOICE_TASK = "voice_chat"
"""No side task, despite its name: the session's own counters include it."""


class SessionRecord(NamedTuple):
    """A session without its messages and its system prompt."""

    columns: Columns = {}  # noqa: RUF012
    """Empty if only its messages were found."""
    usage: Sequence[Columns] = ()
    """Its rows of `session_model_usage`."""


def state_of(columns: Columns) -> int:
    """Tell whether a message is live, compacted or undone. NULL counts as live."""
    return LIVE if columns.get("active") != 0 else COMPACTED if columns.get("compacted") == 1 else UNDONE


def row_of(row_id: int, columns: Columns) -> Row:
    get = columns.get
    texts = [get("role", ""), *map(get, _ROW_TEXTS)]
    role, content, *rest = texts if _PLAIN_TYPES.issuperset(map(type, texts)) else map(cells.text, texts)
    plain = (cells.text(author), cells.text(get("context"))) if (author := get("author")) else (None, None)
    flags = cells.flag(get("observed")), cells.flag(get("_compressed_summary"))
    return Row._make((row_id, role or "", content, cells.moment(get("timestamp")), *rest, *flags, *plain))


def usage_of(columns: Columns) -> Usage:
    get = columns.get
    counters = Usage(*map(cells.count, map(get, COUNTER_COLUMNS)))
    actual, estimated = cells.money(get("actual_cost_usd")), cells.money(get("estimated_cost_usd"))
    return with_cost(counters, actual, estimated, cells.text(get("cost_status")))


def _model_usage(columns: Columns) -> ModelUsage:
    model, task = (cells.text(columns.get(name)) or "" for name in ("model", "task"))
    if task in ("", _VOICE_TASK):
        return ModelUsage(model, "", usage_of(columns))
    return ModelUsage(model, task, usage_of(columns)._replace(unpriced=0))  # Only sessions count as unpriced.


def model_config(columns: Columns) -> dict[str, object]:
    with suppress_and_log(ValueError, RecursionError):
        if isinstance(config := json.loads(cells.text(columns.get("model_config")) or "{}", strict=False), dict):
            return config
    return {}


def parent_of(columns: Columns) -> str | None:
    return None if (parent := columns.get("parent_session_id")) is None else cells.key(parent)


def _twins(columns: Columns) -> tuple[tuple[str, str], ...]:
    """List the ids under which other agents know a session. Hermes has them in JSON cells, other readers in columns."""
    found = [(name, each) for name in _TWINS if name in columns for each in (cells.text(columns[name]) or "").split()]
    for name, column, pattern in _TWINS_IN_JSON:
        if type(cell := columns.get(column)) is str and (named := re.search(pattern, cell)):
            found.append((name, named[1]))
    return tuple(found)


def session_of(session_id: str, record: SessionRecord, tally: MessageTally) -> Session:
    if not record.columns:
        return Session(session_id, RECOVERED_SOURCE, RECOVERED_SOURCE, activity=tally)
    get, text = record.columns.get, cells.text
    source, title = text(get("source")) or "unknown", text(get("own_title") or get("title"))
    config = model_config(record.columns) if "_from" in (text(get("model_config")) or "") else {}
    delegate, branched, reset = (value if isinstance(value := config.get(name), str) else None for name in _MARKERS)
    return Session(
        id=session_id,
        source=source,
        surface=(text(get("created_source")) or source) if source == "local" else source,
        parent_id=parent_of(record.columns),
        title=title if title and title.strip() else None,
        model=text(get("model")),
        started_at=cells.moment(get("started_at")),
        ended_at=cells.moment(get("ended_at")),
        end_reason=text(get("end_reason")),
        session_key=text(get("session_key")),
        delegate_from=delegate,
        branched_from=branched,
        reset_from=reset,
        cwd=text(get("cwd")),
        provider=text(get("billing_provider")),
        base_url=text(get("billing_base_url")),
        archived=cells.flag(get("archived")),
        hidden=cells.flag(get("hidden")),
        pinned=cells.flag(get("pinned")),
        usage=usage_of(record.columns),
        model_usage=tuple(map(_model_usage, record.usage)),
        tool_calls=cells.count(get("tool_call_count")),
        heartbeat=cells.moment(get("last_activity_at")),
        activity=tally,
        twins=_twins(record.columns),
    )


def may_be_special(role: str, columns: Columns) -> bool:
    """Tell cheaply whether a row may be a summary, hidden, or more than one message.

    The archive stores the answer with each message, so a new kind of such row needs a migration that asks again.
    """
    get = columns.get
    content = cells.text(get("content")) or ""
    if get("display_kind") == "hidden" or get("_compressed_summary") == 1:
        return True
    if get("author"):
        return False
    if "model_only" in (cells.text(get("display_metadata")) or ""):
        return True
    if role == "tool":
        return STEER_END in content[-80:]
    return content.startswith(RESTATED_REQUEST) or any(map(content[:160].__contains__, SUMMARY_MARKS))
