"""Asks the user before a tool acts, and before a result that holds one of their keys goes to the model."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hermes_tui.agent.allowed_commands import CommandQuestion
from hermes_tui.agent.builtin.tools.registry import Arguments, CancelledBeforeStart, ToolError
from hermes_tui.agent.events import LONGEST_DETAIL, Host, Question
from hermes_tui.api.archive import Archive
from hermes_tui.config.tool_rules import MissingSafeguard, ToolRules
from hermes_tui.secrets.finder import KnownValues
from hermes_tui.secrets.masker import MASK, rewrite_value, with_masks
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line


class Denied(ToolError):
    def __init__(self) -> None:
        super().__init__("The user denied this call. It did not run.")


@dataclass
class Approvals:
    """Asks for approval, and remembers one that is for an exact command or path in a conversation."""

    host: Host | None
    place: Callable[[], tuple[Archive, str]]
    """Gives the conversation in which the run is now."""
    rules: ToolRules

    def missing(self, tool: str) -> list[MissingSafeguard]:
        """List the profile's safeguards that a call to this tool goes without."""
        return [each for each in self.rules.missing if tool in each.tools]

    async def require(
        self, tool: str, subjects: Sequence[str], question: str, detail: str, language: str = "", *, runs_in: str = ""
    ) -> None:
        """Raise `Denied` unless the user allows a call, now or earlier for all of its `subjects`.

        With no `subjects`, it is asked every time. `runs_in` is the folder, if `detail` is a command.
        """
        archive, conversation = self.place()
        missing = self.missing(tool)
        # An approval that was given without a warning does not cover a call that needs it.
        subjects = [" without ".join([subject, *(each.setting for each in missing)]) for subject in subjects]
        if subjects and set(subjects) <= archive.notes.approvals(conversation):
            return
        if len(detail) > LONGEST_DETAIL:
            raise ToolError("This is too long to show to the user for approval, and did not run. Take smaller steps.")
        # A standing approval to write is for the file, whatever the next change is.
        standing = _("Allow any change to it for this conversation") if language == "diff" else ""
        always = [("always", standing or _("Allow exactly this for this conversation"))] if subjects else []
        choices = (("once", _("Allow once")), *always, ("deny", _("Deny")))
        asked = Question("\n".join([*(each.warning for each in missing), question]), choices, detail, language)
        if runs_in and not missing:
            asked = CommandQuestion(question, choices, detail, language, place=runs_in)
        try:
            answer = self.host and await self.host.ask(asked)
        except asyncio.CancelledError as error:
            raise CancelledBeforeStart from error
        if answer == "always":
            archive.notes.approve(conversation, subjects)
        elif answer != "once":
            raise Denied


_LINES_SHOWN, _SHOWN_BEFORE = 5, 60
_WITHHELD = "The call ran, but its result holds a secret of the user's and was withheld. Do not try to read the secret."
_MASKED = f"Secrets were replaced by {MASK}. The original still has them, so never write that text back."


def without_keys(result: Arguments, secrets: Mapping[str, str]) -> tuple[Arguments, list[str]]:
    """Mask these secrets in a result, and give the names of those that it held. `secrets` gives each one's name."""
    known, names = KnownValues(secrets), set[str]()

    def mask(text: str, _field: str) -> str:
        found = known.find(text)
        names.update(each.kind for each in found)
        return with_masks(text, found)

    return rewrite_value(result, mask), sorted(names)


def _masked_lines(value: object) -> Iterator[str]:
    if isinstance(value, str):
        lines = (line for line in value.split("\n") if MASK in line)
        yield from (one_line(line[max(0, line.index(MASK) - _SHOWN_BEFORE) :], 2 * _SHOWN_BEFORE) for line in lines)
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _masked_lines(item)


@dataclass
class KeyGuard:
    """Checks every tool's result for the user's secrets."""

    look_up: Callable[[], Mapping[str, str]]
    host: Host | None
    _secrets: dict[str, str] = field(default_factory=dict, repr=False)

    async def secrets(self) -> dict[str, str]:
        """Read the secrets anew, since a command may have renewed a login. The old one stays a secret."""
        self._secrets |= await asyncio.to_thread(self.look_up)
        return self._secrets

    async def screen(self, tool: str, result: Arguments) -> Arguments:
        """Give what the model may see of a result: all of it, or with the secrets masked, or nothing."""
        secrets = await self.secrets()
        masked, names = await asyncio.to_thread(without_keys, result, secrets)
        if not names:
            return result
        text = _(
            "The result of {tool} holds a secret of yours: {names}. It would go to the model, and into the history."
        )
        choices = (
            ("mask", _("Send it with the secret masked")),
            ("send", _("Send the secret too")),
            ("deny", _("Deny")),
        )
        lines = "\n".join(list(dict.fromkeys(_masked_lines(masked)))[:_LINES_SHOWN])
        question = Question(text.format(tool=tool, names=", ".join(names)), choices, lines)
        answer = self.host and await self.host.ask(question)
        if answer == "mask":
            return {**masked, "note": _MASKED}
        return result if answer == "send" else {"error": _WITHHELD}
