"""What attachments cost, and whether they can go to the model. Once stored, a bad one would fail every later turn."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from hermes_tui.agent.attachments import cannot_attach, tokens_of
from hermes_tui.agent.builtin.context import NEAR_LIMIT
from hermes_tui.agent.builtin.tools.paths import is_credential
from hermes_tui.agent.endpoints import config_folder
from hermes_tui.agent.events import Host, Question
from hermes_tui.agent.inspection import destination_of, plan_for
from hermes_tui.agent.request import EngineName, Refused, Request
from hermes_tui.api.archive import Archive
from hermes_tui.config.known_secrets import known_secrets
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.model.attached import Attachment
from hermes_tui.secrets.known import KnownValues
from hermes_tui.system.log import handled
from hermes_tui.text.figures import compact, megabytes
from hermes_tui.text.i18n import _

_CLAUDE_IMAGE_CHARACTERS = 5 * 2**20
"""Anthropic's limit, which counts the encoded picture. Hermes shrinks a larger one itself."""


def dropped_parts(attachments: Sequence[Attachment]) -> list[str]:
    note = _("Left out of {name}: {parts}.")
    return [note.format(name=each.name, parts=each.dropped) for each in attachments if each.dropped]


def check_attachments(archive: Archive, settings: Settings, request: Request, engine: EngineName) -> None:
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
            raise cannot_attach(
                each.name, _("{model} takes pictures of up to {size}").format(model=provider.model, size=limit)
            )
    needed, room = sum(map(tokens_of, request.attachments)), int(plan.context.window * NEAR_LIMIT)
    if plan.window_is_known and needed > room:
        reason = _("the attachments come to about {needed} tokens, and {model} has room for {room}")
        largest = max(request.attachments, key=tokens_of)
        raise cannot_attach(
            largest.name, reason.format(needed=compact(needed), model=provider.model, room=compact(room))
        )


def _holding_keys(archive: Archive, attachments: Sequence[Attachment]) -> list[str]:
    keys = KnownValues(known_secrets(config_folder(archive.profile)))
    return [
        each.name
        for each in attachments
        if keys.find(each.block) or (each.path and is_credential(Path(each.path).resolve(), ()))
    ]


async def confirm_attachments(
    archive: Archive, settings: Settings, request: Request, engine: EngineName, host: Host
) -> None:
    if not request.attachments:
        return
    await asyncio.to_thread(check_attachments, archive, settings, request, engine)
    if carried := ", ".join(each.name for each in request.attachments if each.carries_on):
        goal = await asyncio.to_thread(destination_of, archive, settings, request, engine)
        if goal.problem:
            raise Refused(goal.problem)
        text = _("The transcript of {name} goes to {model} at {endpoint}, with its secrets masked.")
        text = text.format(name=carried, model=goal.model, endpoint=goal.endpoint)
        if await host.ask(Question(text, (("go", _("Send it")), ("stop", _("Cancel"))), with_yes="go")) != "go":
            raise Refused(_("Nothing was sent."))
    if names := await asyncio.to_thread(_holding_keys, archive, request.attachments):
        text = _("There may be keys or passwords in {names}. They would go to the model, and into the history.")
        choices = (("go", _("Send it anyway")), ("stop", _("Cancel")))
        if await host.ask(Question(text.format(names=", ".join(names)), choices, with_yes="go")) != "go":
            raise Refused(_("Nothing was sent."))
