"""The lines around the browser's panes: the profile, the status, the notices and what the footer offers."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple, get_args

from textual import events
from textual.strip import Strip
from textual.widget import Widget

from hermes_tui.text.cells import clip, pad, width
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.browser.profiles import OpenProfiles
from hermes_tui.ui.keys import hints_of
from hermes_tui.ui.panes.list.pane import ListPane
from hermes_tui.ui.panes.reader.pane import ReaderPane
from hermes_tui.ui.spans import Spans, clipped, span, strip_of, width_of, wrapped
from hermes_tui.ui.widgets.bars import Bar, BarItem

TWO_PANES_FROM = 100
Topic = Literal["problem", "question", "trash", "keeping", "agents", "expiry", "automatic", "backups", "setup"]
"""What a notice is about, the most urgent first."""
_NOTICE_LINES = 3
_PROGRESS_CELLS = 8
_SLOW_START_SECONDS = 1


class ProfileButton(Bar):
    def __init__(self, profiles: OpenProfiles) -> None:
        super().__init__(self._button)
        self._profiles = profiles
        self.styles.width = width(self._label())

    def _label(self) -> str:
        home = self._profiles.home
        name = f"{home.profile.folder.name}/{home.profile.name}" if home.profile.kind == "file" else home.profile.name
        name = _("All profiles") if self._profiles.together else clip(one_line(name), 24)
        return f" {name} ({_('read-only')}) ▾ " if home.read_only else f" {name} ▾ "

    def _button(self, cells: int) -> list[BarItem]:
        label = span(self._label(), self.app.colours.heading)
        return [BarItem([label], partial(self.app.run_action, "profile"))]

    def update(self) -> None:
        self.styles.width = width(self._label())
        super().update()


class StatusBar(Bar):
    """Says what is going on in the background, and how much the search has found."""

    def __init__(self, profiles: OpenProfiles, listing: ListPane) -> None:
        super().__init__(lambda cells: [BarItem([span(pad(self._text(), cells, right=True), self.app.colours.quiet)])])
        self._profiles, self._list = profiles, listing
        self._activity = ""
        self._is_slow_to_start = False
        self.styles.width = self.app.size.width // 4

    def on_mount(self) -> None:
        self.set_timer(_SLOW_START_SECONDS, self._note_slow_start)

    def _note_slow_start(self) -> None:
        self._is_slow_to_start = True
        self.update()

    def show_activity(self, text: str) -> None:
        self._activity = text
        self.update()

    def _text(self) -> str:
        results, parts = self._list.results, [self._activity]
        if (progress := self._profiles.progress) is not None:
            gauge = ("█" * int(progress * _PROGRESS_CELLS)).ljust(_PROGRESS_CELLS, "░")
            parts.append(f"{_('Indexing')} {gauge} {int(progress * 100)}%")
        elif self._is_slow_to_start and not self._profiles.are_listed:
            parts.append(_("Reading the history…"))
        if not results.request.query.is_empty:
            found = f"{results.found:,}" if results.final else f"{results.found:,}…"
            if results.final and not self._list.shows_trash:
                found = _("{position} of {total}").format(position=found, total=f"{results.total:,}")
            parts += [found, _("partial") if results.index_is_behind else ""]
            if results.seconds and self.app.size.width >= TWO_PANES_FROM:
                parts.append(f"{results.seconds * 1000:.0f} ms")
        elif self._profiles.home.profile.kind == "demo":
            parts.append(_("Sample history"))
        return f" {' · '.join(filter(None, parts))} "

    def update(self) -> None:
        # A change of width lays out the whole screen again, so there is room for the usual text from the start.
        self.styles.width = min(max(width(self._text()), self.app.size.width // 4), self.app.size.width // 2)
        super().update()


def footer_of(listing: ListPane, reader: ReaderPane, profiles: OpenProfiles) -> dict[str, str]:
    """Give the actions that matter in the list or the reader, the most useful first, each with its word."""
    if reader.takes_keys and not reader.family and reader.arrived.is_set():
        return hints_of(*["continue"] * bool(reader.shown), "search", "back", "help")
    if reader.takes_keys and reader.view.chosen_items():
        return hints_of("next_message", "export", "bring_along", "help") | {"back": _("unmark")}
    if reader.takes_keys:
        hits = ["next_hit"] if reader.visit and reader.visit.query.required else []
        writing = [] if listing.shows_trash else ["continue", "edit", "fork"]
        reading = ["copy", "find", "outline", "next_message", "copy_code", "tools"]
        reports = ["export", "activity", "lineage", "stats", "search", "review"]
        return hints_of("unfold", *hits, *writing, *reading, *reports, "back", "help") | {"palette": _("actions")}
    if listing.shows_trash:
        restore = [] if listing.key and listing.key.archive.profile.is_foreign else ["restore"]
        hints = hints_of("read", "undelete", *restore, "forget", "mark", "mark_all") if listing.count else {}
    elif listing.marked:
        return hints_of("mark", "export", "archive", "pin", "tag", "bring_along", "help") | {"back": _("unmark")}
    elif listing.offer:
        hints = {"read": _("try this"), **hints_of("search")}
    elif profiles.are_listed and not (listing.results.total or listing.count):
        hints = hints_of("new_chat", "profile")
    elif listing.results.final and not (listing.count or listing.request.query.is_empty):
        hints = hints_of("search", "new_chat")
    else:
        hints = hints_of("read", "search") | ({"read": _("runs")} if listing.key in listing.results.jobs else {})
        if listing.request.query.has_text:
            ranking = _("best first") if listing.request.newest_first else _("newest first")
            hints |= {**hints_of("next_hit"), "ranking": ranking}
        hints |= hints_of("continue", "new_chat", "next_tab", "activity", "stats", "review", "export", "mark")
        hints |= hints_of("sort", "profile", "lineage", "related", "pin", "archive") | {"palette": _("actions")}
    return hints | hints_of("help") | ({"quit": _("quit")} if listing.request.query.is_empty else {"back": _("clear")})


class Notice(NamedTuple):
    text: str
    tone: Literal["error", "warning", "quiet"] = "quiet"
    action: str = ""
    offer: str = ""
    """What the action's key does."""


class Notices(Widget):
    """The lines above the footer. They take no key, and no room while there is nothing to say."""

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
        key = span(self.app.keymap.shown(notice.action), colours.heading)
        offer = [key, span(f" {notice.offer}", colours.quiet)]
        # Where it does not all fit, the key matters more than the end of the sentence.
        fits = width_of([*text, *offer]) + 2 <= cells
        return [[*text, span("  "), *offer] if fits else clipped([*offer, span("  "), *text], cells)]

    def _lines(self) -> list[tuple[Spans, Notice]]:
        """Draw the most urgent notices, until they fill their lines. One that has been begun is finished."""
        lines: list[tuple[Spans, Notice]] = []
        for notice in (each for topic in get_args(Topic) for each in self._notices.get(topic, ())):
            if len(lines) < _NOTICE_LINES:
                drawn = self._drawn(notice, max(10, self.app.size.width - 2))
                lines += [(spans, notice) for spans in drawn[:_NOTICE_LINES]]
        return lines

    def in_view(self) -> set[Notice]:
        return {notice for _spans, notice in self._lines()}

    def render_line(self, y: int) -> Strip:
        spans = [each for line, _notice in self._lines()[y : y + 1] for each in line]
        return strip_of([span(" "), *spans], self.size.width, self.app.colours.plain)

    def on_click(self, event: events.Click) -> None:
        for _spans, notice in self._lines()[event.y : event.y + 1]:
            self.app.call_later(self.app.perform, notice.action)
