"""A profile is known by its sessions, and profiles stay apart."""

import os
import shutil
import time
from contextlib import closing

import pytest

from hermes_tui.api.storage import all_profiles
from hermes_tui.archive.file import ArchiveFile
from hermes_tui.system.folders import data_folder
from tests.keeping.hermes import aged, files_holding, ids, keep, prune, replace, snapshot, spent, status, trashed
from tests.support.commands import cli
from tests.support.damage import listed, texts
from tests.support.history import History
from tests.support.platforms import WINDOWS


def shown(*options):
    return {each["id"]: each["tags"] for each in cli("list", "--json", *options).json}


@pytest.fixture
def work(history):
    """A second profile, of which one tagged chat is only in the archive."""
    history.session("home", "a walnut")
    with closing(History(history.home / "profiles" / "work")) as made:
        made.session("old", "a quince")
        made.session("new", "a plum")
        keep()
        cli("edit", "-p", "work", "old", "--tag", "fruit")
        prune(made, "old")
        yield made


WORK = {"old": ["fruit"], "new": []}


def test_profiles_stay_apart(work):
    assert (shown(), shown("-p", "work"), len(shown("--all-profiles"))) == ({"home": []}, WORK, 3)
    assert not cli("search", "quince", "--json").json and cli("show", "old").status == 1
    keep("off", "-p", "work")
    assert status()["on"] and not status("-p", "work")["on"]


@pytest.mark.parametrize("first", ["work", "job"])
def test_a_renamed_profile_takes_all_along_and_its_old_name_inherits_nothing(work, first):
    keep("off", "-p", "work")
    work.close()
    work.home.rename(work.home.with_name("job"))
    with closing(History(work.home)) as namesake:
        namesake.session("other", "a pear")
    cli("list", "-p", first)
    assert (shown("-p", "job"), shown("-p", "work")) == (WORK, {"other": []})
    assert not status("-p", "job")["on"] and status("-p", "work")["on"]


def test_a_rename_is_followed_long_after_the_last_sync(work):
    for number in range(8):
        work.session(f"early {number}", "hello")
    keep()
    prune(work, *(f"early {number}" for number in range(8)))
    for number in range(8):
        work.session(f"late {number}", "hello")
    work.close()
    work.home.rename(work.home.with_name("job"))
    assert shown("-p", "job").items() >= WORK.items()


@pytest.mark.parametrize("moved", ["Hermes' home", "the user's home"])
def test_history_and_notes_follow_a_copied_home(history, work, user_folders, tmp_path, monkeypatch, moved):
    cli("edit", "home", "--pin")
    history.close(), work.close()
    monkeypatch.setenv("HERMES_HOME", str(shutil.copytree(history.home, tmp_path / "elsewhere")))
    if moved == "the user's home":
        copy = shutil.copytree(user_folders, tmp_path / "other user")
        for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
            monkeypatch.setenv(name, str(copy / name.removeprefix("WIN_PD_OVERRIDE_").replace("L_A", "LA").lower()))
    assert listed()["home"]["pinned"] and shown("-p", "work") == WORK and len(shown("--all-profiles")) == 3


def test_a_profile_whose_files_are_gone_stays_listed(work):
    work.close()
    shutil.rmtree(work.home)
    assert "work" in cli("profiles").out and shown("-p", "work") == WORK
    assert keep("--auto").err == ""


@pytest.mark.parametrize("files", ["there", "gone"])
def test_a_whole_profile_can_be_forgotten(work, user_folders, files):
    cli("search", "--all-profiles", "quince")
    work.close()
    if files == "gone":
        shutil.rmtree(work.home)
    assert cli("keep", "forget", "--everything", "-p", "work").status == 1
    keep("forget", "--everything", "-p", "work", "--yes")
    keep("--auto")
    assert not any(files_holding(user_folders, word) for word in ("quince", "plum", "fruit"))
    assert texts("home") == ["a walnut"] and ("work" in cli("profiles").out) == (files == "there")


def test_a_file_inherits_nothing_and_lasts_only_if_it_is_kept(work, tmp_path):
    assert shown("--db", work.path) == WORK
    with closing(History(tmp_path / "loose")) as loose:
        loose.session("loose", "a medlar")
    assert shown("--db", snapshot(work, tmp_path / "copy.db")) == {"new": []} and shown("--db", loose.path)
    assert status("--db", loose.path)["path"] != status()["path"]
    assert WINDOWS or not files_holding(data_folder(), "medlar")  # There the cache lies inside the data folder.
    assert not status("--db", loose.path)["on"]
    keep("--db", loose.path), keep("--db", tmp_path / "copy.db")
    work.close()
    loose.path.unlink(), shutil.rmtree(work.home)
    assert shown("--db", loose.path) == {"loose": []} and shown() == {"home": []}
    assert shown("--db", tmp_path / "copy.db") == {"new": []} and shown("-p", "work") == WORK


def test_a_profile_does_not_take_over_a_kept_copy_of_itself(history, tmp_path):
    history.session("a", "a walnut")
    keep("--db", copy := snapshot(history, tmp_path / "copy.db"))
    cli("edit", "--db", copy, "a", "--tag", "copy")
    assert shown() == {"a": []}
    replace(history, copy)
    copy.unlink()
    assert shown() == {"a": []} and shown("--db", copy) == {"a": ["copy"]}


def test_a_profile_that_is_no_longer_looked_for_is_listed_and_backed_up(history, work, tmp_path, monkeypatch):
    with closing(History(tmp_path / "elsewhere")) as elsewhere:
        elsewhere.session("far", "a fig")
    monkeypatch.setenv("HERMES_HOME", str(elsewhere.home))
    assert shown() == {"far": []}
    assert cli("list", "-p", "work").status == 1
    assert shown("--all-profiles").keys() == {"far", "home", "old", "new"}
    keep("backup", tmp_path / "all.backup")
    monkeypatch.setenv("HERMES_HOME", str(tmp_path / "empty"))
    assert cli("list").status == 1
    shutil.rmtree(data_folder())
    keep("import", tmp_path / "all.backup")
    assert shown("--all-profiles").keys() == {"far", "home", "old", "new"}


def test_forgetting_names_another_profile_that_has_a_copy(work, tmp_path):
    keep("backup", tmp_path / "all.backup")
    keep("import", tmp_path / "all.backup", "--as", "box")
    assert "forget it there: default@box." in keep("forget", "home", "--yes").err
    assert "forget it there" not in keep("forget", "home", "--yes", "-p", "default@box").err


def rows(*options):
    return sorted((each["id"], each["profile"]) for each in cli("list", "--json", *options).json)


@pytest.mark.parametrize("opened", ["at once", "later"])
@pytest.mark.parametrize("copy", ["another home", "a clone"])
def test_a_copy_beside_its_original_has_a_history_of_its_own(history, tmp_path, monkeypatch, copy, opened):
    history.clock = time.time() - 100_000
    for key in ("both", "deleted here", "deleted there", "goes on"):
        history.session(key, "a walnut", "yes", estimated_cost_usd=1)
    keep()
    with closing(History(tmp_path / "other" if copy == "another home" else history.home / "profiles" / "b")) as other:
        history.db.backup(other.db)

        def in_home(home):
            monkeypatch.setenv("HERMES_HOME", str(home.home))
            return set(listed()), trashed(), texts("goes on")

        if opened == "at once":
            in_home(other)
        history.session("only here", "a plum", estimated_cost_usd=2), history.message("goes on", "user", "one way")
        prune(history, "deleted here")
        in_home(history)
        other.clock = history.clock
        other.session("only there", "a pear", estimated_cost_usd=4)
        prune(other, "deleted there")
        for _again in range(2):
            here = {"both", "deleted there", "goes on", "only here"}, {"deleted here"}, ["a walnut", "yes", "one way"]
            there = (
                {"both", "deleted here", "goes on", "only there"},
                {"deleted there"} if opened == "at once" else set(),
            )
            assert (in_home(other), in_home(history)) == ((*there, ["a walnut", "yes"]), here)
    assert [key for key, _profile in rows("--all-profiles")] == sorted(here[0] | there[0])
    assert spent("--all-profiles") == 10


def test_a_copied_home_begins_with_the_past_that_it_shares(history, tmp_path, monkeypatch):
    aged(history, "first", 100, "a quince", end_reason="compression")
    aged(history, "second", 99, "quince jam", parent_session_id="first")
    for key in ("forgotten", "deleted", "stays"):
        aged(history, key, 2, f"all about the {key}")
    keep()
    cli("edit", "first", "--tag", "fruit"), keep("forget", "forgotten", "--yes")
    prune(history, "first", "deleted")
    keep()
    copy = shutil.copytree(history.home, tmp_path / "copy")
    history.session("later", "a plum"), history.session("later, and deleted", "a medlar")
    history.message("stays", "assistant", "only in the original")
    cli("edit", "stays", "--tag", "nut"), cli("edit", "later", "--tag", "plum")
    prune(history, "later, and deleted")
    keep("off")
    listed()
    monkeypatch.setenv("HERMES_HOME", str(copy))
    assert (shown(), trashed()) == ({"first": ["fruit"], "stays": ["nut"]}, {"deleted"})
    assert (texts("first"), texts("stays")) == (["a quince", "quince jam"], ["all about the stays"])
    assert not status()["on"]
    keep("forget", "--everything", "--yes")
    assert shown() == {"second": [], "forgotten": [], "stays": []}
    monkeypatch.setenv("HERMES_HOME", str(history.home))
    assert shown() == {"first": ["fruit"], "stays": ["nut"], "later": ["plum"]}


def test_an_older_copy_may_give_out_the_ids_of_what_only_the_archive_has(history, tmp_path, monkeypatch):
    history.session("a", "a walnut", "yes")
    with closing(History(tmp_path / "copy")) as copy:
        history.db.backup(copy.db)
        aged(history, "old", 100, "a quince")
        keep()
        prune(history, "old")
        keep()
        monkeypatch.setenv("HERMES_HOME", str(copy.home))
        keep()
        (before,) = ids("old")
        assert before not in copy.session("b", "a fig")
        assert (ids("a"), ids("old"), ids("b")) == ([1, 2], [before], [3])


def test_a_copy_of_a_copy_begins_with_what_only_the_archive_has_of_the_latest(history, tmp_path, monkeypatch):
    history.session("a", "one", "two")
    keep()
    with closing(History(tmp_path / "second")) as second:
        history.db.backup(second.db)
        monkeypatch.setenv("HERMES_HOME", str(second.home))
        second.clock = history.clock
        second.message("a", "user", "three"), second.message("a", "assistant", "lost")
        keep()
        second.sql("DELETE FROM messages WHERE content = 'lost'")
        replace(second, snapshot(second, tmp_path / "recovered.db"))
        keep()
    monkeypatch.setenv("HERMES_HOME", str(shutil.copytree(second.home, tmp_path / "third")))
    assert texts("a") == ["one", "two", "three", "lost"]


def test_a_profile_and_its_clone_do_not_change_places_when_their_home_moves(history, tmp_path, monkeypatch):
    aged(history, "both", 2), aged(history, "deleted", 1)
    with closing(History(history.home / "profiles" / "clone")) as clone:
        history.db.backup(clone.db)
    keep()
    cli("edit", "both", "--tag", "original")
    prune(history, "deleted")
    keep()
    history.close()
    monkeypatch.setenv("HERMES_HOME", str(shutil.copytree(history.home, tmp_path / "elsewhere")))
    shutil.rmtree(history.home)
    assert (shown(), shown("-p", "clone")) == ({"both": ["original"]}, {"both": [], "deleted": []})


@pytest.mark.parametrize("unopened", ["claude-code", "hermes"])
def test_listing_profiles_takes_no_lock_unless_one_has_moved(history, work, user_folders, monkeypatch, unopened):
    work.close()
    shutil.rmtree(work.home)
    if unopened == "hermes":
        with closing(History(history.home / "profiles" / "new")) as new:
            new.session("unrelated", "a fig")
    else:
        (user_folders / ".claude" / "projects").mkdir(parents=True)
    monkeypatch.setattr(ArchiveFile, "locked", lambda *_arguments: pytest.fail("it took the lock"))
    assert len(all_profiles()) == 3


def test_a_users_home_that_is_copied_with_its_archive_leaves_nothing_behind(user_folders, tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", str(user_folders / "hermes"))
    with closing(History(user_folders / "hermes")) as history:
        history.session("a", "a walnut")
    keep()
    copy = shutil.copytree(user_folders, tmp_path / "other user")
    for name, value in os.environ.items():
        if value.startswith(str(user_folders)):
            monkeypatch.setenv(name, value.replace(str(user_folders), str(copy)))
    assert shown() == {"a": []} and [each.name for each in all_profiles()] == ["default"]
