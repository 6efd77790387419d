"""Chooses the provider for a profile's messages, from its files and the user's overrides."""

import os
from pathlib import Path

from hermes_tui.api.append import HermesAppender
from hermes_tui.api.archive import Archive
from hermes_tui.config.endpoints import Provider, same_endpoint
from hermes_tui.config.profiles import Profile, active_hermes_profile, own_profile
from hermes_tui.config.provider import ProfileConfig
from hermes_tui.config.settings import ProviderSettings, Settings
from hermes_tui.errors import UserError
from hermes_tui.system.log import suppress_and_log

SCRIPTED = Provider("scripted", "scripted-demo", "demo://offline", context_length=200_000)
"""The demo's model, which follows a script in this process."""


def config_folder(profile: Profile) -> Path:
    """Give the folder with a profile's provider settings. One of ours that has none borrows Hermes'."""
    if profile.is_foreign or profile.kind == "machine":  # Their logins are never read.
        return config_folder(own_profile())
    if profile.kind == "own" and not any(os.path.exists(profile.folder / name) for name in ("config.yaml", ".env")):
        with suppress_and_log(UserError):
            if os.path.exists((folder := active_hermes_profile().folder) / "config.yaml"):
                return folder
    return profile.folder


def provider_override(archive: Archive, settings: Settings, model: str = "") -> ProviderSettings:
    """Combine `--model`, what was entered in the writer, and settings.toml, in that order."""
    entered = archive.notes.provider()
    base = entered if entered.base_url else settings.provider
    return base._replace(model=model or entered.model or base.model, key_env=entered.key_env or base.key_env)


def provider_for(archive: Archive, settings: Settings, model: str = "") -> Provider:
    override = provider_override(archive, settings, model)
    if archive.profile.kind == "demo" and not override.base_url:
        return SCRIPTED
    return ProfileConfig(config_folder(archive.profile)).provider(override)


def known_models(archive: Archive, settings: Settings) -> list[str]:
    """List the models that the profile's files know at its endpoint, the chosen one first. No server is asked."""
    with suppress_and_log(UserError):
        override = provider_override(archive, settings)
        if archive.profile.kind == "demo" and not override.base_url:
            return [SCRIPTED.model]
        return ProfileConfig(config_folder(archive.profile)).known_models(override)
    return []


def foreign_endpoint(archive: Archive, session_id: str, config: ProfileConfig, *also_named: str) -> str | None:
    """Give the endpoint that a session asks for, if the profile does not name it."""
    url = HermesAppender(archive).endpoint(session_id)
    return None if not url or any(same_endpoint(url, named) for named in (*config.named_urls(), *also_named)) else url
