"""Choosing one of many, by typing part of it."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from textual.widget import Widget

from hermes_tui.text.cells import clip
from hermes_tui.text.fold import fold
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.dialogs.base import Dialog
from hermes_tui.ui.rows import Rows
from hermes_tui.ui.spans import Spans, span, spread
from hermes_tui.ui.text_box import TextBox

_FILTER_ABOVE = 9
_LETTERS_LOOKED_AT = 60


class Choice(NamedTuple):
    label: str
    act: Callable[[], object]
    remark: str = ""
    preview: Callable[[], object] = tuple
    """Called when the cursor comes to it."""
    aliases: str = ""


def _matching(choices: Sequence[Choice], typed: str) -> list[Choice]:
    """By every word in the label, then in the aliases; failing both, by the letters in their order."""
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


class Picker(Dialog):
    """With `on_typed`, text that matches no choice is an answer too."""

    def __init__(
        self,
        title: str,
        choices: Sequence[Choice],
        cursor: int = 0,
        on_typed: Callable[[str], object] | None = None,
        on_cancel: Callable[[], object] = tuple,
    ) -> None:
        super().__init__(title)
        self._on_cancel = on_cancel
        self._choices = self._shown = choices
        self._cursor = cursor
        self._on_typed = on_typed
        self._typed = ""
        self._rows = Rows(self._draw, moved=self._preview, chosen=self.do_choose, one_click=True)
        self._rows.always_active = True
        self._rows.empty_text = _("Nothing matches.")
        self._box = TextBox(placeholder=_("Type to filter"), changed=self._filter)

    def body(self) -> Iterable[Widget]:
        yield from [self._box] if len(self._choices) > _FILTER_ABOVE or self._on_typed else ()
        yield self._rows

    def owners(self) -> tuple[object, ...]:
        return self, self._rows

    def on_mount(self) -> None:
        self._rows.styles.height = max(1, len(self._choices)) + bool(self._on_typed)
        self._rows.show(len(self._choices), self._cursor)

    def _draw(self, row: int, line: int, cells: int) -> Spans:
        choice = self._shown[row]
        remark = span(clip(one_line(choice.remark), cells * 2 // 3), self.shell.colours.quiet)
        return spread([span(one_line(choice.label))], [remark], cells)

    def extend(self, choices: Sequence[Choice]) -> None:
        self._choices = [*self._choices, *choices]
        self._rows.styles.height = len(self._choices) + 1
        self._filter(anew=True)

    def _filter(self, *, anew: bool = False) -> None:
        typed = self._box.value.strip()
        if typed == self._typed and not anew:
            return
        self._typed, matching = typed, _matching(self._choices, typed)
        if typed and (on_typed := self._on_typed) and all(choice.label != typed for choice in matching):
            matching.append(Choice(typed, lambda: on_typed(typed), _("as typed")))
        self._shown = matching
        self._rows.show(len(matching))
        self._preview()

    def _preview(self) -> None:
        if self._shown:
            self._shown[self._rows.cursor].preview()

    def do_back(self) -> None:
        self.finish(self._on_cancel)

    def do_choose(self) -> None:
        self._filter()
        if self._shown:
            self.finish(self._shown[self._rows.cursor].act)
