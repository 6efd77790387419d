"""The rules of HTTP that all protocols share: where a request may go, by which proxy, and with which headers."""

import os
import ssl
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import parse_qsl

from hermes_tui.agent.builtin.wire.errors import ProviderError
from hermes_tui.config.provider import Provider, without_password
from hermes_tui.text.i18n import _

if TYPE_CHECKING:
    from httpx2 import AsyncClient

Omitted = TypeVar("Omitted")
QUESTION_SECONDS, CONNECT_SECONDS, SILENCE_SECONDS = 3, 10, 600


def _certificates(provider: Provider) -> ssl.SSLContext:
    import httpx2

    # Plain HTTP needs no certificates, and loading them is slow. The bare context trusts none.
    if provider.base_url.startswith("http:"):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not provider.ca_file:
        return httpx2.create_ssl_context()
    try:
        return ssl.create_default_context(cafile=os.path.expanduser(provider.ca_file))
    except OSError as error:
        message = _("Cannot read {path}: {reason}.")
        raise ProviderError(message.format(path=f"{provider.ca_file} (ssl_ca_cert)", reason=error.strerror)) from error


def http_client(kind: "type[AsyncClient]", provider: Provider) -> "AsyncClient":
    import httpx2

    proxy, verify = provider.proxy, _certificates(provider)
    try:
        # A redirect would carry the conversation to an address that the user never saw.
        return kind(follow_redirects=False, trust_env=False, proxy=proxy, verify=verify)
    except (ValueError, httpx2.InvalidURL):
        message = _("The proxy “{url}” cannot be used: it must be an http://, https:// or socks5:// address.")
        raise ProviderError(message.format(url=without_password(proxy or ""))) from None


def sdk_options(kind: "type[AsyncClient]", provider: Provider) -> dict[str, Any]:
    """What the constructors of both SDKs take alike."""
    import httpx2

    # Azure's addresses carry `?api-version=`, and the SDKs would append the path to that.
    base_url, _mark, query = provider.base_url.partition("?")
    return {
        "base_url": base_url.rstrip("/"),
        "default_query": dict(parse_qsl(query)),
        # Never empty, or the SDK would find a key of its own in the environment.
        "api_key": provider.key.value or "no-key",
        "http_client": http_client(kind, provider),
        "timeout": httpx2.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
        "max_retries": 0,
    }


def without_inherited(variable: str, key: str, omit: Omitted) -> dict[str, str | Omitted]:
    """Undoes the headers that an SDK takes from the environment. They were meant for its maker alone."""
    lines = os.environ.get(variable, "").split("\n")
    names = ["OpenAI-Organization", "OpenAI-Project", *(line.split(":")[0].strip() for line in lines if ":" in line)]
    return {name: f"Bearer {key}" if name.lower() == "authorization" else omit for name in names}
