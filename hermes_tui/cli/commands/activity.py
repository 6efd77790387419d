"""`activity` lists the agent's tool calls: the files, commands and pages, each with its outcome."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

from hermes_tui.api.activity import ActivityItem, ActivityRequest, activity_completely
from hermes_tui.api.public_json import activity_json
from hermes_tui.cli.options import (
    add_all_profiles,
    add_flag,
    add_listing_options,
    add_subject,
    opened_all,
    subject_of,
)
from hermes_tui.cli.output import Layout, print_json, print_table, progress_bar, tell
from hermes_tui.config.settings import Settings
from hermes_tui.model.activity import KINDS, outcome_label
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

_LONGEST_TARGET = 2000


def add_arguments(command: ArgumentParser) -> None:
    add_subject(command, _("list only the calls that fit the query's dates, touched: and ran: (the default)"))
    add_flag(command, "--failed", _("list only the calls that failed"))
    command.add_argument(
        "--kind", action="append", choices=KINDS, help=_("list only calls of this kind; may be repeated")
    )
    add_all_profiles(command)
    add_listing_options(command)


def _print_table(items: Iterable[ActivityItem], *, with_profile: bool) -> None:
    rows = [
        [
            local_time(item.found.place.time),
            one_line(item.found.place.conversation),
            str(item.found.place.message_id),
            one_line(item.entry.tool),
            outcome_label(item.entry),
            one_line(item.entry.target, _LONGEST_TARGET),
            *[item.found.archive.profile.name] * with_profile,
        ]
        for item in items
    ]
    header = [_("Time"), _("Id"), _("Message"), _("Tool"), _("Outcome"), _("Target"), *[_("Profile")] * with_profile]
    print_table(header, rows, Layout(numeric=(2,), flexible=5, dropped_first=(2, 3)))
    if not rows:
        tell(_("Nothing matches."))


def run(options: Namespace, settings: Settings) -> None:
    kinds, limit = tuple(options.kind or ()), options.limit or None
    with opened_all(options) as archives:
        subject = subject_of(archives, options)
        request = ActivityRequest(
            subject.query, subject.conversation, not options.whole, options.failed, kinds, limit=limit
        )
        with progress_bar(_("Indexing")) as progress:
            items = activity_completely(subject.archives, request, progress)
        if options.json:
            print_json(list(map(activity_json, items)))
        else:
            _print_table(items, with_profile=options.all_profiles)
