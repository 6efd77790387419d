"""The search box, which also serves for finding within the open conversation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual.binding import BindingType
from textual.geometry import Size
from textual.message import Message
from textual.reactive import reactive
from textual.suggester import Suggester

from hermes_tui.api.archive import Archive
from hermes_tui.api.listing import filter_values
from hermes_tui.errors import UserError
from hermes_tui.query.language import (
    FILTERS,
    PERIODS,
    ROLES,
    STATES,
    Query,
    as_finished,
    filter_text,
    parse_query,
    unreadable_filter,
)
from hermes_tui.text.cells import width
from hermes_tui.text.fold import fold
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.dialogs import Choice, Picker
from hermes_tui.ui.keys import bindings
from hermes_tui.ui.widgets.text import TextBox
from hermes_tui.ui.workers import background, run_blocking, wait_briefly

if TYPE_CHECKING:
    from hermes_tui.api.advice import Advice

_DATES = (*PERIODS, "1w", "1mo")
_ONLY_FOR_THE_LIST = ("ask", "search_meaning", "history")
_FIXED = {"is": STATES, "role": ROLES, "after": _DATES, "before": _DATES, "on": _DATES}


class Completer(Suggester):
    """Completes a filter's name or value."""

    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self.values: dict[str, list[str]] = {}

    def complete(self, text: str) -> str | None:
        word = text.rpartition(" ")[2].removeprefix("-")
        key, colon, listed = word.partition(":")
        if colon:
            earlier = listed[: listed.rfind(",") + 1]
            values = self.values.get(key) or _FIXED.get(key, ())
            candidates = [filter_text(key, one_line(value)).replace(":", f":{earlier}", 1) for value in values]
        else:
            candidates = [f"{name}:" for name in FILTERS] if len(word) > 1 else []
        longer = (each for each in candidates if len(each) > len(word) and each.lower().startswith(word.lower()))
        return next((text + each[len(word) :] for each in longer), None)

    async def get_suggestion(self, value: str) -> str | None:
        return self.complete(value)


class SearchPane(TextBox):
    BINDINGS: ClassVar[list[BindingType]] = [*bindings("search"), *bindings("global", "back")]
    virtual_size = reactive(Size(0, 0))
    """Textual's own lays out the whole screen again at every letter."""

    @dataclass
    class QueryChanged(Message):
        query: Query
        finding: bool
        """Whether it is for the open conversation, and not for the list."""

    @dataclass
    class QueryRefused(Message):
        reason: str

    @dataclass
    class Asked(Message):
        question: str

    class MeaningWanted(Message):
        """The user wants recall by meaning turned on."""

    @dataclass
    class Stepped(Message):
        steps: int

    @dataclass
    class Left(Message):
        finding: bool = False
        accepted: bool = False

    def __init__(self) -> None:
        super().__init__()
        self.id = "search"
        self.suggester = self._completer = Completer()
        self._applied = ""
        self._filter = ""
        """What a key or another screen last put here, if that has no words to search for."""
        self._set_aside: str | None = None
        """The list's query, while the box is used for finding."""
        self._show_placeholder()

    def _show_placeholder(self) -> None:
        key = self.app.keymap.shown("search")
        hint = f"{key} {_('Search, describe it, or filter with source: after: ran:')}"
        if 0 < self.size.width <= width(hint):
            hint = f"{key} {_('Search, or describe it')}"
        self.placeholder = _("Find in this conversation") if self.is_finding else hint

    def on_resize(self) -> None:
        self._show_placeholder()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not (self.is_finding and action in _ONLY_FOR_THE_LIST)

    def hints(self) -> dict[str, str]:
        finding = {"accept": _("done"), "complete": "", "result_down": _("next hit"), "result_up": _("previous hit")}
        return finding if self.is_finding else {}

    @property
    def query_text(self) -> str:
        return as_finished(self.value)

    @property
    def is_finding(self) -> bool:
        return self._set_aside is not None

    def on_input_changed(self) -> None:
        if self.value != self._applied:
            self._applied = self.value
            try:
                self.post_message(self.QueryChanged(parse_query(self.value, typing=True), self.is_finding))
            except UserError as error:
                self.post_message(self.QueryRefused(str(error)))

    def set_query(self, text: str) -> Query:
        """Put a whole query into the box, in which the last word is not half typed."""
        query = parse_query(text)
        self.end_finding()
        self.replace_all(f"{text} " if text else "")
        self._applied, self._filter = self.value, "" if query.required else self.value
        return query

    def begin_searching(self, archives: Sequence[Archive]) -> None:
        """Let typing replace the last search, but go on after a filter that the app set. An arrow key keeps either."""
        self._load_completions(archives)
        if self.value != self._filter:
            self.select_all()

    def with_advice(self, advice: "Advice") -> str:
        words = [
            advice.new if word == advice.old or (advice.new and fold(word).strip('*"') == advice.old) else word
            for word in re.findall(r'\S*"[^"]*"\S*|\S+', self.value)
        ]
        return " ".join(filter(None, words))

    def with_toggled(self, wanted: str) -> str:
        words = self.query_text.split()
        return " ".join([word for word in words if word != wanted] if wanted in words else [*words, wanted])

    @background(quiet=True)
    async def _load_completions(self, archives: Sequence[Archive]) -> None:
        found = [await run_blocking(filter_values, archive) for archive in archives]
        self._completer.values = {key: [value for each in found for value in each[key]] for key in found[0]}

    def begin_finding(self) -> None:
        self._set_aside, self._applied = self.value, ""
        self.suggester = None
        self.replace_all("")
        self._show_placeholder()

    def end_finding(self) -> None:
        if self._set_aside is not None:
            self._applied, self._set_aside = self._set_aside, None
            self.suggester = self._completer
            self.replace_all(self._applied)
            self._show_placeholder()

    def _leave(self, *, accepted: bool = False) -> None:
        self.on_input_changed()
        self.post_message(self.Left(self.is_finding, accepted))
        self.end_finding()

    def _leave_with(self, text: str, *, accepted: bool = False) -> None:
        self.post_message(self.QueryChanged(self.set_query(text), finding=False))
        self._leave(accepted=accepted)

    def action_back(self) -> None:
        self._leave()

    def action_accept(self) -> None:
        if self.is_finding:
            self._leave()
            return
        if (words := self.value.split()) and unreadable_filter(words[-1]):  # It was let be while being typed.
            self._leave_with(self.value.strip(), accepted=True)
        else:
            self._leave(accepted=True)
        if text := self.query_text:
            self.app.save(partial(self.app.preferences.add_query, text))

    def action_ask(self) -> None:
        if self.value.strip():
            self.post_message(self.Asked(self.value.strip()))
        else:
            self.app.say(_("Type a question into the search box first."))

    def action_search_meaning(self) -> None:
        self.post_message(self.MeaningWanted())

    def action_complete(self) -> None:
        if completed := self._completer.complete(self.value):
            self.replace_all(completed)
        else:
            self._leave()

    def action_result_down(self) -> None:
        self.post_message(self.Stepped(1))

    def action_result_up(self) -> None:
        self.post_message(self.Stepped(-1))

    async def action_history(self) -> None:
        await wait_briefly(self.app.saved())  # The last search may not be written yet.
        if not (choices := [Choice(text, text) for text in self.app.preferences.queries()]):
            self.app.say(_("There are no earlier searches."))
            return
        choices.append(Choice(_("Clear the earlier searches"), ""))
        self.app.ask(Picker(_("Earlier searches"), choices), self._take_from_history)

    def _take_from_history(self, text: str) -> None:
        if text:
            self._leave_with(text)
        else:
            self.app.save(self.app.preferences.clear_queries)
            self.app.say(_("The earlier searches are cleared."))
