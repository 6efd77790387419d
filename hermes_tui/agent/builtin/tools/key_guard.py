"""No key that we know goes to a model in a tool's result unasked, whichever tool or file it comes from."""

import asyncio
from collections.abc import Callable, Iterator, Mapping

from hermes_tui.agent.builtin.tools.approvals import Approvals
from hermes_tui.agent.builtin.tools.registry import Arguments
from hermes_tui.secrets.known import KnownValues
from hermes_tui.secrets.masker import MASK, rewrite_value, with_masks
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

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


class KeyGuard:
    def __init__(self, look_up: Callable[[], Mapping[str, str]], approvals: Approvals) -> None:
        self._look_up = look_up
        self._approvals = approvals
        self._secrets: dict[str, str] = {}

    async def secrets(self) -> dict[str, str]:
        """Read anew each time, since a command may have renewed a login. The old one stays a secret."""
        self._secrets |= await asyncio.to_thread(self._look_up)
        return self._secrets

    async def screen(self, tool: str, result: Arguments) -> Arguments:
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
        answer = await self._approvals.choose(text.format(tool=tool, names=", ".join(names)), choices, lines)
        if answer == "mask":
            return {**masked, "note": _MASKED}
        return result if answer == "send" else {"error": _WITHHELD}
