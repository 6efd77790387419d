"""The writer's widgets, and how they share its height."""

from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import TextArea

from hermes_tui.history.usage import Usage
from hermes_tui.text.figures import compact
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import sanitise
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.spans import Spans, span
from hermes_tui.ui.widgets.question_view import QuestionView
from hermes_tui.ui.widgets.text_box import copy_selection, refuse_paste, with_priority
from hermes_tui.ui.widgets.text_view import TextView

LONGEST_DRAFT = 200_000
# In lines.
_BORDER, _SMALLEST, _TALLEST_HEADER, _TALLEST_DRAFT = 2, 6, 12, 10
_BARS, _QUESTION_LINES, _HEADER_BESIDE_QUESTION = 3, 6, 4


class DraftBox(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = with_priority(TextArea.BINDINGS)
    app: BaseApp

    def __init__(self) -> None:
        super().__init__(compact=True, highlight_cursor_line=False, placeholder=_("Write a message"))
        self.cursor_blink = False

    def action_copy(self) -> None:
        copy_selection(self.app, self.selected_text)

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
        self._problem = ""
        self._header = TextView(lambda cells: [*self.header(cells), *self._problem_lines()], "header", focusable=False)

    def header(self, cells: int) -> list[Spans]:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield from (self._header, self.draft)

    def fit(self) -> None:
        """Share out the column's height. A question's answers come first, then its text, the header and the reader."""
        lines = max(1, self.app.size.height - _BARS - _BORDER)
        question = next((child for child in self.children if isinstance(child, QuestionView)), None)
        inside = (lines if question else max(min(lines, _SMALLEST), lines * 3 // 4)) - _BORDER
        if question:
            spare = inside - 1 - question.answer_lines - _QUESTION_LINES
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
        return [[span(line, self.app.colours.warning)] for line in sanitise(self._problem).split("\n") if line]

    def show_usage(self, usage: Usage) -> None:
        """What the current input has caused so far."""
        facts = [ngettext("{n} call", "{n} calls", usage.api_calls), _("{n} tokens").format(n=compact(usage.tokens))]
        facts += [_("cache hits {rate}").format(rate=f"{usage.cache_hit_rate or 0:.0%}"), usage.cost_label]
        self.border_subtitle = Content(" · ".join(facts))

    def redraw(self, problem: str | None = None) -> None:
        self._problem = self._problem if problem is None else problem
        self._header.reload()
        self.fit()
