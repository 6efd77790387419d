"""The secrets in the shown profiles: going to one, dismissing a false alarm, and scrubbing."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import ClassVar

from textual.binding import BindingType
from textual.widget import Widget

from hermes_tui.api.archive import Archive
from hermes_tui.api.scrubbing import Scrub, everything_held, finish_if_killed
from hermes_tui.api.secrets import Occurrence, Secret, dismiss, secrets_in
from hermes_tui.errors import CancelCheck
from hermes_tui.export.mirror_cleaning import scrub_mirrors
from hermes_tui.text.cells import pad
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line, sanitise
from hermes_tui.ui.dialogs import Choice, Picker, TextDialog
from hermes_tui.ui.keys import bindings
from hermes_tui.ui.questions import confirm
from hermes_tui.ui.screens.report import Report
from hermes_tui.ui.spans import Spans, rule, span, spread
from hermes_tui.ui.widgets.text import TextView
from hermes_tui.ui.workers import background, in_thread

_KIND_CELLS, _VALUE_CELLS, _WITH_DATE_FROM_CELLS = 24, 14, 100
_PLACES_SHOWN = 50


def _when(time: float | None) -> str:
    return local_time(time) if time else ""


def _where(place: Occurrence) -> str:
    """Name a place by its ids, since its title may hold the secret."""
    parts = [place.archive.profile.name, place.conversation]
    parts += [_("title or system prompt")] * (place.message_id is None) + [_("in the trash")] * place.in_trash
    return one_line(" · ".join(parts))


class SecretsScreen(Report[Occurrence]):
    """Closes with the place to open."""

    BINDINGS: ClassVar[list[BindingType]] = bindings("secrets")

    def __init__(self, archives: Sequence[Archive], after_scrub: Callable[[Callable[[str], str]], object]) -> None:
        """`after_scrub` is given a function that takes the value out of a text."""
        super().__init__()
        self._archives = archives
        self._after_scrub = after_scrub
        self._found: list[Secret] = []
        self._shown: list[Secret] = []
        self._with_dismissed = False
        self._is_busy = False
        self._details = TextView(self._describe, id="preview", focusable=False)

    def body(self) -> Iterable[Widget]:
        return self.rows, self._details

    def on_mount(self) -> None:
        self.show_title(_("Secrets"))
        self.rows.empty_text = _("Looking…")
        self._load()

    def hints(self) -> dict[str, str]:
        hints = super().hints() if self._shown else dict.fromkeys(("choose", "scrub", "false_alarm"), "")
        if self._with_dismissed:
            return hints | {"dismissed": _("hide dismissed")}
        return hints if len(self._found) > len(self._shown) else hints | {"dismissed": ""}

    @property
    def _selected(self) -> Secret | None:
        return self._shown[self.rows.cursor] if self._shown else None

    def _scan(self, check_cancelled: CancelCheck) -> list[Secret]:
        def progress(done: int, total: int) -> None:
            check_cancelled()
            self.call_later(self.show_note, f"{100 * done // max(1, total)}%")

        finish_if_killed(self._archives[0])
        return secrets_in(self._archives, None, progress)

    @background()
    async def _load(self) -> None:
        self._found = await in_thread(self._scan)
        self.call_later(self._show)

    def _show(self) -> None:
        self._shown = [each for each in self._found if self._with_dismissed or not each.dismissed]
        hidden = len(self._found) - len(self._shown)
        self.show_note(ngettext("{n} dismissed", "{n} dismissed", hidden) if hidden else "")
        self.rows.empty_text = _("No secrets were found.")
        self.rows.styles.max_height = len(self._shown) or None
        self.rows.show(len(self._shown), self.rows.cursor, keep_place=True)
        self._details.reload()
        self.redraw_bars()

    def draw_row(self, row: int, line: int, cells: int) -> Spans:
        secret, colours = self._shown[row], self.app.colours
        left = [span(f" {pad(secret.kind, _KIND_CELLS)} ", colours.strong), span(pad(secret.masked, _VALUE_CELLS))]
        marks = [span(f"{_('in use')}  ", colours.warning)] * bool(secret.in_use)
        marks += [span(f"{_('dismissed')}  ", colours.quiet)] * secret.dismissed
        count = ngettext("{n} conversation", "{n} conversations", len(secret.conversations))
        facts = f"{count}  {_when(secret.last_seen)} " if cells >= _WITH_DATE_FROM_CELLS else f"{count} "
        return spread(left, [*marks, span(facts, colours.quiet)], cells)

    def _describe(self, cells: int) -> list[Spans]:
        if not (secret := self._selected):
            return []
        colours = self.app.colours
        facts = [_("in use: {name}").format(name=one_line(secret.in_use))] if secret.in_use else []
        facts += [_("in the agent's files")] * secret.in_agent
        places = secret.occurrences[::-1][:_PLACES_SHOWN]
        return [
            rule([], cells, colours),
            [span(secret.id, colours.strong), span(f"  {', '.join(facts)}", colours.warning)],
            *([span(f"{_when(each.time)}  ", colours.quiet), span(_where(each))] for each in places),
        ]

    def on_rows_moved(self) -> None:
        self._details.reload()

    def action_choose(self) -> None:
        if secret := self._selected:
            places = [each for each in secret.occurrences if each.message_id is not None] or secret.occurrences
            firsts = {(each.archive, each.conversation): each for each in reversed(places)}
            choices = [Choice(_where(each), each, _when(each.time)) for each in firsts.values()]
            self.app.ask(Picker(secret.kind, choices), self.answer) if choices[1:] else self.answer(places[0])

    async def action_false_alarm(self) -> None:
        if secret := self._selected:
            await asyncio.to_thread(dismiss, [secret], undo=secret.dismissed)
            self._show()

    def action_dismissed(self) -> None:
        self._with_dismissed = not self._with_dismissed
        self._show()

    def action_scrub(self) -> None:
        if (secret := self._selected) and not self._is_busy:
            self._archives[0].require_writable()
            self._is_busy = True
            self._scrub(secret)

    def answer(self, result: Occurrence | None) -> None:
        if not self._is_busy:  # The user has yet to be told what is left to do.
            super().answer(result)

    @background()
    async def _scrub(self, secret: Secret) -> None:
        try:
            with ExitStack() as stack:
                self.show_note(_("Looking…"))
                archives = await asyncio.to_thread(stack.enter_context, everything_held(self._archives[0]))
                scrub = Scrub(archives, secret.value, scrub_mirrors, secret)
                question = scrub.question(await asyncio.to_thread(scrub.count))
                self.show_note("")
                if not await confirm(self.app, f"{secret.kind} {secret.masked}", question, _("Scrub it")):
                    return
                self.show_note(_("Scrubbing…"))
                await self.app.saved()
                await asyncio.to_thread(scrub.run)
                lines = [*await asyncio.to_thread(scrub.advice), *scrub.problems]
            self._found.remove(secret)
            self._after_scrub(scrub.cleaner())
        finally:
            self._is_busy = False
            self._show()
        self.app.push_screen(
            TextDialog(_("What is left to do"), lambda _cells: [[span(sanitise(each))] for each in lines])
        )
