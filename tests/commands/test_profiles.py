import codecs
import sys

import pytest

from hermes_tui.api.storage import active_profile
from hermes_tui.config.profiles import named_profile, own_profile
from hermes_tui.readers.hermes.own_profiles import prepare_own_database
from tests.support.commands import cli


def make_root(root):
    for folder in ("", "profiles/work", "profiles/gone", "profiles/Not Valid"):
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "state.db").touch()
    (root / "profiles/fresh").mkdir()
    (root / "profiles/.deleted").mkdir()
    (root / "profiles/.deleted/gone").touch()
    return root


@pytest.fixture
def root(tmp_path):
    return make_root(tmp_path / "hermes")


def test_profiles_are_listed(root):
    listed = [(each["name"], each["active"], each["exists"]) for each in cli("profiles", "--json").json]
    assert listed == [("default", True, True), ("fresh", False, False), ("work", False, True)]


@pytest.mark.parametrize(
    ("saved", "name"),
    [
        *(
            (data, "work")
            for data in (b"work", b" Work \r\n", codecs.BOM_UTF8 + b"work\n", "work\r\n".encode("utf-16"))
        ),
        *((data, "default") for data in (b"", b"\n", b"default")),
    ],
)
def test_the_active_profile_file(root, saved, name):
    (root / "active_profile").write_bytes(saved)
    assert active_profile().name == name
    assert named_profile("default").database == root / "state.db"


def test_a_home_that_is_a_profile_beats_the_file(root, monkeypatch):
    (root / "active_profile").write_text("fresh")
    monkeypatch.setenv("HERMES_HOME", f"{root}/profiles/work/")
    assert active_profile().database == root / "profiles/work/state.db"
    assert named_profile("default").database == root / "state.db"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has another default")
def test_the_platform_default(user_folders, monkeypatch):
    root = make_root(user_folders / ".hermes")
    monkeypatch.delenv("HERMES_HOME")
    assert active_profile().database == root / "state.db"
    monkeypatch.setenv("HERMES_HOME", "~/.hermes/profiles/work")
    assert active_profile().name == "work"


@pytest.mark.parametrize(
    ("name", "cause"), [("nope", "no profile"), ("gone", "no profile"), ("../x", "no profile"), ("fresh", "no history")]
)
def test_a_missing_profile_is_named(root, name, cause):
    done = cli("-p", name, "list")
    assert (done.status, cause in done.err, name in done.err) == (1, True, True)


def test_without_hermes(tmp_path):
    done = cli("list")
    assert (done.status, "--demo" in done.err, cli("profiles", "--json").json) == (1, True, [])
    prepare_own_database(own_profile().database)
    assert (active_profile().kind, cli("list", "--json").json) == ("own", [])
    assert not (tmp_path / "hermes").exists()


def test_a_message_that_cannot_be_sent_makes_no_profile(user_folders):
    assert "No provider" in cli("send", "--new", "hello").err
    assert not list(user_folders.rglob("state.db"))


def test_a_name_that_finds_nothing_gets_a_way_on(history):
    history.session("s", "hello")
    assert "hermes-tui list" in cli("lsit").err
    assert "hermes-tui search" in cli("show", "hello").err
    assert "Try after:2w" in cli("list", "after:banana").err


def test_all_profiles_cannot_go_with_one_profile(history):
    for command in (["list"], ["search", "x"], ["stats"], ["export", "--query", "x"]):
        for one in (["-p", "default"], ["--db", history.path]):
            for done in (cli(*one, *command, "--all-profiles"), cli(*command, "--all-profiles", *one)):
                assert done.status == 2 and "--all-profiles covers every profile" in done.err
