"""The tools that one run gets."""

import os
from pathlib import Path

from hermes_tui.agent.builtin.tools.approvals import Approvals
from hermes_tui.agent.builtin.tools.registry import Registry
from hermes_tui.agent.builtin.tools.session_search import SessionSearch
from hermes_tui.agent.builtin.tools.workspace import Workspace
from hermes_tui.archive.archive import Archive
from hermes_tui.config.environment import secrets_of
from hermes_tui.config.known_providers import KNOWN, OAUTH_VARIABLES
from hermes_tui.config.profiles import hermes_root
from hermes_tui.config.provider import Provider
from hermes_tui.config.settings import AgentSettings
from hermes_tui.system.folders import cache_folder, data_folder

_PRIVATE_IN_PROFILE = ("config.yaml", "sessions", "session-exports", "memories", "logs", "profiles")


def command_environment(provider: Provider, profile_folder: Path) -> dict[str, str]:
    """Ours, without any provider's key under any name."""
    names = {name for known in KNOWN.values() for name in known.key_variables}
    names |= {*OAUTH_VARIABLES, "ANTHROPIC_AUTH_TOKEN", provider.key.origin, *provider.key_variables}
    secrets = [secret for secret in (provider.key.value, *secrets_of(profile_folder)) if len(secret) >= 8]
    return {
        name: value
        for name, value in os.environ.items()
        if name not in names
        and not name.upper().endswith("_API_KEY")
        and not any(secret in value for secret in secrets)
    }


def toolbox(
    archive: Archive,
    conversation: str,
    folder: Path,
    provider: Provider,
    settings: AgentSettings,
    approvals: Approvals,
    *,
    for_chat: bool,
) -> Registry:
    """A bot's chat has no tools unless the settings allow them, and never sees other conversations."""
    if not settings.tools or (for_chat and not settings.chat_tools):
        return Registry([])
    homes = (archive.profile.folder, hermes_root())
    private = [data_folder(), cache_folder(), *(home / name for home in homes for name in _PRIVATE_IN_PROFILE)]
    environment = command_environment(provider, archive.profile.folder)
    workspace = Workspace(
        folder, [Path(os.path.realpath(path)) for path in private], environment, settings.command_timeout, approvals
    )
    searching = [] if for_chat else [SessionSearch(archive, conversation, approvals).tool()]
    return Registry([*workspace.tools(), *searching])
