"""The lines above the footer. They take no key, and no room while there is nothing to say."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from textual import events
from textual.strip import Strip
from textual.widget import Widget

from hermes_tui.text.safe import one_line
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.spans import Spans, clipped, span, strip_of, width_of, wrapped

Topic = Literal["problem", "trash", "keeping", "agents", "expiry", "automatic", "backups", "setup"]
_MOST_URGENT_FIRST: tuple[Topic, ...] = (
    "problem",
    "trash",
    "keeping",
    "agents",
    "expiry",
    "automatic",
    "backups",
    "setup",
)
_MOST_LINES = 3


class Notice(NamedTuple):
    text: str
    tone: Literal["error", "warning", "quiet"] = "quiet"
    action: str = ""
    offer: str = ""
    """What the action's key does."""


class Notices(Widget):
    app: BaseApp

    def __init__(self) -> None:
        super().__init__()
        self.display = False
        self._notices: dict[Topic, Sequence[Notice]] = {}

    def show(self, topic: Topic, *notices: Notice) -> None:
        """Replace what is said on a topic."""
        if notices != self._notices.get(topic, ()):
            self._notices[topic] = notices
            self.on_resize()

    def on_resize(self) -> None:
        self.styles.height = height = len(self._lines())
        self.display = bool(height)
        self.refresh()

    def _drawn(self, notice: Notice, cells: int) -> list[Spans]:
        colours = self.app.colours
        text = [span("! " * (notice.tone == "error") + one_line(notice.text), getattr(colours, notice.tone))]
        if not notice.action:
            return [spans for spans, _joiner in wrapped(text, cells)]
        key = span(self.app.keymap.shown(notice.action), colours.primary + colours.strong)
        offer = [key, span(f" {notice.offer}", colours.quiet)]
        # Where it does not all fit, the key matters more than the end of the sentence.
        fits = width_of([*text, *offer]) + 2 <= cells
        return [[*text, span("  "), *offer] if fits else clipped([*offer, span("  "), *text], cells)]

    def _lines(self) -> list[tuple[Spans, str]]:
        """As many whole notices as there is room for, each line with its action."""
        lines: list[tuple[Spans, str]] = []
        for notice in (each for topic in _MOST_URGENT_FIRST for each in self._notices.get(topic, ())):
            drawn = self._drawn(notice, max(10, self.app.size.width - 2))
            if lines and len(lines) + len(drawn) > _MOST_LINES:
                break
            lines += [(spans, notice.action) for spans in drawn[:_MOST_LINES]]
        return lines

    def render_line(self, y: int) -> Strip:
        spans = [each for line, _action in self._lines()[y : y + 1] for each in line]
        return strip_of([span(" "), *spans], self.size.width, self.app.colours.plain)

    def on_click(self, event: events.Click) -> None:
        for _spans, action in self._lines()[event.y : event.y + 1]:
            self.app.call_later(self.app.perform, action)
