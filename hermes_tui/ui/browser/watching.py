"""Following the databases while Hermes writes, and opening further profiles for a search."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from hermes_tui.archive.archive import Archive
from hermes_tui.config.profiles import Profile, all_profiles
from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _
from hermes_tui.ui.browser.listing import Listing
from hermes_tui.ui.browser.reading import Reading
from hermes_tui.ui.shell import Shell

if TYPE_CHECKING:
    from hermes_tui.archive.watcher import Watcher, WatchStatus


class Watching:
    def __init__(self, shell: Shell, listing: Listing, reading: Reading, redraw: Callable[[], object]) -> None:
        self._shell = shell
        self._listing = listing
        self._reading = reading
        self._redraw = redraw
        self._watchers: dict[Archive, Watcher] = {}
        self._statuses: dict[Archive, WatchStatus] = {}
        self._home = listing.archives[0]
        self._everywhere = False
        listing.met_stale_hit = self.look_now

    @property
    def progress(self) -> tuple[int, int] | None:
        return next((status.progress for status in self._statuses.values() if status.progress), None)

    @property
    def problem(self) -> str | None:
        return status.problem if (status := self._statuses.get(self._home)) else None

    def watch(self, archive: Archive) -> None:
        from hermes_tui.archive.watcher import Watcher

        watcher = self._watchers[archive] = Watcher(
            archive, lambda status: self._shell.post(partial(self._on_status, archive, status))
        )
        watcher.start()

    def archive_of(self, profile: Profile) -> Archive:
        for archive in (self._home, *self._watchers):
            if archive.profile == profile:
                return archive
        archive = Archive(profile, read_only=self._home.read_only)
        self.watch(archive)
        return archive

    def _on_status(self, archive: Archive, status: WatchStatus) -> None:
        before, self._statuses[archive] = self._statuses.get(archive), status
        listing = self._listing
        if status.version is not None and (before is None or before.version != status.version):
            listing.ready = listing.ready or archive is self._home
            self._choose_archives()
            self.changed()
        elif listing.problem:
            listing.reload()
        self._redraw()

    def changed(self) -> None:
        self._listing.catch_up()
        self._reading.reload()

    def look_now(self) -> None:
        for watcher in self._watchers.values():
            watcher.look_now()

    def _choose_archives(self) -> None:
        others = [archive for archive, status in self._statuses.items() if status.version and archive is not self._home]
        self._listing.archives = [self._home, *(others if self._everywhere else ())]

    def do_all_profiles(self) -> None:
        if self._home.profile.kind == "demo":
            raise UserError(_("The demo never opens your real profiles."))
        self._everywhere = not self._everywhere
        self._shell.say(_("Searches cover all profiles.") if self._everywhere else _("Searches cover this profile."))
        for profile in (each for each in all_profiles() if each.exists and self._everywhere):
            try:
                self.archive_of(profile)
            except UserError as error:
                self._shell.complain(error)
        self._choose_archives()
        self._listing.reload()

    def stop(self) -> None:
        for watcher in self._watchers.values():
            watcher.stop()

    def archives(self) -> set[Archive]:
        return {self._home, *self._watchers}
