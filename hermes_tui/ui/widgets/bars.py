"""One-line widgets."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

from textual import events
from textual.strip import Strip
from textual.widget import Widget

from hermes_tui.text.i18n import _
from hermes_tui.ui.actions import ACTIONS
from hermes_tui.ui.base import BaseApp, BaseScreen
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.spans import Spans, clipped, span, strip_of, width_of

_ALWAYS_SHOWN = ("back", "quit", "help", "help_anywhere")


class BarItem(NamedTuple):
    spans: Spans
    on_click: Callable[[], object] | None = None


class Bar(Widget):
    """Items from left to right. `content` gets the width, and is asked again at every redraw."""

    app: BaseApp

    def __init__(self, content: Callable[[int], Sequence[BarItem]], id: str | None = None) -> None:
        super().__init__(id=id)
        self._content = content

    def render_line(self, y: int) -> Strip:
        cells = self.size.width
        spans = [each for item in self._content(cells) for each in item.spans]
        return strip_of(clipped(spans, cells), cells, self.app.colours.plain)

    def on_click(self, event: events.Click) -> None:
        position = 0
        for item in self._content(self.size.width):
            position += width_of(item.spans)
            if event.x < position:
                if item.on_click:
                    self.app.call_later(item.on_click)
                return


def text_bar(content: Callable[[int], Spans]) -> Bar:
    return Bar(lambda cells: [BarItem(content(cells))])


def tab_items(
    colours: Colours, labels: Sequence[Spans], current: int, choose: Callable[[int], object], cells: int
) -> list[BarItem]:
    """Tabs, scrolled so that the current one shows."""
    items: list[BarItem] = []
    for position, label in enumerate(labels):
        chosen = colours.cursor + colours.strong if position == current else None
        edge = span("▌", colours.primary) if chosen else span(" ")
        label = [span(each.text) if chosen and each.style == colours.quiet else each for each in label]
        spans = [span(each.text, chosen + each.style) if chosen else each for each in (edge, *label, span(" "))]
        items.append(BarItem(spans, partial(choose, position)))
    first = 0
    while first < current and sum(width_of(item.spans) for item in items[first : current + 1]) > cells - 2:
        first += 1
    return items[first:]


class KeyBar(Bar):
    """The footer: as many of the screen's hinted actions as fit. The ways back and to the rest stay, on the right."""

    def __init__(self, leading: Callable[[], dict[str, str]] = dict) -> None:
        """`leading` gives the actions that come first, each with a word or with none to keep the table's."""
        super().__init__(self._items, id="keys")
        self._leading = leading

    @property
    def _screen(self) -> BaseScreen[object]:
        return cast(BaseScreen[object], self.screen)

    def state(self) -> object:
        """Equal for as long as the focus stays and there is nothing new to draw."""
        return [*self._leading().items()], self._screen.hints()

    def _hints(self) -> dict[str, str]:
        scopes, leading = self._screen.active_scopes(), self._leading()
        table = {action.id: _(action.hint) if action.hint else "" for scope in scopes for action in ACTIONS[scope]}
        hints = {name: word or table[name] for name, word in leading.items() if name in table}
        hints |= {name: word for name, word in table.items() if name not in hints}
        return hints | {"help_anywhere": "" if "page" in scopes else _("help")} | self._screen.hints()

    def _items(self, cells: int) -> list[BarItem]:
        app, hints = self.app, self._hints()
        last = [name for name in _ALWAYS_SHOWN if hints.get(name)]
        first = [name for name in hints if hints[name] and name not in last and app.keymap.all_shown(name)]
        key_style, word_style = app.colours.primary + app.colours.strong, app.colours.quiet
        spans = {
            name: [span(f" {app.keymap.shown(name)}", key_style), span(f" {hints[name]} ", word_style)]
            for name in first + last
        }
        while (spare := cells - sum(width_of(spans[name]) for name in first + last)) < 0 and first:
            first.pop()
        items = [BarItem(spans[name], partial(app.perform, name)) for name in first + last]
        items.insert(len(first), BarItem([span(" " * spare)]))
        return items
