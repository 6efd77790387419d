"""The index follows the archive, and holds nothing that was edited away or is in the trash."""

import os
import shutil
import subprocess
import sys

import pytest

from hermes_tui.model.columns import row_of
from hermes_tui.system.folders import cache_folder
from tests.search.asking import cache_files, compact, delete_session, found, matched, results, undo
from tests.support.commands import cli
from tests.support.history import History

# FTS stores a word without the start that it shares with the word before it.
SECRET, SECRET_END = "zqxsecretword", b"secretword"

DELEGATED = '{"_delegate_from": "other"}'


def cached_bytes():
    """Read by another process, because closing a file here would drop this one's SQLite locks on it."""
    code = "import sys; [sys.stdout.buffer.write(open(path, 'rb').read()) for path in sys.argv[1:]]"
    return subprocess.run([sys.executable, "-S", "-c", code, *cache_files()], capture_output=True, check=True).stdout


def test_each_kind_of_change_is_picked_up(history, engine):
    history.session("other", "bystander")
    ids = history.session("s", "first", "second", title="Oldname")
    assert found("first oldname") == {"s"}
    appended = history.message("s", "user", "third")
    assert results("third")[0]["message_ids"] == [appended]
    undo(history, appended)
    assert not found("third")
    history.sql("UPDATE messages SET active = 1 WHERE id = ?", appended)
    assert found("third") == {"s"}
    compact(history, "s", "digest", keep=1)
    assert results("third")[0]["message_ids"] == [appended]
    assert found("first digest") == {"s"}
    history.sql("UPDATE sessions SET title = 'Newname' WHERE id = 's'")
    assert (found("oldname"), found("newname")) == (set(), {"s"})
    history.sql("DELETE FROM messages WHERE id = ?", ids[1])
    assert found("second is:kept") == {"s"}
    history.sql("UPDATE sessions SET parent_session_id = 'other', model_config = ? WHERE id = 's'", DELEGATED)
    assert found("first") == {"other"}
    delete_session(history, "s")
    assert (found("first OR bystander"), found("first is:deleted")) == (set(), {"other"})


def test_an_append_reads_only_the_new_rows(history, indexed, monkeypatch):
    for number in range(5):
        history.session(f"s{number}", *(f"line {number} {line}" for line in range(20)))
    with history.archive() as archive:
        archive.update_index()
        appended, read = history.message("s2", "user", "fresh"), []
        monkeypatch.setattr(
            "hermes_tui.archive.reading.row_of", lambda key, cells: read.append(key) or row_of(key, cells)
        )
        archive.refresh()
        archive.update_index()
        assert (matched(archive, "fresh"), read) == ({"s2"}, [appended])


def test_text_that_was_edited_in_place_is_not_shown(history, indexed):
    ids = history.session("s", *(f"line {number}" for number in range(300)))
    history.sql("UPDATE messages SET content = 'original' WHERE id = ?", ids[100])
    assert found("original") == {"s"}
    history.sql("UPDATE messages SET content = 'rewritten' WHERE id = ?", ids[100])
    assert not found("original")
    assert found("rewritten") == {"s"}


@pytest.mark.parametrize("put", [os.replace, shutil.copyfile])
def test_a_replaced_database_is_noticed(history, engine, tmp_path, put):
    history.session("s", "apples", "fine")
    history.close()
    other = History(tmp_path / "other")
    other.session("s", "pears!", "fine")
    other.close()
    with history.archive() as archive:
        archive.update_index()
        assert matched(archive, "apples") == {"s"}
        archive.store.database.close()
        put(other.path, history.path)
        archive.refresh()
        assert matched(archive, "pears") == {"s"}
    assert found("pears") == {"s"}


def test_a_restored_backup_whose_ids_are_used_again_is_noticed(history, indexed, tmp_path):
    history.session("s", *(f"line {number}" for number in range(1000)))
    history.sql("VACUUM INTO ?", str(tmp_path / "backup.db"))
    for text in ("lost", "also lost", "lost too"):
        history.message("s", "user", text)
    assert found("lost") == {"s"}
    history.sql("DELETE FROM messages WHERE id > 1000")
    history.sql("UPDATE sqlite_sequence SET seq = 1000")
    history.message("s", "user", "instead")
    assert (found("instead"), found("lost is:kept")) == ({"s"}, {"s"})


@pytest.mark.parametrize("what", ["session", "message", "undone message", "title"])
def test_deleted_text_is_in_no_byte_of_the_cache(history, indexed, small_shards, what):
    history.session("before", *(f"kept {number}" for number in range(40)))
    ids = history.session(
        "s", "hello", "plain" if what == "title" else SECRET, title=SECRET if what == "title" else None
    )
    history.session("after", *(f"kept {number}" for number in range(40)))
    with history.archive() as archive:
        archive.update_index()
        assert SECRET_END in cached_bytes()
        if what == "undone message":
            undo(history, ids[1])
            archive.refresh()
            archive.update_index()
        if what == "session":
            delete_session(history, "s")
        elif what == "title":
            history.sql("UPDATE sessions SET title = NULL")
        else:
            history.sql("UPDATE messages SET content = '***' WHERE id = ?", ids[1])
        archive.refresh()
        assert not matched(archive, SECRET)
        archive.update_index()
        assert SECRET_END not in cached_bytes()
    assert [len(each["message_ids"]) for each in results("kept")] == [40, 40]


def test_the_index_of_a_vanished_database_is_removed(history, tmp_path):
    history.session("s", "word")
    other = History(tmp_path / "other")
    other.session("s", SECRET)
    other.close()
    assert cli("--db", other.path, "index").status == 0
    assert SECRET_END in cached_bytes()
    other.path.unlink()
    assert found("word") == {"s"}
    assert not [*(cache_folder() / "files").iterdir()]
    assert SECRET_END not in cached_bytes()
