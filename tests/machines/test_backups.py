"""`keep backup`, and `keep import` of such a file."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from hermes_tui.api.archive import Archive
from hermes_tui.api.storage import named_profile
from hermes_tui.archive import backup
from hermes_tui.archive.backup import FrameWriter, ProfileFrame, SessionFrame
from hermes_tui.config.settings import ProviderSettings
from hermes_tui.readers.hermes import inputs
from hermes_tui.system.folders import data_folder
from tests.agents.homes import Claude, calls, spent
from tests.keeping.hermes import everything, files_holding, ids, keep, prune, replace, status
from tests.support.commands import cli
from tests.support.damage import listed, run_everything, texts
from tests.support.history import History
from tests.support.platforms import WINDOWS
from tests.support.samples import HOMES, SAMPLES


def opened(name="default"):
    return closing(Archive(named_profile(name)))


def found_in(profile, *query):
    return {each["id"]: each for each in cli("list", "--json", "-p", profile, *query).json}


def backed_up(far, name="far.backup"):
    with far.entered():
        keep("backup", name)
    return name


def test_all_of_it_comes_into_an_empty_machine(far):
    (far.history.home / "images").mkdir()
    (far.history.home / "images" / "x.png").write_bytes(b"png")
    far.history.message("a", "user", "see images/x.png")
    with closing(History(far.history.home / "profiles" / "work")) as work:
        work.session("w", "work")
    far.history.sql("VACUUM INTO 'old.db'")
    with far.entered():
        keep()
        prune(far.history, "b", "c")
        keep("forget", "c", "--yes")
        keep("off", "-p", "work")
        with opened() as archive:
            archive.notes.set_marks("tag", [("a", "财务", True)])
            archive.notes.set_marks("pin", [("a", "", True)])
            archive.notes.put("draft", "a", "unsent")
            archive.notes.put("position", "a", [2, 0])
            archive.notes.approve("a", ["terminal:rm"])
            archive.notes.set_provider(ProviderSettings(base_url="https://elsewhere.test", key_env="KEY"))
        before = everything("what")
    path = backed_up(far)
    assert WINDOWS or os.stat(path).st_mode & 0o777 == 0o600
    keep("import", path)
    assert (everything("what"), listed()["a"]["tags"], listed()["a"]["pinned"]) == (before, ["财务"], True)
    assert (set(found_in("default", "is:deleted")), set(found_in("work"))) == ({"b"}, {"w"})
    assert [cli("keep", "status", "--json", "-p", name).json["on"] for name in ("default", "work")] == [True, False]
    with opened() as archive:
        assert [path.read_bytes() for path in archive.records.pictures(["a"]).values()] == [b"png"]
        assert (archive.notes.get("draft", "a"), archive.notes.get("position", "a")) == ("unsent", [2, 0])
        assert (archive.notes.approvals("a"), archive.notes.provider()) == (set(), ProviderSettings())
    assert "forgotten session stays out" in keep("import", "old.db").err
    assert "0 new, 3 known. Messages added: 0" in keep("import", path).err


def test_what_hermes_has_again_is_not_counted_as_deleted_before_the_next_sync(far, tmp_path):
    keep("import", backed_up(far))
    assert status()["only_kept"] == 3
    with closing(History(tmp_path / "hermes")) as history:
        far.history.db.backup(history.db)
    assert status()["only_kept"] == 0


def test_hermes_may_start_afresh_after_it(far, tmp_path):
    keep("import", backed_up(far))
    with closing(History(tmp_path / "hermes")) as history:
        history.session("new", "hello", "there")
        assert (ids("new"), texts("a"), len(listed())) == ([1, 2], ["what of a-walrus?", "a!"], 4)


def test_merging_adds_and_never_erases(far, history):
    history.session("here", "local", "words")
    keep("import", backed_up(far))
    far.history.message("a", "user", "more")
    with far.entered():
        prune(far.history, "b", "c")
        keep("forget", "c", "--yes")
    assert "2 sessions went to the trash" in keep("import", backed_up(far)).err
    assert (set(listed()), texts("a")[-1], ids("here")) == ({"a", "here"}, "more", [1, 2])
    assert (set(found_in("default", "is:deleted")), texts("c")[1]) == ({"b", "c"}, "c!")


def test_a_later_backup_extends_one_chat_and_adds_another(far, history):
    history.session("own", *["a pear"] * 10)
    keep("import", backed_up(far))
    far.history.session("0", "a newer one")
    far.history.message("a", "user", "more")
    keep("import", backed_up(far))
    assert (texts("a")[-1], texts("0")) == ("more", ["a newer one"])


@pytest.mark.parametrize("imports_first", [True, False])
def test_a_fork_whose_original_is_only_in_the_backup_does_not_pay_for_its_past(far, imports_first):
    with far.entered():
        (original := Claude("a", days_ago=40)).turn("one")
        original.turn("two")
        original.fork("b").turn("three")
        keep("-p", "claude-code")
        original.path.unlink()
    backup = backed_up(far)
    if imports_first:
        keep("import", backup)
    shutil.copytree(far.root / ".claude", Path.home() / ".claude")
    assert spent("-p", "claude-code") == calls(3)
    keep("import", backup)
    assert spent("-p", "claude-code") == calls(3)
    keep("-p", "claude-code", "--thorough")
    assert spent("-p", "claude-code") == calls(3)


@pytest.mark.parametrize("ahead", ["here", "there"])
def test_such_a_fork_keeps_what_either_machine_added(far, ahead):
    with far.entered():
        (original := Claude("a", days_ago=40)).turn("one")
        (theirs := original.fork("b")).turn("two")
    ours = theirs.fork("b")
    (further := ours if ahead == "here" else theirs).turn("three")
    further.write({"type": "custom-title", "customTitle": "Mine"})
    with far.entered():
        keep("-p", "claude-code")
    keep("-p", "claude-code")
    keep("import", backed_up(far))
    ours.path.unlink()
    assert spent("-p", "claude-code") == calls(3)
    cli("-p", "claude-code", "keep", "undelete", "b")
    assert found_in("claude-code")["b"]["title"] == "Mine"


def test_a_backup_names_the_agents_that_are_not_kept(history):
    history.session("a", "a pear")
    Claude("c").turn("one")
    assert "lacks claude-code:default" in keep("backup", "file").err
    keep("--all-profiles")
    assert keep("backup", "file").err == ""


def test_what_was_forgotten_here_stays_out(far):
    keep("import", backed_up(far), "--as", "far")
    keep("forget", "a", "--yes", "-p", "default@far")
    far.history.sql("UPDATE sessions SET end_reason = 'compression', ended_at = ? WHERE id = 'a'", far.history.tick())
    far.history.session("a2", "[CONTEXT SUMMARY]: a-walrus", parent_session_id="a")
    keep("import", backed_up(far), "--as", "far")
    assert (set(found_in("default@far")), files_holding(data_folder(), "a-walrus")) == ({"b", "c"}, [])


def test_another_machine_stays_apart_and_is_read_only(far, history):
    keep("import", backed_up(far), "--as", "Far")
    replace(history, far.history.sql("VACUUM INTO 'same.db'") or "same.db")
    prune(history, "c")
    assert (set(listed()), set(found_in("default@far"))) == ({"a", "b"}, {*"abc"})
    assert [each["name"] for each in cli("profiles", "--json").json] == ["default", "default@far"]
    done = cli("list", "--all-profiles", "--json")
    assert (sorted(each["id"] for each in done.json), done.err) == ([*"abc"], "")
    for command in (("send", "c", "hi"), ("keep", "restore", "c"), ("edit", "c", "--title", "T")):
        done = cli("-p", "default@far", *command)
        assert (done.status, "read-only" in done.err) == (1, True), done.err
    assert cli("edit", "c", "--tag", "x", "-p", "default@far").status == 0
    assert cli("doctor", "-p", "default@far").out
    assert (keep().err, keep("--auto").err, cli("keep", "status", "-p", "default@far").err) == ("", "", "")


def test_another_machine_can_be_forgotten(far):
    keep("import", backed_up(far), "--as", "far")
    keep("forget", "--everything", "--yes", "-p", "default@far")
    assert (cli("profiles", "--json").json, files_holding(data_folder(), "walrus")) == ([], [])


def test_a_mirror_of_notes_keeps_to_its_machines(far, history):
    history.session("here", "local")
    export = ("export", "--all-profiles", "--query", "", "-o", "notes")
    cli(*export)
    keep("import", backed_up(far), "--as", "far")
    assert ("default@far" in cli(*export).err, files_holding(Path("notes"), "walrus")) == (True, [])


def test_a_machine_follows_edits_but_not_an_older_backup(far):
    older = backed_up(far, "older")
    keep("import", older, "--as", "far")
    far.history.sql("UPDATE messages SET content = 'scrubbed' WHERE id = 1")
    far.history.sql("UPDATE sessions SET title = 'Renamed' WHERE id = 'a'")
    for path in (backed_up(far), older):
        keep("import", path, "--as", "far")
        shown = found_in("default@far")["a"]
        assert (shown["title"], shown["preview"]) == ("Renamed", "scrubbed")
        if path != older:
            assert files_holding(data_folder(), "a-walrus") == []


def test_a_message_that_was_edited_there_is_indexed_anew(far):
    keep("import", backed_up(far), "--as", "far")
    assert cli("-p", "default@far", "search", "a-walrus", "--json").json
    far.history.sql("UPDATE messages SET content = 'scrubbed' WHERE id = 1")
    keep("import", backed_up(far), "--as", "far")
    assert [each["id"] for each in cli("-p", "default@far", "search", "scrubbed", "--json").json] == ["a"]


def test_a_profile_of_our_own_keeps_its_name(far):
    with far.entered():
        keep("import", far.history.path, "-p", "own:mine")
    keep("import", backed_up(far))
    keep("import", "far.backup", "--as", "far")
    assert set(found_in("own:mine")) == set(found_in("own:mine@far")) == {*"abc"}


def test_hermes_files_can_be_filed_under_a_machine(far):
    keep("import", far.history.path, "--as", "far")
    assert set(found_in("default@far")) == {*"abc"}


def test_a_cut_or_damaged_file_is_named_and_changes_nothing(far, history):
    data = Path(backed_up(far)).read_bytes()
    flipped = (data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :] for at in range(len(backup.MAGIC), len(data), 397))
    for broken in (data[:-1], data[:-50], data[:30], *flipped):
        Path("broken").write_bytes(broken)
        done = cli("keep", "import", "broken")
        assert (done.status, "broken: It is damaged" in done.err) == (1, True)
    assert listed() == {}
    Path("broken").write_bytes(data[:-1])
    assert (cli("keep", "import", "broken", "--salvage").status, set(listed())) == (1, {*"abc"})


def test_only_a_backup_is_replaced_and_only_by_a_sound_one(far, history, monkeypatch):
    Path("mine").write_text("mine")
    assert (cli("keep", "backup", "mine").status, Path("mine").read_text()) == (1, "mine")
    before = Path(backed_up(far)).read_bytes()
    monkeypatch.setattr(FrameWriter, "finish", lambda self: None)
    assert (cli("keep", "backup", "far.backup").status, Path("far.backup").read_bytes()) == (1, before)
    assert sorted(os.listdir()) == ["far.backup", "mine"]


def crafted(*extra, name="default", message=None):
    with open("crafted", "wb") as stream:
        frames = FrameWriter(stream)
        frames.add("start", 1, "uid", [1])
        frames.add("profile", *ProfileFrame(1, "hermes", name, "hermes", True, 1, 1, 0, 0, []))
        frames.add("session", *SessionFrame("s", {"id": "s"}, [], [], 2, False, False, None))
        frames.add("messages", *[[7, 2, 0, message or {"role": "user", "content": "the"}]] * 2)
        for frame in extra:
            frames.add(*frame)
        frames.add(
            "notes", {"marks": [["s", "approval", "rm"], 5], "memory": [["provider", "", "{}"], ["draft", "s", "1"]]}
        )
        frames.finish()
    return "crafted"


def test_names_pictures_and_notes_in_a_file_are_not_trusted(tmp_path):
    pictures = (("picture", path, b"x") for path in ("images/../../x.png", "/x.png", "images/x.exe", ""))
    keep("import", crafted(*pictures, name="../../\x1b[2Jescaped"))
    (name,) = (each["name"] for each in cli("profiles", "--json").json)
    assert ("/" in name, "\x1b" in name, [*tmp_path.rglob("*escaped*")], [*tmp_path.rglob("pictures/*")]) == (
        False,
        False,
        [],
        [],
    )
    with opened(name) as archive:
        assert (archive.notes.approvals("s"), archive.notes.get("draft", "s"), len({*archive.records.ids(["s"])})) == (
            set(),
            None,
            2,
        )


@pytest.mark.parametrize(
    ("limit", "message", "refusal"),
    [
        ("MOST_RECORD_CHARACTERS", {"role": "user", "content": "x" * 5000}, "MB or"),
        ("MOST_RECORD_VALUES", {f"k{number}": 1 for number in range(600)}, "MB or"),
        ("MOST_UNPACKED_BYTES", {"role": "user", "content": "x" * 5000}, "GB"),
        ("MOST_FOLDER_LEVELS", {"role": "user", "content": [[]]}, "damaged"),
    ],
)
def test_what_is_past_a_limit_or_of_the_wrong_shape_is_refused(history, monkeypatch, limit, message, refusal):
    monkeypatch.setattr(inputs, limit, 1000)
    done = cli("keep", "import", crafted(message=message))
    assert (done.status, refusal in done.err, listed()) == (1, True, {})


@pytest.mark.thorough
@pytest.mark.parametrize("home", [*HOMES, "v31"])
def test_each_sample_reads_the_same_on_the_new_machine(far, home):
    if not SAMPLES.is_dir():
        pytest.skip("the sample homes are not beside this checkout")
    replace(far.history, SAMPLES / home / "state.db")
    with far.entered():
        before = everything("the", "的")
    keep("import", backed_up(far))
    assert everything("the", "的") == before
    run_everything()


@pytest.mark.thorough
@pytest.mark.parametrize("agent", ["claude-code", "codex", "openclaw"])
def test_other_agents_come_along(far, agent):
    if not SAMPLES.is_dir():
        pytest.skip("the sample homes are not beside this checkout")
    shutil.copytree(SAMPLES / "agents" / agent, far.root, dirs_exist_ok=True)

    def shown(name):
        found = [cli("show", key, "--json", "-p", name).json["messages"] for key in found_in(name, "--all")]
        return found, cli("stats", "--by", "day", "--json", "-p", name).json

    with far.entered():
        before = shown(f"{agent}:default")
    for _again in range(2):
        keep("import", backed_up(far))
        keep("import", "far.backup", "--as", "far")
        assert before[0] and shown(f"{agent}:default") == shown(f"{agent}:default@far") == before
