"""`search`."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

from hermes_tui.archive.public_json import (
    search_json,
)
from hermes_tui.archive.results import ListRequest
from hermes_tui.archive.search import hits_in, search_completely
from hermes_tui.cli.arguments import add_listing_options
from hermes_tui.cli.conversations import advise, print_with_snippets
from hermes_tui.cli.opening import opened
from hermes_tui.cli.output import print_json, progress_bar, tell
from hermes_tui.config.profiles import all_profiles
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.query.language import parse_query
from hermes_tui.text.i18n import _


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument(
        "words", nargs="+", metavar="QUERY", help=_('words, "phrases", prefix*, a OR b, -word and filters')
    )
    command.add_argument(
        "--sort", choices=("best", "newest"), default="best", help=_("the order; %(default)s by default")
    )
    command.add_argument("--all-profiles", action="store_true", help=_("search every profile"))
    add_listing_options(command)


def run(options: Namespace, settings: Settings) -> None:
    query = parse_query(" ".join(options.words))
    request = ListRequest(query, newest_first=options.sort == "newest", limit=options.limit or None)
    with ExitStack() as stack:
        archives = [] if options.all_profiles else [stack.enter_context(opened(options))]
        for profile in (each for each in all_profiles() if each.has_history) if options.all_profiles else ():
            try:
                archives.append(stack.enter_context(opened(options, profile)))
            except UserError as error:
                tell(str(error))
        with progress_bar(_("Indexing")) as progress:
            results = search_completely(archives, request, progress)
        rows = results.load()
        if options.json:
            print_json(search_json(rows, hits_in(results.keys, query)))
            return
        print_with_snippets(rows, labelled=options.all_profiles)
        if results.found > len(rows):
            message = _("{shown} of {total} conversations; --limit 0 shows all.")
            tell(message.format(shown=len(rows), total=f"{results.found:,}"))
        elif archives and not rows:
            advise(archives[0], query)
