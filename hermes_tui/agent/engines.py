"""Both engines behind one front. Importing it loads no SDK."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from hermes_tui.agent.admission import admit, away_from_damage, chat_session
from hermes_tui.agent.builtin.engine import BuiltinEngine
from hermes_tui.agent.checks import confirm_scrubbed
from hermes_tui.agent.enclosing import confirm_attachments
from hermes_tui.agent.endpoints import provider_for, provider_override
from hermes_tui.agent.engine import Engine
from hermes_tui.agent.events import Host, RunEnded
from hermes_tui.agent.hermes.engine import HermesEngine
from hermes_tui.agent.hermes.locate import HermesUnavailable, hermes_launcher
from hermes_tui.agent.inspection import Destination, Inspection, destination_of, inspect_request
from hermes_tui.agent.prefixes import AllowingPrefixes
from hermes_tui.agent.request import EngineName, Request
from hermes_tui.agent.thinking import ThinkingAsReasoning
from hermes_tui.api.archive import Archive
from hermes_tui.config.settings import ProviderSettings, Settings
from hermes_tui.errors import UserError
from hermes_tui.system import log
from hermes_tui.text.i18n import _


def choose_engine(archive: Archive, settings: Settings, wanted: str = "") -> tuple[EngineName, str]:
    """The engine, and why."""
    wanted = wanted or settings.agent.engine
    if wanted != "auto":
        return "hermes" if wanted == "hermes" else "builtin", _("as chosen")
    if archive.profile.kind != "hermes":
        return "builtin", _("not a Hermes profile")
    if settings.agent.hermes_python or hermes_launcher():
        return "hermes", _("it is installed")
    return "builtin", _("Hermes is not installed")


class Engines:
    """For one profile. Await its methods from one event loop; the others block, and ask and send nothing."""

    def __init__(
        self, archive: Archive, settings: Settings, on_work: Callable[[str], object] = lambda conversation: None
    ) -> None:
        """`on_work` is told of a conversation in which Hermes is at work by itself. A `follow` request shows it."""
        self._archive = archive
        self._settings = settings
        self._builtin = BuiltinEngine(archive, settings)
        self._hermes = HermesEngine(archive, settings, on_work)
        self._engines: dict[EngineName, Engine] = {"hermes": self._hermes, "builtin": self._builtin}

    @property
    def background_commands(self) -> list[str]:
        """Those that Hermes still runs. `close` ends them."""
        return [command for instance in self._hermes.instances for command in instance.commands]

    def destination(self, request: Request, engine: EngineName) -> Destination:
        return destination_of(self._archive, self._settings, request, engine)

    def inspect(self, request: Request) -> Inspection:
        """What the built-in engine would send."""
        if request.chat and not request.reset:
            request = replace(request, session=chat_session(self._archive, request.chat))
        return inspect_request(self._archive, self._settings, request)

    def entered_provider(self) -> ProviderSettings:
        """What the user has entered for this profile, over settings.toml."""
        return provider_override(self._archive, self._settings)

    def enter_provider(self, entered: ProviderSettings) -> None:
        self._archive.notes.set_provider(entered)

    async def models(self) -> list[str]:
        """Those that the profile's endpoint offers."""
        provider = await asyncio.to_thread(provider_for, self._archive, self._settings, "unset")
        return await (await self._builtin.client(provider)).models()

    async def warm(self, engine: EngineName, conversation: str | None = None) -> None:
        """Do the slow part of a first send while the user is still typing."""
        await self._engines[engine].warm(conversation)

    async def run(self, request: Request, engine: EngineName, host: Host) -> RunEnded:
        """Never raises for a failure that the user should hear of: the last event says how the run ended."""
        host = ThinkingAsReasoning(AllowingPrefixes(host, self._archive))
        try:
            ended = await self._run(request, engine, host)
        except asyncio.CancelledError:
            ended = RunEnded("cancelled", _("Cancelled."))
        except HermesUnavailable as error:
            ended = RunEnded("failed", f"{error}\n" + _("The built-in engine can continue without Hermes."))
        except UserError as error:
            ended = RunEnded("failed", str(error))
        log.note("run ended: %s", ended.outcome)
        host.emit(ended)
        return ended

    async def _run(self, request: Request, engine: EngineName, host: Host) -> RunEnded:
        self._archive.require_writable()
        if request.action == "follow":
            return await self._hermes.follow(request, host)
        if forked := await away_from_damage(self._archive, request, host):
            request, engine = forked, "builtin"
        if not request.only_resets:
            request.check()
        if request.joins_hermes(engine) and (hermes := self._hermes.holding(request.session)):
            await hermes.make_way()
        with ExitStack() as locks:
            admitted = await admit(self._archive, request, host, locks, partial(self._confirm, engine, host))
            if isinstance(admitted, RunEnded):
                return admitted
            request, earlier = admitted
            if request.needs_builtin or (earlier and earlier.engine == "builtin"):
                engine = "builtin"
            if engine == "builtin" and not request.forks and (hermes := self._hermes.holding(request.session)):
                await hermes.release()  # It would not see our rows, and its next compression would drop them.
            log.note("%s in %s by the %s engine", request.action, request.session, engine)
            return await self._engines[engine].run(request, host, earlier)

    async def _confirm(self, engine: EngineName, host: Host, request: Request) -> None:
        if request.reset and not request.only_resets:  # A chat is not ended for a message that has nowhere to go.
            await asyncio.to_thread(provider_for, self._archive, self._settings, request.model)
        engine = "builtin" if request.needs_builtin else engine
        await confirm_scrubbed(self._archive, request.session, host)
        await confirm_attachments(self._archive, self._settings, request, engine, host)

    async def close(self) -> None:
        for engine in self._engines.values():
            await engine.close()
