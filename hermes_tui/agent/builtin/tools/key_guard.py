"""No key that we know goes to a model in a tool's result unasked, whichever tool or file it comes from."""

import asyncio
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from hermes_tui.agent.builtin.tools.approvals import Approvals
from hermes_tui.agent.builtin.tools.registry import Arguments
from hermes_tui.history.payload import COLOUR_CODE
from hermes_tui.history.redact import MASK
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

# Results are cut to length, so a part counts too. This is just longer than a maker's prefix such as `sk-ant-api03-`.
_PART = 14
_LINES_SHOWN, _SHOWN_BEFORE = 5, 60
_WITHHELD = "The call ran, but its result holds a secret of the user's and was withheld. Do not try to read the secret."
_MASKED = f"Secrets were replaced by {MASK}. The original still has them, so never write that text back."


class KeyFinder:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        """`secrets` gives each one's name."""
        self._names: dict[str, str] = {}
        for secret, name in secrets.items():
            for form in (secret, json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace")):
                parts = (form[at : at + _PART] for at in range(max(1, len(form) - _PART + 1)))
                self._names |= dict.fromkeys(parts, name)
        self._lengths = set(map(len, self._names))

    def mask(self, result: Arguments) -> tuple[Arguments, list[str]]:
        """The result without its keys, and their names."""
        found: set[str] = set()
        return self._value(result, found), sorted(found)

    def _value(self, value: Any, found: set[str]) -> Any:
        if isinstance(value, dict):
            return {self._value(key, found): self._value(item, found) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, found) for item in value]
        return self._text(value, found) if isinstance(value, str) else value

    def _text(self, text: str, found: set[str]) -> str:
        # grep colours a part of a key, and UTF-16 puts a zero after each of its letters.
        plain = COLOUR_CODE.sub("", text).replace("\0", "")
        spans = sorted(
            (at, at + length)
            for length in self._lengths
            for at in range(len(plain) - length + 1)
            if plain[at : at + length] in self._names
        )
        pieces: list[str] = []
        position = 0
        for start, end in spans:
            found.add(self._names[plain[start:end]])
            if start >= position:
                pieces += [plain[position:start], MASK]
            position = max(position, end)
        return "".join(pieces) + plain[position:] if spans else text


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
        masked, names = await asyncio.to_thread(lambda: KeyFinder(secrets).mask(result))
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
