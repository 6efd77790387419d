"""The typed records that every layer shares. NamedTuples, because dataclasses cost 15 ms to import."""

from enum import StrEnum
from typing import Literal, NamedTuple

from hermes_tui.history.usage import ModelUsage, Usage, total

AUTOMATED_SOURCES = frozenset({"cron", "tool", "kanban", "oneshot"})
RECOVERED_SOURCE = "recovered"
UNDONE, COMPACTED, LIVE = 0, 1, 2


class Link(StrEnum):
    COMPRESSION = "compression"
    BRANCH = "branch"
    SUBAGENT = "subagent"
    RESET = "reset"


class Activity(NamedTuple):
    """What the indexes of `messages` say about one session. Any append, undo or compaction changes it."""

    rows: int = 0
    last_id: int = 0
    last_time: float | None = None
    inactive_id_sum: float = 0.0


class Session(NamedTuple):
    id: str
    source: str
    surface: str = ""
    """The source to group by: for `local` sessions, the front end that made them."""
    parent_id: str | None = None
    title: str | None = None
    model: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    end_reason: str | None = None
    session_key: str | None = None
    delegate_from: str | None = None
    branched_from: str | None = None
    reset_from: str | None = None
    cwd: str | None = None
    provider: str | None = None
    base_url: str | None = None
    archived: bool = False
    hidden: bool = False
    pinned: bool = False
    usage: Usage = Usage()
    model_usage: tuple[ModelUsage, ...] = ()
    tool_calls: int = 0
    revision: int = 0
    heartbeat: float | None = None
    activity: Activity = Activity()

    @property
    def last_active(self) -> float | None:
        return latest(self.activity.last_time, self.heartbeat) or self.started_at

    @property
    def side_tasks(self) -> list[ModelUsage]:
        return [row for row in self.model_usage if row.task]

    @property
    def usage_with_side_tasks(self) -> Usage:
        return total([self.usage, *(row.usage for row in self.side_tasks)])


class Conversation(NamedTuple):
    id: str
    chain: tuple[str, ...]
    subagents: tuple[str, ...]
    title: str | None
    source: str
    surface: str
    model: str | None
    cwd: str | None
    started_at: float | None
    last_active: float | None
    archived: bool
    hidden: bool
    pinned: bool
    usage: Usage
    usage_total: Usage
    size: int
    """Stored message rows of the chain."""

    @property
    def tip(self) -> str:
        return self.chain[-1]

    @property
    def automated(self) -> bool:
        return self.surface in AUTOMATED_SOURCES

    @property
    def job(self) -> str | None:
        """The cron job that this is a run of, from an id of the form `cron_<job>_<date>_<time>`."""
        parts = self.id.split("_")
        return "_".join(parts[1:-2]) if self.source == "cron" and parts[0] == "cron" and len(parts) > 3 else None


class Row(NamedTuple):
    """A row of `messages` with its cells made into text, but not yet decoded."""

    id: int
    role: str
    content: str | None
    timestamp: float | None = None
    tool_calls: str | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: str | None = None
    codex_message_items: str | None = None
    api_content: str | None = None
    finish_reason: str | None = None
    display_kind: str | None = None
    display_metadata: str | None = None
    uid: str | None = None
    observed: bool = False
    is_summary: bool = False


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    """JSON text, if the model wrote it well."""
    extra_content: object = None


class Message(NamedTuple):
    """A row as a person reads it. For a tool result, `text` is the stored text; see `payload` for decoding it."""

    id: int
    role: str
    kind: Literal["message", "summary", "notice"]
    text: str
    timestamp: float | None
    preamble: str = ""
    """What Hermes put before the typed text: a skill's body, or a channel's recent messages."""
    reasoning: str = ""
    images: tuple[str, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    tool_name: str | None = None
    label: str | None = None
    """A remark for the heading, such as `steer`, `observed` or a skill's name."""

    @property
    def is_prompt(self) -> bool:
        return self.role == "user" and self.kind == "message" and self.label != "observed"


def latest(*moments: float | None) -> float | None:
    return max((moment for moment in moments if moment is not None), default=None)
