"""A kept copy of 0.2.0 goes into the archive. `test_comparison.py` has that release itself make the copies."""

import hashlib
import shutil
import sqlite3
import subprocess
import time
import zipfile
from contextlib import closing

import pytest

from hermes_tui.archive.writing import ArchiveWriter
from hermes_tui.sync import loop
from hermes_tui.sync.upgrade import Upgrade
from hermes_tui.system.folders import data_folder, name_for, old_folders
from tests.keeping.hermes import files_holding, ids, prune, remove, replace
from tests.keeping.test_importing import LOGGED, STORED
from tests.released.places import HERE
from tests.support.commands import PROGRAM, cli
from tests.support.damage import leaf_pages, listed, texts, zero_page
from tests.support.history import History

SERIES = 10**10


def change(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        for statement, *values in ([each] if isinstance(each, str) else each for each in statements):
            database.execute(statement, values)
    return path


def kept_copy(history, *statements):
    """Empties the recorded release's copy, and fills it from this database."""
    folder = old_folders()[0] / name_for(history.path)
    with zipfile.ZipFile(HERE / "0.2.0.zip") as packed:
        path = folder / "kept.db"
        packed.extract("kept.db", folder)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("ATTACH ? AS hermes", [str(history.path)])
        for table in ("sessions", "messages"):
            ours, theirs = (
                {row[1] for row in database.execute(f"PRAGMA {at}.table_info({table})")} for at in ("main", "hermes")
            )
            for name in theirs - ours:
                database.execute(f"ALTER TABLE main.{table} ADD COLUMN {name}")
            names = ", ".join(theirs)
            database.execute(f"DELETE FROM main.{table}")
            database.execute(f"INSERT INTO main.{table} ({names}) SELECT {names} FROM hermes.{table}")
        for table in ("kept_sessions", "kept_forgotten", "kept_calls", "session_model_usage"):
            database.execute(f"DELETE FROM main.{table}")
        database.execute("UPDATE kept_state SET database = ?, copied_up_to = 0", [str(history.path.resolve())])
    return change(path, *statements)


def is_upgraded():
    return not any(folder.exists() for folder in old_folders())


@pytest.fixture
def chats(history):
    history.clock = time.time() - 100_000  # So that age explains no loss.
    for name in ("a", "b", "c"):
        history.session(name, f"{name}?", f"{name}!")
    return history


@pytest.mark.quick_cases("first1")
@pytest.mark.parametrize("first", [("profiles",), ("keep", "status"), ("list",)])
def test_what_was_visible_stays_so_under_its_ids(chats, first):
    kept_copy(chats)
    prune(chats, "b")
    chats.sql("DELETE FROM messages WHERE session_id = 'c'")
    chats.message("a", "user", "later")
    assert (cli(*first).status, is_upgraded()) == (0, True)
    for _sync in range(3):
        assert {key: ids(key) for key in listed()} == {"a": [1, 2, 7], "b": [3, 4], "c": [5, 6]}
        chats.sql("UPDATE sessions SET input_tokens = input_tokens + 1")
    assert cli("keep", "status", "--json").json["deleted"] == 0


def test_what_changed_since_the_last_copy_is_followed(current):
    current.session("a", "q", "my secret", "again", "no", pinned=1)
    kept_copy(current)
    current.sql("UPDATE sessions SET pinned = 0")
    current.sql("UPDATE messages SET content = '' WHERE id = 2")
    assert (listed()["a"]["pinned"], "my secret" in texts("a")) == (False, False)


def test_series_places_and_vanished_rows(chats):
    kept_copy(
        chats,
        "UPDATE kept_state SET series = 2",
        f"UPDATE messages SET id = id + {2 * SERIES} WHERE session_id <> 'b'",
        "UPDATE messages SET kept_place = 2 * (id % 10) WHERE session_id = 'a'",
        f"INSERT INTO messages (id, session_id, kept_place, kept_vanished, role, content)"
        f" VALUES ({3 * SERIES + 1}, 'a', 3, 1, 'user', 'x')",
    )
    prune(chats, "b")
    assert {key: ids(key) for key in listed()} == {
        "a": [1, 4 * SERIES + 1, 2],
        "b": [SERIES + 3, SERIES + 4],
        "c": [5, 6],
    }
    assert [each["in_context"] for each in cli("show", "a", "--json").json["messages"]] == [True, False, True]
    replace(chats)
    chats.session("d", "new")
    assert (ids("c"), ids("d")) == ([3 * SERIES + 5, 3 * SERIES + 6], [1])


def test_a_database_that_started_again_before_the_upgrade(chats):
    kept_copy(chats)
    replace(chats)
    chats.session("d", *"1234567")
    assert (ids("b"), ids("d")[0]) == ([SERIES + 3, SERIES + 4], 1)


def test_pictures_calls_and_forgotten_ids_come_along(chats):
    name = hashlib.sha256(b"png").hexdigest() + ".png"
    path = kept_copy(
        chats,
        ("INSERT INTO kept_pictures VALUES ('a', 'images/x.png', ?)", name),
        "INSERT INTO kept_calls VALUES ('a', '2026-07-01 10:00:00,000', 1, 'm', 100, 10, 0, NULL)",
        "UPDATE sessions SET input_tokens = 100, output_tokens = 10, api_call_count = 1 WHERE id = 'a'",
        *(f"DELETE FROM {table} = 'c'" for table in ("sessions WHERE id", "messages WHERE session_id")),
        "INSERT INTO kept_forgotten VALUES ('c')",
    )
    (path.parent / "pictures").mkdir()
    (path.parent / "pictures" / name).write_bytes(b"png")
    chats.sql("VACUUM INTO 'backup.db'")
    prune(chats, "a", "c")
    assert "forgotten session stays out" in cli("keep", "import", "backup.db").err
    assert set(listed()) == {"a", "b"}
    with chats.archive() as archive:
        assert [call.prompt for call in archive.records.calls(["a"])["a"]] == [100]
    assert cli("keep", "restore", "a").status == 0
    assert (chats.home / "images" / "x.png").read_bytes() == b"png"


def test_a_stored_off_is_honoured(chats):
    kept_copy(chats, "UPDATE kept_state SET keeping = 0")
    chats.message("a", "user", "later")
    chats.session("d", "later")
    assert (set(listed()), cli("keep", "status", "--json").json["on"]) == ({*"abcd"}, False)
    replace(chats)
    assert (set(listed()), texts("a")) == ({*"abc"}, ["a?", "a!"])


def test_a_copy_that_only_forgetting_made_is_no_off(history):
    kept_copy(history, "UPDATE kept_state SET keeping = 0, last_run = NULL, database = NULL")
    assert cli("keep", "status", "--json").json["on"]


def test_profiles_that_are_gone_or_renamed_and_a_file(chats, tmp_path):
    for name in ("gone", "old", "file"):
        made = History(tmp_path / "loose" if name == "file" else chats.home / "profiles" / name)
        made.session(f"{name}-1", "one")
        made.session(f"{name}-2", "two")
        made.close()
        made.path = made.path.rename(made.home / "any.db") if name == "file" else made.path
        change(
            kept_copy(made) and made.path,
            f"DELETE FROM sessions WHERE id = '{name}-2'",
            "DELETE FROM messages WHERE id = 2",
        )
    shutil.rmtree(chats.home / "profiles" / "gone")
    (chats.home / "profiles" / "old").rename(chats.home / "profiles" / "new")
    assert {each["name"] for each in cli("profiles", "--json").json} == {"default", "new", "gone", "any.db"}
    for name, choice in (("gone", ("-p", "gone")), ("old", ("-p", "new")), ("file", ("--db", made.path))):
        assert [each["id"] for each in cli("list", "--json", *choice).json] == [f"{name}-2", f"{name}-1"]
    assert set(listed()) == {*"abc"}


def test_what_an_import_had_doubled_is_mended(history):
    history.session("a", *STORED)
    add = "INSERT INTO messages (id, session_id, kept_place, role, content) VALUES (?, ?, ?, ?, ?)"
    kept_copy(
        history,
        "UPDATE messages SET kept_place = 2 * id",
        (add, SERIES + 1, "a", 5, "assistant", LOGGED[1]),
        (add, SERIES + 2, "a", 7, "user", "more"),
        """INSERT INTO sessions (id, parent_session_id, model_config)
            VALUES ('a_0123abcd', 'a', '{"_branched_from": "a"}')""",
        *(
            (add, SERIES + 3 + at, "a_0123abcd", at, ("user", "assistant")[at % 2], text)
            for at, text in enumerate(LOGGED)
        ),
    )
    assert {key: ids(key) for key in listed()} == {"a": [1, 2, 3, 2 * SERIES + 2, 4, 5, 6]}


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), sqlite3.OperationalError("database or disk is full")])
def test_one_that_is_stopped_loses_nothing_and_goes_on(chats, monkeypatch, failure):
    failure.sqlite_errorcode = sqlite3.SQLITE_FULL
    path, put = kept_copy(chats), Upgrade._put
    before = path.read_bytes()
    prune(chats, "c")

    def failing(self, writer, session, messages):
        put(self, writer, session, messages)
        if session.id == "b":
            raise failure

    with monkeypatch.context() as broken:
        broken.setattr(loop, "_SESSIONS_PER_STEP", 1)
        broken.setattr(Upgrade, "_put", failing)
        done = cli("list")
    assert (done.status == 130 or "is not shown yet" in done.err, path.read_bytes()) == (True, before)
    if done.status:  # No sync has seen it.
        prune(chats, "a")
    assert ({key: ids(key) for key in listed()}, is_upgraded()) == ({"a": [1, 2], "b": [3, 4], "c": [5, 6]}, True)


def test_a_copy_that_does_not_read_back_is_not_deleted(chats, monkeypatch):
    path, put = kept_copy(chats), ArchiveWriter.put_messages
    monkeypatch.setattr(ArchiveWriter, "put_messages", lambda self, key, old, new: put(self, key, old, [*new][:1]))
    assert ("does not hold what was written" in cli("profiles").err, path.exists()) == (True, True)


def test_a_full_disk_leaves_it_alone(chats):
    resource = pytest.importorskip("resource")
    path = kept_copy(chats)
    remove(chats)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # noqa: E731
    done = subprocess.run([*PROGRAM, "profiles"], capture_output=True, text=True, preexec_fn=limit)
    assert ("is not shown yet" in done.stderr, path.exists(), set(listed())) == (True, True, {*"abc"})


def test_a_newer_one_is_named_and_left(chats):
    path = kept_copy(chats, "UPDATE kept_version SET version = 2")
    before, done = path.read_bytes(), cli("list")
    assert (done.status, "newer hermes-tui" in done.err, path.read_bytes()) == (0, True, before)


def test_a_damaged_one_gives_what_it_has_and_stays(history):
    for number in range(30):
        history.session(f"s{number}", "x" * 1500, f"reply {number}")
    path = kept_copy(history, "VACUUM")
    prune(history, "s29")
    zero_page(path, leaf_pages(path, "messages")[5])
    before = path.read_bytes()
    for _run in range(2):
        assert (f"{path} is damaged" in cli("list").err, path.read_bytes()) == (True, before)
    assert ({each["stored_messages"] for each in listed().values()}, texts("s29")[1]) == ({2}, "reply 29")


@pytest.mark.thorough
def test_processes_that_start_together_all_see_everything(chats):
    kept_copy(chats)
    remove(chats)
    started = [
        subprocess.Popen([*PROGRAM, "list"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) for _each in range(4)
    ]
    for out, err in (each.communicate() for each in started):
        assert (out.count(b"\n"), b"hermes-tui:" in err) == (3, False), err
    assert is_upgraded()


def test_the_old_index_goes_and_the_vectors_and_other_files_stay(chats):
    (kept_copy(chats).parent / "mine.txt").write_text("mine")
    for name in (name_for(chats.path), "0123456789abcdef"):
        (folder := old_folders()[1] / name).mkdir(parents=True)
        (folder / "text.db").write_text("walrus")
        (folder / "vectors.db").write_text(f"vectors of {name}")
    cli("profiles")
    assert (is_upgraded(), files_holding(data_folder(), "mine")) == (True, ["mine.txt"])
    with chats.archive() as archive:
        assert [path.read_text() for path in archive.vectors_path.parent.iterdir()] == [
            f"vectors of {name_for(chats.path)}"
        ]
        assert archive.vectors_path.exists()


def test_a_kept_copy_can_still_be_imported(chats):
    shutil.move(kept_copy(chats, f"UPDATE messages SET id = id + {2 * SERIES}, kept_place = -id"), "old.db")
    replace(chats)
    assert (cli("keep", "import", "old.db").status, texts("a")) == (0, ["a!", "a?"])
