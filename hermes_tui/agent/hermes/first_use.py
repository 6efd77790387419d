"""A Hermes profile that has no database yet."""

import asyncio

from hermes_tui.agent.hermes.gateway import launch
from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import AgentSettings


def with_database(profile: Profile, settings: AgentSettings) -> Profile:
    """Have Hermes create its own state.db, which it does when asked for its sessions. Blocks."""

    async def create() -> None:
        gateway = await launch(profile.folder, settings)
        try:
            await gateway.call("session.list")
        finally:
            await gateway.close()

    if not profile.exists:
        asyncio.run(create())
    return profile
