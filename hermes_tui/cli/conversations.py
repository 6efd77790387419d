"""Conversations as a table, for `list` and `search`."""

from hermes_tui.archive.archive import Archive
from hermes_tui.archive.results import ResultRow
from hermes_tui.cli.output import Layout, tell
from hermes_tui.query.language import Query
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

LAYOUT = Layout(numeric=(3, 4), flexible=5, dropped_first=(3, 2, 4))


def header() -> list[str]:
    return [_("Id"), _("Last active"), _("Source"), _("Messages"), _("Cost"), _("Title")]


def cells_of(row: ResultRow) -> list[str]:
    c = row.conversation
    when, source = local_time(c.last_active), one_line(c.surface, 20)
    return [one_line(c.id), when, source, str(c.size), c.usage_total.cost_label, row.heading]


def advise(archive: Archive, query: Query) -> None:
    from hermes_tui.archive.advice import advice_for  # It brings in search, an eighth of a plain list's time.

    tell(_("Nothing matches."))
    for advice in advice_for(archive, query):
        tell(advice.text)
