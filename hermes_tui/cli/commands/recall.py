"""`recall` finds the conversations that are closest to a description, or to another conversation."""

import sys
from argparse import ArgumentParser, Namespace

from hermes_tui.api.across import admitted, holder_of
from hermes_tui.api.public_json import search_json
from hermes_tui.api.recall import CLOSEST, RecallRequest, recall_completely, related
from hermes_tui.api.results import ConversationKey
from hermes_tui.cli.conversations import print_with_snippets
from hermes_tui.cli.options import (
    add_all_profiles,
    add_listing_options,
    opened_all,
)
from hermes_tui.cli.output import print_json, progress_bar, tell
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError
from hermes_tui.query.description import AGENT_NAMES, parse_description
from hermes_tui.text.i18n import _


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("words", nargs="*", metavar="TEXT", help=_("what you remember, and any filters"))
    command.add_argument(
        "--related", metavar="SESSION", help=_("find the conversations on the same subject as this one")
    )
    add_all_profiles(command)
    add_listing_options(command, CLOSEST)


def run(options: Namespace, settings: Settings) -> None:
    if bool(options.words) == (options.related is not None):
        raise UsageError(_("Give either a description or --related."))
    description, limit = parse_description(" ".join(options.words)), options.limit or None
    with opened_all(options) as archives:
        with progress_bar(_("Indexing")) as progress:
            if options.related is None:
                request = RecallRequest(description, limit, embeddings=settings.recall.embeddings)
                results = recall_completely(admitted(archives, description.filters), request, progress)
            else:
                holder, family, _named = holder_of(archives, options.related)
                for archive in archives:
                    archive.update_index(progress)
                results = related(ConversationKey(holder, family.conversation.id), limit, archives=archives)
        rows = results.load()
        for notice in results.notices:
            tell(notice)
        if not options.all_profiles and description.places.intersection(AGENT_NAMES) - {archives[0].profile.agent}:
            tell(_("Only this profile was searched. --all-profiles covers every agent."))
        weak = [results.is_weak(row.key) for row in rows]
        if options.json:
            found = search_json(rows, results.hits())
            print_json([each | {"weak": is_weak} for each, is_weak in zip(found, weak, strict=True)])
        elif rows:
            if all(weak):
                tell(_("Nothing fits well. These are only the closest."))
            if sys.stdout.isatty():  # A script gets the title as it is.
                rows = [results.marked(row) for row in rows]
            print_with_snippets(rows, labelled=options.all_profiles)
        else:
            tell(_("Nothing comes close."))
        if results.wants_meaning and sys.stderr.isatty():
            tell(_("To find by meaning too, install the “embeddings” extra and run “hermes-tui index”."))
