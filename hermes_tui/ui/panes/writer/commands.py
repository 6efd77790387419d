"""The commands that can be typed in the writer, and how they are told from a message."""

import os
import re
from difflib import get_close_matches
from typing import Literal, NamedTuple

from hermes_tui.text.i18n import N_, _, sentences

Argument = Literal["", "text", "model", "engine", "policy", "conversation", "attachment"]
COMPRESS = N_("Compress the older turns now")
HAND_OFF = N_("Go on in a new conversation, with notes on this one")


class SlashCommand(NamedTuple):
    name: str
    action: str
    """The writer's `action_` method, which gets the argument; failing that, an action of the screen."""
    label: str
    argument: Argument = ""
    needs_argument: bool = False
    aliases: tuple[str, ...] = ()
    """What Hermes and other chat programs call it."""


# Enter takes the first that matches, so a command that costs money comes after the harmless ones that start like it.
COMMANDS = (
    SlashCommand("model", "model", N_("Choose a model"), "model"),
    SlashCommand("new", "begin_anew", N_("Start a new conversation"), "text", aliases=("clear", "reset")),
    SlashCommand("with", "with", N_("Attach another conversation"), "conversation", needs_argument=True),
    SlashCommand("detach", "detach", N_("Remove the attached conversations"), "attachment"),
    SlashCommand(
        "regenerate", "regenerate", N_("Answer the last prompt again, in a fork"), "model", aliases=("retry",)
    ),
    SlashCommand("fork", "fork_here", N_("Send the next message in a fork"), aliases=("branch",)),
    SlashCommand("queue", "queue", N_("Send this only after the reply"), "text", needs_argument=True),
    SlashCommand("context", "context", N_("Choose how a long history is sent"), "policy"),
    SlashCommand("compress", "compress", COMPRESS, aliases=("compact",)),
    SlashCommand("help", "help", N_("Help")),
    SlashCommand("handoff", "hand_off", HAND_OFF),
    SlashCommand("engine", "engine", N_("Switch engine"), "engine"),
    SlashCommand("endpoint", "provider", N_("Enter an endpoint"), aliases=("provider",)),
    SlashCommand("inspect", "inspect", N_("Inspect the next request")),
    SlashCommand("title", "rename", N_("Rename"), "text", aliases=("rename",)),
    SlashCommand("usage", "details", N_("Show this conversation's tokens and cost"), aliases=("cost",)),
    SlashCommand("export", "export", N_("Export")),
    SlashCommand("quit", "quit", N_("Quit"), aliases=("exit",)),
)
BY_NAME = {name: command for command in COMMANDS for name in (command.name, *command.aliases)}
_SHAPE = re.compile(r"/([A-Za-z-]+)(?:\s+(.*))?", re.DOTALL)


class Doubtful(NamedTuple):
    """Input that may be a mistyped command or a message."""

    name: str
    meant: str

    def explanation(self) -> str:
        if self.name.lower() == self.meant:
            return _("/{name} does not take that much text.").format(name=self.meant)
        unknown = _("There is no command /{name}.").format(name=self.name[:30])
        return sentences(unknown, _("Did you mean “{name}”?").format(name=f"/{self.meant}")) if self.meant else unknown


def parse(text: str) -> tuple[SlashCommand, str] | Doubtful | None:
    """Return the command and its argument, or None for a message, such as `/etc/hosts is wrong` or `/tmp`."""
    if not (found := _SHAPE.fullmatch(text.rstrip())):
        return None
    name, argument = found[1].lower(), found[2] or ""
    if command := BY_NAME.get(name):
        takes_words = command.argument in ("text", "conversation", "attachment")
        fits = takes_words or len(argument.split()) <= bool(command.argument)
        return (command, argument) if fits else Doubtful(found[1], command.name)
    if os.path.lexists(f"/{found[1]}"):
        return None
    meant = get_close_matches(name[:30], BY_NAME, n=1, cutoff=0.8)
    return Doubtful(found[1], "".join(meant)) if meant or not argument else None
