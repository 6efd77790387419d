"""`search` prints the conversations that match a query, each with a snippet."""

from argparse import ArgumentParser, Namespace

from hermes_tui.api.public_json import search_json
from hermes_tui.api.results import ListRequest
from hermes_tui.api.search import hits_in, sync_and_search
from hermes_tui.cli.conversations import advise, print_with_snippets
from hermes_tui.cli.options import add_all_profiles, add_listing_options, opened_all
from hermes_tui.cli.output import print_json, progress_bar, tell
from hermes_tui.config.settings import Settings
from hermes_tui.query.language import parse_query
from hermes_tui.text.i18n import _


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument(
        "words", nargs="+", metavar="QUERY", help=_('words, "phrases", prefix*, a OR b, -word and filters')
    )
    command.add_argument(
        "--sort", choices=("best", "newest"), default="best", help=_("the order; %(default)s by default")
    )
    add_all_profiles(command)
    add_listing_options(command)


def run(options: Namespace, settings: Settings) -> None:
    query = parse_query(" ".join(options.words))
    request = ListRequest(query, newest_first=options.sort == "newest", limit=options.limit or None, with_trash=True)
    with opened_all(options) as archives:
        with progress_bar(_("Indexing")) as progress:
            results = sync_and_search(archives, request, progress)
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
