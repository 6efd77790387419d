"""A run as the screen sees it. The writer keeps it up to date; the reader and the list show it."""

from dataclasses import dataclass, field
from io import StringIO

from hermes_tui.agent import events
from hermes_tui.agent.events import Event, Question
from hermes_tui.agent.request import Request
from hermes_tui.api.results import ConversationKey
from hermes_tui.model.usage import Usage, total


@dataclass(eq=False)
class RunState:
    request: Request
    key: ConversationKey
    """Where its rows go. The empty id is a conversation that has not begun."""
    draft_key: ConversationKey
    """Where it was typed."""
    highest_id: int | None = None
    """Of the messages that were shown when it began."""
    input_stored: bool = False
    usage: Usage = field(default_factory=Usage)
    _text: StringIO = field(default_factory=StringIO, init=False)
    _reasoning: StringIO = field(default_factory=StringIO, init=False)
    status: str = ""
    status_is_call: bool = False
    stored_text: str = ""
    """Streamed text that is in the database now, shown until the transcript has been read again."""
    waiting: events.Waiting | None = None
    """Set while the run only waits for sub-agents."""
    question: Question | None = None
    place: events.Located | None = None
    is_typed: bool = True
    """False for a prompt that is sent again: that is no draft."""

    @property
    def text(self) -> str:
        return self._text.getvalue()

    @property
    def reasoning(self) -> str:
        return self._reasoning.getvalue()

    @property
    def unsent(self) -> list[str]:
        """What was typed for this run or during it, and is not in the database."""
        own = [self.request.text] if self.is_typed and not self.input_stored else []
        return own + [each.text for each in self.request.follow_ups.pending]

    def take(self, event: Event) -> None:
        """Bring the state up to date with one of the run's events."""
        if isinstance(event, events.TextDelta | events.ReasoningDelta | events.ToolStarted):
            self.waiting = None
        match event:
            case events.TextDelta():
                self._text.write(event.text)
                self.status = ""
            case events.ReasoningDelta():
                self._reasoning.write(event.text)
            case events.ToolStarted():
                self.status, self.status_is_call = f"{event.name} {event.about}", True
            case events.ToolFinished():
                self.status = ""
            case events.Progress():
                self.status, self.status_is_call = event.text, False
            case events.Waiting():
                self.waiting, self.status = event if event.goals else None, ""
            case events.CallFinished():
                self.usage = total([self.usage, event.usage])
            case events.Located():
                self.place = event
            case events.InputStored():
                self.input_stored = True
            case events.StepStored():
                self.stored_text, self._text, self._reasoning = self.text or self.stored_text, StringIO(), StringIO()
