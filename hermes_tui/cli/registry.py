"""The commands and their help. Only the one that is called is imported."""

import importlib
from argparse import ArgumentParser, Namespace
from typing import NamedTuple, Protocol

from hermes_tui.config.settings import Settings
from hermes_tui.text.i18n import N_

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
