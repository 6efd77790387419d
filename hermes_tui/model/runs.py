"""Our own runs: what goes into an append, what can stand in its way, and what we remember of them."""

import os
import time
from typing import NamedTuple, TypedDict

from hermes_tui.errors import StoreError
from hermes_tui.model.usage import ModelUsage, Usage

LEASE_SECONDS = 300
END_REASON = "tui_close"
# Clearing any other reason would break a chain, hide a branch or send a messaging chat back to this session.
PLAIN_CLOSES = frozenset({"cli_close", "tui_close", "tui_shutdown"})


class WriteBlocker(NamedTuple):
    reason: str
    file_is_writable: bool
    """Whether a fork in the same file is safe."""


class Unsafe(StoreError):
    def __init__(self, blocker: WriteBlocker) -> None:
        super().__init__(blocker.reason)
        self.blocker = blocker


class Moved(StoreError):
    """Someone else changed the session since we read it."""


class Position(NamedTuple):
    """Where we believe a conversation ends."""

    chain: tuple[str, ...]
    last_live_id: int
    """Zero if the tip has no live row."""
    seen_id: int
    """No row up to this id is news to us."""
    has_waiting_prompt: bool = False
    """Hermes has stored a prompt among our rows, and waits for our lease to answer it."""

    @property
    def tip(self) -> str:
        return self.chain[-1]


class NewSession(NamedTuple):
    id: str
    source: str
    model: str
    system_prompt: str
    cwd: str | None = None
    title: str | None = None
    parent_id: str | None = None


class Charge(NamedTuple):
    """One model call's usage, and whom it was paid to."""

    usage: Usage
    model: str
    provider: str
    base_url: str
    task: str = ""


def new_session_id() -> str:
    return f"{time.strftime('%Y%m%d_%H%M%S')}_{os.urandom(4).hex()}"


class RunRecord(NamedTuple):
    """Written before the input is stored. The row with exactly this timestamp, after `after_id`, is that input."""

    input_id: str
    conversation: str
    """Where the run was last: a fork, if it had to leave."""
    session: str
    """Where the input was stored."""
    after_id: int
    timestamp: float
    engine: str = "builtin"
    outcome: str | None = None
    """None while the run lasts, and for good if its process died."""
    reason: str = ""
    reply_id: int = 0
    calls: tuple[ModelUsage, ...] = ()
    """Each model call that the input caused."""
    reply_timestamp: float | None = None
    """Written before the reply is stored, and zero until then. None where Hermes stamps the rows, and from 0.1.0."""


class ConversationFacts(TypedDict, total=False):
    ours: bool
    """We started it."""
    warned: bool
    """The user has been told that Hermes may be using it too."""
    warned_of_pid: int
    warned_of_scrubbed: int
    """How many places had been scrubbed when the user agreed to send one of them again."""
    last_id: int | None
    """The row with which our last run ended."""
    binding: str | None
    """A digest of the model, system prompt and tools of that run. The next two hold only while it is unchanged."""
    reasoning_after: float
    window: int | None
