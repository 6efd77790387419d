"""`search`."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack

from hermes_tui.archive.public_json import (
    search_json,
)
from hermes_tui.archive.results import ListRequest, ResultRow
from hermes_tui.archive.search import hits_in, search_completely
from hermes_tui.cli.arguments import add_listing_options
from hermes_tui.cli.conversations import LAYOUT, advise, cells_of, header
from hermes_tui.cli.opening import opened
from hermes_tui.cli.output import MARK, print_json, print_table, progress_bar, styled, table_lines, tell, terminal_width
from hermes_tui.config.profiles import all_profiles
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.query.language import parse_query
from hermes_tui.query.snippets import Snippet, fit_snippet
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


def _highlighted(snippet: Snippet) -> str:
    pieces, position = [], 0
    for start, end in snippet.highlights:
        start = max(start, position)
        pieces += [snippet.text[position:start], styled(snippet.text[start:end], MARK)]
        position = max(position, end)
    return "".join(pieces) + snippet.text[position:]


def _print(rows: list[ResultRow], *, labelled: bool) -> None:
    titles = header() + [_("Profile")] * labelled
    table = [cells_of(row) + [row.archive.profile.name] * labelled for row in rows]
    snippets = [row.snippet for row in rows if row.snippet]
    if not sys.stdout.isatty():
        print_table(titles, [[*cells, snippet.text] for cells, snippet in zip(table, snippets, strict=True)], LAYOUT)
    elif rows:
        heading, *lines = table_lines(titles, table, LAYOUT)
        print(heading)
        for line, snippet in zip(lines, snippets, strict=True):
            print(f"{line}\n    {_highlighted(fit_snippet(snippet, terminal_width() - 4))}")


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
        _print(rows, labelled=options.all_profiles)
        if results.found > len(rows):
            message = _("{shown} of {total} conversations; --limit 0 shows all.")
            tell(message.format(shown=len(rows), total=f"{results.found:,}"))
        elif archives and not rows:
            advise(archives[0], query)
