"""Draws the list's lines: a conversation's title and snippet, and the labels in the top border."""

from collections.abc import Mapping, Sequence

from rich.segment import Segment
from rich.style import Style

from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ListRequest, ResultRow
from hermes_tui.model.labels import whereabouts
from hermes_tui.model.records import Conversation, CronJob
from hermes_tui.query.matches import Match
from hermes_tui.query.snippets import Snippet, fit_snippet, highlights
from hermes_tui.query.terms import Term
from hermes_tui.text.cells import clip, pad, width
from hermes_tui.text.figures import UNKNOWN, compact
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.panes.list.columns import TITLE_CELLS, Column, columns_for, short_cost, short_name, when
from hermes_tui.ui.spans import Spans, clipped, painted, span, width_of

SOURCE_MARK = "▪"


def _states(conversation: Conversation, job: CronJob | None, colours: Colours) -> Spans:
    if job:
        return [span(f"  {ngettext('{n} run', '{n} runs', job.runs)}", colours.accent)]
    states = [span(f"  {whereabouts(conversation)}", colours.error if conversation.deleted else colours.good)]
    states = states if conversation.kept else []
    return states + ([span(f"  {_('archived')}", colours.warning)] if conversation.archived else [])


def _tags(tags: Sequence[str], cells: int) -> str:
    """Give as many whole tags as fit, and a sign if there are more."""
    names = [f" #{one_line(tag, 30)}" for tag in tags[:cells]]
    tries = ("".join(names[:count]) + " #…" * (count < len(tags)) for count in range(len(names), -1, -1))
    return next((text for text in tries if width(text) <= cells), "")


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


class ListDrawing:
    """Draws the rows of one list, at one width. `shares` stand in for the costs."""

    def __init__(
        self, request: ListRequest, archives: Sequence[Archive], shares: Mapping[str, str], cells: int, colours: Colours
    ) -> None:
        self.cells = cells
        self.colours = colours
        self._shares = shares
        self._order = "activity" if request.query.has_text else request.order
        names = [short_name(each.profile) for each in archives] if len(archives) > 1 else []
        share_cells, profile_cells = (max(map(width, each), default=0) for each in (shares.values(), names))
        self._columns = columns_for(cells, self._order, share_cells, profile_cells)

    def _cell(self, column: Column, row: ResultRow, job: CronJob | None, grouped: bool) -> Segment:
        conversation, colours = row.conversation, self.colours
        usage, style = job.usage if job else conversation.usage_total, colours.quiet
        match column.name:
            case "model":
                text = one_line(conversation.model or "", 80).rpartition("/")[2] or UNKNOWN
            case "source":
                text, style = one_line(conversation.surface, 20), colours.source(conversation.surface)
            case "size":
                text = compact(usage.tokens if self._order == "tokens" else conversation.size)
            case "cost":
                text = self._shares.get(conversation.id, UNKNOWN) if self._shares else short_cost(usage)
                style = Style() if self._shares or (usage.cost or 0) >= 1 else style
            case "profile":
                text, style = short_name(row.archive.profile), colours.secondary
            case "when":
                moment = conversation.started_at if self._order == "start" else conversation.last_active
                text = when(moment, grouped=grouped)
        return span(" " + pad(text, column.cells - 1, right=True), style)

    def title(
        self, row: ResultRow, job: CronJob | None, badge: Spans, terms: Sequence[Term], *, grouped: bool
    ) -> Spans:
        conversation, colours = row.conversation, self.colours
        title = [span(row.heading, None if conversation.size else colours.quiet)]
        if terms:
            title = painted(title, highlights(row.heading, terms), colours.warning + colours.strong)
        start = [span(f"{SOURCE_MARK} ", colours.source(conversation.surface)), *badge]
        start += [span("★ ", colours.warning)] if conversation.pinned else []
        states, columns = _states(conversation, job, colours), list(self._columns)
        room = self.cells - sum(column.cells for column in columns) - width_of([*start, *states])
        # Marks do not cost a title its letters: this row does without a minor figure instead.
        while room < min(width(row.heading), TITLE_CELLS - 2) and columns[0].gives_way:
            room += columns.pop(0).cells
        title = clipped(title, room)
        room -= width_of(title)
        extras = [span(_tags(row.tags, room), colours.secondary)]
        if len(conversation.chain) > 1:
            parts = f"  {ngettext('{n} part', '{n} parts', len(conversation.chain))}"
            extras += [span(parts, colours.quiet)] if width_of(extras) + width(parts) <= room else []
        figures = [self._cell(column, row, job, grouped) for column in columns]
        return [*start, *title, *states, *extras, span(" " * (room - width_of(extras))), *figures]

    def snippet(self, row: ResultRow, match: Match | None, terms: Sequence[Term]) -> Spans:
        from hermes_tui.query.plain_snippets import plain_snippet  # The first frame does without.

        colours, snippet = self.colours, row.snippet
        if snippet is None or match is None:
            return [span("  " + _("The text that matched has been changed or deleted."), colours.quiet)]
        by_subagent = any(
            hit.chain != row.conversation.id for hit in match.hits if hit.message_id == snippet.message_id
        )
        name, style = _speaker(snippet, colours, by_subagent=by_subagent)
        speaker = "  " + _("{speaker}: ").format(speaker=clip(name, max(8, self.cells // 4)))
        fitted = fit_snippet(plain_snippet(snippet, terms), max(1, self.cells - width(speaker)), whole_words=True)
        text = painted([span(fitted.text, colours.quiet)], fitted.highlights, colours.plain + colours.match)
        return [span(speaker, style), *text]

    def border(self, title: str, border: Style, *, labelled: bool) -> Spans:
        """Draw the top border, with each column's label above it, so that the labels take no row."""
        labels: Spans = []
        for column in self._columns if labelled else ():
            gap = (" " if labels else "─") * (column.cells - width(column.label) - 1)
            labels += [span(f"{gap} ", border), span(column.label, self.colours.quiet)]
        start = clipped([span(f" {title} ", self.colours.heading)], self.cells + 1 - width_of(labels))
        rule = "─" * (self.cells + 1 - width_of([*start, *labels]))
        return [span("╭", border), *start, span(rule, border), *labels, span(" ╮" if labels else "─╮", border)]
