import pytest

from hermes_tui.agent.builtin.wire import client
from hermes_tui.config.profiles import Profile
from tests.continuing.driver import Driver


@pytest.fixture(autouse=True)
def no_pause_before_a_retry(monkeypatch):
    monkeypatch.setattr(client, "backoff", lambda attempt: 0)


@pytest.fixture(params=["chat", "messages", "responses"])
def protocol(request, history, server, agent):
    """Runs a test once for each protocol."""
    server.configure(history.home, request.param)
    return request.param


@pytest.fixture
async def driver_for(server):
    made = []

    def make(profile):
        made.append(Driver(profile, server))
        server.configure(profile.folder)
        return made[-1]

    yield make
    for driver in made:
        await driver.close()
    # The engine recovers from some rejections, which would hide them.
    assert server.rejected == []


@pytest.fixture
def agent(history, driver_for):
    """On a Hermes profile that has the conversation `a`."""
    history.session("a", "hello", "hi", system_prompt="Be brief.\n", model="test-model")
    return driver_for(Profile("default", history.path, "hermes"))


@pytest.fixture
def leases(history):
    history.sql(
        "CREATE TABLE session_turn_leases"
        " (conversation_id TEXT PRIMARY KEY, holder TEXT NOT NULL, acquired_at REAL, expires_at REAL)"
    )
    return lambda: history.sql("SELECT conversation_id, holder FROM session_turn_leases")
