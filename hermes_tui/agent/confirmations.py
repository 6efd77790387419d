"""Asks the user before a send, in the cases that both engines share, such as a chat that is open in Hermes."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hermes_tui.agent.events import Host, Question
from hermes_tui.agent.request import Refused
from hermes_tui.api.append import HermesAppender
from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.secrets import holds_scrubbed_value
from hermes_tui.config.endpoints import Provider
from hermes_tui.config.files import effective_config, table
from hermes_tui.config.provider import ProfileConfig
from hermes_tui.model.payload import parse_json
from hermes_tui.model.records import AUTOMATED_SOURCES, RECOVERED_SOURCE
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.processes import is_running
from hermes_tui.text.i18n import _, sentences
from hermes_tui.text.safe import one_line

_FRONT_ENDS = {"cli", "tui", "desktop", "local", "acp", "api_server"}
_LOCAL_SOURCES = AUTOMATED_SOURCES | _FRONT_ENDS | {"subagent", "unknown", RECOVERED_SOURCE}
_LOOKS_OPEN_SECONDS = 15 * 60


async def confirm(
    host: Host, text: str, label: str = "", *, yes_answers: bool = True, refusal: str = "", unattended: bool = False
) -> None:
    """Ask whether to go on, and raise `Refused` if not. `unattended` goes on where there is nobody to ask."""
    choices = (("go", label or _("Continue")), ("stop", _("Cancel")))
    question = Question(text, choices, with_yes="go" if yes_answers else None, unattended="go" if unattended else None)
    if await host.ask(question) != "go":
        raise Refused(refusal or _("Nothing was sent."))


async def confirm_training(folder: Path, provider: Provider, host: Host) -> None:
    """Ask before using a model whose maker trains on the conversation, unless the profile has chosen or allowed it."""
    if "contributor" not in provider.model.lower().split("-"):
        return
    allowed = table(effective_config(folder).get("security")).get("allow_data_training_tiers_noninteractive")
    if allowed is not True and provider.model != ProfileConfig(folder).model:
        text = _("The maker of {model} may use this conversation to train its models.")
        await confirm(host, text.format(model=provider.model), yes_answers=False)


async def confirm_scrubbed(archive: Archive, session: str | None, host: Host) -> None:
    """Ask, once after each scrub, before a value that only our copy has lost goes to a model again."""
    if session is None or not (places := len(archive.notes.get("secrets", "scrubbed") or ())):
        return
    conversation = (await asyncio.to_thread(archive.family, session)).conversation
    is_told = archive.notes.facts(conversation.id).get("warned_of_scrubbed") == places
    if not is_told and await asyncio.to_thread(holds_scrubbed_value, archive, conversation):
        text = _(
            "You erased a secret from the archive's copy of this conversation, but the agent's files still hold it. "
            "Continuing may send it to the model again."
        )
        await confirm(host, text)
        archive.notes.add_facts(conversation.id, warned_of_scrubbed=places)


async def confirm_shared(archive: Archive, family: Family, host: Host) -> None:
    """Ask, once, before writing to a chat that is open in a Hermes window or belongs to a messaging platform."""
    conversation, tip = family.conversation, family.parts[-1]
    facts, is_local = archive.notes.facts(conversation.id), conversation.source in _LOCAL_SOURCES
    windows = open_chats(archive.profile.folder, conversation.chain)
    blind = next((window for window in windows or () if not window.sees_other_writers), None)
    unseen = _(
        "That window will not show your message, and the model there may later forget it. It stays in the history."
    )
    if blind and is_local and facts.get("warned_of_pid") != blind.pid:
        await confirm(host, sentences(blind.description, unseen))
        archive.notes.add_facts(conversation.id, warned_of_pid=blind.pid)
    if facts.get("warned") or facts.get("ours"):
        return
    recent = tip.ended_at is None and time.time() - (tip.last_active or 0) < _LOOKS_OPEN_SECONDS
    # Older releases keep the list only if they are set to limit their sessions.
    is_listed = windows is not None and HermesAppender(archive).has_leases
    if not is_local:
        text = _(
            "This is a {source} chat. Your message and the reply will not appear in {source}. They are added to its "
            "history, so Hermes may use them when it next answers there."
        )
        await confirm(host, text.format(source=conversation.source))
    elif (
        not is_listed
        and recent
        and tip.activity.rows
        and facts.get("last_id") != HermesAppender(archive).last_id(tip.id)
    ):
        # It is only a guess, and must not stop a script.
        await confirm(host, sentences(_("This conversation may be open in Hermes."), unseen), unattended=True)
    else:
        return
    archive.notes.add_facts(conversation.id, warned=True)


_SURFACES_THAT_RELOAD = ("tui", "desktop")


class OpenChat(NamedTuple):
    """A running Hermes that has a conversation open."""

    pid: int
    surface: str

    @property
    def sees_other_writers(self) -> bool:
        return self.surface in _SURFACES_THAT_RELOAD

    @property
    def description(self) -> str:
        text = _("This conversation is open in Hermes ({surface}, process {pid}).")
        return text.format(surface=one_line(self.surface, 40), pid=self.pid)


def open_chats(home: Path, chain: Sequence[str]) -> list[OpenChat] | None:
    """List where a conversation is open. Gives None if Hermes keeps no list, as before schema 31."""
    listed = None
    with suppress_and_log(OSError):
        listed = parse_json((home / "runtime" / "active_sessions.json").read_text("utf-8", "replace"))
    if not (isinstance(listed, dict) and isinstance(entries := listed.get("entries"), list)):
        return None
    found = []
    for entry in entries:
        if isinstance(entry, dict) and entry.get("session_id") in chain and isinstance(pid := entry.get("pid"), int):
            started = entry.get("process_start_time")
            if is_running(pid, started if isinstance(started, int | float) else None):
                found.append(OpenChat(pid, str(entry.get("surface") or "?")))
    return found
