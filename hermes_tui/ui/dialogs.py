"""Boxes that open over a screen and close with an answer: their frame, a text to read, and choosing one of many."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar, Generic, NamedTuple, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.theme import Theme
from textual.widget import Widget

from hermes_tui.text.cells import clip
from hermes_tui.text.fold import fold
from hermes_tui.text.i18n import N_, _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.base import BaseScreen
from hermes_tui.ui.keys import Movement, bindings
from hermes_tui.ui.spans import Spans, span, spread
from hermes_tui.ui.widgets.bars import Bar, KeyBar
from hermes_tui.ui.widgets.canvas import Rows
from hermes_tui.ui.widgets.text import TextBox, TextView

_FRAME_LINES = 3  # The border and the footer.
_MARGINS_FROM = 32
_FILTER_ABOVE = 9
_LETTERS_LOOKED_AT = 60
T = TypeVar("T")


class Closable(BaseScreen[T | None]):
    """A screen above the browser. It closes with an answer, or with None."""

    def answer(self, result: T | None) -> None:
        if self.app.screen is self:  # The second click of a pair would close the screen below.
            self.dismiss(result)

    def redraw_bars(self) -> None:
        for bar in self.query(Bar):
            bar.refresh()

    def action_back(self) -> None:
        self.answer(None)

    def action_quit(self) -> None:
        self.answer(None)


class Dialog(Closable[T]):
    def __init__(self, title: str) -> None:
        super().__init__()
        self._title = title

    def body(self) -> Iterable[Widget]:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        box = Vertical(*self.body(), id="box")
        box.border_title = Content(one_line(self._title))
        yield box
        yield KeyBar()

    @property
    def room(self) -> int:
        """The most lines that the box can hold."""
        return self.size.height - _FRAME_LINES - (0 if self.size.height < _MARGINS_FROM else 4)

    def on_resize(self) -> None:
        """A long list or text takes the height that the box's other lines leave."""
        *others, last = self.query_one("#box").children
        if isinstance(last, Rows | TextView):
            last.styles.max_height = max(1, self.room - len(others))

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.action_back()


class TextDialog(Dialog[None]):
    def __init__(self, title: str, content: Callable[[int], Sequence[Spans]]) -> None:
        super().__init__(title)
        self._text = TextView(content)

    def body(self) -> Iterable[Widget]:
        yield self._text

    def on_mount(self) -> None:
        for change in ("scroll_y", "show_vertical_scrollbar"):
            self.watch(self._text, change, self.redraw_bars, init=False)

    def hints(self) -> dict[str, str]:
        return {"page_down": _("more")} if self._text.lines_below else {}


class Choice(NamedTuple, Generic[T]):
    label: str
    value: T
    remark: str = ""
    aliases: str = ""


def _matching(choices: Sequence[Choice[T]], typed: str) -> list[Choice[T]]:
    """Find the choices with every word in their label, then in their aliases; failing both, its letters in order."""
    words = fold(typed).split()

    def holds_words(text: str) -> bool:
        return all(word in text for word in words)

    def holds_letters(text: str) -> bool:
        rest = iter(text[:_LETTERS_LOOKED_AT])
        return all(letter in rest for letter in "".join(words))

    labelled = [(fold(choice.label), choice) for choice in choices]
    found = [choice for label, choice in labelled if holds_words(label)]
    found += [choice for label, choice in labelled if holds_words(fold(choice.aliases)) and not holds_words(label)]
    return found or [choice for label, choice in labelled if choice.aliases and holds_letters(label)]


class _Choices(Rows, inherit_bindings=False):
    """The picker moves it, so that the arrows also work from the text box."""


class Picker(Dialog[T]):
    BINDINGS: ClassVar[list[BindingType]] = [*bindings("choose"), *bindings("move")]

    def __init__(
        self, title: str, choices: Sequence[Choice[T]], cursor: int = 0, as_typed: Callable[[str], T] | None = None
    ) -> None:
        """With `as_typed`, text that matches no choice is an answer too."""
        super().__init__(title)
        self._choices = self._shown = choices
        self._cursor = cursor
        self._as_typed = as_typed
        self._typed = ""
        self._rows = _Choices(self._draw, one_click=True)
        self._rows.always_active = True
        self._rows.empty_text = _("Nothing matches.")
        self._box = TextBox(placeholder=_("Type to filter, or type any name") if as_typed else _("Type to filter"))

    def body(self) -> Iterable[Widget]:
        yield from [self._box] if len(self._choices) > _FILTER_ABOVE or self._as_typed else ()
        yield self._rows

    @property
    def current(self) -> T | None:
        return self._shown[self._rows.cursor].value if self._shown else None

    def on_mount(self) -> None:
        self._rows.styles.height = max(1, len(self._choices)) + bool(self._as_typed)
        self._rows.show(len(self._choices), self._cursor)

    def _draw(self, row: int, line: int, cells: int) -> Spans:
        choice = self._shown[row]
        remark = span(clip(one_line(choice.remark), cells * 2 // 3), self.app.colours.quiet)
        return spread([span(one_line(choice.label))], [remark], cells)

    def extend(self, choices: Sequence[Choice[T]]) -> None:
        self._choices = [*self._choices, *choices]
        self._rows.styles.height = len(self._choices) + 1
        self._filter(anew=True)

    def _filter(self, *, anew: bool = False) -> None:
        typed = self._box.value.strip()
        if typed == self._typed and not anew:
            return
        self._typed, matching = typed, _matching(self._choices, typed)
        if typed and self._as_typed and all(choice.label != typed for choice in matching):
            matching.append(Choice(typed, self._as_typed(typed), _("as typed")))
        self._shown = matching
        self._rows.show(len(matching))
        self._rows.cursor_moved()

    def on_input_changed(self) -> None:
        self._filter()

    def on_rows_clicked(self) -> None:
        self.action_choose()

    def action_move(self, movement: Movement) -> None:
        self._rows.action_move(movement)

    def action_choose(self) -> None:
        self._filter()
        if self.current is not None:
            self.answer(self.current)


class ThemePicker(Picker[str]):
    """Shows each theme as the cursor comes to it."""

    def __init__(self, themes: Mapping[str, Theme], current: str) -> None:
        kinds = {name: N_("dark") if themes[name].dark else N_("light") for name in sorted(themes)}
        choices = [Choice(name, name, _(kind), f"{kind} {_(kind)}") for name, kind in kinds.items()]
        super().__init__(_("Choose a theme"), choices, sorted(themes).index(current))
        self._before = current

    def on_rows_moved(self) -> None:
        if self.app.screen is self:
            self.app.theme = self.current or self.app.theme

    def answer(self, result: str | None) -> None:
        self.app.theme = result or self._before
        super().answer(result)
