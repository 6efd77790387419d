"""From a request to the provider, tools and context that the built-in engine will use for it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from hermes_tui.agent import prompts
from hermes_tui.agent.builtin.context import ASSUMED_WINDOW, Context, Prepared
from hermes_tui.agent.builtin.tools.approvals import Approvals
from hermes_tui.agent.builtin.tools.registry import Registry
from hermes_tui.agent.builtin.tools.toolbox import toolbox
from hermes_tui.agent.endpoints import config_folder
from hermes_tui.agent.events import Host
from hermes_tui.agent.request import Request
from hermes_tui.agent.target import Target
from hermes_tui.api.archive import Archive
from hermes_tui.config.prices import listed_context_window
from hermes_tui.config.provider import Provider
from hermes_tui.config.settings import Settings
from hermes_tui.config.tool_rules import tool_rules
from hermes_tui.model.records import Row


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
    """`host` is asked for approvals, and `place` says in which conversation the run is by then."""
    conversation = target.family.conversation.id if target.family else ""
    rules = tool_rules(config_folder(archive.profile), (request.chat or "cli").partition(":")[0])
    approvals = Approvals(host, place or (lambda: (archive, conversation)), rules)
    tools = toolbox(
        archive, conversation, target.folder, provider, settings.agent, approvals, for_chat=request.chat is not None
    ).without(rules.disabled)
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
