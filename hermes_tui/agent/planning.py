"""From a request to the provider, tools and context that the built-in engine will use for it."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from hermes_tui.agent import prompts
from hermes_tui.agent.context import ASSUMED_WINDOW, Context, Prepared
from hermes_tui.agent.request import Request
from hermes_tui.agent.target import Target
from hermes_tui.agent.tools.approvals import Approvals
from hermes_tui.agent.tools.registry import Registry
from hermes_tui.agent.tools.toolbox import toolbox
from hermes_tui.archive.archive import Archive
from hermes_tui.config.prices import listed_context_window
from hermes_tui.config.profiles import Profile, active_hermes_profile
from hermes_tui.config.provider import ProfileConfig, Provider
from hermes_tui.config.settings import ProviderSettings, Settings
from hermes_tui.errors import UserError
from hermes_tui.history.records import Row
from hermes_tui.system.log import tolerating


def config_folder(profile: Profile) -> Path:
    """A profile of our own that has no provider settings borrows those of the active Hermes profile."""
    if profile.kind == "own" and not any(os.path.exists(profile.folder / name) for name in ("config.yaml", ".env")):
        with tolerating(UserError):
            if os.path.exists((folder := active_hermes_profile().folder) / "config.yaml"):
                return folder
    return profile.folder


def provider_override(archive: Archive, settings: Settings, model: str = "") -> ProviderSettings:
    """`--model` over what was entered in the pane, over settings.toml."""
    entered = archive.notes.provider()
    base = entered if entered.base_url else settings.provider
    return base._replace(model=model or entered.model or base.model, key_env=entered.key_env or base.key_env)


def provider_for(archive: Archive, settings: Settings, model: str = "") -> Provider:
    return ProfileConfig(config_folder(archive.profile)).provider(provider_override(archive, settings, model))


@dataclass(frozen=True)
class Plan:
    target: Target
    context: Context
    tools: Registry
    window_is_known: bool
    binding: str
    """A digest of what precedes the history. Signed reasoning is void once it changes."""
    extends_last_request: bool

    def preview(self, text: str) -> Prepared:
        return self.context.prepare([*self.target.rows, *([Row(0, "user", text)] if text.strip() else [])])


def make_plan(
    archive: Archive, settings: Settings, request: Request, target: Target, provider: Provider, approvals: Approvals
) -> Plan:
    conversation = target.family.conversation.id if target.family else ""
    tools = toolbox(
        archive, conversation, target.folder, provider, settings.agent, approvals, for_chat=request.chat is not None
    )
    system = target.system_prompt or prompts.system_prompt(provider.model, target.folder if tools.definitions else None)
    prefix = ascii((provider.model, provider.base_url, system, tools.definitions))
    binding = hashlib.sha256(prefix.encode()).hexdigest()[:16]
    facts = archive.notes.facts(conversation)
    same_model = facts.get("binding") == binding
    extends = same_model and facts.get("last_id") == target.position.last_live_id and not request.forks
    learnt = facts.get("window") if same_model else None
    window = provider.context_length or listed_context_window(provider.model, provider.name, provider.base_url)
    window = window or learnt
    context = Context(
        provider,
        system,
        tools.definitions,
        request.policy or settings.agent.context,
        window or ASSUMED_WINDOW,
        reasoning_after=facts.get("reasoning_after", 0) if extends else target.position.seen_id,
    )
    return Plan(target, context, tools, bool(window), binding, extends)
