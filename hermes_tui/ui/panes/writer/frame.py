"""The writer's widgets, and how they share its height."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.widgets import TextArea

from hermes_tui.model.usage import Usage
from hermes_tui.text.figures import compact
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import sanitise
from hermes_tui.ui.actions import Movement
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.panes.writer.menu import Menu
from hermes_tui.ui.spans import Spans, span
from hermes_tui.ui.widgets.question_view import QuestionView
from hermes_tui.ui.widgets.text_box import copy_selection, refuse_paste, with_priority
from hermes_tui.ui.widgets.text_view import TextView

LONGEST_DRAFT = 200_000
# In lines.
_BORDER, _SMALLEST, _TALLEST_HEADER, _TALLEST_DRAFT, _TALLEST_MENU = 2, 6, 12, 10, 8
_BARS, _HEADER_BESIDE_QUESTION = 3, 4


class DraftBox(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = with_priority(TextArea.BINDINGS)
    app: BaseApp

    @dataclass
    class Paged(Message):
        """A page key, with nothing to scroll here."""

        movement: Movement

    def __init__(self) -> None:
        placeholder = _("Write a message · @ attaches a file · / lists commands")
        super().__init__(compact=True, highlight_cursor_line=False, placeholder=placeholder)
        self.cursor_blink = False

    def action_copy(self) -> None:
        if self.text and not self.selected_text:  # Otherwise the key quits, and the next letters go to the shell.
            self.app.say(_("Nothing is selected. {key} quits.").format(key=self.app.keymap.shown("quit_now")))
        else:
            copy_selection(self.app, self.selected_text)

    def action_cursor_page_up(self) -> None:
        if self.max_scroll_y:
            super().action_cursor_page_up()
        else:
            self.post_message(self.Paged("page_up"))

    def action_cursor_page_down(self) -> None:
        if self.max_scroll_y:
            super().action_cursor_page_down()
        else:
            self.post_message(self.Paged("page_down"))

    def replace_all(self, text: str) -> None:
        self.load_text(sanitise(text))
        self.move_cursor(self.document.end)

    async def _on_paste(self, event: events.Paste) -> None:
        if len(event.text) + len(self.text) > LONGEST_DRAFT:
            refuse_paste(self.app, event, LONGEST_DRAFT)
        event.text = sanitise(event.text)


class WriterFrame(Vertical, inherit_bindings=False):
    app: BaseApp

    def __init__(self) -> None:
        super().__init__(classes="pane")
        self.draft = DraftBox()
        self.menu = Menu()
        self.problem = self.remarked = ""
        self._scheduled: set[Callable[[], object]] = set()
        self._header = TextView(lambda cells: [*self.header(cells), *self._problem_lines()], "header", focusable=False)

    def header(self, cells: int) -> list[Spans]:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield from (self._header, self.menu, self.draft)

    def throttled(self, seconds: float, method: Callable[[], object]) -> None:
        def fire() -> None:
            self._scheduled.discard(method)
            method()

        if method not in self._scheduled:
            self._scheduled.add(method)
            self.set_timer(seconds, fire)

    def fit(self) -> None:
        """Share out the column's height. A question's answers come first, then its text, the header and the reader."""
        lines = max(1, self.app.size.height - _BARS - _BORDER)
        question = next((child for child in self.children if isinstance(child, QuestionView)), None)
        inside = (lines if question else max(min(lines, _SMALLEST), lines * 3 // 4)) - _BORDER
        menu = min(self.menu.count, _TALLEST_MENU, max(1, inside // 2))
        self.menu.styles.height, self.menu.display = menu, menu > 0
        inside -= menu
        if question:
            spare = inside - 1 - question.lines_wanted(self.content_size.width)
            header = max(0, min(_HEADER_BESIDE_QUESTION, spare))
            for_reader = max(0, min(lines // 4, spare - header))
            # On a tiny screen, the draft and the border fall off the bottom first.
            question.fit(max(inside - 1 - header - for_reader, min(lines - 1, question.answer_lines + 2)))
        else:
            header = max(0, min(_TALLEST_HEADER, inside - max(1, inside // 3)))
        self._header.styles.max_height, self._header.display = header, header > 0
        header_now = min(header, self._header.line_count)
        self.draft.styles.max_height = 1 if question else max(1, min(_TALLEST_DRAFT, inside - header_now))

    def _problem_lines(self) -> list[Spans]:
        colours = self.app.colours
        told = ((self.problem, colours.warning), (self.remarked, colours.accent))
        return [[span(line, style)] for text, style in told for line in sanitise(text).split("\n") if line]

    def remark(self, text: str) -> None:
        """It stays until the draft changes."""
        if text != self.remarked:
            self.remarked = text
            self.redraw()

    def show_usage(self, usage: Usage) -> None:
        """What the current input has caused so far."""
        facts = [ngettext("{n} call", "{n} calls", usage.api_calls), _("{n} tokens").format(n=compact(usage.tokens))]
        facts += [_("cache hits {rate}").format(rate=f"{usage.cache_hit_rate or 0:.0%}"), usage.cost_label]
        self.border_subtitle = Content(" · ".join(facts))

    def redraw(self, problem: str | None = None) -> None:
        self.problem = self.problem if problem is None else problem
        self._header.reload()
        self.fit()
        self.call_after_refresh(self._header.action_move, "bottom" if self.problem or self.remarked else "top")
