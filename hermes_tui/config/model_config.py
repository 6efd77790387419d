"""Reads what config.yaml says about models and endpoints, in every form that Hermes accepts."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hermes_tui.config.endpoints import same_endpoint
from hermes_tui.config.files import REFERENCE, effective_config, expand, require_readable, table, wrong_value
from hermes_tui.config.known_providers import ALIASES, IDS, KNOWN, PLUGINS
from hermes_tui.text.i18n import _

ConfigFields = dict[str, Any]
_URL_FIELDS = ("base_url", "api", "url")
_ROUTING_FIELDS = ("only", "ignore", "order", "sort", "require_parameters", "data_collection")
_CREDENTIAL_HEADER = re.compile(r"auth|cookie|key|token|secret|passw|credential", re.IGNORECASE)
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def slug(name: object) -> str:
    return "-".join(unicodedata.normalize("NFKC", str(name)).lower().split())


def flag(fields: ConfigFields, name: str) -> bool | None:
    return _FLAGS.get(str(fields.get(name)).strip().lower())


def _fields(value: object) -> ConfigFields:
    """Normalise a table's keys: `apiKey`, `api-key` and `API_KEY` all mean `api_key`."""
    return {re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", str(key).strip()).lower(): item for key, item in table(value).items()}


def models_of(entry: ConfigFields) -> dict[str, ConfigFields]:
    """Give an entry's `models` by name. They may be a table, or a list of names or of tables with an `id`."""
    models = entry.get("models")
    if isinstance(models, list):
        listed = (item if isinstance(item, dict) else {"id": item} for item in models)
        models = {item.get("id") or item.get("name"): item for item in listed if not _is_nested(item)}
    return {str(name).strip(): _fields(fields) for name, fields in table(models).items() if name}


def _is_nested(item: dict[Any, Any]) -> bool:
    return isinstance(item.get("id") or item.get("name"), list | dict)


def _bare(model: str) -> str:
    return model.rpartition("/")[2].lower().replace(".", "-")


class ModelConfig:
    def __init__(self, folder: Path, variables: dict[str, str]) -> None:
        self.path = folder / "config.yaml"
        self.variables = variables
        config = _fields(effective_config(folder))
        model = config.get("model")
        self.model: ConfigFields = {"default": model} if isinstance(model, str) else _fields(model)
        for name in ("default", "model", "name"):
            if nested := _fields(self.model.get(name)):
                self.model[name] = nested.get("model") or nested.get("default")
                if slug(self.model.get("provider") or "auto") == "auto":
                    self.model["provider"] = nested.get("provider")
        self._routing = _fields(config.get("provider_routing"))
        self._overrides = table(config.get("model_overrides"))
        for name in ("provider", "base_url", "context_length"):
            self.model[name] = self.model.get(name) or config.get(name)
        self.model["base_url"] = self.model["base_url"] or config.get("api_base") or self.model.get("api_base")
        listed = config.get("custom_providers")
        entries = [*table(config.get("providers")).items()]
        entries += [("", entry) for entry in listed] if isinstance(listed, list) else []
        self._entries = [(key, _fields(entry)) for key, entry in entries]
        self.endpoints: dict[str, ConfigFields] = {}
        """The enabled entries that have an address, under each of their names."""
        for key, fields in self._entries:
            if flag(fields, "enabled") is not False and any(map(fields.get, _URL_FIELDS)):
                for name in filter(None, (key, fields.get("name"))):
                    self.endpoints.setdefault(slug(name).removeprefix("custom:"), fields)

    def text(self, fields: Mapping[str, Any], *names: str) -> str:
        """Give the first of these fields that is set, with its variables filled in."""
        for name in names:
            if isinstance(value := fields.get(name), str | int | float) and str(value).strip():
                return require_readable(expand(str(value).strip(), self.variables), name, self.path)
        return ""

    def number(self, fields: ConfigFields, name: str) -> int:
        written = re.sub(r"[,_\s]", "", self.text(fields, name)).lower()
        if not (found := re.fullmatch(r"(\d{1,12}(?:\.0+)?)(k?)|", written)):
            raise wrong_value(self.path, name, _("a number, zero or more"))
        return int(float(found[1] or 0)) * (1000 if found[2] else 1)

    def url(self, entry: ConfigFields) -> str:
        return self.text(entry, *_URL_FIELDS)

    def _headers(self, fields: ConfigFields) -> dict[str, str]:
        written = table(fields.get("default_headers")) | table(fields.get("extra_headers"))
        headers = {str(name): self.text(written, name) for name in written if written[name] is not None}
        for name, value in headers.items():
            if not ((name + value).isascii() and (name + value).isprintable()):
                raise wrong_value(self.path, f"extra_headers.{name}", "ASCII")
        return headers

    def body(self, fields: ConfigFields) -> ConfigFields:
        return self._json(table(fields.get("extra_body")), "extra_body")

    def routing(self, model: str) -> ConfigFields:
        """Give OpenRouter's `provider` object: `provider_routing`, overridden by what it says of this model."""
        models = models_of(self._routing)
        alike = (fields for name, fields in models.items() if _bare(name) == _bare(model))
        chosen = self._routing | (models[model] if model in models else next(alike, {}))
        sort = self.text(chosen, "sort").lower()
        chosen["sort"] = sort if sort in ("price", "throughput", "latency") else None
        chosen["require_parameters"] = flag(chosen, "require_parameters")
        return self._json({name: chosen[name] for name in _ROUTING_FIELDS if chosen.get(name)}, "provider_routing")

    def overrides(self, provider: str, model: str) -> ConfigFields:
        """Give what `model_overrides` says of this model."""
        listed = table(self._overrides.get(provider))
        return next((_fields(fields) for name, fields in listed.items() if str(name).lower() == model.lower()), {})

    def _json(self, fields: ConfigFields, name: str) -> ConfigFields:
        try:
            expanded: ConfigFields = self._expanded(fields)
        except RecursionError:  # YAML lets a table contain itself.
            raise wrong_value(self.path, name, "JSON") from None
        return expanded

    def _expanded(self, value: object) -> Any:
        if isinstance(value, dict):
            return {name: self._expanded(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self._expanded, value))
        return expand(value, self.variables) if isinstance(value, str) else value

    def entry(self, key: str) -> ConfigFields:
        """Give what stands under `providers.KEY`, with or without an address."""
        return next((fields for name, fields in self._entries if slug(name) == key), {})

    def setting(self, *names: str) -> str:
        """Give the first of these fields under `model` that is set."""
        return self.text(self.model, *names)

    def written_name(self) -> str:
        """Give the provider that the profile names, or nothing for `auto`."""
        name = slug(self.setting("provider") or self.variables.get("HERMES_INFERENCE_PROVIDER", ""))
        return "" if name == "auto" else name

    def chosen_url(self) -> str:
        """Give `model.base_url`, unless it is just the OpenRouter address of Hermes' sample file."""
        url = self.setting("base_url")
        is_sample = same_endpoint(url, KNOWN["openrouter"].base_url)
        has_key = self.written_name() in ("", "openai") and self.setting("api_key", "key_env", "api_key_env")
        return "" if is_sample and not has_key else url

    def named_endpoint(self) -> ConfigFields:
        """Give the entry that the provider's name stands for. An entry beats an alias, but not a provider's id."""
        name = self.written_name()
        return {} if name in IDS else self.endpoints.get(name.removeprefix("custom:"), {})

    def entries_at(self, url: str) -> list[ConfigFields]:
        """List the entries with this address, the chosen one first."""
        entries = filter(None, (self.named_endpoint(), *self.endpoints.values()))
        return [entry for entry in entries if same_endpoint(self.url(entry), url)]

    def is_written_for(self, name: str) -> bool:
        """Say whether what stands under `model` was meant for this provider."""
        written = slug(self.setting("provider"))
        return written == name or (ALIASES.get(written) == name and name in (*PLUGINS, "actual"))

    def default_model(self) -> str:
        return self.setting("default", "model", "name") or self.text(self.named_endpoint(), "default_model", "model")

    def headers_for(self, url: str) -> dict[str, str]:
        """Give the headers under `model`, then the entry's. A named endpoint gets no credential from under `model`."""
        general = self._headers(self.model)
        if self.named_endpoint():
            general = {name: value for name, value in general.items() if not _CREDENTIAL_HEADER.search(name)}
        return general | next(filter(None, map(self._headers, self.entries_at(url))), {})

    def key_variables(self) -> Iterator[str]:
        for fields in (self.model, *(fields for _name, fields in self._entries)):
            yield from (str(fields[name]) for name in ("key_env", "api_key_env") if fields.get(name))
            yield from REFERENCE.findall(str(fields.get("api_key")))
