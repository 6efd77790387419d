"""The commands that can be typed in the writer, and how they are told from a message."""

import os
import re
from difflib import get_close_matches
from typing import Literal, NamedTuple

from hermes_tui.text.i18n import N_

Argument = Literal["", "text", "model", "engine", "policy", "conversation", "attachment"]


class Command(NamedTuple):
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
    Command("model", "model", N_("Choose a model"), "model"),
    Command("new", "begin_anew", N_("Start a new conversation"), "text", aliases=("clear", "reset")),
    Command("with", "with", N_("Bring another conversation along"), "conversation", needs_argument=True),
    Command("detach", "detach", N_("Leave behind what was brought along"), "attachment"),
    Command("regenerate", "regenerate", N_("Answer the last prompt again, in a fork"), "model", aliases=("retry",)),
    Command("fork", "fork_here", N_("Send the next message in a fork"), aliases=("branch",)),
    Command("queue", "queue", N_("Send this only after the reply"), "text", needs_argument=True),
    Command("context", "context", N_("Choose how a long history is sent"), "policy"),
    Command("compress", "compress", N_("Compress now"), aliases=("compact",)),
    Command("help", "help", N_("Help")),
    Command("handoff", "hand_off", N_("Hand off to a fresh conversation")),
    Command("engine", "engine", N_("Switch engine"), "engine"),
    Command("endpoint", "provider", N_("Enter an endpoint"), aliases=("provider",)),
    Command("inspect", "inspect", N_("Inspect the next request")),
    Command("title", "rename", N_("Rename"), "text", aliases=("rename",)),
    Command("usage", "details", N_("Show this conversation's tokens and cost"), aliases=("cost",)),
    Command("export", "export", N_("Export")),
    Command("quit", "quit", N_("Quit"), aliases=("exit",)),
)
BY_NAME = {name: command for command in COMMANDS for name in (command.name, *command.aliases)}
_SHAPE = re.compile(r"/([A-Za-z-]+)(?:\s+(.*))?", re.DOTALL)


class Doubtful(NamedTuple):
    """It may be a slip in a command, or a message."""

    name: str
    meant: str


def parse(text: str) -> tuple[Command, str] | Doubtful | None:
    """None for a message: `/etc/hosts is wrong`, `/tmp` and `/data is full` are such."""
    if not (found := _SHAPE.fullmatch(text.rstrip())):
        return None
    name, argument = found[1].lower(), found[2] or ""
    if command := BY_NAME.get(name):
        fits = command.argument in ("text", "conversation", "attachment") or len(argument.split()) <= bool(
            command.argument
        )
        return (command, argument) if fits else Doubtful(found[1], command.name)
    if os.path.lexists(f"/{found[1]}"):
        return None
    meant = get_close_matches(name[:30], BY_NAME, n=1, cutoff=0.8)
    return Doubtful(found[1], "".join(meant)) if meant or not argument else None
