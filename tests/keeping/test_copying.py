"""`keep`, its switch and its setting, following edits, and copying in the background."""

import json
import time

import pytest

from hermes_tui.api.watcher import Watcher
from hermes_tui.readers.hermes import changes
from hermes_tui.sync import loop
from hermes_tui.system.folders import data_folder, make_private_file, settings_file
from tests.keeping.hermes import files_holding, keep, prune, remove, replace, snapshot, status, trashed
from tests.search.asking import wait_until
from tests.support.commands import cli
from tests.support.damage import found, listed, texts
from tests.support.platforms import CAN_LINK


def test_keeping_is_on_from_the_first_command_which_says_so_once(history):
    history.session("a", "a walnut")
    history.close()
    before = {path.name: path.read_bytes() for path in history.home.iterdir()}
    assert status().items() >= {"on": True, "last_run": None, "conversations": 0, "uncopied": 1}.items()
    assert "Keeping is on" in cli("list", first_run=True).err
    assert cli("list", first_run=True).err == cli("keep", first_run=True).err == keep("--auto").err == ""
    assert status()["last_run"] and status()["size"]
    keep("off")
    keep("--auto")
    assert (status()["on"], status()["conversations"]) == (False, 1)
    assert {path.name: path.read_bytes() for path in history.home.iterdir()} == before


def test_with_keeping_off_what_was_kept_stays_and_the_rest_goes_with_the_agent(history, user_folders):
    history.session("kept", "a walnut", "yes")
    keep()
    keep("off")
    history.message("kept", "user", "a quince")
    history.session("passing", "quince jam", title="quince")
    assert sorted(found("quince")) == ["kept", "passing"]
    prune(history, "kept", "passing")
    assert {key: texts(key) for key in listed()} == {"kept": ["a walnut", "yes"]} and not trashed()
    cli("index")
    assert not files_holding(user_folders, "quince")


@pytest.mark.parametrize("content", [None, b"not a database" * 100], ids=["missing", "unreadable"])
def test_with_keeping_off_a_lost_file_drops_nothing(history, content):
    keep("off")
    history.session("a", "a walnut")
    assert [*listed()] == ["a"]
    remove(history)
    if content:
        history.path.write_bytes(content)
    assert texts("a") == ["a walnut"] and [*listed()] == ["a"]


def test_turning_it_on_again_keeps_what_was_read_meanwhile(history):
    keep("off")
    history.session("a", "a walnut")
    assert [*listed()] == ["a"] and not status()["conversations"]
    assert "Keeping is on" in keep().err
    prune(history, "a")
    assert texts("a") == ["a walnut"]


def test_a_source_that_is_left_out_takes_its_sub_agents_along(history):
    make_private_file(settings_file()).write_text('[keep]\nleave_out = ["cron"]')
    history.session("job", "tick", source="cron")
    marker = json.dumps({"_delegate_from": "job"})
    history.session("helper", "tock", source="subagent", parent_session_id="job", model_config=marker)
    history.session("chat", "hello")
    keep()
    prune(history, "job", "helper", "chat")
    assert [*listed()] == ["chat"]


def test_leaving_a_source_out_later_drops_nothing_that_was_kept(history):
    history.session("old", "tick", source="cron")
    keep()
    make_private_file(settings_file()).write_text('[keep]\nleave_out = ["cron"]')
    history.session("new", "tock", source="cron")
    keep()
    prune(history, "old", "new")
    assert [*listed()] == ["old"]


@pytest.mark.quick_cases("same file")
@pytest.mark.parametrize("files", ["same file", "replaced before"])
def test_a_scrubbed_password_leaves_all_our_files(history, user_folders, tmp_path, files):
    history.session("a", "it is hunter2", "noted", system_prompt="say hunter2 " * 2000, title="hunter2")
    assert found("hunter2") == ["a"] and "archive.db" in files_holding(user_folders, "hunter2")
    if files == "replaced before":
        replace(history, snapshot(history, tmp_path / "copy.db"))
        keep()
    history.sql("UPDATE messages SET content = replace(content, 'hunter2', '***')")
    history.sql("UPDATE sessions SET system_prompt = 'say nothing', title = NULL")
    keep()
    assert not files_holding(user_folders, "hunter2")
    prune(history, "a")
    assert texts("a") == ["it is ***", "noted"]


@pytest.mark.quick_cases("show", "search")
@pytest.mark.parametrize("command", ["show", "search", "list", "export"])
def test_an_old_message_is_compared_before_it_is_shown(history, monkeypatch, command):
    monkeypatch.setattr(changes, "_RECENT_ROWS", 0)
    history.session("a", "the walnut is hunter2", "noted")
    assert found("walnut") == ["a"] and "hunter2" in cli("list").out
    history.sql("UPDATE messages SET content = replace(content, 'hunter2', 'gone')")
    arguments = {"show": ["a"], "search": ["walnut"], "list": [], "export": ["a", "-o", "-"]}[command]
    shown = cli(command, *arguments).out
    assert "is gone" in shown and "hunter2" not in shown


@pytest.mark.parametrize("way", ["in turn", "after a day", "thorough"])
def test_every_session_is_compared_in_the_end(history, monkeypatch, way):
    monkeypatch.setattr(loop, "_FEWEST_ROWS_COMPARED", 4)
    monkeypatch.setattr(changes, "_RECENT_ROWS", 0)
    for number in range(6):
        history.session(f"s{number}", "hunter2")
    keep()
    history.sql("UPDATE messages SET content = '***'")
    keep()
    assert files_holding(data_folder(), "hunter2")
    if way == "after a day":
        tomorrow = time.time() + 86_400
        monkeypatch.setattr(time, "time", lambda: tomorrow)
    for _run in range(2 if way == "in turn" else 1):
        keep(*["--thorough"] * (way == "thorough"))
    assert not files_holding(data_folder(), "hunter2")


def test_odd_cells_cost_nothing(history):
    history.session("a", "fine")
    history.message("a", "assistant", "late", id=2**62)
    history.sql("UPDATE messages SET content = CAST(x'77616c6e7574ff' AS TEXT) WHERE role = 'user'")
    history.session(b"\xff", "odd")
    keep()
    assert not status()["uncopied"]
    prune(history, "a", b"\xff")
    assert sorted(map(texts, listed())) == [["odd"], ["walnut\ufffd", "late"]]


def test_pictures_in_hermes_folders_are_kept_restored_and_forgotten(history, tmp_path):
    (folder := history.home / "cache" / "images").mkdir(parents=True)
    (tmp_path / "private.png").write_text("private pixels")
    if CAN_LINK:
        (folder / "link.png").symlink_to(tmp_path / "private.png")
    (folder / "img 1.jpg").write_text("named pixels")
    (folder / "img_2.jpg").write_text("unnamed bytes")
    history.session("a", f'see\n@image:"{folder}/img 1.jpg"', f"{tmp_path}/private.png and {folder}/link.png")
    keep()
    kept = data_folder()
    assert [path.read_text() for path in (kept / "pictures").iterdir()] == ["named pixels"]
    prune(history, "a")
    (folder / "img 1.jpg").unlink()
    keep("restore", "a")
    assert (folder / "img 1.jpg").read_text() == "named pixels"
    keep("forget", "a", "--yes")
    assert not files_holding(kept, "pixels")


def test_a_picture_is_kept_however_it_is_named(history):
    (folder := history.home / "image_cache").mkdir()
    for name in ("发票.png", "drawn.png"):
        (folder / name).write_text(name, encoding="utf-8")
    history.session("a", "look")
    arguments = json.dumps({"image_url": str(folder / "drawn.png")})
    history.message("a", "assistant", None, calls=[{"id": "c", "function": {"name": "see", "arguments": arguments}}])
    history.message("a", "tool", json.dumps({"path": str(folder / "发票.png")}), tool_call_id="c")
    keep()
    copies = {path.read_text(encoding="utf-8") for path in (data_folder() / "pictures").iterdir()}
    assert copies == {"发票.png", "drawn.png"}


def test_keeping_leaves_no_work_for_the_next_search(history):
    history.session("a", "a walnut")
    for command in ("index", "keep", "index"):
        cli(command)
    with history.archive() as archive:
        assert not archive.is_indexing() and not archive.text_index(wait=False).holds_deleted_text()


def test_the_app_copies_in_the_background(history):
    history.session("a", "one")
    keep()
    history.session("b", "two")
    with history.archive() as archive:
        watcher = Watcher(archive, lambda status: None)
        watcher.start()
        try:
            wait_until(lambda: archive.records.headers("b"))
        finally:
            watcher.stop()
    prune(history, "b")
    assert texts("b") == ["two"]
