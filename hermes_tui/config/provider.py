"""Where a request goes: the profile's config.yaml and .env, under the user's overrides."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from hermes_tui.config.environment import REFERENCE, expand, read_config, read_dotenv, unreadable_line
from hermes_tui.config.files import require_readable, wrong_value
from hermes_tui.config.known_providers import (
    ALIASES,
    HERMES_ONLY,
    KIMI_CODING_URL,
    KNOWN,
    OAUTH_VARIABLES,
    is_hosted_at,
    is_real_key,
    vendor_variable,
)
from hermes_tui.config.settings import ProviderSettings
from hermes_tui.errors import UserError
from hermes_tui.system.folders import settings_file
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import _, sentences

WireName = Literal["chat", "messages"]
_PROTOCOLS: dict[str, WireName] = {"chat_completions": "chat", "anthropic_messages": "messages"}
_URL_FIELDS = ("base_url", "api", "url")


class ProviderNotSet(UserError):
    """The endpoint, the model or the key is missing; the message says what to set."""


class ApiKey:
    """A key that stays out of logs and reprs."""

    def __init__(self, value: str = "", origin: str = "") -> None:
        self.value = value
        self.origin = origin


class Provider(NamedTuple):
    name: str
    model: str
    base_url: str
    protocol: WireName = "chat"
    key: ApiKey = ApiKey()
    context_length: int = 0
    max_tokens: int = 0
    extra_body: Mapping[str, Any] = {}
    extra_headers: Mapping[str, str] = {}
    key_variables: frozenset[str] = frozenset()
    """The variables from which any of the profile's endpoints takes its key."""
    key_advice: str = ""
    """How to give this endpoint a key, should it turn out to want one."""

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


def _protocol_of(base_url: str) -> WireName:
    parts = urlsplit(base_url)
    path = parts.path.rstrip("/").removesuffix("/v1")
    speaks_messages = (
        parts.hostname == "api.anthropic.com" or path.endswith("/anthropic") or base_url.startswith(KIMI_CODING_URL)
    )
    return "messages" if speaks_messages else "chat"


def _needs_hermes(name: str) -> ProviderNotSet:
    message = _("The provider “{name}” needs a login or a protocol that only Hermes has. Use the Hermes engine.")
    return ProviderNotSet(message.format(name=name))


def checked_url(url: str) -> str:
    with tolerating(ValueError):
        parts = urlsplit(url)
        if parts.scheme.lower() in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url.rstrip("/").removesuffix("/chat/completions")
    raise ProviderNotSet(
        _("“{url}” is not an endpoint: it must start with http:// or https://.").format(url=without_password(url))
    )


class ProfileConfig:
    """A change of provider leaves `model.base_url` and `model.api_key` behind, so only some providers heed them."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "config.yaml"
        self._folder = folder
        self.variables = {**os.environ, **{name: value for name, value in read_dotenv(folder).items() if value}}
        config = _fields(read_config(folder))
        model = config.get("model")
        self._model: dict[str, Any] = {"default": model} if isinstance(model, str) else _fields(model)
        self._model.setdefault("provider", config.get("provider"))
        listed = config.get("custom_providers")
        entries = [*_table(config.get("providers")).items()]
        entries += [("", entry) for entry in listed] if isinstance(listed, list) else []
        self._entries = [(key, _fields(entry)) for key, entry in entries]
        self._endpoints: dict[str, dict[str, Any]] = {}
        for key, fields in self._entries:
            is_enabled = str(fields.get("enabled")).lower() not in ("false", "no", "off", "0")
            if is_enabled and any(map(fields.get, _URL_FIELDS)):
                for name in filter(None, (key, fields.get("name"))):
                    self._endpoints.setdefault(_slug(name).removeprefix("custom:"), fields)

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

    def _variable(self, name: str) -> ApiKey:
        value = self.variables.get(name, "").strip()
        return ApiKey(value, name) if value else ApiKey()

    def _real_key(self, *variables: str) -> ApiKey:
        return next((key for key in map(self._variable, variables) if is_real_key(key.value)), ApiKey())

    def _written_name(self) -> str:
        name = _slug(self._text(self._model, "provider") or self.variables.get("HERMES_INFERENCE_PROVIDER", ""))
        return "" if name == "auto" else name

    def provider_name(self) -> str:
        if name := self._written_name():
            return name
        if self._text(self._model, "base_url"):
            host = urlsplit(checked_url(self._text(self._model, "base_url"))).hostname
            hosted = {urlsplit(known.base_url).hostname: name for name, known in KNOWN.items() if known.needs_key}
            return hosted.get(host, "custom")
        if self.variables.get("OPENAI_BASE_URL") and not self._real_key("OPENROUTER_API_KEY").value:
            return "openai-api"
        with_key = (name for name, known in KNOWN.items() if self._real_key(*known.key_variables).value)
        return next((name for name in with_key if KNOWN[name].needs_key), "")

    def _named_endpoint(self) -> dict[str, Any]:
        """An entry beats an alias, but not a provider's id."""
        name = self._written_name()
        is_id = name != "custom" and (name in KNOWN or name in HERMES_ONLY)
        return {} if is_id else self._endpoints.get(name.removeprefix("custom:"), {})

    def _rules(self) -> str:
        """The provider whose rules choose the endpoint and the key."""
        # Hermes has no provider `openai`. Beside a base_url it can only mean a server that speaks that protocol.
        is_bare_url = self._written_name() in ("", "openai") and self._text(self._model, "base_url")
        name = self.provider_name()
        return "custom" if is_bare_url or self._named_endpoint() else ALIASES.get(name, name)

    def _url(self) -> str:
        """The endpoint that the profile sets, if it does not leave that to the provider."""
        name, url = self._rules(), self._text(self._model, "base_url")
        if endpoint := self._named_endpoint():
            return self._text(endpoint, *_URL_FIELDS)
        override = self.variables.get(KNOWN[name].url_variable, "").strip() if name in KNOWN else ""
        if name == "custom":
            return override or url
        # Hermes' sample file names OpenRouter's address, so it stands in many a profile that never chose it.
        is_sample = same_endpoint(url, KNOWN["openrouter"].base_url)
        if not url or is_sample or name == "openrouter" or name != _slug(self._text(self._model, "provider")):
            return override
        if name == "anthropic":
            is_anthropics = is_hosted_at(checked_url(url), "anthropic.com", "claude.com", "azure.com")
            return url if is_anthropics or _protocol_of(checked_url(url)) == "messages" else override
        return override or url

    @property
    def model(self) -> str:
        return self._text(self._model, "default", "model", "name")

    def named_urls(self) -> list[str]:
        """Every endpoint that this profile names, itself or by a provider's name. One left behind does not count."""
        urls = [self._url(), *(self._text(fields, *_URL_FIELDS) for fields in self._endpoints.values())]
        urls += [self.variables.get(known.url_variable, "") for known in KNOWN.values()]
        chosen = self._rules()
        usable = [
            known for name, known in KNOWN.items() if name == chosen or self._real_key(*known.key_variables).value
        ]
        return [url for url in (*urls, *(known.base_url for known in usable)) if url]

    def provider(self, override: ProviderSettings) -> Provider:
        if override.base_url:
            # The profile's key was meant for the profile's endpoint, so it does not come along.
            url = checked_url(override.base_url)
            advice = _("Give the key's variable in the endpoint form, or as key_env beside base_url in {path}.")
            found = Provider(
                "custom", self.model, url, _protocol_of(url), key_advice=advice.format(path=settings_file())
            )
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
        for fields in (self._model, *(fields for _name, fields in self._entries)):
            yield from (str(fields[name]) for name in ("key_env", "api_key_env") if fields.get(name))
            yield from REFERENCE.findall(str(fields.get("api_key")))

    def _required(self, key: ApiKey, variable: str) -> ApiKey:
        if key.value:
            return key
        line = unreadable_line(self._folder, variable)
        if self._variable(variable).value:
            message = _("{name} holds a placeholder, not a key. Set it in {path} or in the environment.")
        elif line:
            message = _("Line {line} of {path} cannot be read. Write it as {name}=value.")
        else:
            message = _("There is no API key. Set {name} in {path} or in the environment.")
        raise ProviderNotSet(message.format(name=variable, path=self._folder / ".env", line=line))

    def _from_profile(self, *, key_required: bool) -> Provider:
        written, name, endpoint = self.provider_name(), self._rules(), self._named_endpoint()
        if not written:
            message = _("No provider is set. Set model.provider (or model.base_url) and model.default in {path}.")
            raise ProviderNotSet(message.format(path=self._path))
        if name in HERMES_ONLY:
            raise _needs_hermes(written)
        if name not in KNOWN:
            raise self._unknown_provider(written)
        known, fields = KNOWN[name], endpoint or self._model
        key = self._real_key(*known.key_variables)
        if name == "anthropic" and not key.value and self._real_key(*OAUTH_VARIABLES).value:
            raise _needs_hermes(written)
        default = KIMI_CODING_URL if name == "kimi-coding" and key.value.startswith("sk-kimi-") else known.base_url
        if not (url := self._url() or default):
            raise ProviderNotSet(_("No endpoint is set. Set model.base_url in {path}.").format(path=self._path))
        url = checked_url(url)
        mode = self._text(fields, "api_mode", "transport").lower().replace("openai_chat", "chat_completions")
        if mode == "codex_responses" and name == "custom" and not (endpoint or is_hosted_at(url, "openai.com", "x.ai")):
            mode = ""
        if mode and mode not in _PROTOCOLS:
            raise _needs_hermes(written)
        if name == "custom":
            key, needed = self._custom_key(fields, url)
            advice = _("Set api_key, or a variable's name as key_env, under “{table}” in {path}.")
        else:
            needed = known.key_variables[0] if known.needs_key else ""
            advice = _("Set {name} in {env} or in the environment.")
        if key_required and needed:
            self._required(key, needed)
        advice = advice.format(
            name=next(iter(known.key_variables), ""),
            table=written.removeprefix("custom:") if endpoint else "model",
            env=self._folder / ".env",
            path=self._path,
        )
        if not self._written_name() and url == checked_url(self._text(self._model, "base_url") or url):
            name = written  # A provider that is known by its host keeps its dialect.
        url += "/openai" if name == "gemini" and url.endswith("/v1beta") else ""
        headers, body = (_table(fields.get(field)) for field in ("extra_headers", "extra_body"))
        speaks_messages = name in ("anthropic", "minimax") and not url.endswith("minimax.io/v1")
        return Provider(
            name=name,
            model=self.model or self._text(endpoint, "default_model", "model"),
            base_url=url,
            protocol=_PROTOCOLS.get(mode) or ("messages" if speaks_messages else _protocol_of(url)),
            key=key,
            context_length=self._number(self._model, "context_length") or self._number(endpoint, "context_length"),
            max_tokens=self._number(endpoint, "max_tokens") or self._number(self._model, "max_tokens"),
            extra_body=body,
            extra_headers={str(header): self._text(headers, header) for header in headers},
            key_advice=advice,
        )

    def _unknown_provider(self, name: str) -> ProviderNotSet:
        message = _(
            "{path} gives no endpoint for the provider “{name}”. Add it under providers, or use the Hermes engine."
        )
        message = message.format(path=self._path, name=name)
        for close in get_close_matches(name.removeprefix("custom:"), [*self._endpoints, *KNOWN, *ALIASES], 1, 0.8):
            message = sentences(message, _("Did you mean “{name}”?").format(name=close))
        return ProviderNotSet(message)

    def _custom_key(self, fields: Mapping[str, Any], url: str) -> tuple[ApiKey, str]:
        """The key that `fields` name, else the host's own; and the variable to ask for, if one is surely needed."""
        written, variable = self._text(fields, "api_key"), self._text(fields, "key_env", "api_key_env")
        if unset := REFERENCE.fullmatch(written):
            written, variable = "", variable or unset[1]
        vendors = "" if fields is not self._model and is_hosted_at(url, "ollama.com") else vendor_variable(url)
        named = [key for key in (ApiKey(written, "config.yaml"), self._variable(variable)) if key.value]
        real = [key for key in (*named, self._variable(vendors)) if is_real_key(key.value)]
        # A local server may really have been started with `dummy`, and extra headers may carry the key.
        return [*real, *named, ApiKey()][0], variable or ("" if fields.get("extra_headers") else vendors)
