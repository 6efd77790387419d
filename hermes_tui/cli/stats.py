"""`stats`."""

import csv
import sys
from argparse import Namespace

from hermes_tui.archive.archive import Archive
from hermes_tui.archive.stats import Group, Grouping, report
from hermes_tui.cli.listing import condition_of
from hermes_tui.cli.opening import opened
from hermes_tui.cli.output import Layout, print_json, print_table, tell
from hermes_tui.cli.shapes import Json, usage_json
from hermes_tui.config.settings import Settings
from hermes_tui.history.labels import USAGE_DROPPED_FIRST, cost_breakdown, usage_cells, usage_header
from hermes_tui.history.usage import Usage
from hermes_tui.index.catalogue import among
from hermes_tui.index.query import parse_query
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def _details(group: Group) -> Json:
    usage = group.usage
    return {
        "conversations": group.conversations,
        "actual_cost_usd": round(usage.actual, 12),
        "estimated_cost_usd": round(usage.estimated, 12),
        "included_sessions": usage.included,
        "cache_hit_rate": usage.cache_hit_rate,
        "calls": group.calls,
        "our_estimate_usd": group.our_estimate,
    }


def _inert(text: str) -> str:
    """A spreadsheet would run it as a formula, also after splitting the cell at a semicolon."""
    pieces = one_line(text).split(";")
    return ";".join(f"'{piece}" if piece.lstrip(' "').startswith(_FORMULA_STARTS) else piece for piece in pieces)


def _print_csv(groups: list[Group], total: Group) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["key", *usage_json(total.usage), *_details(total)])
    writer.writerows(
        [_inert(group.key), *usage_json(group.usage).values(), *_details(group).values()] for group in groups
    )


def _exact_cells(usage: Usage) -> list[str]:
    """For a pipe, where `1.2M` is of no use."""
    return [*map(str, usage[:6]), usage.cost_label]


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


def run_stats(options: Namespace, settings: Settings) -> None:
    with opened(options) as archive:
        where = condition_of(archive, parse_query(options.query or ""))
        grouping: Grouping = options.by or ("session" if options.session else "model")
        if options.session is not None:
            where &= among([archive.find(options.session)[0].conversation.id])
            grouping = "part" if grouping == "session" else grouping
        total, groups = report(archive, where, grouping, estimate_with=settings.prices if options.estimate else None)
        if options.json:
            listed = [{"key": group.key, "usage": usage_json(group.usage), **_details(group)} for group in groups]
            print_json({"totals": usage_json(total.usage), "groups": listed, **_details(total)})
        elif options.csv:
            _print_csv(groups, total)
        else:
            _print_table(archive, groups, total, grouping)
