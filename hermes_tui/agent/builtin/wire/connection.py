"""The rules of HTTP that all protocols share: where a request may go, by which proxy, and with which headers."""

import ipaddress
import os
import re
import ssl
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

from hermes_tui.agent.builtin.wire.errors import ProviderError
from hermes_tui.config.provider import Provider, without_password
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import _

if TYPE_CHECKING:
    from httpx2 import AsyncClient

Omitted = TypeVar("Omitted")
CONNECT_SECONDS, SILENCE_SECONDS = 10, 600
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def _is_exempt(url: str, no_proxy: str) -> bool:
    """Whether NO_PROXY names the host: itself, with its port, by a parent domain or by a network."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    for entry in re.split(r"[,\s]+", no_proxy.lower().strip()):
        name = entry.rpartition("://")[2].lstrip("*.").removesuffix(f":{parts.port}").strip("[]")
        if entry == "*" or (name and f".{host}".endswith(f".{name}")):
            return True
        with tolerating(ValueError):
            if "/" in name and ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False):
                return True
    return False


def proxy_for(provider: Provider) -> str | None:
    """Chosen here, because httpx knows nothing of .env, and fails on a proxy that it would not even use."""
    from urllib.request import getproxies

    if provider.host in _LOOPBACK:
        return None
    proxies = {**getproxies(), **provider.proxies}
    proxy = proxies.get(urlsplit(provider.base_url).scheme) or proxies.get("all")
    if not proxy or _is_exempt(provider.base_url, proxies.get("no", "")):
        return None
    # GNOME and Clash write `socks://`.
    return re.sub("(?i)^socks://", "socks5://", proxy) if "://" in proxy else f"http://{proxy}"


def _http_client(kind: "type[AsyncClient]", provider: Provider) -> "AsyncClient":
    import httpx2

    proxy = proxy_for(provider)
    # Plain HTTP needs no certificates, and loading them is slow. The bare context trusts none.
    is_plain = provider.base_url.startswith("http:")
    verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else httpx2.create_ssl_context()
    try:
        # A redirect would carry the conversation to an address that the user never saw.
        return kind(follow_redirects=False, trust_env=False, proxy=proxy, verify=verify)
    except (ValueError, httpx2.InvalidURL):
        message = _("The proxy “{url}” cannot be used: it must be an http://, https:// or socks5:// address.")
        raise ProviderError(message.format(url=without_password(proxy or ""))) from None


def sdk_options(http_client: "type[AsyncClient]", provider: Provider) -> dict[str, Any]:
    """What the constructors of both SDKs take alike."""
    import httpx2

    # Azure's addresses carry `?api-version=`, and the SDKs would append the path to that.
    base_url, _mark, query = provider.base_url.partition("?")
    return {
        "base_url": base_url.rstrip("/"),
        "default_query": dict(parse_qsl(query)),
        # Never empty, or the SDK would find a key of its own in the environment.
        "api_key": provider.key.value or "no-key",
        "http_client": _http_client(http_client, provider),
        "timeout": httpx2.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
        "max_retries": 0,
    }


def without_inherited(variable: str, key: str, omit: Omitted) -> dict[str, str | Omitted]:
    """Undoes the headers that an SDK takes from the environment. They were meant for its maker alone."""
    lines = os.environ.get(variable, "").split("\n")
    names = ["OpenAI-Organization", "OpenAI-Project", *(line.split(":")[0].strip() for line in lines if ":" in line)]
    return {name: f"Bearer {key}" if name.lower() == "authorization" else omit for name in names}
