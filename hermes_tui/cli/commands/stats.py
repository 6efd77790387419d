"""`stats` prints tokens and cost as a table, as JSON or as CSV."""

import csv
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args

from hermes_tui.api.archive import PREVIEW_LENGTH, Archive
from hermes_tui.api.public_json import details_json, stats_json, turn_json, usage_json
from hermes_tui.api.stats import JointStats, Stats
from hermes_tui.cli.options import (
    Subject,
    add_all_profiles,
    add_flag,
    add_json,
    add_subject,
    opened_all,
    prepare,
    subject_of,
)
from hermes_tui.cli.output import Layout, print_json, print_table, tell
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError
from hermes_tui.model.labels import USAGE_DROPPED_FIRST, cost_breakdown, shared_out_note, turn_remarks, usage_header
from hermes_tui.model.usage import Group, Grouping, Report
from hermes_tui.text.figures import compact, local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

if TYPE_CHECKING:
    from hermes_tui.model.calls import TurnCost

_GROUPINGS = [name for name in get_args(Grouping) if name not in ("part", "chat")]
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def add_arguments(command: ArgumentParser) -> None:
    add_subject(command, _("count only what fits the query's dates, touched: and ran: (the default)"))
    about = _("print a row for each of: %(choices)s (default: model, or the parts of a SESSION)")
    command.add_argument("--by", choices=_GROUPINGS, metavar="GROUP", help=about)
    timing = command.add_mutually_exclusive_group()
    add_flag(timing, "--by-call", _("count each model call on its own day (the default), and group by day"))
    add_flag(timing, "--by-start", _("count a whole session on the day that it started"))
    add_all_profiles(command)
    add_flag(command, "--estimate", _("estimate from a price list where no cost is stored"))
    form = command.add_mutually_exclusive_group()
    add_json(form)
    add_flag(form, "--csv", _("print CSV"))


def _as_plain_text(text: str) -> str:
    """Quote text that a spreadsheet would run as a formula, also after splitting the cell at a semicolon."""
    pieces = one_line(text).split(";")
    return ";".join(f"'{piece}" if piece.lstrip(' "').startswith(_FORMULA_STARTS) else piece for piece in pieces)


def _print_csv(report: Report, turns: "Sequence[TurnCost]") -> None:
    rows = [{"key": group.key, **usage_json(group.usage), **details_json(group)} for group in report.groups]
    for row, turn in zip(rows, turns, strict=False):
        row |= {name: value for name, value in turn_json(turn).items() if not isinstance(value, list)}
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(rows[0] if rows else ["key", *usage_json(report.total.usage), *details_json(report.total)])
    writer.writerows([_as_plain_text(cell) if isinstance(cell, str) else cell for cell in row.values()] for row in rows)


def _figures(group: Group) -> list[str]:
    """Give the token counts and the cost: rounded for a terminal, and exact for a pipe."""
    return [*map(compact if sys.stdout.isatty() else str, group.usage.counts), group.cost_label]


def _names(archives: Sequence[Archive], groups: Sequence[Group], grouping: Grouping) -> list[str]:
    """Name each group whose key is only an id: a conversation by its title, and a cron job by its name."""
    if grouping != "session":
        return [one_line(group.name, PREVIEW_LENGTH) if group.name != group.key else "" for group in groups]
    titles = {}
    for archive in archives:
        profile = archive.profile.name if groups and groups[0].profile else ""
        for each in archive.conversations([group.key for group in groups if group.profile == profile]):
            titles[profile, each.id] = f"{profile}  {archive.heading(each)}".strip()
    return [titles.get((group.profile, group.key), "") for group in groups]


def _print_table(archives: Sequence[Archive], report: Report, grouping: Grouping) -> None:
    names = [*_names(archives, report.groups, grouping), ""]
    has_name_column = any(names) and sys.stdout.isatty()  # In a pipe, every grouping has the same columns.
    header, rows = [""] * (1 + has_name_column) + [_("Tool calls")] * (grouping == "tool"), []
    for group, name in zip((*report.groups, report.total), names, strict=True):
        label = [one_line(group.key), name] if has_name_column else [f"{one_line(group.key)}  {name}".rstrip()]
        rows.append([*label, *[str(group.calls or "")] * (grouping == "tool"), *_figures(group)])
    dropped_first = [len(header) + column for column in USAGE_DROPPED_FIRST]
    layout = Layout(range(1 + has_name_column, len(rows[0])), int(has_name_column), dropped_first)
    print_table([*header, *usage_header()], rows, layout)


def _print_turns(turns: "Sequence[TurnCost]", total: Group) -> None:
    size = compact if sys.stdout.isatty() else str
    rows = [
        [turn.group.key, local_time(turn.at), turn.words, size(turn.context), *_figures(turn.group), turn_remarks(turn)]
        for turn in turns
    ]
    rows.append([total.key, "", "", "", *_figures(total), ""])
    header = ["", _("Started"), _("Prompt"), _("Context"), *usage_header(), ""]
    print_table(header, rows, Layout(range(3, 11), 2, [*(4 + column for column in USAGE_DROPPED_FIRST), 1]))


def _grouping(options: Namespace, subject: Subject) -> Grouping:
    grouping: Grouping = options.by or ("day" if options.by_call else "session" if subject.family else "model")
    if grouping == "turn" and not subject.family:
        raise UsageError(_("--by turn needs a SESSION."))
    return "part" if subject.family and grouping == "session" else grouping


def run(options: Namespace, settings: Settings) -> None:
    prices = settings.prices if options.estimate else None
    with opened_all(options) as opened:
        archives, query, family = subject = subject_of(opened, options)
        grouping, stats = _grouping(options, subject), []
        for archive in archives:
            prepare(archive, query)
            stats.append(Stats(archive, query, subject.conversation, by_start=options.by_start, whole=options.whole))
        turns: Sequence[TurnCost] = ()
        if family and grouping == "turn":
            report, turns = stats[0].by_turn(family, estimate_with=prices)
        else:
            joint = JointStats(stats, labelled=options.all_profiles and not family)
            report = joint.report(grouping, estimate_with=prices)
        if options.json:
            print_json(stats_json(report, turns))
        elif options.csv:
            _print_csv(report, turns)
        else:
            _print_turns(turns, report.total) if turns else _print_table(archives, report, grouping)
            if breakdown := cost_breakdown(report.total.usage, report.total.our_estimate):
                tell(breakdown)
            if any(group.apportioned for group in report.groups):
                tell(shared_out_note())
