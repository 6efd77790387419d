"""The embedding model that the settings name."""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from hermes_tui.config.environment import effective_dotenv
from hermes_tui.config.provider import checked_url
from hermes_tui.config.proxies import is_loopback, proxy_for
from hermes_tui.config.settings import EmbeddingSettings, wrong_setting
from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _


class EmbeddingModel(NamedTuple):
    url: str
    name: str
    key: str
    query_prefix: str
    passage_prefix: str
    proxy: str | None = None

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2].lower()

    @property
    def is_local(self) -> bool:
        return is_loopback(self.url)


def embedding_model(settings: EmbeddingSettings, profile_folder: Path) -> EmbeddingModel:
    """No key is sent but the one that `key_env` names."""
    for name, value in (("base_url", settings.base_url), ("model", settings.model)):
        if not value:
            raise wrong_setting(f"recall.embeddings.{name}", _("text in quotes"))
    key, dotenv, url = "", effective_dotenv(profile_folder), checked_url(settings.base_url)
    if variable := settings.key_env:
        key = dotenv.get(variable) or os.environ.get(variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            message = _("There is no API key. Set {name} in {path} or in the environment.")
            raise UserError(message.format(name=variable, path=profile_folder / ".env"))
    query, passage = (f"{prefix} " if prefix else "" for prefix in (settings.query_prefix, settings.passage_prefix))
    return EmbeddingModel(url, settings.model, key, query, passage, proxy_for(url, dotenv))
