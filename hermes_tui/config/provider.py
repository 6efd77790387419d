"""Where a request goes: the profile's config.yaml and .env, under the user's overrides."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from hermes_tui.config.environment import expand, read_config, read_dotenv, unreadable_line
from hermes_tui.config.files import require_readable, wrong_value
from hermes_tui.config.known_providers import ALIASES, HERMES_ONLY, KIMI_CODING_URL, KNOWN, OAUTH_VARIABLES, Known
from hermes_tui.config.settings import ProviderSettings
from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _, sentences

Protocol = Literal["chat", "messages"]
_PROTOCOLS: dict[str, Protocol] = {"chat_completions": "chat", "anthropic_messages": "messages"}
_URL_FIELDS = ("base_url", "api", "url")


class ProviderNotSet(UserError):
    """The endpoint, the model or the key is missing; the message says what to set."""


class Key:
    """A key that stays out of logs and reprs."""

    def __init__(self, value: str = "", origin: str = "") -> None:
        self.value = value
        self.origin = origin


class Provider(NamedTuple):
    name: str
    model: str
    base_url: str
    protocol: Protocol = "chat"
    key: Key = Key()
    context_length: int = 0
    max_tokens: int = 0
    extra_body: Mapping[str, Any] = {}
    extra_headers: Mapping[str, str] = {}
    key_variables: frozenset[str] = frozenset()
    """The variables from which any of the profile's endpoints takes its key."""

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def shown_url(self) -> str:
        return without_password(self.base_url)


def without_password(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url).partition("?")[0]


def same_endpoint(one: str, other: str) -> bool:
    return one.strip().rstrip("/").removesuffix("/v1") == other.strip().rstrip("/").removesuffix("/v1")


def _table(value: object) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def _fields(value: object) -> dict[str, Any]:
    return {str(key).strip().lower().replace("-", "_"): item for key, item in _table(value).items()}


def _slug(name: object) -> str:
    return "-".join(unicodedata.normalize("NFKC", str(name)).lower().split())


def _protocol_of(base_url: str) -> Protocol:
    parts = urlsplit(base_url)
    path = parts.path.rstrip("/").removesuffix("/v1")
    speaks_messages = (
        parts.hostname == "api.anthropic.com" or path.endswith("/anthropic") or base_url.startswith(KIMI_CODING_URL)
    )
    return "messages" if speaks_messages else "chat"


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme.lower() in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url.rstrip("/").removesuffix("/chat/completions")
    except ValueError:
        pass
    raise ProviderNotSet(
        _("“{url}” is not an endpoint: it must start with http:// or https://.").format(url=without_password(url))
    )


class ProfileConfig:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "config.yaml"
        self._folder = folder
        self._dotenv = read_dotenv(folder)
        self.variables = {**os.environ, **{name: value for name, value in self._dotenv.items() if value}}
        config = _fields(read_config(folder))
        model = config.get("model")
        self._model: dict[str, Any] = {"default": model} if isinstance(model, str) else _fields(model)
        self._model.setdefault("provider", config.get("provider"))
        listed = config.get("custom_providers")
        entries = [(_fields(entry).get("name"), entry) for entry in listed] if isinstance(listed, list) else []
        entries += _table(config.get("providers")).items()
        self._endpoints = {_slug(name): _fields(entry) for name, entry in entries}

    def _text(self, fields: Mapping[str, Any], *names: str) -> str:
        for name in names:
            if isinstance(value := fields.get(name), str | int | float) and str(value).strip():
                return require_readable(expand(str(value).strip(), self.variables), name, self._path)
        return ""

    def _number(self, fields: Mapping[str, Any], name: str) -> int:
        written = re.sub(r"[,_\s]", "", self._text(fields, name)).lower()
        if not (found := re.fullmatch(r"(\d{1,12}(?:\.0+)?)(k?)|", written)):
            raise wrong_value(self._path, name, _("a number, zero or more"))
        return int(float(found[1] or 0)) * (1000 if found[2] else 1)

    def _variable(self, *names: str) -> Key:
        return next(
            (Key(self.variables[name].strip(), name) for name in names if self.variables.get(name, "").strip()), Key()
        )

    def provider_name(self) -> str:
        name = _slug(self._text(self._model, "provider") or self.variables.get("HERMES_INFERENCE_PROVIDER", ""))
        if name not in ("", "auto"):
            return name
        if self._text(self._model, "base_url"):
            host = urlsplit(checked_url(self._text(self._model, "base_url"))).hostname
            hosted = {urlsplit(known.base_url).hostname: name for name, known in KNOWN.items() if known.needs_key}
            return hosted.get(host, "custom")
        if self.variables.get("OPENAI_BASE_URL") and not self.variables.get("OPENROUTER_API_KEY"):
            return "openai-api"
        return next((name for name, known in KNOWN.items() if self._variable(*known.key_variables).value), "")

    @property
    def model(self) -> str:
        return self._text(self._model, "default", "model", "name")

    def named_urls(self) -> list[str]:
        """Every endpoint that this profile names, itself or by a provider's name."""
        urls = [self._text(fields, *_URL_FIELDS) for fields in (self._model, *self._endpoints.values())]
        urls += [self.variables.get(known.url_variable, "") for known in KNOWN.values()]
        chosen = self.provider_name()
        usable = [
            known
            for name, known in KNOWN.items()
            if name == ALIASES.get(chosen, chosen) or self._variable(*known.key_variables).value
        ]
        return [url for url in (*urls, *(known.base_url for known in usable)) if url]

    def provider(self, override: ProviderSettings) -> Provider:
        if override.base_url:
            # The profile's key was meant for the profile's endpoint, so it does not come along.
            url = checked_url(override.base_url)
            found = Provider("custom", self.model, url, _protocol_of(url))
        else:
            found = self._from_profile(key_required=not override.key_env)
        if override.key_env:
            found = found._replace(key=self._required(self._variable(override.key_env), override.key_env))
        if override.model and override.model != found.model:
            found = found._replace(model=override.model, context_length=0)
        if not found.model:
            raise ProviderNotSet(_("No model is set. Set model.default in {path}.").format(path=self._path))
        if not (found.key.value.isascii() and found.key.value.isprintable()):
            raise ProviderNotSet(_("The key in {name} holds characters that no key has.").format(name=found.key.origin))
        for header, value in found.extra_headers.items():
            if not ((header + value).isascii() and (header + value).isprintable()):
                raise wrong_value(self._path, f"extra_headers.{header}", "ASCII")
        return found._replace(
            protocol=override.protocol or found.protocol,
            context_length=override.context_length or found.context_length,
            max_tokens=override.max_tokens or found.max_tokens,
            key_variables=frozenset(self._key_variables()),
        )

    def _key_variables(self) -> Iterator[str]:
        for fields in (self._model, *self._endpoints.values()):
            yield from (str(fields[name]) for name in ("key_env", "api_key_env") if fields.get(name))
            yield from re.findall(r"\$\{(\w+)\}", str(fields.get("api_key")))

    def _required(self, key: Key, variable: str) -> Key:
        if key.value:
            return key
        if line := unreadable_line(self._folder, variable):
            message = _("Line {line} of {path} cannot be read. Write it as {name}=value.")
        else:
            message = _("There is no API key. Set {name} in {path} or in the environment.")
        raise ProviderNotSet(message.format(name=variable, path=self._folder / ".env", line=line))

    def _from_profile(self, *, key_required: bool) -> Provider:
        written = self.provider_name()
        if not written:
            message = _("No provider is set. Set model.provider (or model.base_url) and model.default in {path}.")
            raise ProviderNotSet(message.format(path=self._path))
        endpoint = self._endpoints.get(written.removeprefix("custom:"), {})
        name = "custom" if self._text(endpoint, *_URL_FIELDS) else ALIASES.get(written, written)
        fields = {**self._model, **{field: value for field, value in endpoint.items() if value}}
        mode = self._text(fields, "api_mode", "transport").lower().replace("openai_chat", "chat_completions")
        known = KNOWN.get(name) or Known((), "", "", needs_key=False)
        url = (
            self._text(endpoint, *_URL_FIELDS)
            or self._own_url(name, known)
            or self.variables.get(known.url_variable, "")
        )
        key = self._key(fields, known, name, url)
        oauth = name == "anthropic" and not key.value and self._variable(*OAUTH_VARIABLES).value
        if not (name in KNOWN or name in HERMES_ONLY or url):
            raise self._unknown_provider(written)
        if name in HERMES_ONLY or oauth or (mode and mode not in _PROTOCOLS):
            message = _(
                "The provider “{name}” needs a login or a protocol that only Hermes has. Use the Hermes engine."
            )
            raise ProviderNotSet(message.format(name=written))
        url = url or (KIMI_CODING_URL if key.value.startswith("sk-kimi-") and name == "kimi-coding" else known.base_url)
        if not (url := url or self.variables.get("OPENAI_BASE_URL", "")):
            raise ProviderNotSet(_("No endpoint is set. Set model.base_url in {path}.").format(path=self._path))
        url = checked_url(url)
        url += "/openai" if name == "gemini" and url.endswith("/v1beta") else ""
        variable = self._text(fields, "key_env", "api_key_env")
        if key_required and (variable or known.needs_key):
            self._required(key, variable or known.key_variables[0])
        headers, body = (_table(fields.get(field)) for field in ("extra_headers", "extra_body"))
        speaks_messages = name in ("anthropic", "minimax") and not url.endswith("minimax.io/v1")
        return Provider(
            name=name,
            model=self.model or self._text(endpoint, "default_model", "model"),
            base_url=url,
            protocol=_PROTOCOLS.get(mode) or ("messages" if speaks_messages else _protocol_of(url)),
            key=key,
            context_length=self._number(self._model, "context_length") or self._number(endpoint, "context_length"),
            max_tokens=self._number(fields, "max_tokens"),
            extra_body=body,
            extra_headers={str(header): self._text(headers, header) for header in headers},
        )

    def _unknown_provider(self, name: str) -> ProviderNotSet:
        message = _("{path} gives no endpoint for the provider “{name}”. Set model.base_url, or use the Hermes engine.")
        message = message.format(path=self._path, name=name)
        for close in get_close_matches(name.removeprefix("custom:"), [*self._endpoints, *KNOWN, *ALIASES], 1, 0.8):
            message = sentences(message, _("Did you mean “{name}”?").format(name=close))
        return ProviderNotSet(message)

    def _own_url(self, name: str, known: Known) -> str:
        """`model.base_url`, unless it is left over from another provider: Hermes' sample file names OpenRouter's."""
        url = self._text(self._model, "base_url")
        if url and same_endpoint(url, KNOWN["openrouter"].base_url) and name != "custom":
            return self.variables.get(known.url_variable, "") or known.base_url
        return url

    def _key(self, fields: Mapping[str, Any], known: Known, name: str, url: str) -> Key:
        if written := self._text(fields, "api_key"):
            unset = re.fullmatch(r"\$\{(\w+)\}", written)
            return self._required(Key(), unset[1]) if unset else Key(written, "config.yaml")
        if variable := self._text(fields, "key_env", "api_key_env"):
            return self._variable(variable)
        # The shell's OpenAI key is not for any endpoint; the profile's own is for the profile's.
        its_url = self.variables.get("OPENAI_BASE_URL", "")
        meant = "OPENAI_API_KEY" in self._dotenv or (its_url and same_endpoint(url or its_url, its_url))
        spare = ["OPENAI_API_KEY"] if name == "custom" and meant else []
        return self._variable(*known.key_variables, *spare)
