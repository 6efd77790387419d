"""The events and questions by which a run talks to its host: the writer, the command line or a test."""

import re
from dataclasses import dataclass
from typing import Literal, Protocol

from hermes_tui.config.profiles import Profile
from hermes_tui.model.usage import Usage
from hermes_tui.model.wrappers import THINKING_TAGS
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
    """Something that a run asks the user. With no choices the answer is typed; the last choice always declines."""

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
    """Whoever shows a run's events and answers its questions."""

    def emit(self, event: Event) -> None: ...

    async def ask(self, question: Question) -> str | None:
        """Give the user's answer, or None if there was none."""


_OPENING_TAGS = [f"<{name}>" for name in THINKING_TAGS]


class ThinkingAsReasoning:
    """Wraps a host, and turns the `<think>` blocks that open a reply's text into reasoning events."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._held = ""
        """Text that may turn out to be a tag, which can span chunks."""
        self._closing_tag = ""
        self._in_reply = False

    async def ask(self, question: Question) -> str | None:
        return await self._host.ask(question)

    def emit(self, event: Event) -> None:
        if isinstance(event, TextDelta) and not self._in_reply:
            self._held += event.text
            while self._take_thought() if self._closing_tag else self._take_opening():
                pass
            return
        if isinstance(event, StepStored | ToolStarted | RunEnded):
            self._release(len(self._held.rstrip()))
            self._held, self._closing_tag, self._in_reply = "", "", False
        self._host.emit(event)

    def _release(self, length: int) -> None:
        text, self._held = self._held[:length], self._held[length:]
        if text:
            self._host.emit(ReasoningDelta(text) if self._closing_tag else TextDelta(text))

    def _take_opening(self) -> bool:
        start = self._held = self._held.lstrip()
        if tag := next((tag for tag in _OPENING_TAGS if start[: len(tag)].lower() == tag), None):
            self._held, self._closing_tag = start[len(tag) :], f"</{tag[1:]}"
        elif not any(tag.startswith(start.lower()) for tag in _OPENING_TAGS):
            self._in_reply = True
            self._release(len(start))
        return tag is not None

    def _take_thought(self) -> bool:
        end = re.search(self._closing_tag, self._held, re.IGNORECASE)
        self._release(end.start() if end else max(0, len(self._held) - len(self._closing_tag)))
        if end:
            self._held, self._closing_tag = self._held[len(end[0]) :], ""
        return end is not None
