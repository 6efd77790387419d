"""Finds a provider's API key in .env, the environment, config.yaml or auth.json. A key goes only to its own host."""

import hashlib
import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from hermes_tui.config.endpoints import ApiKey, Provider, ProviderNotSet, is_loopback, needs_hermes, same_endpoint
from hermes_tui.config.files import REFERENCE, read_config_text, table, unreadable_line
from hermes_tui.config.known_providers import (
    KIMI_CODING_URL,
    KNOWN,
    OAUTH_VARIABLES,
    is_hosted_at,
    is_openrouter_key,
    is_real_key,
    vendor_variable,
)
from hermes_tui.config.model_config import ConfigFields, ModelConfig, slug
from hermes_tui.errors import UserError
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.i18n import _, sentences


class PooledKey(NamedTuple):
    variable: str
    """Hermes lists a variable's key too, by name alone."""
    value: str
    base_url: str

    def __repr__(self) -> str:
        return "PooledKey()"


class AuthStore:
    """Reads from Hermes' auth.json the keys of `hermes auth add`, and the Z.ai endpoint that took one."""

    def __init__(self, folder: Path) -> None:
        self._stored: dict[str, Any] = {}
        self.problem = ""
        """Why it gave nothing. That matters only when no key is found elsewhere."""
        path = folder / "auth.json"
        try:
            self._stored = table(json.loads(read_config_text(path) or "{}"))
        except (UserError, ValueError, RecursionError) as error:
            handled(error)
            message = _("{path} is not valid JSON (line {line}), so its keys are not used.")
            invalid = message.format(path=path, line=getattr(error, "lineno", "?"))
            self.problem = str(error) if isinstance(error, UserError) else invalid

    def pool(self, provider: str) -> list[PooledKey]:
        """List a provider's keys in Hermes' order, those that it found spent last. Logins are left out."""
        listed = table(self._stored.get("credential_pool")).get(provider)
        entries = [table(entry) for entry in listed] if isinstance(listed, list) else []
        entries.sort(key=lambda entry: (entry.get("last_status") in ("exhausted", "dead"), _priority(entry)))
        keys = []
        for entry in entries:
            source = str(entry.get("source"))
            if source.startswith("env:"):
                keys.append(PooledKey(source.removeprefix("env:"), "", ""))
            elif source.startswith("manual") and entry.get("auth_type") == "api_key":
                keys.append(PooledKey("", str(entry.get("access_token")).strip(), str(entry.get("base_url") or "")))
        return keys

    def zai_endpoint(self, key: str) -> str:
        """Give the one of Z.ai's four endpoints at which Hermes found this key to work."""
        found = table(table(table(self._stored.get("providers")).get("zai")).get("detected_endpoint"))
        url, digest = str(found.get("base_url")), hashlib.sha256(key.encode(errors="replace")).hexdigest()[:16]
        with suppress_and_log(ValueError):
            if found.get("key_hash") == digest and is_hosted_at(url, "z.ai", "bigmodel.cn"):
                return url
        return ""


def _priority(entry: dict[str, Any]) -> float:
    with suppress_and_log(ValueError):
        return float(str(entry.get("priority", 0)))
    return 0


class ApiKeys:
    """Chooses the key that belongs to a provider or to an address, by Hermes' rules."""

    def __init__(self, folder: Path, config: ModelConfig) -> None:
        self._folder = folder
        self._config = config

    @cached_property
    def auth(self) -> AuthStore:
        return AuthStore(self._folder)

    def variable(self, name: str) -> ApiKey:
        value = self._config.variables.get(name, "").strip()
        return ApiKey(value, name) if value else ApiKey()

    def real_key(self, *variables: str) -> ApiKey:
        return next((key for key in map(self.variable, variables) if is_real_key(key.value)), ApiKey())

    def own_key(self, name: str) -> tuple[ApiKey, str]:
        """Give a provider's key, and the endpoint that belongs to this key if it is not the provider's default."""
        known, key, url = KNOWN[name], ApiKey(), ""
        for pooled in self.auth.pool(name):
            if pooled.variable in known.key_variables:
                key = self.real_key(pooled.variable)
            elif is_real_key(pooled.value):
                key, url = ApiKey(pooled.value, "auth.json"), pooled.base_url
            if key.value:
                break
        key = key if key.value else self.real_key(*known.key_variables)
        if name == "openrouter" and key.origin == "OPENAI_API_KEY" and not is_openrouter_key(key.value):
            key = ApiKey()
        if name == "kimi-coding" and key.value.startswith("sk-kimi-"):
            url = KIMI_CODING_URL
        elif name == "zai":
            url = self.auth.zai_endpoint(key.value) or url
        return key, "" if same_endpoint(url, known.base_url) else url

    def required(self, key: ApiKey, variable: str, also: str = "") -> ApiKey:
        """Give the key, or raise with what is wrong with its variable."""
        if key.value:
            return key
        line = unreadable_line(self._folder, variable)
        if self.variable(variable).value:
            message = _("{name} holds a placeholder, not a key. Set it in {path} or in the environment.")
        elif line:
            message = _("Line {line} of {path} cannot be read. Write it as {name}=value.")
        else:
            message = _("There is no API key. Set {name} in {path} or in the environment.")
        message = message.format(name=variable, path=self._folder / ".env", line=line)
        raise ProviderNotSet(sentences(message, also) if also else message)

    def for_provider(self, name: str, url: str) -> tuple[ApiKey, str, str]:
        """Give a known provider's key; the variable to ask for, if one is surely needed; and how to set one."""
        known, (key, _url) = KNOWN[name], self.own_key(name)
        if name == "anthropic" and not key.value:
            if is_hosted_at(url, "azure.com") and same_endpoint(url, self._config.setting("base_url")):
                named = [*self._named_keys(self._config.model)[0], self.real_key("AZURE_ANTHROPIC_KEY")]
                key = named[0]
            elif self.real_key(*OAUTH_VARIABLES).value:
                raise needs_hermes(self._config.written_name() or name)
        elif not key.value and name != "openrouter" and slug(self._config.setting("provider")) == name:
            key = self.real_key(self._config.setting("key_env", "api_key_env"))
        variable, needs_key = known.key_variables[0], known.needs_key and not (name == "actual" and is_loopback(url))
        advice = _("Set {name} in {env} or in the environment.").format(name=variable, env=self._folder / ".env")
        return key, variable if needs_key else "", advice

    def _named_keys(self, fields: ConfigFields) -> tuple[list[ApiKey], str]:
        """Give the keys that `fields` hold, and the variable that they name."""
        written, variable = self._config.text(fields, "api_key"), self._config.text(fields, "key_env", "api_key_env")
        if unset := REFERENCE.fullmatch(written):
            written, variable = "", variable or unset[1]
        return [key for key in (ApiKey(written, "config.yaml"), self.variable(variable)) if key.value], variable

    def for_endpoint(self, url: str) -> tuple[ApiKey, str, str]:
        """Give the same for a custom endpoint: the key that is named for this very address, else the host's own."""
        endpoint = self._config.named_endpoint()
        fields = endpoint or self._config.model
        named, variable = self._named_keys(fields)
        for entry in [endpoint] if endpoint else self._config.entries_at(url):
            names = (name for name, listed in self._config.endpoints.items() if listed is entry)
            pooled = [key for name in names for key in self.auth.pool(f"custom:{name}") if key.value]
            named += self._named_keys(entry)[0]
            named += [ApiKey(key.value, "auth.json") for key in pooled if same_endpoint(key.base_url or url, url)]
        vendors = "" if endpoint and is_hosted_at(url, "ollama.com") else vendor_variable(url)
        real = [key for key in (*named, self.variable(vendors)) if is_real_key(key.value)]
        advice = _("Set api_key, or a variable's name as key_env, under “{table}” in {path}.")
        heading = self._config.written_name().removeprefix("custom:") if endpoint else "model"
        # A local server may really have been started with `dummy`, and extra headers may carry the key.
        needed = variable or ("" if self._config.headers_for(url) else vendors)
        return [*real, *named, ApiKey()][0], needed, advice.format(table=heading, path=self._config.path)


def require_right_company(found: Provider) -> None:
    """Refuse OpenAI's key for OpenRouter, and the reverse. OPENAI_API_KEY has long held either."""
    key, is_openrouters = found.key, is_openrouter_key(found.key.value)
    is_openais = key.origin == "OPENAI_API_KEY" or re.match("sk-(proj|svcacct|admin)-", key.value)
    if is_hosted_at(found.base_url, "openai.com" if is_openrouters else "openrouter.ai") and (
        is_openrouters or is_openais
    ):
        message = _("The key in {name} belongs to another provider, so it is not sent to {host}.")
        raise ProviderNotSet(message.format(name=key.origin, host=found.host))
