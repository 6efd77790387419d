"""The list's lines: a conversation's title and snippet, a heading, and the labels in the top border."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style

from hermes_tui.api.results import ResultRow
from hermes_tui.model.labels import whereabouts
from hermes_tui.model.records import Conversation, CronJob
from hermes_tui.query.language import Order
from hermes_tui.query.snippets import Snippet, fit_snippet, highlights
from hermes_tui.query.terms import Term
from hermes_tui.text.cells import clip, pad, width
from hermes_tui.text.figures import UNKNOWN, compact
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.panes.list.columns import TITLE_CELLS, Column, short_cost, short_name
from hermes_tui.ui.panes.list.date_groups import when
from hermes_tui.ui.spans import Spans, clipped, painted, span, width_of

SOURCE_MARK = "▪"


class RowLook(NamedTuple):
    """What the rows of one list have in common."""

    cells: int
    columns: Sequence[Column]
    order: Order
    grouped: bool
    colours: Colours


def _states(conversation: Conversation, job: CronJob | None, colours: Colours) -> Spans:
    if job:
        return [span(f"  {ngettext('{n} run', '{n} runs', job.runs)}", colours.accent)]
    states = [span(f"  {whereabouts(conversation)}", colours.error if conversation.deleted else colours.good)]
    states = states if conversation.kept else []
    return states + ([span(f"  {_('archived')}", colours.warning)] if conversation.archived else [])


def _cell(column: Column, row: ResultRow, job: CronJob | None, share: str, look: RowLook) -> Segment:
    conversation = row.conversation
    usage, style = job.usage if job else conversation.usage_total, look.colours.quiet
    match column.name:
        case "model":
            text = one_line(conversation.model or "", 80).rpartition("/")[2] or UNKNOWN
        case "source":
            text, style = one_line(conversation.surface, 20), look.colours.source(conversation.surface)
        case "size":
            text = compact(usage.tokens if look.order == "tokens" else conversation.size)
        case "cost":
            text = share or short_cost(usage)
            style = Style() if share or (usage.cost or 0) >= 1 else style
        case "profile":
            text, style = short_name(row.archive.profile), look.colours.secondary
        case "when":
            moment = conversation.started_at if look.order == "start" else conversation.last_active
            text = when(moment, grouped=look.grouped)
    return span(" " + pad(text, column.cells - 1, right=True), style)


def _tags(tags: Sequence[str], cells: int) -> str:
    """Whole ones, and a sign if there are more."""
    names = [f" #{one_line(tag, 30)}" for tag in tags[:cells]]
    tries = ("".join(names[:count]) + " #…" * (count < len(tags)) for count in range(len(names), -1, -1))
    return next((text for text in tries if width(text) <= cells), "")


def title_line(
    row: ResultRow, look: RowLook, *, job: CronJob | None, badge: Spans, share: str, terms: Sequence[Term]
) -> Spans:
    conversation, colours = row.conversation, look.colours
    title = [span(row.heading, None if conversation.size else colours.quiet)]
    if terms:
        title = painted(title, highlights(row.heading, terms), colours.warning + colours.strong)
    start = [span(f"{SOURCE_MARK} ", colours.source(conversation.surface)), *badge]
    start += [span("★ ", colours.warning)] if conversation.pinned else []
    states, columns = _states(conversation, job, colours), list(look.columns)
    around = width_of([*start, *states])
    room = look.cells - sum(column.cells for column in columns) - around
    # Marks do not cost a title its letters: this row does without a minor figure instead.
    while room < min(width(row.heading), TITLE_CELLS - 2) and columns[0].gives_way:
        room += columns.pop(0).cells
    title = clipped(title, room)
    room -= width_of(title)
    extras = [span(_tags(row.tags, room), colours.secondary)]
    if len(conversation.chain) > 1:
        parts = f"  {ngettext('{n} part', '{n} parts', len(conversation.chain))}"
        extras += [span(parts, colours.quiet)] if width_of(extras) + width(parts) <= room else []
    figures = [_cell(column, row, job, share, look) for column in columns]
    return [*start, *title, *states, *extras, span(" " * (room - width_of(extras))), *figures]


def _speaker(snippet: Snippet, colours: Colours, *, by_subagent: bool) -> tuple[str, Style]:
    origin = snippet.origin
    if origin is None:
        return _("Title") if snippet.highlights else _("You"), colours.quiet
    if origin.kind == "tool":
        return one_line(origin.tool, 40) or _("Tool"), colours.accent
    if by_subagent and origin.kind in ("prompt", "reply"):
        return _("Sub-agent") if origin.kind == "reply" else "Hermes", colours.good
    return {
        "prompt": (_("You"), colours.primary),
        "reply": ("Hermes", colours.good),
        "reasoning": (_("Reasoning"), colours.secondary),
        "context": (_("Context"), colours.secondary),
        "summary": (_("Summary"), colours.secondary),
        "notice": (_("Notice"), colours.secondary),
    }[origin.kind]


def snippet_line(snippet: Snippet | None, terms: Sequence[Term], look: RowLook, *, by_subagent: bool) -> Spans:
    from hermes_tui.query.plain_snippets import plain_snippet  # The first frame does without.

    colours = look.colours
    if snippet is None:
        return [span("  " + _("The text that matched has been changed or deleted."), colours.quiet)]
    name, style = _speaker(snippet, colours, by_subagent=by_subagent)
    speaker = "  " + _("{speaker}: ").format(speaker=clip(name, max(8, look.cells // 4)))
    fitted = fit_snippet(plain_snippet(snippet, terms), max(1, look.cells - width(speaker)), whole_words=True)
    return [
        span(speaker, style),
        *painted([span(fitted.text, colours.quiet)], fitted.highlights, colours.plain + colours.match),
    ]


def heading_line(title: str, remark: str, cells: int, colours: Colours) -> Spans:
    spans = [span(f"{title} ", colours.primary + colours.strong)]
    spans += [span(f"{one_line(remark)} ", colours.warning)] if remark else []
    return clipped([*spans, span("─" * (cells - width_of(spans)), colours.faint)], cells)


def border_line(title: str, look: RowLook, border: Style, *, labelled: bool) -> Spans:
    """Each label stands above its column, and so takes no row."""
    labels: Spans = []
    for column in look.columns if labelled else ():
        gap = column.cells - width(column.label)
        rule = (" " if labels else "─") * (gap - 1)
        labels += [span(f"{rule} ", border), span(column.label, look.colours.quiet)]
    start = clipped([span(f" {title} ", look.colours.primary + look.colours.strong)], look.cells + 1 - width_of(labels))
    rule = "─" * (look.cells + 1 - width_of([*start, *labels]))
    return [span("╭", border), *start, span(rule, border), *labels, span(" ╮" if labels else "─╮", border)]
