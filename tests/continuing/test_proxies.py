"""Requests by way of a proxy."""

import os
from urllib.parse import urlsplit

import pytest

from hermes_tui.config.endpoints import proxy_for
from tests.support.socks_server import SocksServer


@pytest.fixture(autouse=True)
def no_inherited_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def socks(server):
    with SocksServer(urlsplit(server.url).port) as running:
        yield running


def afar(server):
    """The scripted model's own address, in a spelling that is not exempt from proxies."""
    return server.url.replace("127.0.0.1", "127.1")


@pytest.mark.quick_cases("chat", "messages")
async def test_socks_from_the_shell_or_dotenv(agent, history, server, socks, protocol, monkeypatch):
    server.configure(history.home, protocol, base_url=afar(server), context_length=99_000)
    monkeypatch.setenv("all_proxy", f"socks://{socks.address}")
    assert ((await agent.send()).outcome, set(socks.asked)) == ("delivered", {"127.1"})
    monkeypatch.delenv("all_proxy")
    socks.asked.clear()
    (history.home / ".env").write_text(f"HTTP_PROXY=socks5h://me:right@{socks.address}")
    assert ((await agent.send()).outcome, set(socks.asked)) == ("delivered", {"127.1"})


async def test_a_proxy_that_fails_is_named_without_its_password(agent, history, server, socks, monkeypatch):
    server.configure(history.home, base_url=afar(server))
    for scheme, said in (("socks5", "through the proxy"), ("socks4", "cannot be used")):
        (history.home / ".env").write_text(f"ALL_PROXY={scheme}://me:wrong@{socks.address}")
        reason = (await agent.send()).reason
        assert (said in reason, socks.address in reason, "wrong" in reason) == (True, True, False)
    assert server.requests == []


@pytest.mark.parametrize(
    ("host", "no_proxy", "is_direct"),
    [
        ("localhost:11434", "", True),
        ("llm.lab.example", "other.example, .LAB.example", True),
        ("llm.lab.example", "*", True),
        ("lab.example:8000", "lab.example:8000", True),
        ("192.0.2.7", "192.0.2.0/24", True),
        ("[2001:db8::1]", "2001:db8::1", True),
        ("collab.example", "lab.example,192.0.2.0/24,", False),
        ("lab.example:8000", "lab.example:9000", False),
    ],
)
def test_which_hosts_are_reached_directly(host, no_proxy, is_direct):
    dotenv = {"HTTPS_PROXY": "proxy.example:3128", "no_proxy": no_proxy}
    assert proxy_for(f"https://{host}/v1", dotenv) == (None if is_direct else "http://proxy.example:3128")
