"""Declares and reads settings.toml. A misspelt name or a wrong value is reported, never skipped."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from hermes_tui.config.files import plain_spaces, read_config_text, require_readable, wrong_value
from hermes_tui.errors import UserError
from hermes_tui.system.folders import cache_folder, settings_file
from hermes_tui.text.i18n import _, sentences


class ProviderSettings(NamedTuple):
    """Overrides for the profile's config.yaml. Empty and zero mean "not set"."""

    base_url: str = ""
    model: str = ""
    key_env: str = ""
    protocol: Literal["", "chat", "messages", "responses"] = ""
    context_length: int = 0
    max_tokens: int = 0


class AgentSettings(NamedTuple):
    engine: Literal["auto", "builtin", "hermes"] = "auto"
    context: Literal["compress", "window", "full"] = "compress"
    own_compression: Literal["child", "in_place"] = "child"
    tools: bool = True
    chat_tools: bool = False
    max_steps: int = 40
    command_timeout: int = 180
    hermes_python: str = ""
    hermes_timeout: int = 300


class EmbeddingSettings(NamedTuple):
    base_url: str = ""
    model: str = ""
    key_env: str = ""
    query_prefix: str = ""
    passage_prefix: str = ""
    enabled: bool = True

    @property
    def is_on(self) -> bool:
        """Whether recall goes by meaning. With no model named, it does once the default one is downloaded."""
        return self.enabled and bool(self.base_url or self.model or os.path.exists(default_model_folder()))


BY_WORDS_ALONE = EmbeddingSettings(enabled=False)


def default_model_folder() -> Path:
    return cache_folder() / "models" / "default"


class RecallSettings(NamedTuple):
    embeddings: EmbeddingSettings = EmbeddingSettings()


class KeepSettings(NamedTuple):
    leave_out: tuple[str, ...] = ()
    """Sources whose conversations are not copied."""


class Price(NamedTuple):
    """Dollars per million tokens. A negative cache price stands for the input price."""

    input: float = 0
    output: float = 0
    cache_read: float = -1
    cache_write: float = -1


class Settings(NamedTuple):
    language: Literal["auto", "en", "zh_CN", "zh_TW"] = "auto"
    theme: str = ""
    export_folder: str = ""
    kitty_keyboard: bool = False
    provider: ProviderSettings = ProviderSettings()
    agent: AgentSettings = AgentSettings()
    recall: RecallSettings = RecallSettings()
    keep: KeepSettings = KeepSettings()
    prices: Mapping[str, Price] = {}
    keys: Mapping[str, str] = {}


Table = TypeVar(
    "Table", Settings, ProviderSettings, AgentSettings, RecallSettings, EmbeddingSettings, KeepSettings, Price
)


def unknown_name(name: str, known: Iterable[str], prefix: str = "") -> UserError:
    message = _("{path}: there is no setting “{name}”.").format(path=settings_file(), name=prefix + name)
    # A setting may also be under the wrong heading.
    places = {field: field for field in Settings._fields}
    for heading, table in (("provider", ProviderSettings), ("agent", AgentSettings), ("keep", KeepSettings)):
        places |= {field: f"{heading}.{field}" for field in table._fields}
    if prefix.startswith("recall."):
        places = {field: f"recall.embeddings.{field}" for field in EmbeddingSettings._fields}
    from difflib import get_close_matches

    close = [prefix + match for match in get_close_matches(name.lower(), list(known), n=1)]
    if meant := (prefix != "keys." and places.get(_plain(name))) or next(iter(close), None):
        message = sentences(message, _("Did you mean “{name}”?").format(name=meant))
    return UserError(message)


def wrong_setting(name: str, expected: str) -> UserError:
    return wrong_value(settings_file(), name, expected)


def _plain(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _convert(value: object, kind: Any, name: str) -> object:
    if get_origin(kind) is Literal:
        for choice in get_args(kind):
            if isinstance(value, str) and _plain(value) == choice.lower():
                return choice
        raise wrong_setting(name, " | ".join(f'"{choice}"' for choice in get_args(kind) if choice))
    if kind is str:
        if not isinstance(value, str):
            raise wrong_setting(name, _("text in quotes"))
        if any(character < " " for character in value):  # "C:\temp\notes" holds a tab and a line break.
            raise wrong_setting(name, _("in single quotes if it has backslashes"))
        return require_readable(value.strip(), name, settings_file())
    if get_origin(kind) is tuple:
        if not isinstance(value, list | str):
            raise wrong_setting(name, _("a list of names in quotes"))
        names = value.split(",") if isinstance(value, str) else value
        return tuple(str(_convert(each, str, name)).lower() for each in names)
    if kind is bool:
        if not isinstance(value, bool):
            raise wrong_setting(name, "true | false")
        return value
    if kind in (int, float):
        if isinstance(value, str) and re.fullmatch(r"\d{1,11}(\.\d+)?", value.strip()):
            value = float(value)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e12:
            raise wrong_setting(name, _("a number, zero or more"))
        if kind(value) != value:
            raise wrong_setting(name, _("a whole number"))
        return kind(value)
    if not isinstance(value, dict):
        raise wrong_setting(name, _("a table"))
    if get_origin(kind) is Mapping:
        return {key: _convert(item, get_args(kind)[1], f"{name}.{key}") for key, item in value.items()}
    return _table(kind, value, name + ".")


def _table(kind: type[Table], values: dict[str, object], prefix: str) -> Table:
    fields: dict[str, Any] = {}
    for written, value in values.items():
        name = _plain(written)
        if name not in kind._fields:
            raise unknown_name(written, kind._fields, prefix)
        fields[name] = _convert(value, kind.__annotations__[name], prefix + name)
    return kind(**fields)


def load_settings(path: Path | None = None) -> Settings:
    path = path or settings_file()
    text = read_config_text(path)
    if not text:
        return Settings()
    import tomllib

    try:
        return _table(Settings, tomllib.loads(plain_spaces(text)), "")
    except tomllib.TOMLDecodeError as error:
        message = _("{path} is not valid TOML: {reason}.").format(path=path, reason=error)
        if re.search("hex|Unescaped", str(error)):
            message = sentences(message, _("Put a Windows path in single quotes."))
        raise UserError(message) from error
