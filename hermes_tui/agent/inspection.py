"""The next request, explained before it goes."""

from dataclasses import dataclass, replace

from hermes_tui.agent.attachments import tokens_of
from hermes_tui.agent.builtin.context import ASSUMED_WINDOW, Prepared, estimate_tokens
from hermes_tui.agent.builtin.planning import RunPlan, make_plan
from hermes_tui.agent.endpoints import config_folder, provider_for
from hermes_tui.agent.request import EngineName, Request
from hermes_tui.agent.target import load_target
from hermes_tui.api.append import Appender
from hermes_tui.api.archive import Archive
from hermes_tui.config.prices import price_of
from hermes_tui.config.provider import ProfileConfig, without_password
from hermes_tui.config.settings import Settings
from hermes_tui.errors import StoreError, UserError
from hermes_tui.model.usage import ModelUsage
from hermes_tui.system.log import handled, suppress_and_log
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
    endpoint_may_help: bool = False
    window: int = ASSUMED_WINDOW


@dataclass(frozen=True)
class Inspection:
    plan: RunPlan
    prepared: Prepared
    sections: list[tuple[str, int]]
    """A name and its estimated tokens."""
    cached_tokens: int
    input_cost: float | None
    repairs: list[str]
    stays_local: list[str]
    last_run: list[ModelUsage]
    """Each model call that the last input caused."""


def plan_for(archive: Archive, settings: Settings, request: Request) -> RunPlan:
    provider = provider_for(archive, settings, request.model)
    return make_plan(archive, settings, request, load_target(archive, request), provider)


def destination_of(archive: Archive, settings: Settings, request: Request, engine: EngineName) -> Destination:
    session = archive.family(request.session).parts[-1] if request.session else None
    try:
        plan = plan_for(archive, settings, request)
        provider, share = plan.context.provider, plan.preview("").tokens / plan.context.window
        found = Destination(provider.model, provider.shown_url, share, window=plan.context.window)
    except UserError as error:
        if engine == "builtin":
            return Destination(problem=str(error), endpoint_may_help=not isinstance(error, StoreError))
        handled(error)
        found = Destination(
            request.model or ProfileConfig(config_folder(archive.profile)).model, _("Hermes' own login")
        )
    if engine == "builtin" or session is None or request.forks:
        return found
    # Hermes prefers what the session's row names to what the profile does.
    endpoint = without_password(Appender(archive).endpoint(session.id) or found.endpoint)
    return replace(found, model=request.model or session.model or found.model, endpoint=endpoint)


def window_for(archive: Archive, settings: Settings, request: Request) -> int:
    """With a login of Hermes' own, the model's window can only be assumed."""
    with suppress_and_log(UserError):
        return plan_for(archive, settings, request).context.window
    return ASSUMED_WINDOW


def inspect_request(archive: Archive, settings: Settings, request: Request) -> Inspection:
    plan, text = plan_for(archive, settings, request), request.content
    prepared, provider, family = plan.preview(text), plan.context.provider, plan.target.family
    attached = [(each.name, tokens_of(each)) for each in request.attachments]
    typed = estimate_tokens(request.text.strip())
    history = max(0, sum(prepared.turn_tokens) - typed - sum(tokens for _name, tokens in attached))
    sections = [
        (_("System prompt"), prepared.system_tokens),
        (_("Tool definitions"), prepared.tool_tokens),
        (_("History"), history),
        (_("New input"), typed),
        *attached,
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
        row = archive.records.session_columns(family.conversation.tip)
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
