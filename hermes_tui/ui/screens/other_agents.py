"""What the browser's keys do with a chat of another agent."""

import asyncio
import os
from typing import TYPE_CHECKING

from hermes_tui.agent.carrying import carried_from
from hermes_tui.agent.target import working_folder
from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.other_agents import (
    agent_title,
    first_keeping,
    profiles_beside,
    resume_command,
)
from hermes_tui.errors import UserError
from hermes_tui.system.shells import find_program, typed_in_folder
from hermes_tui.text.i18n import _

if TYPE_CHECKING:
    from hermes_tui.ui.screens.profiles import OpenProfiles


def resume_line(archive: Archive, family: Family) -> str:
    command, variables = resume_command(archive, family)
    return typed_in_folder(str(working_folder(family)), variables, command)


def handover(archive: Archive, family: Family) -> tuple[list[str], dict[str, str]]:
    """Give the command that resumes it, and that command's whole environment."""
    (name, *arguments), variables = resume_command(archive, family)
    if not (program := find_program(name)):
        text = _("{agent} is not installed: there is no “{program}” on the PATH.")
        raise UserError(text.format(agent=agent_title(archive.profile), program=name))
    return [program, *arguments], {**os.environ, **variables}


async def origin_of(profiles: "OpenProfiles", archive: Archive, family: Family) -> tuple[Archive, str, str] | None:
    """Open the chat that this one carries on. The last value is what to tell, if that starts keeping its profile."""

    def find() -> tuple[Archive, str, str] | None:
        name, session = carried_from(archive, family) or ("", "")
        for profile in (each for each in profiles_beside(archive.profile) if each.name == name) if name else ():
            origin = profiles.archive_of(profile)
            return origin, session, first_keeping(origin) or ""
        return None

    return await asyncio.to_thread(find)
