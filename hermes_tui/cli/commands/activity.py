"""`activity`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

from hermes_tui.api.activity import ActivityItem, ActivityRequest, activity_completely, narrowing_filters
from hermes_tui.api.public_json import activity_json
from hermes_tui.cli.arguments import add_all_profiles, add_listing_options, session_help
from hermes_tui.cli.opening import holder_of, opened_all
from hermes_tui.cli.output import Layout, print_json, print_table, progress_bar, tell
from hermes_tui.config.settings import Settings
from hermes_tui.history.activity import KINDS, outcome_label
from hermes_tui.query.language import parse_query
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

_LONGEST_TARGET = 2000


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("session", nargs="?", metavar="SESSION", help=session_help())
    command.add_argument("--query", help=_("every conversation that this query matches"))
    command.add_argument(
        "--only", action="store_true", help=_("only the calls that the query's touched:, ran: and dates name")
    )
    command.add_argument("--failed", action="store_true", help=_("only the calls that failed"))
    command.add_argument("--kind", action="append", choices=KINDS, help=_("only this kind; may be repeated"))
    add_all_profiles(command)
    add_listing_options(command, about=_("the most entries; 0 for all"))


def _print_table(items: Iterable[ActivityItem], *, labelled: bool) -> int:
    rows = [
        [
            local_time(item.found.place.time),
            one_line(item.found.place.conversation),
            str(item.found.place.message_id),
            one_line(item.entry.tool),
            outcome_label(item.entry),
            one_line(item.entry.target, _LONGEST_TARGET),
            *[item.found.archive.profile.name] * labelled,
        ]
        for item in items
    ]
    header = [_("Time"), _("Id"), _("Message"), _("Tool"), _("Outcome"), _("Target"), *[_("Profile")] * labelled]
    print_table(header, rows, Layout(numeric=(2,), flexible=5, dropped_first=(2, 3)))
    return len(rows)


def run(options: Namespace, settings: Settings) -> None:
    query = parse_query(options.query or "")
    kinds, limit = tuple(options.kind or ()), options.limit or None
    request = ActivityRequest(query, None, options.only, options.failed, kinds, limit=limit)
    with opened_all(options) as archives:
        if options.session is not None:
            archive, family, _named = holder_of(archives, options.session)
            archives, request = [archive], request._replace(conversation=family.conversation.id)
        with progress_bar(_("Indexing")) as progress:
            items = activity_completely(archives, request, progress)
        if options.json:
            print_json(list(map(activity_json, items)))
        elif not _print_table(items, labelled=options.all_profiles):
            tell(_("Nothing matches."))
        elif narrowing_filters(query) and not options.only:
            tell(_("These are all the calls of the conversations that match; --only shows just the matching calls."))
