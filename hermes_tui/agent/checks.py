"""The questions that come before sending, for both engines."""

import asyncio
import time
from pathlib import Path

from hermes_tui.agent.events import Host, Question
from hermes_tui.agent.open_chats import open_chats
from hermes_tui.agent.request import Refused
from hermes_tui.api.append import Appender
from hermes_tui.api.archive import Archive, Family
from hermes_tui.config.environment import effective_config
from hermes_tui.config.model_config import table
from hermes_tui.config.provider import ProfileConfig, Provider
from hermes_tui.model.records import AUTOMATED_SOURCES, RECOVERED_SOURCE
from hermes_tui.text.i18n import _, sentences

_FRONT_ENDS = {"cli", "tui", "desktop", "local", "acp", "api_server"}
_LOCAL_SOURCES = AUTOMATED_SOURCES | _FRONT_ENDS | {"subagent", "unknown", RECOVERED_SOURCE}
_LOOKS_OPEN_SECONDS = 15 * 60


async def _confirm(host: Host, text: str, unattended: str | None = None, with_yes: str | None = "go") -> None:
    choices = (("go", _("Continue")), ("stop", _("Cancel")))
    if await host.ask(Question(text, choices, with_yes=with_yes, unattended=unattended)) != "go":
        raise Refused(_("Nothing was sent."))


async def confirm_training(folder: Path, provider: Provider, host: Host) -> None:
    """Ask before using a model whose maker trains on the conversation, unless the profile has chosen or allowed it."""
    if "contributor" not in provider.model.lower().split("-"):
        return
    allowed = table(effective_config(folder).get("security")).get("allow_data_training_tiers_noninteractive")
    if allowed is not True and provider.model != ProfileConfig(folder).model:
        text = _("{model} is a contributor tier: its maker may train on this conversation.").format(
            model=provider.model
        )
        await _confirm(host, text, with_yes=None)


async def confirm_scrubbed(archive: Archive, session: str | None, host: Host) -> None:
    """Ask, once after each scrub, before a value that only our copy has lost goes to a model again."""
    if session is None or not (places := len(archive.notes.get("secrets", "scrubbed") or ())):
        return
    from hermes_tui.api.scrubbed_chats import holds_scrubbed_value

    conversation = (await asyncio.to_thread(archive.family, session)).conversation
    is_told = archive.notes.facts(conversation.id).get("warned_of_scrubbed") == places
    if not is_told and await asyncio.to_thread(holds_scrubbed_value, archive, conversation):
        text = _(
            "A secret was scrubbed from our copy of this conversation, but the agent's files still hold it. "
            "Continuing may send it to the model again."
        )
        await _confirm(host, text)
        archive.notes.add_facts(conversation.id, warned_of_scrubbed=places)


async def warn_once(archive: Archive, family: Family, host: Host) -> None:
    conversation, tip = family.conversation, family.parts[-1]
    facts, is_local = archive.notes.facts(conversation.id), conversation.source in _LOCAL_SOURCES
    windows = open_chats(archive.profile.folder, conversation.chain)
    blind = next((window for window in windows or () if not window.sees_other_writers), None)
    unseen = _(
        "That window will not see your turn, and its next compression would drop the turn from the model's context. "
        "The stored history keeps it."
    )
    if blind and is_local and facts.get("warned_of_pid") != blind.pid:
        await _confirm(host, sentences(blind.description, unseen))
        archive.notes.add_facts(conversation.id, warned_of_pid=blind.pid)
    if facts.get("warned") or facts.get("ours"):
        return
    recent = tip.ended_at is None and time.time() - (tip.last_active or 0) < _LOOKS_OPEN_SECONDS
    # Older releases keep the list only if they are set to limit their sessions.
    is_listed = windows is not None and Appender(archive).has_leases
    if not is_local:
        text = _(
            "This is a {source} chat. Your turn and the reply are stored in its history, but nothing is delivered to "
            "{source}. The next reply that Hermes gives in that chat may build on them."
        )
        await _confirm(host, text.format(source=conversation.source))
    elif not is_listed and recent and tip.activity.rows and facts.get("last_id") != Appender(archive).last_id(tip.id):
        # It is only a guess, and must not stop a script.
        await _confirm(host, sentences(_("This conversation may be open in Hermes."), unseen), unattended="go")
    else:
        return
    archive.notes.add_facts(conversation.id, warned=True)
