"""A week, or any other period, in review."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from functools import partial
from typing import ClassVar, NamedTuple

from textual.binding import BindingType
from textual.widget import Widget

from hermes_tui.api.activity import FileActivity, FoundCall
from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ConversationKey
from hermes_tui.api.review import Review, ReviewPeriod, period_in, review_of
from hermes_tui.errors import CancelCheck
from hermes_tui.export import review as words
from hermes_tui.query.language import Query
from hermes_tui.text.figures import day_name, range_of_days
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.keys import bindings
from hermes_tui.ui.screens.activity import CallRow, call_line, file_history, file_line, shortened
from hermes_tui.ui.screens.report import Report
from hermes_tui.ui.spans import Colours, Spans, rule, span, spread
from hermes_tui.ui.widgets.bars import text_bar
from hermes_tui.ui.workers import background, in_thread, run_blocking


class _ReviewLine(NamedTuple):
    draw: Callable[[Colours, int], Spans]
    leads_to: ConversationKey | FoundCall | FileActivity | None = None
    opens_section: bool = False


def _rule(title: str, remark: str = "", *, opens_section: bool = True) -> _ReviewLine:
    def draw(colours: Colours, cells: int) -> Spans:
        return rule([span(f"{title} ", colours.heading)], cells, colours, [span(remark and f" {remark}")])

    return _ReviewLine(draw, opens_section=opens_section)


def _remark(text: str) -> _ReviewLine:
    return _ReviewLine(lambda colours, cells: [span(f"  {text}", colours.quiet)])


def _conversation(review: Review, key: ConversationKey, remark: str = "", name: str = "") -> _ReviewLine:
    def draw(colours: Colours, cells: int) -> Spans:
        source = review.conversations[key].surface
        origin = span(one_line(review.origin(key), 40), colours.source(source))
        right = [span(remark, colours.warning) if remark else origin]
        return spread([span(f"  {one_line(name) or review.headings[key]}")], right, cells)

    return _ReviewLine(draw, key)


def _indented(draw: Callable[[Colours, int], Spans], leads_to: FoundCall | FileActivity) -> _ReviewLine:
    return _ReviewLine(lambda colours, cells: [span("  "), *draw(colours, cells - 2)], leads_to)


def _lines(review: Review) -> Iterator[_ReviewLine]:
    for day in review.days:
        yield _rule(day_name(day.day), day.spent.cost_label if day.spent else "", opens_section=day is review.days[0])
        yield from (_conversation(review, key) for key in day.chats)
        yield from [_remark(words.runs_label(day))] if day.automated_runs else ()
    yield from [_rule(_("Unfinished"))] if review.unfinished else ()
    yield from (_conversation(review, key, words.loose_ends_label(ends)) for key, ends in review.unfinished.items())
    yield from [_rule(_("Changed"))] if review.changed else ()
    yield from (_indented(partial(file_line, file), file) for file in review.changed)
    yield from [_rule(_("Failed"))] if review.failures else ()
    for found, entry in review.failures:
        row = CallRow(found, shortened(entry), review.headings.get(found.key, ""), None)
        yield _indented(partial(call_line, row, with_heading=True), found)
    yield from [_remark(words.more_failures_note())] if review.has_more_failures else ()
    yield from [_rule(_("Costliest"))] if review.costliest else ()
    for key, group in review.costliest:
        yield _conversation(review, key, group.cost_label, group.name and group.label)


class ReviewScreen(Report[ConversationKey | FoundCall]):
    """Closes with the conversation or the call to open."""

    BINDINGS: ClassVar[list[BindingType]] = bindings("review")

    def __init__(self, archives: Sequence[Archive], query: Query) -> None:
        super().__init__()
        self._archives = archives
        self._period, self._query = period_in(query, date.today())
        self._review: Review | None = None
        self._lines: list[_ReviewLine] = []

    def body(self) -> Iterable[Widget]:
        return text_bar(self._summary), self.rows

    def draw_row(self, row: int, line: int, cells: int) -> Spans:
        return self._lines[row].draw(self.app.colours, cells)

    def on_mount(self) -> None:
        self._show(self._period)

    def _summary(self, cells: int) -> Spans:
        return [span(f" {' · '.join(words.summary(self._review))}", self.app.colours.strong)] if self._review else []

    def _show(self, period: ReviewPeriod) -> None:
        self._period, self._review = period, None
        narrowed = "" if self._query.is_empty else _("the current search")
        self.show_title(_("Review"), range_of_days(period.first, period.last), narrowed)
        self._fill([], _("Looking…"))
        self._load()

    def _fill(self, lines: list[_ReviewLine], empty_text: str) -> None:
        self._lines, self.rows.empty_text = lines, empty_text
        self.rows.show(len(lines), next((at for at, line in enumerate(lines) if line.leads_to), 0))
        self.redraw_bars()

    def _read(self, period: ReviewPeriod, check_cancelled: CancelCheck) -> Review:
        for archive in self._archives:
            archive.refresh()
        return review_of(self._archives, self._query, period, check_cancelled)

    @background()
    async def _load(self) -> None:
        self._review = review = await in_thread(partial(self._read, self._period))
        self.show_note(words.estimate_note() if review.spent.apportioned else "")
        self._fill(list(_lines(review)), _("Nothing happened in this period."))

    async def _current(self) -> Review:
        return self._review or await in_thread(partial(self._read, self._period))

    def action_earlier_period(self) -> None:
        self._show(self._period.shifted(-1))

    def action_later_period(self) -> None:
        self._show(self._period.shifted(1))

    def action_next_section(self) -> None:
        starts = [at for at, line in enumerate(self._lines) if line.opens_section]
        start = next((at for at in starts if at > self.rows.cursor), 0)
        self.rows.move_to(start + 1)
        self.rows.scroll_lines(start - self.rows.top_line)

    def action_period_length(self) -> None:
        day = min(self._period.last, max(self._period.first, date.today()))
        self._show(ReviewPeriod.week_of(day) if self._period.is_month else ReviewPeriod.month_of(day))

    async def action_export_review(self) -> None:
        writing = self.app.saving.submit(words.write_review, await self._current(), self.app.export_path)
        self.app.say(_("Exported to {path}").format(path=await asyncio.wrap_future(writing)))

    async def action_copy_review(self) -> None:
        self.app.copy(await run_blocking(words.review_markdown, await self._current()))

    def action_choose(self) -> None:
        target = self._lines[self.rows.cursor].leads_to if self._lines else None
        if isinstance(target, FileActivity):
            self.app.ask(file_history(self._archives, target), self.answer)
        elif target:
            self.answer(target)
