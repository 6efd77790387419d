"""Whether a conversation was left in the middle of something."""

from typing import NamedTuple

from hermes_tui.model.activity import Step, todos_of
from hermes_tui.model.records import Message

_BROKEN_OFF = ("interrupted", "failed", "cut_off")


def is_final_reply(message: Message) -> bool:
    is_reply = message.role == "assistant" and message.kind == "message" and not message.calls
    return is_reply and bool(message.text or message.reasoning) and message.label not in _BROKEN_OFF


class LooseEnds(NamedTuple):
    """What is still open at a point in a transcript. It is carried along from the start to the end."""

    unanswered: bool = False
    """The last prompt has no final reply."""
    open_todos: int = 0

    def after_message(self, message: Message) -> "LooseEnds":
        if message.is_prompt:
            return LooseEnds(True, self.open_todos)
        return LooseEnds(False, self.open_todos) if self.unanswered and is_final_reply(message) else self

    def after_step(self, step: Step) -> "LooseEnds":
        todos = None if step.outcome.failed is None else todos_of(step)  # Without its result, it may yet fail.
        return self if todos is None else LooseEnds(self.unanswered, sum(todo.is_open for todo in todos))
