"""The commands with their help, the options that all share, and finding the command among the arguments."""

import argparse
import importlib
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from hermes_tui import __version__
from hermes_tui.config.settings import Settings
from hermes_tui.text import cells
from hermes_tui.text.i18n import N_, _, sentences
from hermes_tui.text.safe import one_line

BROWSE = "browse"
"""What runs when no command is named."""


class Command(Protocol):
    def add_arguments(self, command: ArgumentParser) -> None: ...

    def run(self, options: Namespace, settings: Settings) -> int | None: ...


class CommandHelp(NamedTuple):
    takes: str
    """The arguments in its usage line."""
    about: str
    examples: tuple[str, ...] = ()


COMMANDS = {
    "list": CommandHelp(
        "[FILTERS ...]",
        N_("list conversations by last activity"),
        ("list 'cost:>1' --json", "list source:telegram after:2w --sort cost"),
    ),
    "search": CommandHelp(
        "QUERY ...",
        N_("search all conversations"),
        ("search '发票 after:2w -source:cron'", "search '\"connection reset\" tool:terminal' --all-profiles"),
    ),
    "recall": CommandHelp(
        "TEXT ...",
        N_("find conversations from a vague description"),
        ("recall that time the payment tests kept failing", "recall 上个月的发票对账 source:telegram"),
    ),
    "ask": CommandHelp(
        "QUESTION ...",
        N_("answer a question from the archive, with citations"),
        ("ask what did we decide about the queue", "ask 发票是怎么对账的 --all-profiles"),
    ),
    "show": CommandHelp(
        "SESSION", N_("print one conversation"), ("show 20260814_0417", 'show "Ledger migration" --json')
    ),
    "activity": CommandHelp(
        "[SESSION|QUERY]",
        N_("list what the agent did: files, commands and pages"),
        ("activity ran:ffmpeg", "activity --failed on:yesterday"),
    ),
    "review": CommandHelp(
        "[QUERY]",
        N_("sum up a week or another period, as Markdown"),
        ("review on:last-week", "review on:2026-08 source:cli"),
    ),
    "edit": CommandHelp(
        "SESSION ...",
        N_("rename, pin, archive or tag conversations"),
        ('edit "Ledger migration" --pin --tag finance', "edit 20260814_0417 20260815_0902 --archive"),
    ),
    "export": CommandHelp(
        "[SESSION ...]",
        N_("save conversations as Markdown, HTML or JSONL"),
        ("export --query source:telegram -o ~/notes/hermes", "export 20260814_0417 --format html"),
    ),
    "stats": CommandHelp(
        "[SESSION|QUERY]",
        N_("print tokens and cost"),
        ("stats on:yesterday", "stats --by month --csv", 'stats "Ledger migration"'),
    ),
    "send": CommandHelp(
        "[SESSION] TEXT|-",
        N_("continue a conversation and print the reply"),
        ('send 20260814_0417 "And the next step?"', "send --new - < question.txt"),
    ),
    "mcp": CommandHelp("", N_("let an agent search the archive, over MCP")),
    "keep": CommandHelp(
        "[ACTION] [NAME ...]",
        N_("copy history into the archive; back up, restore or forget it"),
        (
            *("keep", "keep status", "keep backup history.backup", "keep import history.backup", "keep pull me@server"),
            *("keep undelete 20260814_0417", 'keep restore "Ledger migration"', "keep forget --trash"),
        ),
    ),
    "setup": CommandHelp(
        "", N_("keep copying history while the app is closed"), ("setup", "setup --mcp", "setup --remove")
    ),
    "secrets": CommandHelp(
        "[QUERY|ACTION]",
        N_("find and remove keys and passwords"),
        ("secrets", "secrets scrub 3f9a1c07be", "secrets scrub - < old-key.txt"),
    ),
    "index": CommandHelp("", N_("bring the search index up to date")),
    "profiles": CommandHelp("", N_("list the profiles")),
    "doctor": CommandHelp("", N_("look for problems, and say how to fix them")),
    "completion": CommandHelp(
        "SHELL",
        N_("print a shell completion script"),
        ("completion bash > ~/.local/share/bash-completion/completions/hermes-tui",),
    ),
}


def command_named(name: str) -> Command:
    return importlib.import_module(f"hermes_tui.cli.commands.{name}")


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
    N_("argument %(argument_name)s: %(message)s"),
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
            "Keep, search and continue your conversations with AI agents.\n"
            "With no command, the full-screen app opens: at SESSION (an id or a title)\n"
            "if you give one, and on every agent's history with --all-profiles."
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
    parser._positionals.title = _("commands")  # noqa: SLF001  # A group of their own would come after the options.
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


def _shielded(arguments: Sequence[str], *, takes_words: bool) -> list[str]:
    """Hide the minus of `-word` and `-source:cron` from argparse, which would take them for flags."""
    shielded, literal = [], False
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if argument == "--" and not literal:
            literal = True
            continue
        is_word = takes_words and argument not in ("-p", "-h") and re.match(r"-[^-]", argument)
        shielded.append("\0" + argument if literal or is_word or before == "--query" else argument)
    return shielded


def _unshielded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unshielded, value))
    return value.removeprefix("\0") if isinstance(value, str) else value


def _suggestion(word: str, known: Iterable[str], before: str = "") -> str:
    from difflib import get_close_matches

    return "".join(_("Did you mean “{name}”?").format(name=before + each) for each in get_close_matches(word, known, 1))


def command_suggestion(word: str) -> str:
    """Ask whether a session's name was meant as a command that it resembles. Empty if there is none."""
    return _suggestion(word, [*COMMANDS, "--help", "--version"], "hermes-tui ")


def _not_understood(name: str, session: str | None, surplus: Sequence[str], flags: Iterable[str]) -> str:
    """Name the arguments that a command does not take, and guess what was meant."""
    if name == BROWSE and session and (advice := command_suggestion(session)):
        surplus = [session, *surplus]
    elif surplus[0].startswith("-"):
        advice = _suggestion(surplus[0].partition("=")[0], flags)
    else:
        advice = _("Put a title of several words in quotes.") if session else ""
    problem = _("“{words}” is not understood.").format(words=one_line(" ".join(surplus)))
    return sentences(problem, advice).strip()


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    position = _command_position(arguments)
    if position is None and not {"-h", "--help"}.isdisjoint(arguments):
        build_parser(_OVERVIEW_ONLY)[0].parse_args(["--help"])
    name = BROWSE if position is None else arguments[position]
    command = build_parser(name)[1][name]
    actions = command._actions  # noqa: SLF001
    if position is not None:
        takes_words = any(action.dest == "words" for action in actions)
        arguments = [*arguments[:position], *_shielded(arguments[position + 1 :], takes_words=takes_words)]
    parsed, surplus = command.parse_known_intermixed_args(arguments)
    values: dict[str, Any] = {"profile": None, "db": None, "demo": False, "read_only": False, "debug": False}
    values |= {key: _unshielded(value) for key, value in vars(parsed).items()}
    if surplus:
        flags = [flag for action in actions for flag in action.option_strings]
        command.error(_not_understood(name, values.get("session"), _unshielded(surplus), flags))
    if sum(values[option] not in (None, False) for option in ("profile", "db", "demo")) > 1:
        command.error(_("Use only one of --profile, --db and --demo."))
    if values.get("all_profiles") and (values["profile"], values["db"]) != (None, None):
        command.error(_("--all-profiles covers every profile, so it cannot go with --profile or --db."))
    return Namespace(**values, command=name)
