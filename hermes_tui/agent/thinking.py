"""Telling a model's inline thinking from its reply while both stream as text."""

import re

from hermes_tui.agent.events import Event, Host, Question, ReasoningDelta, RunEnded, StepStored, TextDelta, ToolStarted
from hermes_tui.model.wrappers import THINKING_TAGS

_OPENING_TAGS = [f"<{name}>" for name in THINKING_TAGS]


class ThinkingAsReasoning:
    """A host that passes events on, with the thinking blocks that open a reply as reasoning."""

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
