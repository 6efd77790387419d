"""Works out a profile's provider, endpoint, protocol and model as Hermes does, under the user's overrides."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from hermes_tui.config.endpoints import (
    OnlyHermes,
    Provider,
    ProviderNotSet,
    WireName,
    checked_url,
    needs_hermes,
    proxy_for,
)
from hermes_tui.config.files import effective_dotenv, profile_variables, table
from hermes_tui.config.known_providers import (
    ALIASES,
    HERMES_ONLY,
    KNOWN,
    api_root,
    implied_protocol,
    is_hosted_at,
    protocol_spelling,
    provider_at,
    provider_spelling,
)
from hermes_tui.config.model_config import ModelConfig, flag, models_of, slug
from hermes_tui.config.models import HermesCaches
from hermes_tui.config.provider_keys import ApiKeys, require_right_company
from hermes_tui.config.settings import ProviderSettings
from hermes_tui.system.folders import settings_file
from hermes_tui.text.i18n import _, sentences

# By `api_mode`, with hyphens as underscores.
_PROTOCOLS: dict[str, WireName] = {
    **dict.fromkeys(("chat_completions", "chatcompletions", "openai_chat", "openai"), "chat"),
    **dict.fromkeys(("anthropic_messages", "anthropic", "messages"), "messages"),
    **dict.fromkeys(("codex_responses", "openai_responses", "responses"), "responses"),
}
_HERMES_PROTOCOLS = ("bedrock_converse", "bedrock", "codex_app_server")


class ProfileConfig:
    """Resolves a profile's provider. A change of provider leaves `model.base_url` behind, so only some heed it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.variables = profile_variables(folder)
        self._config = ModelConfig(folder, self.variables)
        self._path = self._config.path
        self._keys = ApiKeys(folder, self._config)

    def provider_name(self) -> str:
        """Name the provider that the profile sets, or that its address or its keys imply."""
        if name := self._config.written_name():
            return name
        if url := self._config.chosen_url():
            return provider_at(checked_url(url)) or "custom"
        if self.variables.get("OPENAI_BASE_URL") and not self._keys.real_key("OPENROUTER_API_KEY").value:
            return "openai-api"
        return next(
            (name for name, known in KNOWN.items() if known.needs_key and self._keys.own_key(name)[0].value), ""
        )

    def _rules(self) -> str:
        """Name the provider whose rules choose the endpoint and the key."""
        # Hermes has no provider `openai`. Beside a base_url it can only mean a server that speaks that protocol.
        is_bare_url = self._config.written_name() in ("", "openai") and self._config.chosen_url()
        name = self.provider_name()
        return "custom" if is_bare_url or self._config.named_endpoint() else ALIASES.get(name, name)

    def _url(self) -> str:
        """Give the endpoint that the profile sets, if it does not leave that to the provider."""
        name, url = self._rules(), self._config.setting("base_url")
        if endpoint := self._config.named_endpoint():
            return self._config.url(endpoint)
        if name not in KNOWN:
            return url if name == slug(self._config.setting("provider")) else ""
        override = self.variables.get(KNOWN[name].url_variable, "").strip()
        if name == "custom":
            return override or url
        key, own_url = self._keys.own_key(name)
        if own_url and key.origin == "auth.json":  # That key was given for that address.
            return own_url
        override = override or own_url
        if not (self._config.chosen_url() and self._config.is_written_for(name)):
            return override
        if name == "anthropic":
            is_anthropics = is_hosted_at(checked_url(url), "anthropic.com", "claude.com", "azure.com")
            return url if is_anthropics or implied_protocol(checked_url(url)) == "messages" else override
        return url if name in ("openrouter", "azure-foundry", "actual") else override or url

    @property
    def model(self) -> str:
        return self._config.setting("default", "model", "name")

    def named_urls(self) -> list[str]:
        """List every endpoint that the profile names, itself or by its provider. One left behind does not count."""
        urls = [self._url(), *map(self._config.url, self._config.endpoints.values())]
        urls += [self.variables.get(known.url_variable, "") for known in KNOWN.values()]
        chosen = self._rules()
        for name, known in KNOWN.items():
            key, own_url = self._keys.own_key(name)
            urls += [known.base_url, own_url] if key.value or name == chosen else []
        return list(filter(None, urls))

    def known_models(self, override: ProviderSettings) -> list[str]:
        """List the chosen model, then the others that config.yaml and Hermes' caches know at its endpoint."""
        found = self._resolve(override, key_required=False)
        names = [found.model, "" if override.base_url else self._config.default_model()]
        for entry in self._config.entries_at(found.base_url):
            names += [self._config.text(entry, "default_model", "model"), *models_of(entry)]
        names += HermesCaches(self._folder, found.name, found.base_url).names()
        return [name for name in dict.fromkeys(names) if name and name.isprintable()]

    def provider(self, override: ProviderSettings) -> Provider:
        """Give all that a request needs, or raise `ProviderNotSet` with what is missing."""
        found = self._resolve(override, key_required=not override.key_env)
        if override.key_env:
            found = found._replace(key=self._keys.required(self._keys.variable(override.key_env), override.key_env))
        if not found.model:
            raise ProviderNotSet(_("No model is set. Set model.default in {path}.").format(path=self._path))
        if not (found.key.value.isascii() and found.key.value.isprintable()):
            raise ProviderNotSet(_("The key in {name} holds characters that no key has.").format(name=found.key.origin))
        require_right_company(found)
        authorities = (self._config.text(entry, "ssl_ca_cert") for entry in self._config.entries_at(found.base_url))
        return self._with_facts(found, override)._replace(
            max_tokens=override.max_tokens or found.max_tokens,
            key_variables=frozenset(self._config.key_variables()),
            extra_body=self._with_routing(found, override),
            proxy=proxy_for(found.base_url, effective_dotenv(self._folder)),
            ca_file=next(filter(None, authorities), ""),
        )

    def _with_routing(self, found: Provider, override: ProviderSettings) -> Mapping[str, Any]:
        """Add `provider_routing` for OpenRouter. As in Hermes, an address with no provider may be a gateway to it."""
        may_be_gateway = found.name == "custom" and not (self._config.written_name() or override.base_url)
        is_routed = found.name == "openrouter" or is_hosted_at(found.base_url, "openrouter.ai") or may_be_gateway
        if is_routed and (routing := self._config.routing(found.model)):
            return {**found.extra_body, "provider": routing | table(found.extra_body.get("provider"))}
        return found.extra_body

    def _resolve(self, override: ProviderSettings, *, key_required: bool) -> Provider:
        if not override.base_url:
            return self._from_profile(override, key_required=key_required)
        # The profile's key was meant for the profile's endpoint, so it does not come along.
        url = checked_url(override.base_url)
        advice = _("Name the key's variable where you entered the address, or as key_env in {path}.")
        model, protocol = override.model or self.model, override.protocol or implied_protocol(url)
        return Provider("custom", model, url, protocol, key_advice=advice.format(path=settings_file()))

    def _sent_name(self, model: str, found: Provider) -> str:
        return protocol_spelling(provider_spelling(model, self._rules()), found.protocol, found.base_url)

    def _with_facts(self, found: Provider, override: ProviderSettings) -> Provider:
        """Add the model's window and inputs. What stands under `model` counts only for the profile's own model."""
        config, written = self._config, override.model or self._config.default_model()
        is_default = not override.base_url and found.model == self._sent_name(self._config.default_model(), found)
        entries = [*self._config.entries_at(found.base_url), config.entry(found.name) if found.name != "custom" else {}]
        described = [config.model] if is_default else []
        described += [config.overrides(name, found.model) for name in (self._config.written_name(), found.name)]
        described += [models_of(entry).get(name, {}) for entry in entries for name in (written, found.model)]
        described += [self._config.named_endpoint()] if is_default else []
        noted = HermesCaches(self._folder, found.name, found.base_url).facts(found.model)
        windows = (config.number(fields, name) for fields in described for name in ("context_length", "context_window"))
        visions = (flag(fields, "supports_vision") for fields in described)
        return found._replace(
            context_length=override.context_length or next(filter(None, windows), noted.window),
            output_limit=noted.output_limit,
            takes_images=next((vision for vision in visions if vision is not None), noted.takes_images),
        )

    def _from_profile(self, override: ProviderSettings, *, key_required: bool) -> Provider:
        config, written, name, endpoint = (
            self._config,
            self.provider_name(),
            self._rules(),
            self._config.named_endpoint(),
        )
        if not written:
            message = _("No provider is set. Set model.provider (or model.base_url) and model.default in {path}.")
            raise ProviderNotSet(message.format(path=self._path))
        if name in HERMES_ONLY or (name == "azure-foundry" and self._config.setting("auth_mode").lower() == "entra_id"):
            raise needs_hermes(written)
        if name not in KNOWN:
            raise self._unknown_provider(written)
        if not endpoint and flag(config.entry(written), "enabled") is False:
            raise ProviderNotSet(_("{path} disables the provider “{name}”.").format(path=self._path, name=written))
        if not (url := self._url() or KNOWN[name].base_url):
            raise ProviderNotSet(_("No endpoint is set. Set model.base_url in {path}.").format(path=self._path))
        url, fields = checked_url(url), endpoint or config.model
        key, needed, advice = self._keys.for_endpoint(url) if name == "custom" else self._keys.for_provider(name, url)
        if key_required and config.text(fields, "key_cmd"):
            message = _("Only Hermes runs the key_cmd in {path}. Use the Hermes engine, or name a variable as key_env.")
            raise OnlyHermes(message.format(path=self._path))
        if key_required and needed:
            self._keys.required(key, needed, self._keys.auth.problem)
        model = provider_spelling(override.model or self._config.default_model(), name)
        protocol = override.protocol or self._protocol(name, url, model)
        if not self._config.written_name() and url == checked_url(self._config.setting("base_url") or url):
            name = written  # A provider that is known by its host keeps its dialect.
        limits = ((endpoint, "max_output_tokens"), (endpoint, "max_tokens"), (config.model, "max_tokens"))
        return Provider(
            name=name,
            model=protocol_spelling(model, protocol, url),
            base_url=api_root(name, url),
            protocol=protocol,
            key=key,
            max_tokens=next(filter(None, (config.number(*limit) for limit in limits)), 0),
            extra_body=next(filter(None, map(config.body, [fields, *self._config.entries_at(url)])), {}),
            extra_headers=self._config.headers_for(url),
            key_advice=advice,
        )

    def _protocol(self, name: str, url: str, model: str) -> WireName:
        endpoint, implied = self._config.named_endpoint(), implied_protocol(url)
        # A gateway in front of a Messages provider mostly speaks Chat.
        if implied == "chat" and (KNOWN[name].usual_protocol == "responses" or provider_at(url)):
            implied = KNOWN[name].usual_protocol
        mode = self._config.text(endpoint or self._config.model, "api_mode", "transport").lower().replace("-", "_")
        is_codex = self._config.setting("openai_runtime") == "codex_app_server" and (
            endpoint or self._config.written_name() == "openai"
        )
        if mode in _HERMES_PROTOCOLS or is_codex:
            raise needs_hermes(self.provider_name())
        chosen = _PROTOCOLS.get(mode)
        if name == "custom":
            is_left_behind = chosen == "responses" and not endpoint and implied != "responses"
        else:
            is_left_behind = provider_at(url) == "openrouter" or bool(
                self._config.setting("provider") and not self._config.is_written_for(name)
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
