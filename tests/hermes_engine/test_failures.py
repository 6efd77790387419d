import asyncio
import shutil

import pytest

from hermes_tui.agent.events import InputStored
from tests.hermes_engine.driver import Driver, until

KEY = "a-key-of-no-known-shape"


def assert_failed(driver, ended, *phrases):
    assert ended.outcome == "failed"
    assert [phrase for phrase in (*phrases, "built-in engine") if phrase not in ended.reason] == []
    assert not driver.of(InputStored), "the draft must be kept"


async def test_missing(driver, tmp_path):
    shutil.rmtree(tmp_path / "bin")
    assert_failed(driver, await driver.run("chat", "Go"), "not installed")


async def test_too_old(driver, gateway_package):
    shutil.rmtree(gateway_package)
    assert_failed(driver, await driver.run("chat", "Go"), "too old")


async def test_dying_at_start_shows_the_end_of_stderr_without_the_key(hermes, driver, history):
    (history.home / ".env").write_text(f"LAB_API_KEY={KEY}\n")
    hermes.script(start=[["die", "first line\n" + "traceback\n" * 50 + f"ValueError: bad key {KEY}"]])
    ended = await driver.run("chat", "Go")
    assert_failed(driver, ended, "status 3", "ValueError: bad key")
    assert "first line" not in ended.reason
    assert KEY not in ended.reason


async def test_a_cancel_that_comes_with_a_reply_is_not_lost(driver):
    await driver.engines.warm("hermes")
    gateway = driver.engines._hermes.instances[0]._gateway
    calling = asyncio.ensure_future(gateway.call("ping"))
    await asyncio.sleep(0)
    gateway._route({"id": max(gateway._replies), "result": {}})
    calling.cancel()
    await asyncio.wait([calling])
    assert calling.cancelled()


async def test_dying_in_a_command_leaves_no_process_and_the_next_send_starts_anew(hermes, driver):
    running = [["spawn"], ["event", "tool.start", {"name": "terminal"}], ["await_file", "gate"]]
    hermes.script(stores_late=True, turn=[*running, ["die", "MemoryError"]])
    sending = driver.start("chat", "Go")
    await until(lambda: any(each._gateway and each._gateway._descendants for each in driver.engines._hermes.instances))
    hermes.open_gate("gate")
    assert_failed(driver, await sending, "status 3", "MemoryError")
    await until(lambda: not hermes.survivors())
    hermes.script(turn=[])
    assert (await driver.run("chat", "Go")).outcome == "delivered"


@pytest.mark.quick_cases("in a turn")
@pytest.mark.parametrize(
    "script",
    [
        {"start": [["sleep", 60]]},
        {"freezes_at": "session.resume"},
        {"turn": [["spawn"], ["sleep", 60]]},
        {"freezes_at": "ping", "turn": [["event", "tool.start", {"name": "terminal"}], ["sleep", 60]]},
    ],
    ids=["at start", "on resume", "in a turn", "in a command"],
)
async def test_hanging(hermes, script):
    hermes.script(stores_late=True, **script)
    async with Driver(hermes_timeout=1) as driver:
        assert_failed(driver, await driver.run("chat", "Go"), "stopped answering")
        await until(lambda: not hermes.survivors())


@pytest.mark.quick_cases("session.resume", "session.compress")
@pytest.mark.parametrize("method", ["session.resume", "prompt.submit", "session.compress"])
async def test_cancel_ends_a_hermes_that_does_not_answer(hermes, driver, method):
    hermes.script(freezes_at=method)
    run = asyncio.ensure_future(driver.run("chat", "Go", action="compress" if "compress" in method else "send"))
    await until(lambda: hermes.calls(method))
    run.cancel()
    assert (await run).outcome == "cancelled"
    assert hermes.calls("thawed") == []
    await until(lambda: not hermes.survivors())
