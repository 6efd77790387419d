"""The command line's grammar."""

import argparse
import re
from collections.abc import Sequence

from hermes_tui import __version__
from hermes_tui.text.i18n import N_, _

COMMANDS = ("list", "search", "show", "edit", "export", "stats", "send", "index", "profiles", "doctor", "completion")
GROUPINGS = ("day", "week", "month", "model", "source", "tool", "session", "job")
ORDERS = ("activity", "start", "cost", "tokens", "size")
_BROWSE = "browse"
_EXAMPLES = {
    _BROWSE: ("--demo", '-p work "Ledger migration"'),
    "list": ("list 'cost:>1' --json", "list source:telegram after:2w --sort cost"),
    "search": ("search '发票 after:2w -source:cron'", "search '\"connection reset\" tool:terminal' --all-profiles"),
    "show": ("show 20260814_0417", 'show "Ledger migration" --json'),
    "edit": ('edit "Ledger migration" --pin --tag finance', "edit 20260814_0417 20260815_0902 --archive"),
    "export": ("export --query source:telegram -o ~/notes/hermes", "export 20260814_0417 --format html --redact"),
    "stats": ("stats --by month --csv", 'stats "Ledger migration"'),
    "send": ('send 20260814_0417 "And the next step?"', "send --new - < question.txt"),
    "completion": ("completion bash > ~/.local/share/bash-completion/completions/hermes-tui",),
}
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


def _translate_argparse() -> None:
    """It goes through gettext, but Python ships no catalogues for it."""
    argparse._ = lambda text: _(text) if text in _ARGPARSE_TEXTS else text  # type: ignore[attr-defined]


def _examples(lines: Sequence[str]) -> str | None:
    return "\n  hermes-tui ".join([_("examples:"), *lines]) if lines else None


def _session_help() -> str:
    return _("an id, the start of an id, or a title")


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 15:
        raise argparse.ArgumentTypeError(_("a number, zero or more"))
    return int(text)


def _message_range(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d{1,18})?[-:](\d{1,18})?", text)):
        raise argparse.ArgumentTypeError("FIRST-LAST")
    first, last = int(found[1] or 0), int(found[2] or 10**18)
    if first > last:
        raise argparse.ArgumentTypeError(_("the first id is above the last"))
    return first, last


def _chat(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+:.+", text):
        raise argparse.ArgumentTypeError("SOURCE:ID")
    return text


def _shared_options() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    shared.add_argument("-p", "--profile", metavar="NAME", help=_("the profile to open"))
    shared.add_argument("--db", metavar="FILE", help=_("open this state.db"))
    shared.add_argument("--demo", action="store_true", help=_("open a generated sample profile"))
    shared.add_argument("--read-only", action="store_true", help=_("write to no state.db"))
    return shared


def _listing_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--limit", type=_count, default=50, metavar="N", help=_("the most conversations; 0 for all"))
    command.add_argument("--json", action="store_true", help=_("print JSON"))


def _list(command: argparse.ArgumentParser) -> None:
    command.add_argument("words", nargs="*", metavar="FILTERS", help="source: model: after: before: cost: tag: is: …")
    command.add_argument("--all", action="store_true", help=_("also archived, hidden and automated conversations"))
    command.add_argument("--sort", choices=ORDERS, default="activity", help=_("the order; %(default)s by default"))
    _listing_options(command)


def _search(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "words", nargs="+", metavar="QUERY", help=_('words, "phrases", prefix*, a OR b, -word and filters')
    )
    command.add_argument(
        "--sort", choices=("best", "newest"), default="best", help=_("the order; %(default)s by default")
    )
    command.add_argument("--all-profiles", action="store_true", help=_("search every profile"))
    _listing_options(command)


def _show(command: argparse.ArgumentParser) -> None:
    command.add_argument("session", metavar="SESSION", help=_session_help())
    command.add_argument("--json", action="store_true", help=_("print JSON"))


def _edit(command: argparse.ArgumentParser) -> None:
    command.add_argument("sessions", nargs="+", metavar="SESSION", help=_session_help())
    command.add_argument("--title", metavar="TEXT", help=_("the new title; an empty one removes it"))
    for name, on, off in (
        ("pin", _("pin it, which also keeps Hermes from pruning it"), _("remove the pin")),
        ("archive", _("take it out of the list"), _("put it back in the list")),
    ):
        either = command.add_mutually_exclusive_group()
        either.add_argument(f"--{name}", action="store_const", const=True, help=on)
        either.add_argument(f"--un{name}", action="store_const", const=False, dest=name, help=off)
    command.add_argument("--tag", action="append", default=[], help=_("add a tag; may be repeated"))
    command.add_argument("--untag", action="append", default=[], metavar="TAG", help=_("remove a tag"))


def _export(command: argparse.ArgumentParser) -> None:
    command.add_argument("sessions", nargs="*", metavar="SESSION", help=_session_help())
    command.add_argument("--query", help=_("every conversation that this query matches"))
    command.add_argument("--format", choices=("md", "html", "jsonl"), default="md", help=_("%(default)s by default"))
    command.add_argument("-o", "--output", metavar="DIR|-", help=_("the folder, or - for standard output"))
    command.add_argument("--range", type=_message_range, metavar="FIRST-LAST", help=_("only these message ids"))
    for flag, about in (
        ("--part", _("only the named session, not its whole conversation")),
        ("--redact", _("mask keys, tokens and passwords")),
        ("--force", _("replace existing files")),
        ("--no-tools", _("leave out tool calls")),
        ("--no-reasoning", _("leave out reasoning")),
        ("--no-subagents", _("leave out sub-agents")),
        ("--system-prompt", _("include the system prompt")),
    ):
        command.add_argument(flag, action="store_true", help=about)


def _stats(command: argparse.ArgumentParser) -> None:
    command.add_argument("session", nargs="?", metavar="SESSION", help=_session_help())
    command.add_argument("--query", help=_("every conversation that this query matches"))
    command.add_argument("--by", choices=GROUPINGS, help=_("one row for each; by model, or for a session by part"))
    command.add_argument("--estimate", action="store_true", help=_("estimate unpriced sessions from the price list"))
    form = command.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help=_("print JSON"))
    form.add_argument("--csv", action="store_true", help=_("print CSV"))


def _send(command: argparse.ArgumentParser) -> None:
    command.add_argument("words", nargs="*", metavar="[SESSION] TEXT|-", help=_("- reads the text from standard input"))
    where = command.add_mutually_exclusive_group()
    where.add_argument("--new", action="store_true", help=_("start a conversation"))
    where.add_argument("--chat", type=_chat, metavar="SOURCE:ID", help=_("one continuing conversation for this chat"))
    command.add_argument("--engine", choices=("auto", "builtin", "hermes"), help=_("auto prefers an installed Hermes"))
    command.add_argument("--model", metavar="NAME", help=_("that model, at the profile's provider"))
    command.add_argument(
        "--context", choices=("compress", "window", "full"), help=_("what to do near the model's limit")
    )
    command.add_argument("--input-id", metavar="ID", help=_("repeating an id stores nothing new"))
    for flag, about in (
        ("--fork", _("continue in a copy")),
        ("--reset", _("end the chat's conversation and start the next")),
        ("--compress", _("compress the conversation; takes no text")),
        ("--dry-run", _("print the request; send and store nothing")),
        ("--yes", _("answer the questions that come before sending")),
    ):
        command.add_argument(flag, action="store_true", help=about)


def _index(command: argparse.ArgumentParser) -> None:
    action = command.add_mutually_exclusive_group()
    action.add_argument("--rebuild", action="store_true", help=_("build it anew"))
    action.add_argument("--clear", action="store_true", help=_("delete it"))


def _profiles(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help=_("print JSON"))


def _completion(command: argparse.ArgumentParser) -> None:
    command.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh"))


def build_parser(only: str | None = None) -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The main parser and the commands' parsers. Building `only` one saves start-up time."""
    _translate_argparse()
    shared = _shared_options()
    parser = argparse.ArgumentParser(
        prog="hermes-tui",
        usage="hermes-tui [options] [SESSION]\n       hermes-tui [options] COMMAND ...",
        description=_("Browse, search, export and continue Hermes Agent's conversations."),
        epilog=_examples([*_EXAMPLES[_BROWSE], *(_EXAMPLES[name][0] for name in _OVERVIEW)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=[shared],
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"hermes-tui {__version__}", help=_("print the version"))
    if only == _BROWSE:
        parser.add_argument("session", nargs="?", metavar="SESSION")
        return parser, {_BROWSE: parser}
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", prog="hermes-tui")
    commands = {}
    for name, about, add_options in (
        ("list", _("list conversations by last activity"), _list),
        ("search", _("search all conversations"), _search),
        ("show", _("print one conversation"), _show),
        ("edit", _("rename, pin, archive or tag conversations"), _edit),
        ("export", _("write Markdown, HTML or JSONL"), _export),
        ("stats", _("print tokens and cost"), _stats),
        ("send", _("continue a conversation and print the reply"), _send),
        ("index", _("bring the search index up to date"), _index),
        ("profiles", _("list the profiles"), _profiles),
        ("doctor", _("check the set-up"), None),
        ("completion", _("print a shell completion script"), _completion),
    ):
        if only in (None, name):
            commands[name] = subparsers.add_parser(
                name,
                help=about,
                description=about,
                epilog=_examples(_EXAMPLES.get(name, ())),
                formatter_class=argparse.RawDescriptionHelpFormatter,
                parents=[shared],
                allow_abbrev=False,
            )
            if add_options:
                add_options(commands[name])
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
            command in ("list", "search", "send") and argument not in ("-p", "-h") and re.match(r"-[^-]", argument)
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
        build_parser()[0].parse_args(["--help"])
    name = _BROWSE if position is None else arguments[position]
    command = build_parser(name)[1][name]
    rest = list(arguments) if position is None else [*arguments[:position], *_shielded(arguments[position + 1 :], name)]
    parsed = command.parse_intermixed_args(rest)
    values = {"profile": None, "db": None, "demo": False, "read_only": False, **vars(parsed), "command": name}
    if sum(values[option] not in (None, False) for option in ("profile", "db", "demo")) > 1:
        command.error(_("Use only one of --profile, --db and --demo."))
    return argparse.Namespace(**{key: _unshielded(value) for key, value in values.items()})
