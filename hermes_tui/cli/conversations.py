"""Printing conversations as a table, for `list`, `search` and `recall`."""

import sys
from typing import TYPE_CHECKING

from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ResultRow
from hermes_tui.cli.output import MARK, Layout, print_table, styled, table_lines, tell, terminal_width
from hermes_tui.model.labels import whereabouts
from hermes_tui.query.language import Query
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

if TYPE_CHECKING:
    from hermes_tui.query.snippets import Snippet

_LAYOUT = Layout(numeric=(3, 4), flexible=5, dropped_first=(3, 2, 4))


def _header(*, labelled: bool) -> list[str]:
    return [_("Id"), _("Last active"), _("Source"), _("Messages"), _("Cost"), _("Title"), *[_("Profile")] * labelled]


def _cells(row: ResultRow, *, labelled: bool) -> list[str]:
    c = row.conversation
    when, source = local_time(c.last_active), one_line(c.surface, 20)
    title = f"[{whereabouts(c)}] {row.heading}" if c.kept else row.heading
    profile = [row.archive.profile.name] * labelled
    return [one_line(c.id), when, source, str(c.size), c.usage_total.cost_label, title, *profile]


def print_conversations(rows: list[ResultRow], *, labelled: bool) -> None:
    """Print a row for each conversation; with `labelled`, also its profile."""
    print_table(_header(labelled=labelled), [_cells(row, labelled=labelled) for row in rows], _LAYOUT)


def _highlighted(snippet: "Snippet") -> str:
    pieces, position = [], 0
    for start, end in snippet.highlights:
        start = max(start, position)
        pieces += [snippet.text[position:start], styled(snippet.text[start:end], MARK)]
        position = max(position, end)
    return "".join(pieces) + snippet.text[position:]


def print_with_snippets(rows: list[ResultRow], *, labelled: bool = False) -> None:
    """Print each row with the text that matched: under it on a terminal, and as a last column in a pipe."""
    titles, table = _header(labelled=labelled), [_cells(row, labelled=labelled) for row in rows]
    snippets = [row.snippet for row in rows if row.snippet]
    if not sys.stdout.isatty():
        print_table(titles, [[*cells, snippet.text] for cells, snippet in zip(table, snippets, strict=True)], _LAYOUT)
    elif rows:
        from hermes_tui.query.snippets import fit_snippet  # A plain list saves 5 ms without it.

        heading, *lines = table_lines(titles, table, _LAYOUT)
        print(heading)
        for line, snippet in zip(lines, snippets, strict=True):
            print(f"{line}\n    {_highlighted(fit_snippet(snippet, terminal_width() - 4))}")


def advise(archive: Archive, query: Query) -> None:
    """Say that nothing matches, and what to try instead."""
    from hermes_tui.api.advice import advice_for  # It brings in search, an eighth of a plain list's time.

    tell(_("Nothing matches."))
    for advice in advice_for(archive, query):
        tell(advice.text)
    if query.required:
        tell(_("“hermes-tui recall” finds the closest conversations from a description."))
