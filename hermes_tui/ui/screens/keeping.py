"""The line that warns of Hermes' pruning or offers old history, and what its keys do."""

import asyncio
from collections.abc import Callable
from functools import partial

from textual import work

from hermes_tui.api.archive import Archive
from hermes_tui.api.expiry import WARNING_DAYS, count_expiring
from hermes_tui.errors import Checkpoint, UserError
from hermes_tui.system.folders import shown_path
from hermes_tui.system.log import tolerating
from hermes_tui.text.cells import width
from hermes_tui.text.i18n import _, ngettext, sentences
from hermes_tui.ui.spans import span
from hermes_tui.ui.widgets.bars import Bar, BarItem
from hermes_tui.ui.workers import in_thread, shows_errors

_LOOK_FOR_BACKUPS_AFTER_SECONDS = 1
_FILES_NAMED = 6


class KeepingBar(Bar):
    """It takes no room while it has nothing to say. What writes the copy is imported late, off the start-up path."""

    def __init__(self, archive: Archive, show_activity: Callable[[str], object], changed: Callable[[], object]) -> None:
        super().__init__(self._items)
        self.display = False
        self._archive = archive
        self._show_activity = show_activity
        self._changed = changed
        self._expiring = 0
        self._importable = 0

    def _items(self, cells: int) -> list[BarItem]:
        colours = self.app.colours
        if self._expiring:
            text = ngettext(
                "Hermes may delete {n} chat within {days} days.",
                "Hermes may delete {n} chats within {days} days.",
                self._expiring,
            ).format(days=WARNING_DAYS)
            action, offer, colour = "keep", _("keep history"), colours.warning
        else:
            text = ngettext("{n} old session lies in backups.", "{n} old sessions lie in backups.", self._importable)
            action, offer, colour = "bring_back", _("bring back"), colours.quiet
        key = f" {self.app.keymap.shown(action)}"
        spans = [span(key, colours.primary + colours.strong), span(f" {offer}", colours.quiet)]
        # Where it does not all fit, the key matters more than the end of the sentence.
        fits = width(f" {text} {key} {offer}") <= cells
        spans.insert(0 if fits else len(spans), span(f" {text} ", colour))
        return [BarItem(spans, partial(self.app.perform, action))]

    def _redraw(self) -> None:
        self.display = bool(self._expiring or self._importable)
        self.refresh()

    @work(group="expiry", exclusive=True, description="")
    async def recount(self) -> None:
        archive = self._archive
        with tolerating(UserError):  # The list says what is wrong.
            self._expiring = 0 if archive.is_keeping else await in_thread(lambda checkpoint: count_expiring(archive))
            self._redraw()

    @work(group="backups", exclusive=True, description="")
    async def look_for_backups(self) -> None:
        def count(checkpoint: Checkpoint) -> int:
            from hermes_tui.api.backup_offer import sessions_to_offer

            return len(sessions_to_offer(self._archive, checkpoint))

        await asyncio.sleep(_LOOK_FOR_BACKUPS_AFTER_SECONDS)
        with tolerating(UserError):
            self._importable = await in_thread(count)
            self._redraw()

    def _progress(self, label: str, checkpoint: Checkpoint, done: int, total: int) -> None:
        checkpoint()
        self.call_later(self._show_activity, f"{label} {done * 100 // max(1, total)}%")

    @work(group="keeping", description="")
    @shows_errors
    async def keep(self) -> None:
        """Leaving stops it safely, and the next start goes on with it."""
        from hermes_tui.api.keeping import keep_now

        profile = self._archive.profile
        try:
            await in_thread(lambda checkpoint: keep_now(profile, partial(self._progress, _("Copying"), checkpoint)))
        finally:
            self._show_activity("")
        self._expiring = 0
        self._redraw()
        self._changed()
        self.app.say(sentences(_("Keeping is on."), _("Up to date.")))

    @work(group="keeping", description="")
    @shows_errors
    async def bring_back(self) -> None:
        from hermes_tui.api.backup_offer import decline_offer
        from hermes_tui.api.importing import import_history, importable_files
        from hermes_tui.ui.dialogs.ask import yes_or_no

        archive = self._archive
        if not (files := await in_thread(partial(importable_files, archive.profile))):
            self.app.say(_("Hermes' folder has no backup with sessions that are missing here."))
            return
        lines = [
            f"{shown_path(file.path)}: {ngettext('{n} session', '{n} sessions', len(file.sessions))}"
            for file in files[:_FILES_NAMED]
        ]
        lines += ["…"] * (len(files) > _FILES_NAMED)
        lines += [] if archive.is_keeping else ["", _("This turns keeping on.")]
        question = yes_or_no(
            _("Bring this history back?"), "\n".join(lines), _("Import it"), _("Leave it, and do not offer it again")
        )
        if (answer := await self.app.push_screen_wait(question)) is None:
            return
        self._importable = 0
        self._redraw()
        if answer != "yes":
            self.app.save(partial(decline_offer, archive, files))
            return
        paths = [file.path for file in files]
        try:
            report = await in_thread(
                lambda checkpoint: import_history(
                    archive.profile, paths, partial(self._progress, _("Importing"), checkpoint)
                )
            )
        finally:
            self._show_activity("")
            self._changed()
        text = "\n".join([report.summary(), *report.problems[:_FILES_NAMED]])
        self.app.say(text, "warning" if report.problems else "information")
