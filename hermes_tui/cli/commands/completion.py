"""`completion` prints a completion script for a shell."""

from argparse import ArgumentParser, Namespace

import shtab

from hermes_tui.cli.parser import build_parser
from hermes_tui.config.settings import Settings


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh"), metavar="SHELL", help="%(choices)s")


def run(options: Namespace, settings: Settings) -> None:
    parser, commands = build_parser()
    for action in (action for each in (parser, *commands.values()) for action in each._actions):  # noqa: SLF001
        if completer := {"db": shtab.FILE, "output": shtab.DIRECTORY}.get(action.dest):
            action.complete = completer  # type: ignore[attr-defined]
    print(shtab.complete(parser, options.shell))
