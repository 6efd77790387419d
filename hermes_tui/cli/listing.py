"""`list`."""

from argparse import Namespace

from hermes_tui.archive.archive import Archive
from hermes_tui.archive.selection import filter_condition, put_away
from hermes_tui.cli.opening import opened, prepare_for
from hermes_tui.cli.output import Layout, print_json, print_table, tell
from hermes_tui.cli.shapes import conversation_json
from hermes_tui.config.settings import Settings
from hermes_tui.history.records import Conversation
from hermes_tui.index.catalogue import NOTHING, Condition
from hermes_tui.index.query import Query, parse_query
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line

LAYOUT = Layout(numeric=(3, 4), flexible=5, dropped_first=(3, 2, 4))


def header() -> list[str]:
    return [_("Id"), _("Last active"), _("Source"), _("Messages"), _("Cost"), _("Title")]


def row_of(archive: Archive, conversation: Conversation) -> list[str]:
    c = conversation
    return [
        one_line(c.id),
        local_time(c.last_active),
        one_line(c.surface, 20),
        str(c.size),
        c.usage_total.cost_label,
        archive.heading(c),
    ]


def condition_of(archive: Archive, query: Query) -> Condition:
    prepare_for(archive, query)
    if not query.has_text:
        return archive.cached(lambda: filter_condition(archive, query))
    from hermes_tui.archive.searching import Searcher  # 10 ms that a plain list does without

    return Searcher(archive).condition(query)


def advise(archive: Archive, query: Query) -> None:
    from hermes_tui.archive.searching import Searcher

    tell(_("Nothing matches."))
    for advice in Searcher(archive).advice(query):
        tell(advice.text)


def _left_out(count: int) -> str:
    return ngettext(
        "{n} archived, hidden or automated conversation was left out; --all shows it.",
        "{n} archived, hidden or automated conversations were left out; --all shows them.",
        count,
    )


def run_list(options: Namespace, settings: Settings) -> None:
    query = parse_query(" ".join(options.words))
    with opened(options) as archive:
        where = condition_of(archive, query)
        hidden = NOTHING if options.all else put_away(archive, query)
        ids = archive.cached(lambda: archive.catalogue.ids(where & ~hidden, options.sort, options.limit))
        conversations, tags = archive.conversations(ids), archive.marks().tags
        if options.json:
            print_json([conversation_json(archive, each, list(tags.get(each.id, ()))) for each in conversations])
        else:
            print_table(header(), [row_of(archive, each) for each in conversations], LAYOUT)
        if left_out := archive.cached(lambda: archive.catalogue.count(where & hidden)):
            tell(_left_out(left_out))
        elif not ids and not options.json and not query.is_empty:
            advise(archive, query)
