"""A provider as a request needs it, and the rules for its address: checking it, showing it, and its proxy."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from hermes_tui.errors import UserError
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _

WireName = Literal["chat", "messages", "responses"]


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
    """Where a request goes, with which key, and what is known of its model."""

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
    def connection(self) -> tuple[object, ...]:
        """What a client is made from: providers that agree in this can share one."""
        return self.base_url, self.protocol, self.name, self.key.value, self.extra_headers, self.proxy, self.ca_file

    @property
    def shown_url(self) -> str:
        return without_password(self.base_url)


def without_password(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url).partition("?")[0]


def same_endpoint(one: str, other: str) -> bool:
    return one.strip().rstrip("/").removesuffix("/v1") == other.strip().rstrip("/").removesuffix("/v1")


def needs_hermes(name: str) -> ProviderNotSet:
    message = _("The provider “{name}” needs a login or a protocol that only Hermes has. Use the Hermes engine.")
    return OnlyHermes(message.format(name=name))


def checked_url(url: str) -> str:
    """Give an endpoint's root without the path of one API call. Raises unless it is an HTTP address."""
    with suppress_and_log(ValueError):
        parts = urlsplit(url)
        if parts.scheme.lower() in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            path, mark, query = url.partition("?")
            return re.sub(r"(/chat/completions|/responses|/embeddings)?/*$", "", path, count=1) + mark + query
    raise ProviderNotSet(
        _("“{url}” is not an endpoint: it must start with http:// or https://.").format(url=without_password(url))
    )


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def _is_exempt(url: str, no_proxy: str) -> bool:
    """Say whether NO_PROXY names the host: itself, with its port, by a parent domain or by a network."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    for entry in re.split(r"[,\s]+", no_proxy.lower().strip()):
        name = entry.rpartition("://")[2].lstrip("*.").removesuffix(f":{parts.port}").strip("[]")
        if entry == "*" or (name and f".{host}".endswith(f".{name}")):
            return True
        with suppress_and_log(ValueError):
            if "/" in name and ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False):
                return True
    return False


def proxy_for(url: str, dotenv: Mapping[str, str]) -> str | None:
    """Choose the proxy for an address. .env beats the shell and the system, and httpx knows nothing of it."""
    if is_loopback(url):
        return None
    from urllib.request import getproxies

    named = {name.lower(): value for name, value in sorted(dotenv.items())}
    proxies = getproxies() | {name.removesuffix("_proxy"): named[name] for name in named if name.endswith("_proxy")}
    proxy = proxies.get(urlsplit(url).scheme) or proxies.get("all")
    if not proxy or _is_exempt(url, proxies.get("no", "")):
        return None
    # GNOME and Clash write `socks://`.
    return re.sub("(?i)^socks://", "socks5://", proxy) if "://" in proxy else f"http://{proxy}"
