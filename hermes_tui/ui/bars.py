"""One-line widgets."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from textual import events
from textual.strip import Strip
from textual.widget import Widget

from hermes_tui.text.i18n import _
from hermes_tui.ui.shell import Page, shell_of
from hermes_tui.ui.spans import Spans, clipped, span, strip_of, width_of

_ALWAYS_SHOWN = ("back", "help", "help_anywhere")


class Item(NamedTuple):
    spans: Spans
    on_click: Callable[[], object] | None = None


class Bar(Widget):
    """Items from left to right. `content` gets the width, and is asked again at every redraw."""

    def __init__(self, content: Callable[[int], Sequence[Item]], id: str | None = None) -> None:
        super().__init__(id=id)
        self._content = content

    def render_line(self, y: int) -> Strip:
        cells = self.size.width
        spans = [each for item in self._content(cells) for each in item.spans]
        return strip_of(clipped(spans, cells), cells, shell_of(self).colours.plain)

    def on_click(self, event: events.Click) -> None:
        position = 0
        for item in self._content(self.size.width):
            position += width_of(item.spans)
            if event.x < position:
                if item.on_click:
                    self.app.call_later(item.on_click)
                return


def text_bar(content: Callable[[int], Spans]) -> Bar:
    return Bar(lambda cells: [Item(content(cells))])


def tab_items(
    page: Page, labels: Sequence[Spans], current: int, choose: Callable[[int], object], cells: int
) -> list[Item]:
    """Tabs, scrolled so that the current one shows."""
    colours = page.shell.colours
    items: list[Item] = []
    for position, label in enumerate(labels):
        chosen = colours.cursor + colours.strong if position == current else None
        edge = span("▌", colours.primary) if chosen else span(" ")
        spans = [span(each.text, chosen + each.style) if chosen else each for each in (edge, *label, span(" "))]
        items.append(Item(spans, partial(choose, position)))
    first = 0
    while first < current and sum(width_of(item.spans) for item in items[first : current + 1]) > cells - 2:
        first += 1
    return items[first:]


def key_bar(page: Page) -> Bar:
    """The footer: as many of the page's hinted actions as fit. The ways back and to the rest always stay."""

    def content(cells: int) -> list[Item]:
        shell, scopes = page.shell, page.scopes()
        hints = {action.id: _(action.hint) if action.hint else "" for action in shell.keymap.actions(scopes)}
        hints |= {"help_anywhere": "" if "page" in scopes else _("help")} | page.hints()
        kept = [name for name in _ALWAYS_SHOWN if hints.get(name)]
        others = [name for name in hints if hints[name] and name not in kept and shell.keymap.all_shown(name)]
        key_style, word_style = shell.colours.primary + shell.colours.strong, shell.colours.quiet
        spans = {
            name: [span(f" {shell.keymap.shown(name)}", key_style), span(f" {hints[name]} ", word_style)]
            for name in others + kept
        }
        while others and sum(width_of(spans[name]) for name in others + kept) > cells:
            others.pop()
        return [Item(spans[name], partial(shell.perform, name)) for name in others + kept]

    return Bar(content, id="keys")
