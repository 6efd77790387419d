"""Where a request goes: the profile's config.yaml and .env, under the user's overrides."""

import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from hermes_tui.config.auth_store import AuthStore
from hermes_tui.config.environment import REFERENCE, effective_dotenv, unreadable_line
from hermes_tui.config.known_providers import (
    ALIASES,
    HERMES_ONLY,
    IDS,
    KIMI_CODING_URL,
    KNOWN,
    OAUTH_VARIABLES,
    PLUGINS,
    WireName,
    implied_protocol,
    is_hosted_at,
    is_openrouter_key,
    is_real_key,
    provider_at,
    vendor_variable,
)
from hermes_tui.config.model_config import ConfigFields, ModelConfig, flag, models_of, slug, table
from hermes_tui.config.model_facts import HermesCaches
from hermes_tui.config.model_names import protocol_spelling, provider_spelling
from hermes_tui.config.proxies import is_loopback, proxy_for
from hermes_tui.config.settings import ProviderSettings
from hermes_tui.errors import UserError
from hermes_tui.system.folders import settings_file
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, sentences

# By `api_mode`, with hyphens as underscores.
_PROTOCOLS: dict[str, WireName] = {
    **dict.fromkeys(("chat_completions", "chatcompletions", "openai_chat", "openai"), "chat"),
    **dict.fromkeys(("anthropic_messages", "anthropic", "messages"), "messages"),
    **dict.fromkeys(("codex_responses", "openai_responses", "responses"), "responses"),
}
_HERMES_PROTOCOLS = ("bedrock_converse", "bedrock", "codex_app_server")
_CREDENTIAL_HEADER = re.compile(r"auth|cookie|key|token|secret|passw|credential", re.IGNORECASE)


class ProviderNotSet(UserError):
    """The endpoint, the model or the key is missing; the message says what to set."""


class OnlyHermes(ProviderNotSet):
    """An installed Hermes can reach the model, and we cannot."""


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
    """As set, or as Hermes has noted it. Zero if unknown."""
    max_tokens: int = 0
    """As set."""
    extra_body: Mapping[str, Any] = {}
    extra_headers: Mapping[str, str] = {}
    key_variables: frozenset[str] = frozenset()
    """The variables from which any of the profile's endpoints takes its key."""
    key_advice: str = ""
    """How to give this endpoint a key, should it turn out to want one."""
    output_limit: int = 0
    """The most that the model can write, if that is known."""
    takes_images: bool | None = None
    proxy: str | None = None
    ca_file: str = ""
    """If set, only these certificates are trusted."""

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


def _needs_hermes(name: str) -> ProviderNotSet:
    message = _("The provider “{name}” needs a login or a protocol that only Hermes has. Use the Hermes engine.")
    return OnlyHermes(message.format(name=name))


def checked_url(url: str) -> str:
    with suppress_and_log(ValueError):
        parts = urlsplit(url)
        if parts.scheme.lower() in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            path, mark, query = url.partition("?")
            return re.sub(r"(/chat/completions|/responses|/embeddings)?/*$", "", path, count=1) + mark + query
    raise ProviderNotSet(
        _("“{url}” is not an endpoint: it must start with http:// or https://.").format(url=without_password(url))
    )


def _api_root(name: str, url: str) -> str:
    """The address under which the provider has the protocols that we speak."""
    if name == "lmstudio":
        return re.sub(r"(/api)?(/v1)?$", "", url, count=1) + "/v1"
    if name == "actual" and not urlsplit(url).path and (is_loopback(url) or provider_at(url) == name):
        return f"{url}/v1"
    if name.startswith("opencode-") and is_hosted_at(url, "opencode.ai"):
        return url.removesuffix("/v1") + "/v1"
    return f"{url}/openai" if name == "gemini" and url.endswith("/v1beta") else url


def _require_right_company(found: Provider) -> None:
    """OPENAI_API_KEY has long held either company's key, so the key's own form decides."""
    key, is_openrouters = found.key, is_openrouter_key(found.key.value)
    is_openais = key.origin == "OPENAI_API_KEY" or re.match("sk-(proj|svcacct|admin)-", key.value)
    if is_hosted_at(found.base_url, "openai.com" if is_openrouters else "openrouter.ai") and (
        is_openrouters or is_openais
    ):
        message = _("The key in {name} belongs to another provider, so it is not sent to {host}.")
        raise ProviderNotSet(message.format(name=key.origin, host=found.host))


class ProfileConfig:
    """A change of provider leaves `model.base_url` and `model.api_key` behind, so only some providers heed them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._dotenv = effective_dotenv(folder)
        self.variables = {**os.environ, **self._dotenv}
        self._config = ModelConfig(folder, self.variables)
        self._path = self._config.path

    @cached_property
    def _auth(self) -> AuthStore:
        return AuthStore(self._folder)

    def _setting(self, *names: str) -> str:
        return self._config.text(self._config.model, *names)

    def _variable(self, name: str) -> ApiKey:
        value = self.variables.get(name, "").strip()
        return ApiKey(value, name) if value else ApiKey()

    def _real_key(self, *variables: str) -> ApiKey:
        return next((key for key in map(self._variable, variables) if is_real_key(key.value)), ApiKey())

    def _own_key(self, name: str) -> tuple[ApiKey, str]:
        """A provider's key, and the endpoint that belongs to this key, if it is not the provider's default."""
        known, key, url = KNOWN[name], ApiKey(), ""
        for pooled in self._auth.pool(name):
            if pooled.variable in known.key_variables:
                key = self._real_key(pooled.variable)
            elif is_real_key(pooled.value):
                key, url = ApiKey(pooled.value, "auth.json"), pooled.base_url
            if key.value:
                break
        key = key if key.value else self._real_key(*known.key_variables)
        if name == "openrouter" and key.origin == "OPENAI_API_KEY" and not is_openrouter_key(key.value):
            key = ApiKey()
        if name == "kimi-coding" and key.value.startswith("sk-kimi-"):
            url = KIMI_CODING_URL
        elif name == "zai":
            url = self._auth.zai_endpoint(key.value) or url
        return key, "" if same_endpoint(url, known.base_url) else url

    def _written_name(self) -> str:
        name = slug(self._setting("provider") or self.variables.get("HERMES_INFERENCE_PROVIDER", ""))
        return "" if name == "auto" else name

    def _chosen_url(self) -> str:
        """`model.base_url`. Hermes' sample file names OpenRouter there, in many a profile that never chose it."""
        url = self._setting("base_url")
        is_sample = same_endpoint(url, KNOWN["openrouter"].base_url)
        has_key = self._written_name() in ("", "openai") and self._setting("api_key", "key_env", "api_key_env")
        return "" if is_sample and not has_key else url

    def provider_name(self) -> str:
        if name := self._written_name():
            return name
        if url := self._chosen_url():
            return provider_at(checked_url(url)) or "custom"
        if self.variables.get("OPENAI_BASE_URL") and not self._real_key("OPENROUTER_API_KEY").value:
            return "openai-api"
        return next((name for name, known in KNOWN.items() if known.needs_key and self._own_key(name)[0].value), "")

    def _named_endpoint(self) -> ConfigFields:
        """An entry beats an alias, but not a provider's id."""
        name = self._written_name()
        return {} if name in IDS else self._config.endpoints.get(name.removeprefix("custom:"), {})

    def _entries_at(self, url: str) -> list[ConfigFields]:
        """The chosen entry first."""
        entries = filter(None, (self._named_endpoint(), *self._config.endpoints.values()))
        return [entry for entry in entries if same_endpoint(self._config.url(entry), url)]

    def _rules(self) -> str:
        """The provider whose rules choose the endpoint and the key."""
        # Hermes has no provider `openai`. Beside a base_url it can only mean a server that speaks that protocol.
        is_bare_url = self._written_name() in ("", "openai") and self._chosen_url()
        name = self.provider_name()
        return "custom" if is_bare_url or self._named_endpoint() else ALIASES.get(name, name)

    def _url(self) -> str:
        """The endpoint that the profile sets, if it does not leave that to the provider."""
        name, url = self._rules(), self._setting("base_url")
        if endpoint := self._named_endpoint():
            return self._config.url(endpoint)
        if name not in KNOWN:
            return url if name == slug(self._setting("provider")) else ""
        override = self.variables.get(KNOWN[name].url_variable, "").strip()
        if name == "custom":
            return override or url
        key, own_url = self._own_key(name)
        if own_url and key.origin == "auth.json":  # That key was given for that address.
            return own_url
        override = override or own_url
        if not (self._chosen_url() and self._is_written_for(name)):
            return override
        if name == "anthropic":
            is_anthropics = is_hosted_at(checked_url(url), "anthropic.com", "claude.com", "azure.com")
            return url if is_anthropics or implied_protocol(checked_url(url)) == "messages" else override
        return url if name in ("openrouter", "azure-foundry", "actual") else override or url

    def _is_written_for(self, name: str) -> bool:
        """Whether what stands under `model` was meant for this provider."""
        written = slug(self._setting("provider"))
        return written == name or (ALIASES.get(written) == name and name in (*PLUGINS, "actual"))

    @property
    def model(self) -> str:
        return self._setting("default", "model", "name")

    def _default_model(self) -> str:
        return self.model or self._config.text(self._named_endpoint(), "default_model", "model")

    def named_urls(self) -> list[str]:
        """Every endpoint that this profile names, itself or by a provider's name. One left behind does not count."""
        urls = [self._url(), *map(self._config.url, self._config.endpoints.values())]
        urls += [self.variables.get(known.url_variable, "") for known in KNOWN.values()]
        chosen = self._rules()
        for name, known in KNOWN.items():
            key, own_url = self._own_key(name)
            urls += [known.base_url, own_url] if key.value or name == chosen else []
        return list(filter(None, urls))

    def known_models(self, override: ProviderSettings) -> list[str]:
        """The chosen model, then the others that config.yaml and Hermes' caches know at its endpoint."""
        found = self._resolve(override, key_required=False)
        names = [found.model, "" if override.base_url else self._default_model()]
        for entry in self._entries_at(found.base_url):
            names += [self._config.text(entry, "default_model", "model"), *models_of(entry)]
        names += HermesCaches(self._folder, found.name, found.base_url).names()
        return [name for name in dict.fromkeys(names) if name and name.isprintable()]

    def provider(self, override: ProviderSettings) -> Provider:
        found = self._resolve(override, key_required=not override.key_env)
        if override.key_env:
            found = found._replace(key=self._required(self._variable(override.key_env), override.key_env))
        if not found.model:
            raise ProviderNotSet(_("No model is set. Set model.default in {path}.").format(path=self._path))
        if not (found.key.value.isascii() and found.key.value.isprintable()):
            raise ProviderNotSet(_("The key in {name} holds characters that no key has.").format(name=found.key.origin))
        _require_right_company(found)
        authorities = (self._config.text(entry, "ssl_ca_cert") for entry in self._entries_at(found.base_url))
        return self._with_facts(found, override)._replace(
            max_tokens=override.max_tokens or found.max_tokens,
            key_variables=frozenset(self._config.key_variables()),
            extra_body=self._with_routing(found, override),
            proxy=proxy_for(found.base_url, self._dotenv),
            ca_file=next(filter(None, authorities), ""),
        )

    def _with_routing(self, found: Provider, override: ProviderSettings) -> Mapping[str, Any]:
        """As in Hermes, an address with no provider named may be a gateway to OpenRouter."""
        may_be_gateway = found.name == "custom" and not (self._written_name() or override.base_url)
        is_routed = found.name == "openrouter" or is_hosted_at(found.base_url, "openrouter.ai") or may_be_gateway
        if is_routed and (routing := self._config.routing(found.model)):
            return {**found.extra_body, "provider": routing | table(found.extra_body.get("provider"))}
        return found.extra_body

    def _resolve(self, override: ProviderSettings, *, key_required: bool) -> Provider:
        if not override.base_url:
            return self._from_profile(override, key_required=key_required)
        # The profile's key was meant for the profile's endpoint, so it does not come along.
        url = checked_url(override.base_url)
        advice = _("Give the key's variable in the endpoint form, or as key_env beside base_url in {path}.")
        model, protocol = override.model or self.model, override.protocol or implied_protocol(url)
        return Provider("custom", model, url, protocol, key_advice=advice.format(path=settings_file()))

    def _sent_name(self, model: str, found: Provider) -> str:
        return protocol_spelling(provider_spelling(model, self._rules()), found.protocol, found.base_url)

    def _with_facts(self, found: Provider, override: ProviderSettings) -> Provider:
        """What stands under `model` is about the profile's own model, and says nothing of another."""
        config, written = self._config, override.model or self._default_model()
        is_default = not override.base_url and found.model == self._sent_name(self._default_model(), found)
        entries = [*self._entries_at(found.base_url), config.entry(found.name) if found.name != "custom" else {}]
        described = [config.model] if is_default else []
        described += [config.overrides(name, found.model) for name in (self._written_name(), found.name)]
        described += [models_of(entry).get(name, {}) for entry in entries for name in (written, found.model)]
        described += [self._named_endpoint()] if is_default else []
        noted = HermesCaches(self._folder, found.name, found.base_url).facts(found.model)
        windows = (config.number(fields, name) for fields in described for name in ("context_length", "context_window"))
        visions = (flag(fields, "supports_vision") for fields in described)
        return found._replace(
            context_length=override.context_length or next(filter(None, windows), noted.window),
            output_limit=noted.output_limit,
            takes_images=next((vision for vision in visions if vision is not None), noted.takes_images),
        )

    def _required(self, key: ApiKey, variable: str, also: str = "") -> ApiKey:
        if key.value:
            return key
        line = unreadable_line(self._folder, variable)
        if self._variable(variable).value:
            message = _("{name} holds a placeholder, not a key. Set it in {path} or in the environment.")
        elif line:
            message = _("Line {line} of {path} cannot be read. Write it as {name}=value.")
        else:
            message = _("There is no API key. Set {name} in {path} or in the environment.")
        message = message.format(name=variable, path=self._folder / ".env", line=line)
        raise ProviderNotSet(sentences(message, also) if also else message)

    def _from_profile(self, override: ProviderSettings, *, key_required: bool) -> Provider:
        config, written, name, endpoint = self._config, self.provider_name(), self._rules(), self._named_endpoint()
        if not written:
            message = _("No provider is set. Set model.provider (or model.base_url) and model.default in {path}.")
            raise ProviderNotSet(message.format(path=self._path))
        if name in HERMES_ONLY or (name == "azure-foundry" and self._setting("auth_mode").lower() == "entra_id"):
            raise _needs_hermes(written)
        if name not in KNOWN:
            raise self._unknown_provider(written)
        if not endpoint and flag(config.entry(written), "enabled") is False:
            raise ProviderNotSet(_("{path} disables the provider “{name}”.").format(path=self._path, name=written))
        if not (url := self._url() or KNOWN[name].base_url):
            raise ProviderNotSet(_("No endpoint is set. Set model.base_url in {path}.").format(path=self._path))
        url, fields = checked_url(url), endpoint or config.model
        key, needed, advice = self._custom_key(url) if name == "custom" else self._provider_key(name, url)
        if key_required and config.text(fields, "key_cmd"):
            message = _("Only Hermes runs the key_cmd in {path}. Use the Hermes engine, or name a variable as key_env.")
            raise OnlyHermes(message.format(path=self._path))
        if key_required and needed:
            self._required(key, needed, self._auth.problem)
        model = provider_spelling(override.model or self._default_model(), name)
        protocol = override.protocol or self._protocol(name, url, model)
        if not self._written_name() and url == checked_url(self._setting("base_url") or url):
            name = written  # A provider that is known by its host keeps its dialect.
        limits = ((endpoint, "max_output_tokens"), (endpoint, "max_tokens"), (config.model, "max_tokens"))
        return Provider(
            name=name,
            model=protocol_spelling(model, protocol, url),
            base_url=_api_root(name, url),
            protocol=protocol,
            key=key,
            max_tokens=next(filter(None, (config.number(*limit) for limit in limits)), 0),
            extra_body=next(filter(None, map(config.body, [fields, *self._entries_at(url)])), {}),
            extra_headers=self._headers(url),
            key_advice=advice,
        )

    def _headers(self, url: str) -> dict[str, str]:
        """Those under `model`, then the entry's. A named endpoint gets no credential that was left under `model`."""
        general = self._config.headers(self._config.model)
        if self._named_endpoint():
            general = {name: value for name, value in general.items() if not _CREDENTIAL_HEADER.search(name)}
        return general | next(filter(None, map(self._config.headers, self._entries_at(url))), {})

    def _protocol(self, name: str, url: str, model: str) -> WireName:
        endpoint, implied = self._named_endpoint(), implied_protocol(url)
        # A gateway in front of a Messages provider mostly speaks Chat.
        if implied == "chat" and (KNOWN[name].usual_protocol == "responses" or provider_at(url)):
            implied = KNOWN[name].usual_protocol
        mode = self._config.text(endpoint or self._config.model, "api_mode", "transport").lower().replace("-", "_")
        is_codex = self._setting("openai_runtime") == "codex_app_server" and (
            endpoint or self._written_name() == "openai"
        )
        if mode in _HERMES_PROTOCOLS or is_codex:
            raise _needs_hermes(self.provider_name())
        chosen = _PROTOCOLS.get(mode)
        if name == "custom":
            is_left_behind = chosen == "responses" and not endpoint and implied != "responses"
        else:
            is_left_behind = provider_at(url) == "openrouter" or bool(
                self._setting("provider") and not self._is_written_for(name)
            )
        if endpoint and not chosen and is_hosted_at(url, "opencode.ai"):
            name = provider_at(url) or name
        if name == "azure-foundry" and chosen == "messages" and not is_left_behind:
            return chosen
        bare = model.lower().rpartition("/")[2]
        fixed = (protocol for start, protocol in KNOWN[name].protocols.items() if bare.startswith(start))
        return next(fixed, None) or (None if is_left_behind else chosen) or implied

    def _unknown_provider(self, name: str) -> ProviderNotSet:
        message = _(
            "{path} gives no endpoint for the provider “{name}”. Add it under providers, or use the Hermes engine."
        )
        message = message.format(path=self._path, name=name)
        names = [*self._config.endpoints, *KNOWN, *ALIASES]
        for close in get_close_matches(name.removeprefix("custom:"), names, 1, 0.8):
            message = sentences(message, _("Did you mean “{name}”?").format(name=close))
        return ProviderNotSet(message)

    def _provider_key(self, name: str, url: str) -> tuple[ApiKey, str, str]:
        """The key; the variable to ask for, if one is surely needed; and how to set one."""
        known, (key, _url) = KNOWN[name], self._own_key(name)
        if name == "anthropic" and not key.value:
            if is_hosted_at(url, "azure.com") and same_endpoint(url, self._setting("base_url")):
                named = [*self._named_keys(self._config.model)[0], self._real_key("AZURE_ANTHROPIC_KEY")]
                key = named[0]
            elif self._real_key(*OAUTH_VARIABLES).value:
                raise _needs_hermes(self.provider_name())
        elif not key.value and name != "openrouter" and slug(self._setting("provider")) == name:
            key = self._real_key(self._setting("key_env", "api_key_env"))
        variable, needs_key = known.key_variables[0], known.needs_key and not (name == "actual" and is_loopback(url))
        advice = _("Set {name} in {env} or in the environment.").format(name=variable, env=self._folder / ".env")
        return key, variable if needs_key else "", advice

    def _named_keys(self, fields: ConfigFields) -> tuple[list[ApiKey], str]:
        """The keys that `fields` give, and the variable that they name."""
        written, variable = self._config.text(fields, "api_key"), self._config.text(fields, "key_env", "api_key_env")
        if unset := REFERENCE.fullmatch(written):
            written, variable = "", variable or unset[1]
        return [key for key in (ApiKey(written, "config.yaml"), self._variable(variable)) if key.value], variable

    def _custom_key(self, url: str) -> tuple[ApiKey, str, str]:
        """As `_provider_key`: the key that is named for this very address, else the host's own."""
        endpoint = self._named_endpoint()
        fields = endpoint or self._config.model
        named, variable = self._named_keys(fields)
        for entry in [endpoint] if endpoint else self._entries_at(url):
            names = (name for name, listed in self._config.endpoints.items() if listed is entry)
            pooled = [key for name in names for key in self._auth.pool(f"custom:{name}") if key.value]
            named += self._named_keys(entry)[0]
            named += [ApiKey(key.value, "auth.json") for key in pooled if same_endpoint(key.base_url or url, url)]
        vendors = "" if endpoint and is_hosted_at(url, "ollama.com") else vendor_variable(url)
        real = [key for key in (*named, self._variable(vendors)) if is_real_key(key.value)]
        advice = _("Set api_key, or a variable's name as key_env, under “{table}” in {path}.")
        heading = self._written_name().removeprefix("custom:") if endpoint else "model"
        # A local server may really have been started with `dummy`, and extra headers may carry the key.
        needed = variable or ("" if self._headers(url) else vendors)
        return [*real, *named, ApiKey()][0], needed, advice.format(table=heading, path=self._path)
