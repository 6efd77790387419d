"""`search`."""

import sys
from argparse import Namespace
from collections import defaultdict
from contextlib import ExitStack
from typing import NamedTuple

from hermes_tui.archive.archive import Archive
from hermes_tui.archive.searching import Searcher
from hermes_tui.cli.listing import LAYOUT, advise, header, row_of
from hermes_tui.cli.opening import opened, prepare_for, update_index
from hermes_tui.cli.output import MARK, print_json, print_table, styled, table_lines, tell, terminal_width
from hermes_tui.cli.shapes import Json, conversation_json
from hermes_tui.config.profiles import all_profiles
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.history.records import Conversation
from hermes_tui.index.query import Query, parse_query
from hermes_tui.index.ranking import Match
from hermes_tui.index.snippets import Snippet, fit_snippet
from hermes_tui.text.i18n import _


class _Result(NamedTuple):
    archive: Archive
    match: Match
    conversation: Conversation
    snippet: Snippet


def _order(options: Namespace, match: Match) -> tuple[object, ...]:
    return (match.last_active,) if options.sort == "newest" else (match.rank, match.last_active)


def _results(archive: Archive, query: Query, options: Namespace, *, may_heal: bool = True) -> tuple[list[_Result], int]:
    searcher = Searcher(archive)
    matches = sorted(searcher.find(query).matches, key=lambda match: _order(options, match), reverse=True)
    shown = {match.id: match for match in matches[: options.limit or None]}
    results, stale = [], []
    for conversation in archive.conversations(list(shown)):
        if snippet := searcher.snippet(query, shown[conversation.id], conversation):
            results.append(_Result(archive, shown[conversation.id], conversation, snippet))
        else:
            stale.append(conversation.id)
    if stale and may_heal:
        searcher.distrust(stale)
        update_index(archive)
        return _results(archive, query, options, may_heal=False)
    return results, len(matches) - len(stale)


def _as_json(results: list[_Result], query: Query) -> list[Json]:
    message_ids: dict[tuple[Archive, str], set[int]] = defaultdict(set)
    tags = {archive: archive.marks().tags for archive in {result.archive for result in results}}
    for archive in tags:
        for hit in Searcher(archive).hits(query, [each.match.id for each in results if each.archive is archive]):
            message_ids[archive, hit.conversation].add(hit.message_id)
    return [
        {
            **conversation_json(archive, conversation, list(tags[archive].get(conversation.id, ()))),
            "profile": archive.profile.name,
            "message_ids": sorted(message_ids[archive, conversation.id]),
            "snippet": snippet._asdict(),
        }
        for archive, _match, conversation, snippet in results
    ]


def _highlighted(snippet: Snippet) -> str:
    pieces, position = [], 0
    for start, end in snippet.highlights:
        start = max(start, position)
        pieces += [snippet.text[position:start], styled(snippet.text[start:end], MARK)]
        position = max(position, end)
    return "".join(pieces) + snippet.text[position:]


def _print(results: list[_Result], *, labelled: bool) -> None:
    titles = header() + [_("Profile")] * labelled
    rows = [row_of(each.archive, each.conversation) + [each.archive.profile.name] * labelled for each in results]
    if not sys.stdout.isatty():
        print_table(titles, [[*row, each.snippet.text] for row, each in zip(rows, results, strict=True)], LAYOUT)
    elif rows:
        heading, *lines = table_lines(titles, rows, LAYOUT)
        print(heading)
        for line, each in zip(lines, results, strict=True):
            print(f"{line}\n    {_highlighted(fit_snippet(each.snippet, terminal_width() - 4))}")


def run_search(options: Namespace, settings: Settings) -> None:
    query = parse_query(" ".join(options.words))
    with ExitStack() as stack:
        archives = [] if options.all_profiles else [stack.enter_context(opened(options))]
        for profile in (each for each in all_profiles() if each.exists) if options.all_profiles else ():
            try:
                archives.append(stack.enter_context(opened(options, profile)))
            except UserError as error:
                tell(str(error))
        results: list[_Result] = []
        total = 0
        for archive in archives:
            prepare_for(archive, query)
            found, count = _results(archive, query, options)
            results, total = results + found, total + count
        results = sorted(results, key=lambda each: _order(options, each.match), reverse=True)[: options.limit or None]
        if options.json:
            print_json(_as_json(results, query))
            return
        _print(results, labelled=options.all_profiles)
        if total > len(results):
            message = _("{shown} of {total} conversations; --limit 0 shows all.")
            tell(message.format(shown=len(results), total=f"{total:,}"))
        elif archives and not total:
            advise(archives[0], query)
