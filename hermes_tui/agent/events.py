"""A run is a stream of these events. The pane, the command line and the tests all consume the same ones."""

from dataclasses import dataclass
from typing import Literal, Protocol

from hermes_tui.config.profiles import Profile
from hermes_tui.model.usage import Usage
from hermes_tui.text.i18n import ngettext

Outcome = Literal["delivered", "cancelled", "failed", "limit"]
LONGEST_DETAIL = 200_000
"""Of a question. A longer one is not shown whole, and so cannot be approved."""


@dataclass(frozen=True)
class Located:
    """Where the run's rows go. Sent at the start, and again after a fork or a compression."""

    profile: Profile
    conversation: str
    session: str


@dataclass(frozen=True)
class InputStored:
    """From here on the typed text is safe in the database."""


@dataclass(frozen=True)
class Steered:
    """A message that was typed during the run has reached the model."""


@dataclass(frozen=True)
class TextDelta:
    text: str


@dataclass(frozen=True)
class ReasoningDelta:
    text: str


@dataclass(frozen=True)
class StepStored:
    """What was streamed so far is now in the database."""


@dataclass(frozen=True)
class ToolStarted:
    name: str
    about: str


@dataclass(frozen=True)
class ToolFinished:
    name: str


@dataclass(frozen=True)
class CallFinished:
    model: str
    task: str
    usage: Usage


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Progress:
    """What is going on right now. The next event outdates it."""

    text: str


@dataclass(frozen=True)
class Waiting:
    """The reply is in, and sub-agents with these goals are at work. With no goals, the last of them has ended."""

    goals: tuple[str, ...]

    @property
    def text(self) -> str:
        return ngettext("Waiting for {n} sub-agent", "Waiting for {n} sub-agents", len(self.goals))


@dataclass(frozen=True)
class RunEnded:
    outcome: Outcome
    reason: str = ""
    reply: str = ""


Event = (
    Located
    | InputStored
    | Steered
    | TextDelta
    | ReasoningDelta
    | StepStored
    | ToolStarted
    | ToolFinished
    | CallFinished
    | Notice
    | Progress
    | Waiting
    | RunEnded
)


@dataclass(frozen=True)
class Question:
    """With no choices, the answer is typed. The last choice is always the one that declines."""

    text: str
    choices: tuple[tuple[str, str], ...] = ()
    """(answer, label)"""
    detail: str = ""
    detail_language: str = ""
    free_text: bool = False
    secret: bool = False
    with_yes: str | None = None
    """The answer that `--yes` gives, if it may give one."""
    unattended: str | None = None
    """The answer when there is nobody to ask."""


class Host(Protocol):
    def emit(self, event: Event) -> None: ...

    async def ask(self, question: Question) -> str | None:
        """None if the user gave no answer."""
