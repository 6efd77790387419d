"""The archives that the browser has open, each followed while Hermes writes."""

from collections.abc import Callable
from dataclasses import dataclass

from textual.message import Message

from hermes_tui.api.archive import Archive
from hermes_tui.api.watcher import Watcher, WatchStatus
from hermes_tui.config.profiles import Profile


@dataclass
class ArchiveReported(Message):
    archive: Archive
    status: WatchStatus


class OpenProfiles:
    def __init__(self, home: Archive, post: Callable[[Message], object]) -> None:
        self.home = home
        self.statuses: dict[Archive, WatchStatus] = {}
        self.searches_all = False
        self._post = post
        self._watchers: dict[Archive, Watcher] = {}

    @property
    def progress(self) -> tuple[int, int] | None:
        return next((status.progress for status in self.statuses.values() if status.progress), None)

    @property
    def problem(self) -> str | None:
        return status.problem if (status := self.statuses.get(self.home)) else None

    @property
    def searched(self) -> list[Archive]:
        others = [archive for archive, status in self.statuses.items() if status.version and archive is not self.home]
        return [self.home, *(others if self.searches_all else ())]

    def watch(self, archive: Archive) -> None:
        self._watchers[archive] = Watcher(archive, lambda status: self._post(ArchiveReported(archive, status)))
        self._watchers[archive].start()

    def archive_of(self, profile: Profile) -> Archive:
        for archive in (self.home, *self._watchers):
            if archive.profile == profile:
                return archive
        self.watch(archive := Archive(profile, read_only=self.home.read_only))
        return archive

    def look_now(self) -> None:
        for watcher in self._watchers.values():
            watcher.look_now()

    def close(self) -> None:
        for watcher in self._watchers.values():
            watcher.stop()
        for archive in {self.home, *self._watchers}:
            archive.close()
