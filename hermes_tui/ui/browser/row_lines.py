"""One conversation as a line or two of the list."""

import time

from hermes_tui.history.records import Conversation
from hermes_tui.index.catalogue import Job, Order
from hermes_tui.index.snippets import fit_snippet
from hermes_tui.text.cells import pad, width
from hermes_tui.text.figures import age, compact
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.browser.results import RowData
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.spans import Spans, painted, span, spread

_WIDTH_FOR = {"cost": 30, "source": 42}


def _marks(conversation: Conversation, job: Job | None, colours: Colours) -> Spans:
    if job:
        return [span(f"×{job.runs} ", colours.accent)]
    marks = [span(f"§{len(conversation.chain)} ", colours.accent)] if len(conversation.chain) > 1 else []
    return marks + ([span(f"{_('archived')} ", colours.quiet)] if conversation.archived else [])


def title_line(row: RowData, job: Job | None, order: Order, badge: Spans, cells: int, colours: Colours) -> Spans:
    conversation = row.conversation
    usage = job.usage if job else conversation.usage_total
    left = [*badge, span("★ " * conversation.pinned, colours.warning)]
    left.append(span(row.heading, None if conversation.size else colours.quiet))
    left += [span(f" #{one_line(tag, 30)}", colours.secondary) for tag in row.tags]
    right = _marks(conversation, job, colours)
    if cells >= _WIDTH_FOR["source"]:
        right.append(span(pad(one_line(conversation.surface, 20), 8), colours.source(conversation.surface)))
    moment = conversation.started_at if order == "start" else conversation.last_active
    widest_age = width(_("{n}mo").format(n=23))
    right.append(span(pad(age(moment, time.time()), widest_age + 1, right=True), colours.quiet))
    if cells >= _WIDTH_FOR["source"] or order in ("size", "tokens"):
        size = usage.tokens if order == "tokens" else conversation.size
        right.append(span(pad(compact(size), 5, right=True), colours.quiet))
    if cells >= _WIDTH_FOR["cost"]:
        right.append(span(pad(usage.cost_label, 9, right=True), None if usage.cost else colours.quiet))
    return spread(left, right, cells)


def snippet_line(row: RowData, cells: int, colours: Colours) -> Spans:
    if row.snippet is None:
        return [span("  " + _("The text that matched has been changed or deleted."), colours.quiet)]
    fitted = fit_snippet(row.snippet, max(1, cells - 2))
    return [span("  "), *painted([span(fitted.text, colours.quiet)], fitted.highlights, colours.match)]
