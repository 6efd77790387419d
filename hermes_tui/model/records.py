"""The typed records that every layer shares. NamedTuples, because dataclasses cost 15 ms to import."""

from enum import StrEnum
from typing import Literal, NamedTuple

from hermes_tui.model.payload import outcome_of, readable
from hermes_tui.model.usage import ModelUsage, Usage, total

AUTOMATED_SOURCES = frozenset({"cron", "tool", "kanban", "oneshot"})
RECOVERED_SOURCE = "recovered"
UNDONE, COMPACTED, LIVE = 0, 1, 2
VANISHED = 3
"""A row that was live until it left a session that Hermes still had. It is read, but not sent to the model."""


class Link(StrEnum):
    COMPRESSION = "compression"
    BRANCH = "branch"
    SUBAGENT = "subagent"
    RESET = "reset"


class MessageTally(NamedTuple):
    """How many messages a session has, and the time of its latest."""

    rows: int = 0
    last_time: float | None = None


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
    activity: MessageTally = MessageTally()
    kept: bool = False
    """Whether some or all of it is only in the archive."""
    copied: bool = False
    """Whether the archive holds all of it, and for good."""
    deleted: bool = False
    """Whether a person seems to have deleted it in the agent."""
    incomplete: bool = False
    """Whether damage has cost some of its messages."""
    edits: int = 0
    """Changes when the text of a message does. `revision` changes with any change to the messages."""
    twins: tuple[tuple[str, str], ...] = ()
    """The same chat elsewhere: it `copies` or `runs` another agent's id, is `run_by` an agent, or has `later_ids`."""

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
    kept: bool
    copied: bool
    deleted: bool
    incomplete: bool
    idle_since: float | None
    """What today's Hermes counts the age from; None while it is pinned or open."""
    ended_part_since: float | None
    """What older Hermes counts from: the start of the oldest part that has ended."""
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


class CronJob(NamedTuple):
    name: str
    runs: int
    newest: str
    usage: Usage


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
    codex_reasoning_items: str | None = None
    api_content: str | None = None
    finish_reason: str | None = None
    display_kind: str | None = None
    display_metadata: str | None = None
    uid: str | None = None
    absorbed_uids: str | None = None
    observed: bool = False
    is_summary: bool = False
    author: str | None = None
    """The agent, if its reader has taken the wrappers off. The text is then shown as it is."""
    context: str | None = None
    """What was taken off, where that is worth showing."""


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    """JSON text, if the model wrote it well."""
    extra_content: object = None
    inner: tuple["ToolCall", ...] = ()
    """The calls that a single `tool_call` made together, with one result for all."""
    common_name: str | None = None
    """For another agent's tool, the one of Hermes whose arguments and result it has been given."""

    @property
    def acts_as(self) -> str:
        return self.common_name or self.name

    @property
    def parts(self) -> "tuple[ToolCall, ...]":
        return self.inner or (self,)

    @property
    def title(self) -> str:
        return ", ".join(dict.fromkeys(part.name for part in self.parts))


class Message(NamedTuple):
    """A row as a person reads it."""

    id: int
    role: str
    kind: Literal["message", "summary", "notice"]
    text: str
    """Empty for a tool result, which can be large and is decoded only on demand: see `shown`."""
    timestamp: float | None
    context: str = ""
    """What Hermes put around the words: a skill's body, a quote, a photo's description."""
    reasoning: str = ""
    images: tuple[str, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    tool_name: str | None = None
    label: str | None = None
    """A remark for the heading, such as `steer`, `interrupted` or a skill's name."""
    payloads: tuple[str, ...] = ()
    """A tool's result, without its wrappers."""
    attachments: str = ""
    """The placeholders that `text` ends with."""
    stored: str | None = None
    """The whole text, where wrappers were taken off."""
    author: str = "Hermes"

    @property
    def is_typed(self) -> bool:
        return self.role == "user" and self.kind == "message"

    @property
    def is_prompt(self) -> bool:
        return self.is_typed and self.label != "observed"

    @property
    def shown(self) -> str:
        return "\n".join(map(readable, self.payloads)) if self.payloads else self.text

    @property
    def verbatim(self) -> str:
        """For a model, which must see what Hermes marked as untrusted."""
        return self.stored or "\n".join(self.payloads) or self.text

    @property
    def words(self) -> str:
        return self.text.removesuffix(self.attachments).strip() or self.text

    @property
    def failed(self) -> bool:
        return bool(self.payloads and outcome_of(self.payloads[0]).failed)


def latest(*moments: float | None) -> float | None:
    return max((moment for moment in moments if moment is not None), default=None)
