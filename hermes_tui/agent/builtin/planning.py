"""Works out the system prompt, tools and window that the built-in engine uses for a request."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hermes_tui.agent import prompts
from hermes_tui.agent.builtin.context import ASSUMED_WINDOW, Context, Prepared
from hermes_tui.agent.builtin.tools.approvals import Approvals, KeyGuard
from hermes_tui.agent.builtin.tools.files import Files
from hermes_tui.agent.builtin.tools.registry import Registry, Tool
from hermes_tui.agent.builtin.tools.session_search import SessionSearch
from hermes_tui.agent.builtin.tools.terminal import Terminal, keyless_environment
from hermes_tui.agent.events import Host
from hermes_tui.agent.providers import config_folder, provider_for
from hermes_tui.agent.request import Request, Target, load_target
from hermes_tui.api.archive import Archive
from hermes_tui.config.endpoints import Provider
from hermes_tui.config.files import managed_folder, secrets_of
from hermes_tui.config.known_providers import KNOWN, OAUTH_VARIABLES
from hermes_tui.config.known_secrets import known_secrets
from hermes_tui.config.prices import listed_context_window
from hermes_tui.config.profiles import hermes_root
from hermes_tui.config.settings import AgentSettings, Settings
from hermes_tui.config.tool_rules import tool_rules
from hermes_tui.model.records import Row
from hermes_tui.system.folders import cache_folder, data_folder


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
