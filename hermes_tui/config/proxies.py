"""Which proxy a request goes through. httpx knows nothing of .env, and fails on a proxy that it would not even use."""

import ipaddress
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from hermes_tui.system.log import suppress_and_log


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def _is_exempt(url: str, no_proxy: str) -> bool:
    """Whether NO_PROXY names the host: itself, with its port, by a parent domain or by a network."""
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
    """The variables of .env beat the shell's and the system's settings."""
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
