"""The plugin, the daily job, the MCP entry, and what is said of them."""

import json
import runpy
import shutil
import subprocess
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
import yaml

from hermes_tui.api.setup import plan
from hermes_tui.errors import UserError
from hermes_tui.system.folders import data_folder
from tests.app.driver import running
from tests.keeping.hermes import aged, keep, prune, status, trashed
from tests.support.commands import cli
from tests.support.damage import listed
from tests.support.history import History
from tests.support.waiting import pauses


def setup(*arguments):
    done = cli("setup", "--yes", *arguments)
    assert done.status == 0, done.err
    return done


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "state.db" not in path.name}


def start_hermes(home, monkeypatch, waiting=60):
    """Load the plugin as Hermes does, and give its hooks."""
    hooks = {}
    monkeypatch.setitem(sys.modules, "hermes_constants", SimpleNamespace(get_hermes_home=lambda: home))
    plugin = runpy.run_path(str(home / "plugins" / "hermes-tui" / "__init__.py"))
    plugin["_Keeper"].start.__globals__.update(plugin, _START_SECONDS=waiting)
    plugin["register"](SimpleNamespace(register_hook=hooks.__setitem__))
    return hooks


def until(condition):
    deadline, waits = time.monotonic() + 60, pauses(0.05)
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(next(waits))


def test_it_asks_first_changes_nothing_twice_and_is_undone(history, system):
    (history.home / "config.yaml").write_text("model: x # mine\n")
    (system / "table").write_text("MAILTO=me\n0 1 * * * backup\n")
    before = files_in(history.home), files_in(system)
    done = cli("setup")
    assert done.status == 1 and "plugins.enabled" in done.out and "crontab" in done.out
    assert cli("setup", "--yes", "--read-only").status == 1
    assert (files_in(history.home), files_in(system)) == before and not status()["automatic"]
    setup()
    after = files_in(history.home), files_in(system)
    assert status()["automatic"] and status()["last_run"] is None
    assert "nothing to change" in setup().err and (files_in(history.home), files_in(system)) == after
    setup("--remove")
    assert (files_in(history.home), files_in(system)) == before and not status()["automatic"]


def test_a_crontab_that_cannot_be_read_is_not_replaced(history, system):
    (system / "table").write_text("0 1 * * * backup\n")
    (system / "table.broken").touch()
    assert cli("setup", "--yes").status == 1 and (system / "table").read_text() == "0 1 * * * backup\n"


def test_the_cron_line_needs_nothing_of_its_environment(history, system, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "it's 100% data"))
    history.session("a", "a walnut")
    setup()
    command = (system / "table").read_text().split(maxsplit=5)[5]
    assert command.count("%") == command.count("\\%") == 1
    done = subprocess.run(["/bin/sh", "-c", command.replace("\\%", "%")], env={"HOME": "/none"}, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert status()["uncopied"] == 0 and status()["automatic_last_run"] and not status()["automatic_problem"]


@pytest.mark.parametrize("name", ["CLAUDE_CONFIG_DIR", "CODEX_HOME", "OPENCLAW_STATE_DIR", "OPENCLAW_HOME"])
def test_the_job_is_told_where_the_other_agents_are(history, system, tmp_path, monkeypatch, name):
    monkeypatch.setenv(name, str(tmp_path / "elsewhere"))
    setup()
    assert f"{name}={tmp_path / 'elsewhere'}" in (system / "table").read_text()


def test_a_timer_is_preferred_and_one_that_was_stopped_is_noticed(history, system, user_folders):
    (system / "systemd").touch()
    setup()
    shutil.rmtree(history.home / "plugins")
    (service,) = user_folders.rglob("*.service")
    assert str(data_folder().parent) in service.read_text() and not (system / "table").exists()
    assert status()["automatic"] and status()["not_set_up"] == ["default"]
    (system / "active").unlink()
    assert not status()["automatic"]
    setup("--remove")
    assert not [*service.parent.iterdir()]


def test_the_plugin_copies_before_the_prune_and_after_a_turn(history, monkeypatch, tmp_path):
    aged(history, "old", 100, "a walnut")
    setup("--no-schedule")
    with monkeypatch.context() as hermes:
        for name in ("HOME", "XDG_DATA_HOME", "PYTHONHOME"):
            hermes.setenv(name, str(tmp_path / "elsewhere"))
        hooks = start_hermes(history.home, monkeypatch)
    prune(history, "old")
    for turn in range(5):
        history.session(f"new{turn}", "a plum")
        hooks["on_session_end"](session_id="new")
    until(lambda: status()["uncopied"] == 0)
    assert status()["conversations"] == 6 and "old" in listed() and not (tmp_path / "elsewhere").exists()


def test_a_prune_in_another_thread_waits_for_the_copy(history, monkeypatch):
    class SessionDB:
        def maybe_auto_prune_and_vacuum(self, days):
            return prune(history, "old") or days

    aged(history, "old", 100, "a walnut")
    setup("--no-schedule")
    monkeypatch.setitem(sys.modules, "hermes_state", SimpleNamespace(SessionDB=SessionDB))
    start_hermes(history.home, monkeypatch, waiting=0)
    assert SessionDB().maybe_auto_prune_and_vacuum(days=90) == 90 and "old" in listed()


def test_hermes_reasons_decide_what_goes_to_the_trash(history, monkeypatch):
    aged(history, "overdue", 200)
    aged(history, "stays", 5)
    for key in ("pruned", "unknown"):
        aged(history, key, 1)
    setup("--no-schedule")
    keep()
    (history.home / "plugins" / "hermes-tui" / "launch.json").write_text('{"program": ["/gone"], "variables": {}}')
    hooks = start_hermes(history.home, monkeypatch)
    prune(history, "overdue", "pruned", "unknown")
    hooks["on_session_delete"](session_id="overdue", reason="delete", profile="default")
    hooks["on_session_delete"](session_id="other", reason="prune", deleted_ids=["other", "pruned"], new_field=1)
    assert trashed() == {"overdue", "unknown"} and "pruned" in listed()
    assert not status()["automatic"] and "/gone" in status()["automatic_problem"]


def test_a_failed_run_and_a_later_profile_are_told(history):
    setup()
    history.session("a", "a walnut")
    keep()
    history.close()
    history.path.write_bytes(b"not a database" * 1000)
    assert cli("keep", "--auto").status == 1
    (history.home / "profiles" / "later").mkdir(parents=True)
    for command in (["keep", "status"], ["doctor"]):
        assert "failed" in (out := cli(*command).out) and "deletes old conversations: later." in out


def test_each_profile_is_served_its_own_history_also_after_a_clone(history, monkeypatch):
    def served(home, asking):
        server = yaml.safe_load((home / "config.yaml").read_text())["mcp_servers"]["history"]
        monkeypatch.setenv("HERMES_HOME", str(asking))
        return plan.profile_with_entry(server["args"][-1]).name

    assert "Whoever can talk" in setup("--mcp", "--no-schedule").out
    monkeypatch.setattr(plan, "ancestors_words", lambda _generations: ["hermes", "chat"])
    with closing(History(clone := history.home / "profiles" / "clone")):
        shutil.copy(history.home / "config.yaml", clone)
    assert (served(history.home, history.home), served(clone, clone)) == ("default", "clone")
    monkeypatch.setattr(plan, "ancestors_words", lambda _generations: ["hermes", "gateway", "run"])
    with pytest.raises(UserError):
        served(clone, history.home)
    setup("--no-schedule")
    assert (served(history.home, clone), served(clone, history.home)) == ("default", "clone")


async def test_the_app_offers_it_until_it_is_done_or_declined(history):
    history.session("a", "a walnut")
    async with running(history.home, first_launch=True) as ui:
        await ui.see("Nothing is copied while hermes-tui is closed.")
        await ui.press("S")
        await ui.see("plugins.enabled")
        await ui.press("enter")
        await ui.idle()
    assert not status()["automatic"]
    async with running(history.home, first_launch=True) as ui:
        assert "Nothing is copied" not in ui.text()
        await ui.press("S")
        await ui.see("plugins.enabled")
        await ui.press("up", "enter")
        await ui.see("Done.")
    assert status()["automatic"]


def test_doctor_accounts_for_the_bytes_and_advises_a_prune_only_of_what_is_kept(history, monkeypatch):
    monkeypatch.setattr("hermes_tui.api.doctor._WORTH_FREEING_BYTES", 100_000)
    aged(history, "cron_digest_20260101_000000", 200, "word " * 24_000, source="cron", title="Digest")
    aged(history, "chat", 1, "x" * 10_000)
    report = cli("doctor", "--json").json
    space = report["space"]
    assert sum(space[part] for part in ("free", "search_indexes", "messages", "other")) == space["file"]
    assert [round(size / 1e4) for size in (*space["by_source"].values(), space["by_job"]["digest"])] == [12, 1, 12]
    assert [*space["largest"]][-1] == "chat" and "--older-than" not in json.dumps(report)
    keep()
    assert "sessions prune --older-than 90" in cli("doctor").out
