"""The tools that one run gets."""

import os
from functools import partial
from pathlib import Path

from hermes_tui.agent.builtin.tools.approvals import Approvals
from hermes_tui.agent.builtin.tools.key_guard import KeyGuard
from hermes_tui.agent.builtin.tools.registry import Registry
from hermes_tui.agent.builtin.tools.session_search import SessionSearch
from hermes_tui.agent.builtin.tools.workspace import Workspace
from hermes_tui.api.archive import Archive
from hermes_tui.config.environment import managed_folder, secrets_of
from hermes_tui.config.known_providers import KNOWN, OAUTH_VARIABLES
from hermes_tui.config.known_secrets import known_secrets
from hermes_tui.config.profiles import hermes_root
from hermes_tui.config.provider import Provider
from hermes_tui.config.settings import AgentSettings
from hermes_tui.system.folders import cache_folder, data_folder

_PRIVATE_IN_PROFILE = ("config.yaml", "sessions", "session-exports", "memories", "logs", "profiles")


def command_environment(provider: Provider, profile_folder: Path) -> dict[str, str]:
    """Ours, without any provider's key under any name."""
    names = _key_variables(provider)
    secrets = [secret for secret in (provider.key.value, *secrets_of(profile_folder)) if len(secret) >= 8]
    return {
        name: value
        for name, value in os.environ.items()
        if name not in names
        and not name.upper().endswith("_API_KEY")
        and not any(secret in value for secret in secrets)
    }


def _key_variables(provider: Provider) -> set[str]:
    names = {name for known in KNOWN.values() for name in known.key_variables}
    return names | {*OAUTH_VARIABLES, "ANTHROPIC_AUTH_TOKEN", provider.key.origin, *provider.key_variables}


def _secrets(profile_folder: Path, provider: Provider) -> dict[str, str]:
    return known_secrets(profile_folder, _key_variables(provider) - {""})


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
    private.append(managed_folder() / "config.yaml")
    environment = command_environment(provider, archive.profile.folder)
    private = [Path(os.path.realpath(path)) for path in private]
    guard = KeyGuard(partial(_secrets, archive.profile.folder, provider), approvals)
    workspace = Workspace(folder, private, environment, settings.command_timeout, approvals, guard)
    searching = [] if for_chat else [SessionSearch(archive, conversation, approvals).tool()]
    return Registry([*workspace.tools(), *searching], guard.screen)
