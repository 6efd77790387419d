import json
import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from hermes_tui.agent.hermes import gateway, run, session
from tests.hermes_engine.driver import Driver


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


class ScriptedHermes:
    def __init__(self, home):
        self._home = home
        self._script = {}
        self.script(dialect="events")

    def script(self, **entries):
        self._script |= entries
        (self._home / "script.json").write_text(json.dumps(self._script))

    def open_gate(self, name):
        """Lets the step `["await_file", name]` go on."""
        (self._home / name).touch()

    @property
    def heard(self):
        log = self._home / "heard.jsonl"
        return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []

    def calls(self, method):
        return [entry["params"] for entry in self.heard if entry.get("method") == method]

    def survivors(self):
        """Windows gives a pid to the next process at once, so one that began after the entry is a stranger."""
        slack = 0 if os.name == "nt" else 60  # Linux's start times move when the clock is set.
        logged = {entry["pid"]: entry["logged_at"] + slack for entry in self.heard if "pid" in entry}
        found = (each for each in psutil.process_iter(["status", "create_time"]) if each.pid in logged)
        living = (each for each in found if each.info["status"] != "zombie")
        return [each for each in living if (each.info["create_time"] or 0) <= logged[each.pid]]


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """Shortens how often the engine looks for news, which decides nothing but how long a test takes."""
    monkeypatch.setattr(gateway, "_POLL_SECONDS", 0.04)
    monkeypatch.setattr(run, "_ASK_AGAIN_SECONDS", 0.04)
    monkeypatch.setattr(session, "_REMIND_SECONDS", 0.04)


@pytest.fixture
def gateway_package(tmp_path, monkeypatch):
    package = tmp_path / "site" / "tui_gateway"
    package.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("scripted_gateway.py"), package / "entry.py")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return package


@pytest.fixture
def hermes(history, gateway_package, tmp_path):
    """A scripted Hermes on the PATH, and a profile with the conversation `chat`."""
    entry = gateway_package / "entry.py"
    names_it = f"#!/bin/sh\ntest -f '{entry}' && echo '{json.dumps([sys.executable, '-S', str(entry)])}'\nexit\nexec "
    name, start = ("hermes.cmd", "@exit /b 2\n") if os.name == "nt" else ("hermes", names_it)
    write_program(tmp_path / "bin" / name, f'{start}"{sys.executable}" -m hermes_cli\n')
    history.session("chat", "Hello", "Hi", ended_at=history.clock + 900, end_reason="cli_close")
    return ScriptedHermes(history.home)


@pytest.fixture(params=["events", "requests"])
def dialect(request, hermes):
    hermes.script(dialect=request.param)
    return request.param


@pytest.fixture
async def driver(hermes):
    async with Driver() as made:
        yield made
