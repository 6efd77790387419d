"""Asking before a tool acts."""

from collections.abc import Callable, Sequence

from hermes_tui.agent.builtin.tools.registry import ToolError
from hermes_tui.agent.events import Host, Question
from hermes_tui.archive.archive import Archive
from hermes_tui.text.i18n import _


class Denied(ToolError):
    def __init__(self) -> None:
        super().__init__("The user denied this call. It did not run.")


class Approvals:
    """A standing approval is for one exact command or path, in one conversation."""

    def __init__(self, host: Host | None, conversation: Callable[[], tuple[Archive, str]]) -> None:
        self._host = host
        self._conversation = conversation

    async def require(self, subjects: Sequence[str], question: str, detail: str, language: str = "") -> None:
        archive, conversation = self._conversation()
        if set(subjects) <= archive.notes.approvals(conversation):
            return
        choices = (
            ("once", _("Allow once")),
            ("always", _("Allow exactly this for this conversation")),
            ("deny", _("Deny")),
        )
        answer = self._host and await self._host.ask(Question(question, choices, detail, language))
        if answer == "always":
            archive.notes.approve(conversation, subjects)
        elif answer != "once":
            raise Denied
