"""One conversation as a line or two of the list."""

import time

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


def title_line(row: RowData, job: Job | None, order: Order, badge: Spans, cells: int, colours: Colours) -> Spans:
    c, age_cells = row.conversation, width(_("{n}mo").format(n=23)) + 1
    usage = job.usage if job else c.usage_total
    left = [
        *badge,
        *([span("★ ", colours.warning)] if c.pinned else []),
        span(row.heading, None if c.size else colours.quiet),
    ]
    left += [span(f" #{one_line(tag, 30)}", colours.secondary) for tag in row.tags]
    marks = (
        [span(f"×{job.runs} ", colours.accent)]
        if job
        else [span(f"§{len(c.chain)} ", colours.accent)]
        if len(c.chain) > 1
        else []
    )
    marks += [span(f"{_('archived')} ", colours.quiet)] if c.archived and not job else []
    right = marks + (
        [span(pad(one_line(c.surface, 20), 8), colours.source(c.surface))] if cells >= _WIDTH_FOR["source"] else []
    )
    right.append(
        span(
            pad(age(c.started_at if order == "start" else c.last_active, time.time()), age_cells, right=True),
            colours.quiet,
        )
    )
    if cells >= _WIDTH_FOR["source"] or order in ("size", "tokens"):
        right.append(span(pad(compact(usage.tokens if order == "tokens" else c.size), 5, right=True), colours.quiet))
    if cells >= _WIDTH_FOR["cost"]:
        right.append(span(pad(usage.cost_label, 9, right=True), None if usage.cost else colours.quiet))
    return spread(left, right, cells)


def snippet_line(row: RowData, cells: int, colours: Colours) -> Spans:
    if row.snippet is None:
        return [span("  " + _("The text that matched has been changed or deleted."), colours.quiet)]
    fitted = fit_snippet(row.snippet, max(1, cells - 2))
    return [span("  "), *painted([span(fitted.text, colours.quiet)], fitted.highlights, colours.match)]
