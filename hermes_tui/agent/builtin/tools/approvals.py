"""Asking before a tool acts."""

from collections.abc import Callable, Sequence

from hermes_tui.agent.builtin.tools.registry import ToolError
from hermes_tui.agent.events import LONGEST_DETAIL, Host, Question
from hermes_tui.agent.prefixes import CommandQuestion
from hermes_tui.api.archive import Archive
from hermes_tui.config.tool_rules import ToolRules, Unkept
from hermes_tui.text.i18n import _


class Denied(ToolError):
    def __init__(self) -> None:
        super().__init__("The user denied this call. It did not run.")


class Approvals:
    """A standing approval is for one exact command or path, in one conversation. See also `AllowingPrefixes`."""

    def __init__(self, host: Host | None, conversation: Callable[[], tuple[Archive, str]], rules: ToolRules) -> None:
        self.rules = rules
        self._host = host
        self._conversation = conversation

    def unkept(self, tool: str) -> list[Unkept]:
        """The profile's safeguards that a call to this tool goes without."""
        return [each for each in self.rules.unkept if tool in each.tools]

    async def choose(self, question: str, choices: tuple[tuple[str, str], ...], detail: str) -> str | None:
        """For what is never approved for good."""
        return await self._host.ask(Question(question, choices, detail)) if self._host else None

    async def require(
        self, tool: str, subjects: Sequence[str], question: str, detail: str, language: str = "", *, runs_in: str = ""
    ) -> None:
        """With no `subjects`, it is asked every time. `runs_in` is the folder, if `detail` is a command."""
        archive, conversation = self._conversation()
        unkept = self.unkept(tool)
        # An approval that was given without a warning does not cover a call that needs it.
        subjects = [" without ".join([subject, *(each.setting for each in unkept)]) for subject in subjects]
        if subjects and set(subjects) <= archive.notes.approvals(conversation):
            return
        if len(detail) > LONGEST_DETAIL:
            raise ToolError("This is too long to show to the user for approval, and did not run. Take smaller steps.")
        # A standing approval to write is for the file, whatever the next change is.
        standing = _("Allow any change to it for this conversation") if language == "diff" else ""
        always = [("always", standing or _("Allow exactly this for this conversation"))] if subjects else []
        choices = (("once", _("Allow once")), *always, ("deny", _("Deny")))
        asked = Question("\n".join([*(each.warning for each in unkept), question]), choices, detail, language)
        if runs_in and not unkept:
            asked = CommandQuestion(question, choices, detail, language, place=runs_in)
        answer = self._host and await self._host.ask(asked)
        if answer == "always":
            archive.notes.approve(conversation, subjects)
        elif answer != "once":
            raise Denied
