"""Asking for a line of text, a choice, or yes or no: in the writer, or in a dialog."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.message import Message
from textual.strip import Strip
from textual.timer import Timer
from textual.widget import Widget

from hermes_tui.agent.events import LONGEST_DETAIL, Question
from hermes_tui.text.cells import width
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line, sanitise
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.dialogs import Dialog
from hermes_tui.ui.keys import Movement, bindings
from hermes_tui.ui.spans import Spans, clipped, span, strip_of, wrapped
from hermes_tui.ui.transcript.code import highlighted
from hermes_tui.ui.widgets.canvas import Rows
from hermes_tui.ui.widgets.text import TextBox, TextView

# A digit is an answer only if it stands alone: with no key, and no new question, for this long before it and after it.
QUIET_BEFORE_SECONDS = 0.4
QUIET_AFTER_SECONDS = 0.35
_SPACED_FROM = 12
_DIGITS = "123456789"
_INDENT = "  "
_BESIDE_TEXT = 3
"""Cells of padding and scroll bar."""


class _Answers(Rows, inherit_bindings=False):
    ignores_letters = False

    def check_consume_key(self, key: str, character: str | None) -> bool:
        return self.ignores_letters and character is not None and character.isprintable()


class _Detail(TextView, inherit_bindings=False):
    """The question's text, which scrolls. While there is more below, its last line says so."""

    def __init__(self, content: Callable[[int], Sequence[Spans]], on_change: Callable[[], object]) -> None:
        super().__init__(content, focusable=False)
        self._on_change = on_change
        self._has_shown_end = False
        self.styles.max_height = 1  # Until it is told its room, it must not count what runs off the screen as shown.

    @property
    def has_shown_end(self) -> bool:
        return self._has_shown_end or (self.size.height > 0 and not self.lines_below)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._has_shown_end |= new_value > old_value and not self.lines_below
        self._on_change()

    def on_resize(self) -> None:
        super().on_resize()
        self._on_change()

    def render_line(self, y: int) -> Strip:
        if not (self.lines_below and 0 < y == self.size.height - 1):
            return super().render_line(y)
        text = ngettext("↓ {n} more line; {key} scrolls.", "↓ {n} more lines; {key} scrolls.", self.lines_below + 1)
        note = span(text.format(key=self.app.keymap.shown("page_down")), self.app.colours.warning)
        return strip_of([note], self.size.width, self.app.colours.plain)

    def action_move(self, movement: Movement) -> None:
        if movement in ("page_down", "page_up"):  # The line under the note is the first of the next page.
            lines = max(1, self.size.height - 1) * (1 if movement == "page_down" else -1)
            self.scroll_to(y=self.scroll_offset.y + lines, animate=False, immediate=True)
        else:
            super().action_move(movement)


class _HeldDigit(NamedTuple):
    digit: str
    timer: Timer


class QuestionView(Vertical, inherit_bindings=False):
    """Asks a question, such that a key which was meant for something else approves nothing.

    The cursor starts on the choice that declines. Until the end of the detail has been in view, any other choice only
    turns the page. A digit answers only if it stands alone; among other keys it is text for the next message.
    """

    BINDINGS: ClassVar[list[BindingType]] = [*bindings("choose"), *bindings("move"), *bindings("global", "back")]
    app: BaseApp

    @dataclass
    class Answered(Message):
        question: Question
        answer: str | None

    @dataclass
    class Typed(Message):
        """Text that was meant for the next message."""

        text: str

    def __init__(self, question: Question, initial: str = "", *, ignores_letters: bool = False) -> None:
        """`ignores_letters` is for a question that comes up unasked: someone may be in the middle of typing."""
        super().__init__()
        self.question = question
        self._choices = _Answers(self._choice, one_click=True)
        self._choices.always_active, self._choices.ignores_letters = True, ignores_letters
        self._detail = _Detail(self._paragraphs, self._choices.refresh)
        self._last_row = len(question.choices) - 1
        self._digits = _DIGITS[: max(0, self._last_row)] if ignores_letters and not question.free_text else ""
        self._quiet_since = time.monotonic()
        self._held: _HeldDigit | None = None
        self.box = TextBox(initial, _("Type an answer"), password=question.secret)

    def compose(self) -> ComposeResult:
        yield self._detail
        yield from [self._choices] if self.question.choices else ()
        yield from [self.box] if self.question.free_text else ()

    def on_mount(self) -> None:
        self._choices.styles.height = len(self.question.choices)
        self._choices.show(len(self.question.choices), self._last_row, keep_place=False)

    def take_focus(self) -> None:
        self._quiet_since = time.monotonic()
        self.screen.set_focus(self.box if self.question.free_text else self._choices)

    @property
    def answer_lines(self) -> int:
        return len(self.question.choices) + self.question.free_text

    def lines_wanted(self, cells: int) -> int:
        """Count the lines that all of it takes at that width, up to more than the screen has."""
        question, cells, most = self.question, max(1, cells - _BESIDE_TEXT), self.app.size.height
        detail = [_INDENT + line for line in question.detail.split("\n", most)] if question.detail else []
        lines = (sanitise(line[: most * cells]).expandtabs(4) for line in (*question.text.split("\n", most), *detail))
        return self.answer_lines + sum(1 for line in lines for _part in wrapped([span(line)], cells))

    def fit(self, lines: int) -> None:
        """Fit into so many lines. The answers keep theirs, and the question scrolls in what is left."""
        self._choices.styles.max_height = max(1, lines - 1 - self.question.free_text)
        self._detail.styles.max_height = max(1, lines - self.answer_lines)

    def _paragraphs(self, cells: int) -> list[Spans]:
        colours, question = self.app.colours, self.question
        # In a dialog the title is the heading, and the text may be long.
        style = None if isinstance(self.screen, QuestionDialog) else colours.strong
        lines = [[span(line, style)] for line in sanitise(question.text).expandtabs(4).split("\n")]
        if len(question.detail) > LONGEST_DETAIL:
            note = _("This is too long to show whole, so it cannot be allowed.")
            lines.append([span(note, colours.error)])
        if question.detail:
            detail = highlighted(sanitise(question.detail[:LONGEST_DETAIL]), question.detail_language, colours)
            lines += [[span(_INDENT), *line] for line in detail]
        return lines

    def _is_open(self, row: int) -> bool:
        detail = self.question.detail
        return row == self._last_row or not detail or (self._detail.has_shown_end and len(detail) <= LONGEST_DETAIL)

    def _choice(self, row: int, line: int, cells: int) -> Spans:
        colours, is_open = self.app.colours, self._is_open(row)
        key = self.app.keymap.shown("back") if row == self._last_row else self._digits[row : row + 1]
        hint = f" ({key})" if self._digits and key else ""
        if not is_open and row == 0:
            hint = f" ({_('read to the end first')})"
        label = span(one_line(self.question.choices[row][1]), None if is_open else colours.quiet)
        return [
            *clipped([label], max(cells // 2, cells - width(hint))),
            span(hint, colours.strong if is_open else colours.quiet),
        ]

    def _answer(self, answer: str | None) -> None:
        self.post_message(self.Answered(self.question, answer))

    def _choose(self, row: int) -> None:
        if self._is_open(row):
            self._answer(self.question.choices[row][0])
        else:
            self._detail.action_move("page_down")

    def _drop_held(self) -> str:
        """Give up the digit that waited to see whether it stands alone, and return it."""
        held, self._held = self._held, None
        if held:
            held.timer.stop()
            self._choices.move_to(self._last_row)
        return held.digit if held else ""

    def on_key(self, event: events.Key) -> None:
        if not (self._choices.ignores_letters and self._choices.takes_keys):
            return
        now, before = time.monotonic(), self._drop_held()
        was_quiet, self._quiet_since = now - self._quiet_since >= QUIET_BEFORE_SECONDS, now
        if not (event.is_printable and event.character):
            return
        event.stop()
        if before or (row := self._digits.find(event.character)) < 0:
            self.post_message(self.Typed(before + event.character))
            return

        def stood_alone() -> None:
            if self._held is held and self._drop_held() and was_quiet and self._choices.takes_keys:
                self._choose(row)

        self._choices.move_to(row if was_quiet else self._last_row)
        self._held = held = _HeldDigit(event.character, self.set_timer(QUIET_AFTER_SECONDS, stood_alone))

    def on_rows_clicked(self) -> None:
        self._choose(self._choices.cursor)

    def action_choose(self) -> None:
        if digit := self._drop_held():
            self.post_message(self.Typed(digit))
        elif self.box.value or not self.question.choices:
            self._answer(self.box.value)
        else:
            self._choose(self._choices.cursor)

    def action_back(self) -> None:
        self._drop_held()
        self._answer(None)

    def action_move(self, movement: Movement) -> None:
        """Move among the answers with Up and Down; other keys scroll the question. None jumps to “allow”."""
        self._drop_held()
        if movement in ("down", "up"):
            self._choices.action_move(movement)
        else:
            self._detail.action_move(movement)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Leave Home and End to the text box, if there is one."""
        return not (self.question.free_text and parameters in (("top",), ("bottom",)))


class QuestionDialog(Dialog[str]):
    def __init__(self, title: str, question: Question, initial: str = "", *, typing_replaces: bool = False) -> None:
        super().__init__(title)
        self._view = QuestionView(question, initial)
        self._typing_replaces = typing_replaces

    def body(self) -> Iterable[Widget]:
        yield self._view

    def on_resize(self) -> None:
        is_spaced = bool(self._view.question.choices) and self.room >= _SPACED_FROM
        self.set_class(is_spaced, "spaced")
        self._view.fit(self.room - is_spaced)

    def hints(self) -> dict[str, str]:
        return {} if self._view.question.choices else {"choose": _("done")}

    def on_mount(self) -> None:
        self._view.take_focus()
        if self._typing_replaces:
            self._view.box.select_all()

    def on_question_view_answered(self, event: QuestionView.Answered) -> None:
        self.answer(event.answer)


def text_prompt(title: str, text: str, initial: str = "", *, typing_replaces: bool = False) -> QuestionDialog:
    return QuestionDialog(title, Question(text, free_text=True), initial, typing_replaces=typing_replaces)


def yes_or_no(title: str, text: str, yes: str, no: str = "") -> QuestionDialog:
    return QuestionDialog(title, Question(text, (("yes", yes), ("no", no or _("Cancel")))))


def if_confirmed(app: BaseApp, question: QuestionDialog, then: Callable[[], object]) -> None:
    app.ask(question, lambda answer: then() if answer == "yes" else None)


async def confirm(app: BaseApp, title: str, text: str, yes: str, no: str = "") -> bool | None:
    """Ask from a worker. None means that the dialog was closed with no answer."""
    answer = await app.push_screen_wait(yes_or_no(title, text, yes, no))
    return None if answer is None else answer == "yes"
