"""One-line widgets: a bar of items that can be clicked, tabs, and the footer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

from textual import events
from textual.strip import Strip
from textual.widget import Widget

from hermes_tui.ui.base import BaseApp, BaseScreen
from hermes_tui.ui.spans import Colours, Spans, clipped, span, strip_of, width_of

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
        self._drawn: object = None

    def _spans(self) -> Spans:
        return [each for item in self._content(self.size.width) for each in item.spans]

    def state(self) -> object:
        """Give a value that changes whenever the bar's look does."""
        return self._spans()

    def update(self) -> None:
        """Redraw the bar if it has changed."""
        if (state := self.state()) != self._drawn:
            self._drawn = state
            self.refresh()

    def render_line(self, y: int) -> Strip:
        return strip_of(clipped(self._spans(), self.size.width), self.size.width, self.app.colours.plain)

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
    """Draw tabs, scrolled so that the current one shows."""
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

    def __init__(self) -> None:
        super().__init__(self._items, id="keys")

    def state(self) -> dict[str, str]:
        return cast(BaseScreen[object], self.screen).footer()

    def _items(self, cells: int) -> list[BarItem]:
        app, hints = self.app, self.state()
        last = [name for name in _ALWAYS_SHOWN if name in hints]
        first = [name for name in hints if name not in last and app.keymap.all_shown(name)]
        key_style, word_style = app.colours.heading, app.colours.quiet
        spans = {
            name: [span(f" {app.keymap.shown(name, short=True)}", key_style), span(f" {hints[name]} ", word_style)]
            for name in first + last
        }
        while (spare := cells - sum(width_of(spans[name]) for name in first + last)) < 0 and first:
            first.pop()
        items = [BarItem(spans[name], partial(app.perform, name)) for name in first + last]
        items.insert(len(first), BarItem([span(" " * spare)]))
        return items
