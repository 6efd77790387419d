import pytest


@pytest.fixture
def chat(history, server):
    history.session("a", "hello", "hi", system_prompt="Be brief.", model="test-model", title="Greeting")
    server.configure(history.home)
    return history
