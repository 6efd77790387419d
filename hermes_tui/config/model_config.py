"""What config.yaml says about models and endpoints, in every form that Hermes reads."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hermes_tui.config.environment import REFERENCE, effective_config, expand
from hermes_tui.config.files import require_readable, wrong_value
from hermes_tui.text.i18n import _

ConfigFields = dict[str, Any]
_URL_FIELDS = ("base_url", "api", "url")
_ROUTING_FIELDS = ("only", "ignore", "order", "sort", "require_parameters", "data_collection")
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def table(value: object) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def slug(name: object) -> str:
    return "-".join(unicodedata.normalize("NFKC", str(name)).lower().split())


def flag(fields: ConfigFields, name: str) -> bool | None:
    return _FLAGS.get(str(fields.get(name)).strip().lower())


def _fields(value: object) -> ConfigFields:
    """`apiKey`, `api-key` and `API_KEY` all mean `api_key`."""
    return {re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", str(key).strip()).lower(): item for key, item in table(value).items()}


def models_of(entry: ConfigFields) -> dict[str, ConfigFields]:
    """`models` is a table by name, or a list of names or of tables with an `id`."""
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
        self._variables = variables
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
        for name in names:
            if isinstance(value := fields.get(name), str | int | float) and str(value).strip():
                return require_readable(expand(str(value).strip(), self._variables), name, self.path)
        return ""

    def number(self, fields: ConfigFields, name: str) -> int:
        written = re.sub(r"[,_\s]", "", self.text(fields, name)).lower()
        if not (found := re.fullmatch(r"(\d{1,12}(?:\.0+)?)(k?)|", written)):
            raise wrong_value(self.path, name, _("a number, zero or more"))
        return int(float(found[1] or 0)) * (1000 if found[2] else 1)

    def url(self, entry: ConfigFields) -> str:
        return self.text(entry, *_URL_FIELDS)

    def headers(self, fields: ConfigFields) -> dict[str, str]:
        written = table(fields.get("default_headers")) | table(fields.get("extra_headers"))
        headers = {str(name): self.text(written, name) for name in written if written[name] is not None}
        for name, value in headers.items():
            if not ((name + value).isascii() and (name + value).isprintable()):
                raise wrong_value(self.path, f"extra_headers.{name}", "ASCII")
        return headers

    def body(self, fields: ConfigFields) -> ConfigFields:
        return self._json(table(fields.get("extra_body")), "extra_body")

    def routing(self, model: str) -> ConfigFields:
        """OpenRouter's `provider` object: `provider_routing`, under what its `models` says of this model."""
        models = models_of(self._routing)
        alike = (fields for name, fields in models.items() if _bare(name) == _bare(model))
        chosen = self._routing | (models[model] if model in models else next(alike, {}))
        sort = self.text(chosen, "sort").lower()
        chosen["sort"] = sort if sort in ("price", "throughput", "latency") else None
        chosen["require_parameters"] = flag(chosen, "require_parameters")
        return self._json({name: chosen[name] for name in _ROUTING_FIELDS if chosen.get(name)}, "provider_routing")

    def overrides(self, provider: str, model: str) -> ConfigFields:
        """What `model_overrides` says of this model."""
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
        return expand(value, self._variables) if isinstance(value, str) else value

    def entry(self, key: str) -> ConfigFields:
        """What stands under `providers.KEY`, with or without an address."""
        return next((fields for name, fields in self._entries if slug(name) == key), {})

    def key_variables(self) -> Iterator[str]:
        for fields in (self.model, *(fields for _name, fields in self._entries)):
            yield from (str(fields[name]) for name in ("key_env", "api_key_env") if fields.get(name))
            yield from REFERENCE.findall(str(fields.get("api_key")))
