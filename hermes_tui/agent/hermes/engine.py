"""Continuing through the installed Hermes, which writes the turns itself."""

import sqlite3
from collections.abc import Callable

from hermes_tui.agent.events import Host, RunEnded
from hermes_tui.agent.hermes.instance import HermesInstance
from hermes_tui.agent.request import Refused, Request
from hermes_tui.api.append import Appender, conversation_lock
from hermes_tui.api.archive import Archive
from hermes_tui.config.profiles import DATABASE_NAME
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.model.runs import RunRecord
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _


class HermesEngine:
    """Keeps one Hermes for each conversation in which there is work."""

    def __init__(self, archive: Archive, settings: Settings, on_work: Callable[[str], object]) -> None:
        self._archive = archive
        self._settings = settings
        self._on_work = on_work
        self.instances: list[HermesInstance] = []

    def holding(self, conversation: str | None) -> HermesInstance | None:
        return next((each for each in self.instances if each.holds(conversation)), None)

    def _instance_for(self, conversation: str | None) -> HermesInstance:
        """The one that has this conversation open, else one that can drop its own without ending any work."""
        self._archive.require_writable()
        if self._archive.profile.database.name != DATABASE_NAME or self._archive.profile.kind == "demo":
            raise Refused(_("Hermes can open only a profile's own state.db. Use the built-in engine."))
        if hazard := Appender(self._archive).damage():
            raise Refused(hazard.reason)
        spare = (each for each in self.instances if not (each.is_running or each.has_work or each.commands))
        if instance := self.holding(conversation) or next(spare, None):
            return instance
        self.instances.append(HermesInstance(self._archive, self._settings, self._on_work))
        return self.instances[-1]

    async def warm(self, conversation: str | None) -> None:
        await self._instance_for(conversation).warm()

    async def run(self, request: Request, host: Host, earlier: RunRecord | None) -> RunEnded:
        return await self._instance_for(None if request.forks else request.session).run(request, host, earlier)

    async def follow(self, request: Request, host: Host) -> RunEnded:
        """Hermes is at work whether or not we get the lock, and its questions cannot wait for it."""
        instance = self.holding(request.session)
        if instance is None or request.session is None:
            return RunEnded("delivered")
        lock = conversation_lock(self._archive, request.session)
        with suppress_and_log(OSError, sqlite3.Error):
            lock.acquire()
        try:
            return await instance.run(request, host, None)
        finally:
            lock.release()

    async def close(self) -> None:
        for instance in self.instances:
            with suppress_and_log(UserError):
                await instance.close()
