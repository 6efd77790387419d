"""`stats`."""

import csv
import sys
from argparse import ArgumentParser, Namespace
from typing import get_args

from hermes_tui.archive.archive import Archive
from hermes_tui.archive.public_json import (
    details_json,
    stats_json,
    usage_json,
)
from hermes_tui.archive.stats import Stats
from hermes_tui.cli.arguments import session_help
from hermes_tui.cli.opening import opened, prepare
from hermes_tui.cli.output import Layout, print_json, print_table, tell
from hermes_tui.config.settings import Settings
from hermes_tui.history.labels import USAGE_DROPPED_FIRST, cost_breakdown, usage_cells, usage_header
from hermes_tui.history.usage import Group, Grouping, Usage
from hermes_tui.query.language import parse_query
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

_GROUPINGS = [name for name in get_args(Grouping) if name != "part"]
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("session", nargs="?", metavar="SESSION", help=session_help())
    command.add_argument("--query", help=_("every conversation that this query matches"))
    command.add_argument("--by", choices=_GROUPINGS, help=_("one row for each; by model, or for a session by part"))
    command.add_argument("--estimate", action="store_true", help=_("estimate unpriced sessions from the price list"))
    form = command.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help=_("print JSON"))
    form.add_argument("--csv", action="store_true", help=_("print CSV"))


def _inert(text: str) -> str:
    """A spreadsheet would run it as a formula, also after splitting the cell at a semicolon."""
    pieces = one_line(text).split(";")
    return ";".join(f"'{piece}" if piece.lstrip(' "').startswith(_FORMULA_STARTS) else piece for piece in pieces)


def _print_csv(groups: list[Group], total: Group) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["key", *usage_json(total.usage), *details_json(total)])
    writer.writerows(
        [_inert(group.key), *usage_json(group.usage).values(), *details_json(group).values()] for group in groups
    )


def _exact_cells(usage: Usage) -> list[str]:
    """For a pipe, where `1.2M` is of no use."""
    return [*map(str, usage.counts), usage.cost_label]


def _print_table(archive: Archive, groups: list[Group], total: Group, grouping: Grouping) -> None:
    listed = archive.conversations([group.key for group in groups]) if grouping == "session" else []
    titles = {each.id: f"  {archive.heading(each)}" for each in listed}
    calls = [_("Tool calls")] * (grouping == "tool")
    figures = usage_cells if sys.stdout.isatty() else _exact_cells
    rows = [
        [one_line(group.key) + titles.get(group.key, ""), *[str(group.calls or "")] * len(calls), *figures(group.usage)]
        for group in (*groups, total)
    ]
    dropped_first = [1 + len(calls) + column for column in USAGE_DROPPED_FIRST]
    print_table(["", *calls, *usage_header()], rows, Layout(range(1, len(rows[0])), 0, dropped_first))
    if breakdown := cost_breakdown(total.usage, total.our_estimate):
        tell(breakdown)


def run(options: Namespace, settings: Settings) -> None:
    with opened(options) as archive:
        query = parse_query(options.query or "")
        prepare(archive, query)
        grouping: Grouping = options.by or ("session" if options.session else "model")
        conversation = None if options.session is None else archive.find(options.session)[0].conversation.id
        grouping = "part" if conversation and grouping == "session" else grouping
        prices = settings.prices if options.estimate else None
        total, groups = report = Stats(archive, query, conversation).report(grouping, estimate_with=prices)
        if options.json:
            print_json(stats_json(report))
        elif options.csv:
            _print_csv(groups, total)
        else:
            _print_table(archive, groups, total, grouping)
