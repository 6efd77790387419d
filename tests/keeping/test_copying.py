"""`keep`, its setting, `keep forget`, and copying in the background."""

import json
import time

import pytest
from hermes_tui.keep import bulk, copying
from hermes_tui.readers.hermes.messages import Messages

from hermes_tui.api.watcher import Watcher
from hermes_tui.system.folders import kept_file, make_private_file, settings_file
from tests.keeping.hermes import files_holding, keep, merge_file, prune, rewrite, snapshot
from tests.search.asking import wait_until
from tests.support.commands import cli
from tests.support.damage import found, listed, texts
from tests.support.platforms import CAN_LINK


def status():
    return cli("keep", "status", "--json").json


@pytest.fixture(params=["in bulk", "row by row"])
def either_way(request, monkeypatch):
    def refuse(*arguments):
        raise bulk.NotInBulk

    if request.param == "row by row":
        monkeypatch.setattr(bulk, "irregular", refuse)


def test_keeping_is_off_until_asked_for_and_then_silent(history):
    history.session("a", "a walnut")
    history.close()
    before = {path.name: path.read_bytes() for path in history.home.iterdir()}
    keep("off")
    assert not status()["on"] and not kept_file(history.path).parent.exists()
    assert "outlives" in keep().err and keep().err == ""
    assert status()["last_run"] and status()["size"]
    keep("off")
    assert (status()["on"], status()["conversations"]) == (False, 1)
    assert {path.name: path.read_bytes() for path in history.home.iterdir()} == before


def test_a_source_that_is_left_out_takes_its_sub_agents_along(history):
    make_private_file(settings_file()).write_text('[keep]\nleave_out = ["cron"]')
    history.session("job", "tick", source="cron")
    marker = json.dumps({"_delegate_from": "job"})
    history.session("helper", "tock", source="subagent", parent_session_id="job", model_config=marker)
    history.session("chat", "hello")
    keep()
    prune(history, "job", "helper", "chat")
    assert [*listed()] == ["chat"]


def test_a_scrubbed_password_leaves_the_copy(history, either_way):
    history.session("a", "it is hunter2", "noted", system_prompt="say hunter2 " * 2000)
    keep()
    history.sql("UPDATE messages SET content = replace(content, 'hunter2', '***')")
    history.sql("UPDATE sessions SET system_prompt = 'say nothing'")
    keep()
    assert not files_holding(kept_file(history.path).parent, "hunter2")
    prune(history, "a")
    assert texts("a") == ["it is ***", "noted"]


@pytest.mark.parametrize("way", ["in turn", "after a day", "thorough"])
def test_every_session_is_compared_in_the_end(history, monkeypatch, way):
    monkeypatch.setattr(copying, "_FEWEST_ROWS_CHECKED", 2)
    for number in range(6):
        history.session(f"s{number}", "hunter2")
    keep()
    history.sql("UPDATE messages SET content = '***'")
    keep()
    assert files_holding(kept_file(history.path).parent, "hunter2")
    if way == "after a day":
        tomorrow = time.time() + 86_400
        monkeypatch.setattr(time, "time", lambda: tomorrow)
    for _run in range(2 if way == "in turn" else 1):
        keep(*["--thorough"] * (way == "thorough"))
    assert not files_holding(kept_file(history.path).parent, "hunter2")


def test_a_session_that_is_rewritten_during_the_copy_is_kept_whole(history, monkeypatch):
    history.session("a", "u1", "a1")
    keep()
    rewrite(history, "a", [("user", "u1"), ("assistant", "a1"), ("user", "u2")])
    read, pending = Messages.raw_rows, [[*history.rows("a"), ("assistant", "a2")]]

    def interrupted(self, ids):
        if pending:
            rewrite(history, "a", pending.pop())
        return read(self, ids)

    monkeypatch.setattr(Messages, "raw_rows", interrupted)
    keep()
    prune(history, "a")
    assert not pending and texts("a") == ["u1", "a1", "u2", "a2"]


def test_odd_cells_cost_only_their_session(history, either_way):
    history.session("a", "fine")
    history.message("a", "assistant", "late", id=2**62)
    history.sql("UPDATE messages SET content = CAST(x'77616c6e7574ff' AS TEXT) WHERE role = 'user'")
    history.session(b"\xff", "odd")
    for _again in range(2):
        done = cli("keep")
        assert done.status == 1 and "1 session could not be read" in done.err
    prune(history, "a")
    assert texts("a") == ["walnut\ufffd", "late"]


def test_pictures_in_hermes_folders_are_kept_restored_and_forgotten(history, tmp_path):
    (folder := history.home / "cache" / "images").mkdir(parents=True)
    (tmp_path / "private.png").write_text("private pixels")
    if CAN_LINK:
        (folder / "link.png").symlink_to(tmp_path / "private.png")
    (folder / "img 1.jpg").write_text("named pixels")
    (folder / "img_2.jpg").write_text("unnamed bytes")
    history.session("a", f'see\n@image:"{folder}/img 1.jpg"', f"{tmp_path}/private.png and {folder}/link.png")
    keep()
    kept = kept_file(history.path).parent
    assert [path.read_text() for path in (kept / "pictures").iterdir()] == ["named pixels"]
    prune(history, "a")
    (folder / "img 1.jpg").unlink()
    keep("restore", "a")
    assert (folder / "img 1.jpg").read_text() == "named pixels"
    keep("forget", "a", "--yes")
    assert not files_holding(kept, "pixels")


@pytest.mark.parametrize("pruned", [True, False])
def test_what_is_forgotten_is_in_none_of_our_files_and_stays_out(history, user_folders, tmp_path, pruned):
    history.session("a", "a quince " * 900, "yes", title="quince jam", end_reason="compression", system_prompt="quince")
    marker = json.dumps({"_delegate_from": "a"})
    history.session("helper", "peel the quince", parent_session_id="a", model_config=marker)
    history.session("b", "a walnut")
    backup = snapshot(history, tmp_path / "backup.db")
    keep()
    cli("edit", "a", "--tag", "quince")
    with history.archive() as archive:
        archive.notes.put("draft", "a", "more quince")
    assert found("quince") == ["a"]
    prune(history, *["a", "helper"] * pruned)
    assert cli("keep", "forget", "a").status == 1 and "a" in listed()
    assert ("Hermes still has it" in keep("forget", "a", "--yes").err) != pruned
    assert not files_holding(user_folders, "quince")
    if not pruned:
        history.session("a2", "still the quince", parent_session_id="a")
        keep()
        prune(history, "a", "helper")
        keep()
        prune(history, "a2")
    assert merge_file(history, backup) == {"a": "forgotten", "helper": "forgotten", "b": "known"}
    assert [*listed()] == ["b"] and not files_holding(kept_file(history.path).parent, "quince")


def test_the_app_copies_in_the_background_once_keeping_is_on(history):
    history.session("a", "one")
    keep()
    history.session("b", "two")
    with history.archive() as archive:
        watcher = Watcher(archive, lambda status: None)
        watcher.start()
        try:
            wait_until(lambda: archive.union.kept.sessions.present(["b"]))
        finally:
            watcher.stop()
    prune(history, "b")
    assert texts("b") == ["two"]
