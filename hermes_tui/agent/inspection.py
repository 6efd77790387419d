"""Describes the next request before it goes: its destination, size and cost, and whether its attachments will do."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hermes_tui.agent.attachments import cannot_attach, tokens_of
from hermes_tui.agent.builtin.context import ASSUMED_WINDOW, Prepared, estimate_tokens
from hermes_tui.agent.builtin.engine import RunPlan, plan_for
from hermes_tui.agent.builtin.tools.file_worker import is_credential
from hermes_tui.agent.confirmations import confirm
from hermes_tui.agent.events import Host
from hermes_tui.agent.providers import config_folder
from hermes_tui.agent.request import EngineName, Refused, Request
from hermes_tui.api.append import HermesAppender
from hermes_tui.api.archive import Archive
from hermes_tui.config.endpoints import without_password
from hermes_tui.config.known_secrets import known_secrets
from hermes_tui.config.models import price_of
from hermes_tui.config.provider import ProfileConfig
from hermes_tui.config.settings import Settings
from hermes_tui.errors import StoreError, UserError
from hermes_tui.model.content import Attachment
from hermes_tui.model.usage import ModelUsage
from hermes_tui.secrets.finder import KnownValues
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.figures import compact, megabytes
from hermes_tui.text.i18n import _, ngettext, sentences

_LOCAL_COLUMNS = ("user_id", "chat_id", "thread_id", "session_key", "display_name", "git_branch", "git_repo_root")


@dataclass(frozen=True)
class Destination:
    """The model and address that a request would go to."""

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
    """What the built-in engine would send, for the inspector and `--dry-run`."""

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
    endpoint = without_password(HermesAppender(archive).endpoint(session.id) or found.endpoint)
    return replace(found, model=request.model or session.model or found.model, endpoint=endpoint)


def window_for(archive: Archive, settings: Settings, request: Request) -> int:
    """Give the size of the model's window. With a login of Hermes' own, it can only be assumed."""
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
        (_("New message"), typed),
        *attached,
    ]
    # The last reply and the new input come after what the provider has seen as a prompt.
    cached = prepared.tokens - sum(prepared.turn_tokens[-2:]) if plan.extends_last_request else 0
    cost = price_of(
        (prepared.tokens - cached, 0, cached, 0), provider.model, provider.name, provider.base_url, settings.prices
    )
    repairs = [f"{count} × {_(repair)}" for repair, count in prepared.repairs.items()]
    if plan.context.wants_compression(prepared):
        repairs.append(
            _("The conversation is near the model's limit, so older turns will be summarised before this is sent.")
        )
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
        stays_local.append(ngettext("{n} old turn that does not fit", "{n} old turns that do not fit", outside))
    return Inspection(plan, prepared, sections, cached, cost, repairs, stays_local, last_run)


_CLAUDE_IMAGE_CHARACTERS = 5 * 2**20
"""Anthropic's limit, which counts the encoded picture. Hermes shrinks a larger one itself."""


def dropped_parts(attachments: Sequence[Attachment]) -> list[str]:
    """Say what had to be left out of each attachment."""
    note = _("Left out of {name}: {parts}.")
    return [note.format(name=each.name, parts=each.dropped) for each in attachments if each.dropped]


def check_attachments(archive: Archive, settings: Settings, request: Request, engine: EngineName) -> None:
    """Refuse attachments that the model cannot take. Once stored, they would fail every later turn."""
    if not request.attachments:
        return
    try:
        plan = plan_for(archive, settings, request)
    except UserError as error:  # Hermes may have a login of its own, and the built-in engine says what is missing.
        handled(error)
        return
    provider = plan.context.provider
    for each in request.attachments if engine == "builtin" else ():
        if each.image and provider.takes_images is False:
            raise cannot_attach(each.name, _("{model} takes no pictures").format(model=provider.model))
        if len(each.image) > _CLAUDE_IMAGE_CHARACTERS and "claude" in provider.model.lower():
            limit = megabytes(_CLAUDE_IMAGE_CHARACTERS * 3 // 4)
            reason = _("{model} takes pictures of up to {size}")
            raise cannot_attach(each.name, reason.format(model=provider.model, size=limit))
    needed, room = sum(map(tokens_of, request.attachments)), plan.context.limit
    if plan.window_is_known and needed > room:
        reason = _("the attachments come to about {needed} tokens, and {model} has room for {room}")
        largest = max(request.attachments, key=tokens_of)
        raise cannot_attach(
            largest.name, reason.format(needed=compact(needed), model=provider.model, room=compact(room))
        )


async def confirm_attachments(
    archive: Archive, settings: Settings, request: Request, engine: EngineName, host: Host
) -> None:
    """Check the attachments, show where another agent's chat would go, and ask before sending what may hold keys."""
    if not request.attachments:
        return
    await asyncio.to_thread(check_attachments, archive, settings, request, engine)
    for chat in (each for each in request.attachments if each.carries_on):
        goal = await asyncio.to_thread(destination_of, archive, settings, request, engine)
        if goal.problem:
            raise Refused(goal.problem)
        text = _("The transcript of {name} goes to {model} at {endpoint}, with its secrets masked.")
        text = text.format(name=chat.name, model=goal.model, endpoint=goal.endpoint)
        if chat.to_summarise:
            more = _("It is too long to send whole, so that model first summarises about {tokens} tokens of it.")
            text = sentences(text, more.format(tokens=compact(estimate_tokens(chat.to_summarise))))
        await confirm(host, text, _("Send it"))
    keys = KnownValues(await asyncio.to_thread(known_secrets, config_folder(archive.profile)))
    if names := [each.name for each in request.attachments if await asyncio.to_thread(_may_hold_keys, each, keys)]:
        text = _("There may be keys or passwords in {names}. They would go to the model, and into the history.")
        await confirm(host, text.format(names=", ".join(names)), _("Send it anyway"))


def _may_hold_keys(attachment: Attachment, keys: KnownValues) -> bool:
    return bool(keys.find(attachment.block) or (attachment.path and is_credential(Path(attachment.path).resolve(), ())))
