"""The next request, explained before it goes."""

from dataclasses import dataclass

from hermes_tui.agent.context import Prepared, estimate_tokens
from hermes_tui.agent.planning import Plan
from hermes_tui.archive.archive import Archive
from hermes_tui.config.prices import price_of
from hermes_tui.config.settings import Settings
from hermes_tui.history.usage import ModelUsage
from hermes_tui.text.i18n import _, ngettext

_LOCAL_COLUMNS = ("user_id", "chat_id", "thread_id", "session_key", "display_name", "git_branch", "git_repo_root")


@dataclass(frozen=True)
class Destination:
    model: str = ""
    endpoint: str = ""
    share: float | None = None
    """How much of the model's window the conversation fills, if that is known."""
    problem: str = ""
    """Why nothing can be sent."""


@dataclass(frozen=True)
class Inspection:
    plan: Plan
    prepared: Prepared
    sections: list[tuple[str, int]]
    """A name and its estimated tokens."""
    cached_tokens: int
    input_cost: float | None
    repairs: list[str]
    stays_local: list[str]
    last_run: list[ModelUsage]
    """Each model call that the last input caused."""


def inspect_request(archive: Archive, settings: Settings, plan: Plan, text: str) -> Inspection:
    prepared, provider, family = plan.preview(text), plan.context.provider, plan.target.family
    new = min(estimate_tokens(text.strip()), sum(prepared.turn_tokens))
    sections = [
        (_("System prompt"), prepared.system_tokens),
        (_("Tool definitions"), prepared.tool_tokens),
        (_("History"), sum(prepared.turn_tokens) - new),
        (_("New input"), new),
    ]
    # The last reply and the new input come after what the provider has seen as a prompt.
    cached = prepared.tokens - sum(prepared.turn_tokens[-2:]) if plan.extends_last_request else 0
    cost = price_of(
        (prepared.tokens - cached, 0, cached, 0), provider.model, provider.name, provider.base_url, settings.prices
    )
    repairs = [f"{count} × {_(repair)}" for repair, count in prepared.repairs.items()]
    if plan.context.wants_compression(prepared):
        repairs.append(_("The context is near its limit: older turns will be compressed before this is sent."))
    stays_local = [_("Titles, costs, token counts, tags and pins")]
    last_run = []
    if family:
        row = archive.stored.session_columns(family.conversation.tip)
        if kept := [name for name in _LOCAL_COLUMNS if row.get(name)]:
            stays_local.append(", ".join(kept))
        if unseen := sum(not entry.in_context for entry in archive.transcript(family.conversation.chain).entries):
            stays_local.append(ngettext("{n} compacted message", "{n} compacted messages", unseen))
        if record := archive.notes.last_run(family.conversation.id):
            last_run = list(record.calls)
    if outside := prepared.turns_left_out:
        stays_local.append(
            ngettext("{n} turn outside the sliding window", "{n} turns outside the sliding window", outside)
        )
    return Inspection(plan, prepared, sections, cached, cost, repairs, stays_local, last_run)
