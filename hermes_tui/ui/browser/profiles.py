"""The profiles that the browser has open, each followed while its agent writes."""

import os
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass

from textual.message import Message

from hermes_tui.api.across import open_all
from hermes_tui.api.archive import Archive
from hermes_tui.api.watcher import Watcher, WatchStatus
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import UserError


class OpenProfiles:
    @dataclass
    class Reported(Message):
        """A watcher has something new to say of its archive."""

        archive: Archive
        status: WatchStatus

    def __init__(self, home: Archive, together: Sequence[Archive], post: Callable[[Message], object]) -> None:
        """`together` are all the profiles, if all are to be shown. New chats go to `home` either way."""
        self.home = home
        self.together = [*together]
        self._reported: dict[Archive, WatchStatus] = {}
        self._post = post
        self._open = {archive.profile: archive for archive in (home, *together)}
        self._opening = threading.Lock()
        self._watchers: dict[Archive, Watcher] = {}

    @property
    def shown(self) -> Sequence[Archive]:
        return self.together or [self.home]

    def record(self, archive: Archive, status: WatchStatus) -> WatchStatus:
        """Note an archive's status, and give the one before."""
        before, self._reported[archive] = self._reported.get(archive, WatchStatus()), status
        return before

    def _statuses(self) -> list[WatchStatus]:
        return [self._reported.get(archive, WatchStatus()) for archive in self.shown]

    @property
    def are_listed(self) -> bool:
        """Whether each has been synced since it was opened, or cannot be."""
        return all(status.version or status.problem for status in self._statuses())

    @property
    def progress(self) -> float | None:
        """The share of a large backlog that has been copied and indexed."""
        steps = [status.progress for status in self._statuses() if status.progress]
        return sum(done for done, _total in steps) / max(1, sum(total for _done, total in steps)) if steps else None

    @property
    def problems(self) -> list[str]:
        found: dict[str, list[str]] = {}
        for archive, status in zip(self.shown, self._statuses(), strict=True):
            if status.problem:
                # The end of the sentence has the cause; the path before it may be long.
                problem = status.problem.replace(f"{archive.profile.folder}{os.sep}", "")
                found.setdefault(problem, []).append(archive.profile.name)
        return [f"{', '.join(names)}: " * (len(names) < len(self.shown)) + problem for problem, names in found.items()]

    def archive_of(self, profile: Profile) -> Archive:
        """Open a profile unless it is open. That may wait for a lock."""
        with self._opening:
            if profile not in self._open:
                self._open[profile] = Archive(profile, read_only=self.home.read_only)
            return self._open[profile]

    def open_all(self, report: Callable[[UserError], object]) -> list[Archive]:
        return open_all(self.archive_of, report, self.home.profile)

    def watch(self, archive: Archive) -> None:
        if archive not in self._watchers:
            # Once the screen has been taken away, Textual finds the app only through the context.
            context = copy_context()
            self._watchers[archive] = Watcher(
                archive, lambda status: context.run(self._post, self.Reported(archive, status))
            )
            self._watchers[archive].start()

    def look_now(self) -> None:
        for watcher in self._watchers.values():
            watcher.look_now()

    def close(self) -> None:
        for watcher in self._watchers.values():
            watcher.stop()
        for archive in [*self._open.values()]:
            archive.close()
