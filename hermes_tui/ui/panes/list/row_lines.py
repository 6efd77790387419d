"""One conversation as a line or two of the list."""

import time

from hermes_tui.archive.results import ResultRow
from hermes_tui.history.records import Conversation, CronJob
from hermes_tui.query.language import Order
from hermes_tui.query.snippets import fit_snippet
from hermes_tui.text.cells import pad, width
from hermes_tui.text.figures import age, compact
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.spans import Spans, painted, span, spread, width_of

_TITLE_ROOM = 23
_DROPPED_FIRST = ("size", "cost", "source")
_SORTED_COLUMN = {"size": "size", "tokens": "size", "cost": "cost"}


def _marks(conversation: Conversation, job: CronJob | None, colours: Colours) -> Spans:
    if job:
        return [span(f"×{job.runs} ", colours.accent)]
    marks = [span(f"§{len(conversation.chain)} ", colours.accent)] if len(conversation.chain) > 1 else []
    marks += [span(f"{_('kept')} ", colours.secondary)] if conversation.kept else []
    return marks + ([span(f"{_('archived')} ", colours.quiet)] if conversation.archived else [])


def title_line(row: ResultRow, job: CronJob | None, order: Order, badge: Spans, cells: int, colours: Colours) -> Spans:
    conversation = row.conversation
    usage = job.usage if job else conversation.usage_total
    left = [*badge, span("★ " * conversation.pinned, colours.warning)]
    left.append(span(row.heading, None if conversation.size else colours.quiet))
    left += [span(f" #{one_line(tag, 30)}", colours.secondary) for tag in row.tags]
    moment = conversation.started_at if order == "start" else conversation.last_active
    size = usage.tokens if order == "tokens" else conversation.size
    columns = {
        "source": span(pad(one_line(conversation.surface, 20), 8), colours.source(conversation.surface)),
        "age": span(pad(age(moment, time.time()), width(_("{n}mo").format(n=23)) + 1, right=True), colours.quiet),
        "size": span(pad(compact(size), 5, right=True), colours.quiet),
        "cost": span(pad(usage.cost_label, 9, right=True), None if usage.cost else colours.quiet),
    }
    for name in _DROPPED_FIRST:
        if cells - width_of(columns.values()) < _TITLE_ROOM and name != _SORTED_COLUMN.get(order):
            del columns[name]
    return spread(left, [*_marks(conversation, job, colours), *columns.values()], cells)


def snippet_line(row: ResultRow, cells: int, colours: Colours) -> Spans:
    if row.snippet is None:
        return [span("  " + _("The text that matched has been changed or deleted."), colours.quiet)]
    fitted = fit_snippet(row.snippet, max(1, cells - 2))
    return [span("  "), *painted([span(fitted.text, colours.quiet)], fitted.highlights, colours.match)]
