"""What we remember of our own runs."""

from typing import NamedTuple, TypedDict

from hermes_tui.model.usage import ModelUsage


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
