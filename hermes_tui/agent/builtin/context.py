"""Builds the next request from the stored rows, with its prompt and tools, for the real call and for the inspector."""

import hashlib
import json
import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hermes_tui.agent import prompts
from hermes_tui.agent.builtin.tools.approvals import Approvals, KeyGuard
from hermes_tui.agent.builtin.tools.files import Files
from hermes_tui.agent.builtin.tools.registry import Registry, Tool, ToolDefinition
from hermes_tui.agent.builtin.tools.session_search import SessionSearch
from hermes_tui.agent.builtin.tools.terminal import Terminal, keyless_environment
from hermes_tui.agent.builtin.turns import ModelTurn, opening_with_user, repaired
from hermes_tui.agent.builtin.wire.client import WIRES
from hermes_tui.agent.builtin.wire.protocol import Body, ModelInput
from hermes_tui.agent.events import Host
from hermes_tui.agent.providers import config_folder, provider_for
from hermes_tui.agent.request import Policy, Request, Target, load_target
from hermes_tui.api.archive import Archive
from hermes_tui.config.endpoints import Provider
from hermes_tui.config.files import managed_folder, secrets_of
from hermes_tui.config.known_providers import KNOWN, OAUTH_VARIABLES
from hermes_tui.config.known_secrets import known_secrets
from hermes_tui.config.models import listed_context_window
from hermes_tui.config.profiles import hermes_root
from hermes_tui.config.settings import AgentSettings, Settings
from hermes_tui.config.tool_rules import tool_rules
from hermes_tui.model.records import Row
from hermes_tui.system.folders import cache_folder, data_folder

ASSUMED_WINDOW = 128_000
_NEAR_LIMIT = 0.8
_IMAGE_TOKENS = 1000
_MESSAGE_TOKENS = 4
# The window's start moves in big steps, so that most requests still extend the one before.
_WINDOW_STEP = 0.3
_WORTH_COMPRESSING = 0.1


def estimate_tokens(text: str) -> int:
    """Count a token for four ASCII characters, and one for any other character."""
    plain = len(text) if text.isascii() else len(text.encode("ascii", errors="ignore"))
    return (plain + 3) // 4 + len(text) - plain


def start_of(text: str, tokens: int) -> str:
    """Give as much of a text's start as fits in so many tokens."""
    kept = text[: tokens * 4]
    while (size := estimate_tokens(kept)) > tokens:
        kept = kept[: len(kept) * tokens // size]
    return kept


def turn_tokens(turn: ModelTurn) -> int:
    calls = sum(
        estimate_tokens(f"{each.call.name}{each.call.arguments}{each.result}") + 2 * _MESSAGE_TOKENS
        for each in turn.calls
    )
    return _MESSAGE_TOKENS + estimate_tokens(turn.text) + _IMAGE_TOKENS * len(turn.images) + calls


@dataclass(frozen=True)
class Prepared:
    """A request's body, with its estimated size."""

    body: Body
    system_tokens: int
    tool_tokens: int
    turn_tokens: list[int]
    repairs: Counter[str]
    turns_left_out: int

    @property
    def tokens(self) -> int:
        return self.system_tokens + self.tool_tokens + sum(self.turn_tokens)


@dataclass
class Context:
    """All that goes into a request besides the rows."""

    provider: Provider
    system: str
    tools: Sequence[ToolDefinition]
    policy: Policy
    window: int
    reasoning_after: float = float("inf")
    """Signed reasoning goes back only for rows after this id: those that saw this same prefix."""
    block_order: dict[int, Sequence[str]] = field(default_factory=dict)

    @property
    def limit(self) -> int:
        return int(self.window * _NEAR_LIMIT)

    def wants_compression(self, prepared: Prepared, underestimate: float = 1.0) -> bool:
        near_limit = prepared.tokens * underestimate > self.limit
        worthwhile = sum(prepared.turn_tokens[:-1]) > self.window * _WORTH_COMPRESSING
        return self.policy == "compress" and near_limit and worthwhile

    def prepare(self, rows: Sequence[Row]) -> Prepared:
        turns, repairs = repaired(rows, sends_images=self.provider.takes_images is not False)
        system, tools = estimate_tokens(self.system), estimate_tokens(json.dumps(self.tools)) if self.tools else 0
        sizes, budget = list(map(turn_tokens, turns)), self.limit - system - tools
        start = self._window_start(sizes, budget) if self.policy == "window" else 0
        kept = turns[start:]
        if start and kept[0].role != "user":
            # The request that these tool calls serve must not slide out.
            kept = [next(turn for turn in reversed(turns[:start]) if turn.role == "user"), *kept]
        kept = opening_with_user(kept)
        reasoning_after = max(self.reasoning_after, self._last_slide(turns, sizes, budget, start))
        given = ModelInput(self.system, kept, self.tools, reasoning_after, self.block_order)
        body = WIRES[self.provider.protocol].body(self.provider, given)
        return Prepared(body, system, tools, list(map(turn_tokens, kept)) if start else sizes, repairs, start)

    def _last_slide(self, turns: Sequence[ModelTurn], sizes: Sequence[int], budget: int, start: int) -> int:
        """Find the last row that was written before the window began at `start`, and so saw another prefix."""
        if not start:
            return 0
        # The start only ever moves forward as turns are added.
        first_with_start = bisect_left(range(len(turns)), start, key=lambda at: self._window_start(sizes[:at], budget))
        return max((turn.row.id for turn in turns[:first_with_start] if turn.row), default=0)

    @staticmethod
    def _window_start(sizes: Sequence[int], budget: int) -> int:
        excess, step = sum(sizes) - budget, max(1, int(budget * _WINDOW_STEP))
        to_drop, start = -(-excess // step) * step, 0
        while to_drop > 0 and start < len(sizes) - 1:
            to_drop -= sizes[start]
            start += 1
        return start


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
