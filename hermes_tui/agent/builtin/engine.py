"""Plans a run of the built-in engine, asks the last questions before sending, and records how the run ended."""

import asyncio
import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from hermes_tui.agent import prompts
from hermes_tui.agent.builtin.context import ASSUMED_WINDOW, Context, Prepared, text_of
from hermes_tui.agent.builtin.demo_model import ScriptedClient
from hermes_tui.agent.builtin.loop import Loop, ManagedModel
from hermes_tui.agent.builtin.storing import GaveUp, MemoryStorage, RunStorage
from hermes_tui.agent.builtin.tools.approvals import Approvals, KeyGuard
from hermes_tui.agent.builtin.tools.files import Files, read_subject
from hermes_tui.agent.builtin.tools.registry import Registry, Tool
from hermes_tui.agent.builtin.tools.session_search import SessionSearch
from hermes_tui.agent.builtin.tools.terminal import Terminal, keyless_environment
from hermes_tui.agent.builtin.wire.client import Client
from hermes_tui.agent.confirmations import confirm, confirm_shared, confirm_training
from hermes_tui.agent.earlier_turns import is_unfinished, open_calls
from hermes_tui.agent.events import Host, Notice, Question, RunEnded
from hermes_tui.agent.providers import SCRIPTED, config_folder, foreign_endpoint, provider_for
from hermes_tui.agent.request import Refused, Request, Target, load_target
from hermes_tui.api.append import HermesAppender
from hermes_tui.api.archive import Archive
from hermes_tui.config.endpoints import Provider, without_password
from hermes_tui.config.files import managed_folder, secrets_of
from hermes_tui.config.known_providers import KNOWN, OAUTH_VARIABLES
from hermes_tui.config.known_secrets import known_secrets
from hermes_tui.config.models import listed_context_window
from hermes_tui.config.profiles import hermes_root
from hermes_tui.config.provider import ProfileConfig
from hermes_tui.config.settings import AgentSettings, ProviderSettings, Settings
from hermes_tui.config.tool_rules import tool_rules
from hermes_tui.errors import UserError
from hermes_tui.model.records import Row
from hermes_tui.model.runs import (
    LEASE_SECONDS,
    ConversationFacts,
    Moved,
    RunRecord,
    Unsafe,
    WriteBlocker,
    new_session_id,
)
from hermes_tui.system.folders import cache_folder, cannot_write, data_folder, make_private_file
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.system.running import to_completion
from hermes_tui.text.i18n import _

_ATTEMPTS = 3


@dataclass(frozen=True)
class RunPlan:
    target: Target
    context: Context
    tools: Registry
    window_is_known: bool
    binding: str
    """A digest of what precedes the history. Signed reasoning is void once it changes."""
    extends_last_request: bool

    def preview(self, text: str) -> Prepared:
        """Build the request that this text would make."""
        return self.context.prepare([*self.target.rows, *([Row(0, "user", text)] if text.strip() else [])])


def make_plan(
    archive: Archive,
    settings: Settings,
    request: Request,
    target: Target,
    provider: Provider,
    host: Host | None = None,
    place: Callable[[], tuple[Archive, str]] | None = None,
) -> RunPlan:
    """Plan a run. `host` is asked for approvals, and `place` says in which conversation the run is by then."""
    conversation = target.family.conversation.id if target.family else ""
    rules = tool_rules(config_folder(archive.profile), (request.chat or "cli").partition(":")[0])
    approvals = Approvals(host, place or (lambda: (archive, conversation)), rules)
    tools = Registry([])
    if settings.agent.tools and (request.chat is None or settings.agent.chat_tools):
        searching = [] if request.chat else [SessionSearch(archive, conversation, approvals).tool()]
        tools = _toolbox(archive.profile.folder, target.folder, provider, settings.agent, approvals, searching)
    system = target.system_prompt or prompts.system_prompt(provider.model, target.folder if tools.definitions else None)
    prefix = ascii((provider.model, provider.base_url, system, tools.definitions))
    binding = hashlib.sha256(prefix.encode()).hexdigest()[:16]
    facts = archive.notes.facts(conversation)
    same_model = facts.get("binding") == binding
    extends = same_model and facts.get("last_id") == target.position.last_live_id and not request.forks
    learnt = facts.get("window") if same_model else None
    window = (
        provider.context_length or learnt or listed_context_window(provider.model, provider.name, provider.base_url)
    )
    context = Context(
        provider,
        system,
        tools.definitions,
        request.policy or settings.agent.context,
        window or ASSUMED_WINDOW,
        reasoning_after=facts.get("reasoning_after", 0) if extends else target.position.seen_id,
    )
    return RunPlan(target, context, tools, bool(window), binding, extends)


_PRIVATE_IN_PROFILE = ("config.yaml", "sessions", "session-exports", "memories", "logs", "profiles")


def _toolbox(
    home: Path, folder: Path, provider: Provider, settings: AgentSettings, approvals: Approvals, others: list[Tool]
) -> Registry:
    """Gather the tools that work in `folder`, behind the guards on private files and keys."""
    private = [data_folder(), cache_folder(), managed_folder() / "config.yaml"]
    private += [each / name for each in (home, hermes_root()) for name in _PRIVATE_IN_PROFILE]
    key_names = {name for known in KNOWN.values() for name in known.key_variables}
    key_names |= {*OAUTH_VARIABLES, "ANTHROPIC_AUTH_TOKEN", provider.key.origin, *provider.key_variables}
    environment = keyless_environment(key_names, [provider.key.value, *secrets_of(home)])
    guard = KeyGuard(partial(known_secrets, home, key_names - {""}), approvals.host)
    folder = Path(os.path.realpath(folder))
    terminal = Terminal(folder, environment, settings.command_timeout, approvals)
    files = Files(folder, [Path(os.path.realpath(path)) for path in private], environment, approvals, guard)
    tools = (terminal.tool(), *files.tools(), *others)
    return Registry((tool for tool in tools if tool.name not in approvals.rules.disabled), guard.screen)


def plan_for(archive: Archive, settings: Settings, request: Request) -> RunPlan:
    """Plan a request without running it, for showing or checking it."""
    provider = provider_for(archive, settings, request.model)
    return make_plan(archive, settings, request, load_target(archive, request), provider)


async def _prefers_session_endpoint(url: str, provider: Provider, host: Host) -> bool:
    text = _("This conversation last used {url}, which is not in the profile's settings.").format(url=url)
    choices = (
        ("profile", _("Use {model} at {url}").format(model=provider.model, url=provider.shown_url)),
        ("session", _("Send it to {url}, with no key").format(url=url)),
        ("stop", _("Cancel")),
    )
    answer = await host.ask(Question(text, choices))
    if answer not in ("profile", "session"):
        raise Refused(
            _("Nothing was sent to {url}. Choose a model (--model) to use the profile's provider.").format(url=url)
        )
    return answer == "session"


class BuiltinEngine:
    def __init__(self, archive: Archive, settings: Settings) -> None:
        self._archive = archive
        self._settings = settings
        self._clients: dict[str, Client] = {}
        self._confirmed_models: set[str] = set()

    async def client(self, provider: Provider) -> Client:
        """Give the client for a provider. It is kept, so that later calls reuse its connection."""
        if provider.base_url == SCRIPTED.base_url:
            return ScriptedClient()
        identity = repr(provider.connection)
        if identity not in self._clients:
            self._clients[identity] = await asyncio.to_thread(Client, provider)
        return self._clients[identity]

    async def warm(self) -> None:
        provider = await asyncio.to_thread(provider_for, self._archive, self._settings)
        await self.client(provider)
        await asyncio.to_thread(listed_context_window, provider.model, provider.name, provider.base_url)

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].close()

    async def run(self, request: Request, host: Host, earlier: RunRecord | None) -> RunEnded:
        """Run a request whose conversation is locked. With `earlier`, its input is stored already."""
        provider = await asyncio.to_thread(provider_for, self._archive, self._settings, request.model)
        target = await asyncio.to_thread(load_target, self._archive, request)
        if request.action == "resume" and not (target.rows and is_unfinished(target.rows[-1])):
            raise Refused(_("The last reply is complete, so there is nothing to resume."))
        if request.action in ("compress", "hand_off") and not target.rows:
            raise Refused(_("There is too little to compress."))
        provider = await self._confirm_endpoint(request, target, provider, host)
        client = await self._confirmed_client(provider, host)
        attempts_left = _ATTEMPTS
        while True:
            request = await self._confirm_place(request, target, host)
            run = await asyncio.to_thread(_Run, self._archive, self._settings, request, target, provider, client, host)
            try:
                return await run.perform(earlier)
            except (Moved, Unsafe) as error:  # Raised only before the input is stored.
                handled(error)
                if not (attempts_left := attempts_left - 1):
                    raise
                target = await asyncio.to_thread(load_target, self._archive, request)

    async def summarise(self, request: Request, text: str, host: Host, storage: MemoryStorage) -> str:
        """Have the request's model summarise a text. `storage` collects what that costs."""
        context = (await asyncio.to_thread(plan_for, self._archive, self._settings, request)).context
        client = await self._confirmed_client(context.provider, host)
        return await ManagedModel(client, context, storage, self._settings, host.emit).notes_on(text)

    async def _confirmed_client(self, provider: Provider, host: Host) -> Client:
        if provider.model not in self._confirmed_models:
            await confirm_training(config_folder(self._archive.profile), provider, host)
            self._confirmed_models.add(provider.model)
        return await self.client(provider)

    async def _confirm_endpoint(self, request: Request, target: Target, provider: Provider, host: Host) -> Provider:
        tip = target.tip
        if tip is None or request.model:
            return provider
        if HermesAppender(self._archive).endpoint(tip.id):
            config = ProfileConfig(config_folder(self._archive.profile))
            url = foreign_endpoint(self._archive, tip.id, config, provider.base_url)
            if url and await _prefers_session_endpoint(without_password(url), provider, host):
                return config.provider(ProviderSettings(base_url=url, model=tip.model or provider.model))
        if tip.model and provider.model not in (tip.model, SCRIPTED.model):
            message = _("This conversation used {old}; the reply comes from {model} at {url}.")
            host.emit(Notice(message.format(old=tip.model, model=provider.model, url=provider.shown_url)))
        return provider

    async def _confirm_place(self, request: Request, target: Target, host: Host) -> Request:
        """Check that the conversation may be appended to, and offer a fork if not."""
        family = target.family
        if family is None or request.forks:
            return request
        blocker = await asyncio.to_thread(HermesAppender(self._archive).blocker, family.conversation.chain)
        if blocker is None and family.is_subagent:
            blocker = WriteBlocker(_("A sub-agent's session cannot be continued."), True)
        if blocker is None:
            if request.chat is None:
                await confirm_shared(self._archive, family, host)
            return request
        elsewhere = _("Continue in a fork, in hermes-tui's own profile")
        offer = _("Continue in a fork") if blocker.file_is_writable else elsewhere
        refusal = _("Nothing was sent. A fork (--fork) can continue it safely.")
        await confirm(host, blocker.reason, offer, yes_answers=False, refusal=refusal)
        return replace(request, fork=True)


class _Run:
    """Stores the input, runs the loop while holding Hermes' turn lease, and records the ending."""

    def __init__(
        self,
        archive: Archive,
        settings: Settings,
        request: Request,
        target: Target,
        provider: Provider,
        client: Client,
        host: Host,
    ) -> None:
        self._settings = settings
        self._request = request
        self._plan = make_plan(archive, settings, request, target, provider, host, self._place)
        folder = None if request.chat else str(target.folder)
        self._new_session = target.new_session(request.source, provider.model, self._plan.context.system, folder)
        self._storage = RunStorage(archive, target, request, self._new_session, host.emit)
        self._model = ManagedModel(client, self._plan.context, self._storage, settings, host.emit)
        self._loop = Loop(self._model, self._plan.tools, host.emit)

    def _place(self) -> tuple[Archive, str]:
        return self._storage.archive, self._storage.conversation

    async def perform(self, earlier: RunRecord | None) -> RunEnded:
        renewing, context, window = None, self._plan.context, self._plan.context.window
        try:
            await to_completion(lambda: self._storage.begin(earlier), self._storage.give_up)
            if self._storage.starts_session:
                context.reasoning_after = self._storage.position.seen_id
            renewing = asyncio.ensure_future(self._keep_lease())
            ended = await self._act()
        except (asyncio.CancelledError, GaveUp):
            ended = RunEnded("cancelled", _("Cancelled."))
        except UserError as error:
            if renewing is None:
                raise
            ended = RunEnded("failed", str(error))
        finally:
            if renewing:
                renewing.cancel()
        # A smaller window counts only if it helped: the error may have had another cause.
        window = window if ended.outcome == "failed" else context.window
        learnt = None if window == ASSUMED_WINDOW else window
        facts = ConversationFacts(binding=self._plan.binding, reasoning_after=context.reasoning_after, window=learnt)
        with suppress_and_log(asyncio.CancelledError):
            await to_completion(lambda: self._storage.finish(ended, facts))
        return ended

    async def _keep_lease(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 5)
            await asyncio.to_thread(self._storage.renew_lease)

    async def _act(self) -> RunEnded:
        match self._request.action:
            case "hand_off":
                return await self._hand_off()
            case "compress":
                if await self._model.compress():
                    return RunEnded("delivered", _("The conversation was compressed."))
                return RunEnded("failed", _("There is too little to compress."))
            case "resume":
                await self._loop.close_open_calls(open_calls(self._storage.rows), self._request.rerun)
        return await self._loop.run(self._settings.agent.max_steps)

    async def _hand_off(self) -> RunEnded:
        storage, session_id = self._storage, new_session_id()
        notes = await self._model.notes_on(text_of(storage.rows))
        path = storage.archive.notes.file.path.parent / "handoffs" / f"{session_id}.md"
        try:
            make_private_file(path).write_text(notes + "\n", encoding="utf-8", errors="replace")
        except OSError as error:
            raise cannot_write(path, error) from error
        prompt = prompts.system_prompt(self._new_session.model, self._plan.target.folder, path)
        title = (family := self._plan.target.family) and family.conversation.title
        fresh = self._new_session._replace(id=session_id, system_prompt=prompt, parent_id=None, title=title)
        await to_completion(lambda: storage.start_afresh(fresh))
        storage.archive.notes.approve(session_id, [read_subject(path)])
        return RunEnded(
            "delivered", _("A new conversation has begun. The summary of the old one is in {path}.").format(path=path)
        )
