"""Resolves the embedding model that the settings name."""

import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from hermes_tui.config.endpoints import checked_url, is_loopback, proxy_for
from hermes_tui.config.files import effective_dotenv
from hermes_tui.config.settings import EmbeddingSettings, default_model_folder, wrong_setting
from hermes_tui.errors import UserError
from hermes_tui.system.folders import settings_file
from hermes_tui.text.i18n import _

DEFAULT_MODEL = "ibm-granite/granite-embedding-107m-multilingual"


class EmbeddingModel(NamedTuple):
    url: str
    """Empty for one that runs in our process."""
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
        return not self.url or is_loopback(self.url)


def source_folder(name: str) -> Path | None:
    """Give the folder that a model's name stands for, beside the settings if relative. None for a name on the hub."""
    folder = settings_file().parent / os.path.expanduser(name)
    return folder if os.path.isdir(folder) or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) else None


def model_folder(name: str) -> Path:
    """Give the folder of a model that is ready to run. It is another one once the model's own files change."""
    if name == DEFAULT_MODEL:
        return default_model_folder()
    source = source_folder(name)
    files = [*source.glob("*.safetensors"), *source.glob("*.onnx"), *source.glob("onnx/*")] if source else []
    identity = ascii([name, *sorted(os.path.getmtime(path) for path in files if path.is_file())])
    return default_model_folder().with_name(hashlib.sha256(identity.encode()).hexdigest()[:16])


def embedding_model(settings: EmbeddingSettings, profile_folder: Path) -> EmbeddingModel:
    """Resolve the settings. No key is sent but the one that `key_env` names."""
    query, passage = (f"{prefix} " if prefix else "" for prefix in (settings.query_prefix, settings.passage_prefix))
    if not settings.base_url:
        return EmbeddingModel("", settings.model or DEFAULT_MODEL, "", query, passage)
    if not settings.model:
        raise wrong_setting("recall.embeddings.model", _("text in quotes"))
    key, dotenv, url = "", effective_dotenv(profile_folder), checked_url(settings.base_url)
    if variable := settings.key_env:
        key = dotenv.get(variable) or os.environ.get(variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            message = _("There is no API key. Set {name} in {path} or in the environment.")
            raise UserError(message.format(name=variable, path=profile_folder / ".env"))
    return EmbeddingModel(url, settings.model, key, query, passage, proxy_for(url, dotenv))
