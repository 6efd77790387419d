"""The options that all commands share, and finding the command among the arguments."""

import argparse
import re
from collections.abc import Sequence

from hermes_tui import __version__
from hermes_tui.cli.registry import BROWSE, COMMANDS, command_named
from hermes_tui.text import cells
from hermes_tui.text.i18n import N_, _

_BROWSE_EXAMPLES = ("--demo", '-p work "Ledger migration"')
_OVERVIEW_ONLY = "--help"
_OVERVIEW = ("list", "search", "export", "stats", "send")


# What argparse itself says in help and in the usual errors.
_ARGPARSE_TEXTS = {
    N_("usage: "),
    N_("options"),
    N_("positional arguments"),
    N_("show this help message and exit"),
    N_("%(prog)s: error: %(message)s\n"),
    N_("unrecognized arguments: %s"),
    N_("the following arguments are required: %s"),
    N_("invalid choice: %(value)r (choose from %(choices)s)"),
    N_("expected one argument"),
    N_("not allowed with argument %s"),
}


class _HelpFormatter(argparse.RawDescriptionHelpFormatter):
    """Wraps help by terminal cells. argparse counts characters, and a Chinese one takes two cells."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        padded = "".join("\0" * (cells.width(character) - 1) + character for character in text)
        return [line.replace("\0", "") for line in super()._split_lines(padded, width)]


def _translate_argparse() -> None:
    """Have argparse use our catalogue for its own texts, since Python ships none for it."""
    argparse._ = lambda text: _(text) if text in _ARGPARSE_TEXTS else text  # type: ignore[attr-defined]


def _examples(lines: Sequence[str]) -> str | None:
    return "\n  hermes-tui ".join([_("examples:"), *lines]) if lines else None


def _shared_options() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    group = shared.add_argument_group(_("options of every command"))
    group.add_argument("-p", "--profile", metavar="NAME", help=_("open this profile; “hermes-tui profiles” lists them"))
    group.add_argument("--db", metavar="FILE", help=_("open this Hermes database"))
    group.add_argument("--demo", action="store_true", help=_("open a sample profile"))
    group.add_argument("--read-only", action="store_true", help=_("never write to Hermes' database"))
    group.add_argument("--debug", action="store_true", help=_("write a log, without transcripts or keys"))
    return shared


def build_parser(only: str | None = None) -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Build the main parser and the commands' parsers. With `only`, no other command is imported."""
    _translate_argparse()
    shared = _shared_options()
    parser = argparse.ArgumentParser(
        prog="hermes-tui",
        usage="hermes-tui [options] [SESSION]\n       hermes-tui [options] COMMAND ...",
        description=_(
            "Keep, search and continue your conversations with AI agents.\nWith no command, the full-screen app opens."
        ),
        epilog=_examples([*_BROWSE_EXAMPLES, *(COMMANDS[name].examples[0] for name in _OVERVIEW)]),
        formatter_class=_HelpFormatter,
        parents=[shared],
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"hermes-tui {__version__}", help=_("print the version"))
    if only == BROWSE:
        command_named(BROWSE).add_arguments(parser)
        return parser, {BROWSE: parser}
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", prog="hermes-tui")
    commands = {}
    for name, (takes, about, examples) in COMMANDS.items():
        if only in (None, _OVERVIEW_ONLY, name):
            commands[name] = subparsers.add_parser(
                name,
                # It is written out because argparse would cut the start off a translated one.
                usage=f"hermes-tui {name} [options] {takes}".strip(),
                help=_(about),
                description=_(about),
                epilog=_examples(examples),
                formatter_class=_HelpFormatter,
                parents=[shared],
                allow_abbrev=False,
            )
        if only in (None, name):
            command_named(name).add_arguments(commands[name])
    return parser, commands


def _command_position(arguments: Sequence[str]) -> int | None:
    position = 0
    while position < len(arguments) and arguments[position].startswith("-") and arguments[position] != "--":
        position += 2 if arguments[position] in ("-p", "--profile", "--db") else 1
    return position if position < len(arguments) and arguments[position] in COMMANDS else None


def _shielded(arguments: Sequence[str], command: str) -> list[str]:
    """Hide the minus of `-word` and `-source:cron` from argparse, which would take them for flags."""
    shielded, literal = [], False
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if argument == "--" and not literal:
            literal = True
            continue
        is_word = (
            command in ("list", "search", "recall", "review", "send", "stats", "activity")
            and argument not in ("-p", "-h")
            and re.match(r"-[^-]", argument)
        )
        shielded.append("\0" + argument if literal or is_word or before == "--query" else argument)
    return shielded


def _unshielded(value: object) -> object:
    if isinstance(value, list):
        return list(map(_unshielded, value))
    return value.removeprefix("\0") if isinstance(value, str) else value


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    position = _command_position(arguments)
    if position is None and not {"-h", "--help"}.isdisjoint(arguments):
        build_parser(_OVERVIEW_ONLY)[0].parse_args(["--help"])
    name = BROWSE if position is None else arguments[position]
    command = build_parser(name)[1][name]
    rest = list(arguments) if position is None else [*arguments[:position], *_shielded(arguments[position + 1 :], name)]
    parsed = command.parse_intermixed_args(rest)
    values = {
        "profile": None,
        "db": None,
        "demo": False,
        "read_only": False,
        "debug": False,
        **vars(parsed),
        "command": name,
    }
    if sum(values[option] not in (None, False) for option in ("profile", "db", "demo")) > 1:
        command.error(_("Use only one of --profile, --db and --demo."))
    if values.get("all_profiles") and (values["profile"], values["db"]) != (None, None):
        command.error(_("--all-profiles covers every profile, so it cannot go with --profile or --db."))
    return argparse.Namespace(**{key: _unshielded(value) for key, value in values.items()})
