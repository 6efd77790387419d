"""`keep import`: every kind of input, and what is refused."""

import json
import os
import shutil
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from hermes_tui.readers.hermes import inputs
from hermes_tui.system.folders import cache_folder, data_folder
from tests.support.commands import cli
from tests.support.damage import found, leaf_pages, listed, texts, zero_page
from tests.support.history import History, call

PICTURE = [{"type": "text", "text": "看 this"}, {"type": "image_url", "image_url": {"url": "https://a.test/x.png"}}]
CHAT = [{"role": "user", "content": "tea?"}, {"role": "assistant", "content": "茶"}]


@pytest.fixture
def elsewhere(tmp_path, history):
    """Another machine's home, whose message ids are also in use here."""
    history.session("here", "local words", "local reply")
    made = History(tmp_path / "elsewhere")
    made.session("there", "walrus", title="Far", input_tokens=7, actual_cost_usd=0.5, system_prompt="Be brief.")
    made.message("there", "assistant", None, calls=[call("terminal", command="ls")], reasoning="look")
    made.message("there", "tool", '{"output": "a.txt"}', tool_call_id="c1")
    made.message("there", "user", "\0json:" + json.dumps(PICTURE))
    made.message("there", "user", "undone", active=0)
    yield made
    made.close()


def bring(*paths):
    return cli("keep", "import", *paths)


def lines(path, *records):
    text = "".join((each if isinstance(each, str) else json.dumps(each, ensure_ascii=False)) + "\n" for each in records)
    Path(path).write_text(text, encoding="utf-8")
    return path


def exported(session_id, **columns):
    return {"id": session_id, "source": "cli", "started_at": 1_700_000_000, "messages": CHAT, **columns}


def zipped(members, path="backup.zip"):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def files_in(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}


def shown(*arguments):
    whole = cli("show", "there", "--json", *arguments).json
    return whole["title"], whole["usage_total"], [message | {"id": 0} for message in whole["messages"]]


def as_backup(elsewhere):
    elsewhere.close()
    return zipped({"state.db": elsewhere.path.read_bytes()})


def as_crashed_zip(elsewhere):
    elsewhere.crash()
    return zipped({f".hermes/{path.name}": path.read_bytes() for path in elsewhere.home.iterdir()})


def as_our_export(elsewhere):
    return cli("export", "there", "--db", elsewhere.path, "--format", "jsonl").out.strip()


def as_crashed_folder(elsewhere):
    elsewhere.crash()
    return elsewhere.home


def as_database(elsewhere):
    elsewhere.close()
    return shutil.move(elsewhere.path, elsewhere.home / "any name")


@pytest.mark.parametrize("make", [as_database, as_crashed_folder, as_backup, as_crashed_zip, as_our_export])
def test_a_conversation_comes_back_as_it_was_and_only_once(elsewhere, history, make):
    original = shown("--db", elsewhere.path)
    path = make(elsewhere)
    before = files_in(elsewhere.home), files_in("."), history.sql("SELECT * FROM messages")
    done = bring(path)
    assert (done.status, "1 new, 0 known" in done.err) == (0, True)
    assert "0 new, 1 known. Messages added: 0" in bring(path).err
    assert (shown(), found("walrus"), found("local"), set(listed())) == (
        original,
        ["there"],
        ["here"],
        {"here", "there"},
    )
    assert (files_in(elsewhere.home), files_in("."), history.sql("SELECT * FROM messages")) == before
    assert not files_in(cache_folder() / "unpacked")
    assert cli("keep", "status", "--json").json["on"]


def test_an_older_backup_shortens_nothing(elsewhere):
    elsewhere.sql("VACUUM INTO 'older.db'")
    elsewhere.message("there", "assistant", "the end")
    elsewhere.sql("UPDATE sessions SET input_tokens = 9, title = 'Later'")
    original = shown("--db", elsewhere.path)
    assert [bring(path).status for path in (elsewhere.path, "older.db")] == [0, 0]
    assert (shown(), len(listed())) == (original, 2)


def test_a_damaged_backup_gives_what_it_has_and_leaves_no_record(elsewhere):
    for number in range(30):
        elsewhere.session(f"s{number}", "x" * 1500, f"reply {number}")
    elsewhere.close()
    whole = shutil.copy(elsewhere.path, "whole.db")
    zero_page(elsewhere.path, leaf_pages(elsewhere.path, "messages")[5])
    done = bring(elsewhere.path)
    assert (done.status, f"{elsewhere.path}: It is damaged" in done.err) == (1, True)
    assert texts("s29")[1] == "reply 29"
    assert not (data_folder() / "damaged").exists()
    assert (bring(whole).status, len(listed())) == (0, 32)
    assert all(texts(f"s{number}") == ["x" * 1500, f"reply {number}"] for number in range(30))


def test_the_files_of_old_releases(history):
    folder = Path("sessions")
    folder.mkdir()
    log = {"model": "m", "platform": "cli", "session_start": "2025-03-01T10:00:00.5", "tools": [], "messages": CHAT}
    (folder / "session_a.json").write_text(json.dumps({"session_id": "a", **log}, indent=2))
    (folder / "session_b.json").write_text(json.dumps({"session_id": "b", **log}, indent=2))
    meta = {"role": "session_meta", "platform": "telegram", "model": "n", "timestamp": "2025-03-02T10:00:00"}
    lines(folder / "b.jsonl", meta, *(each | {"timestamp": "2025-03-02T10:00:00"} for each in CHAT * 2))
    lines(folder / "20250303_100000_ab.jsonl", *CHAT)
    (folder / "sessions.json").write_text("{}")
    (folder / "request_dump_a.json").write_text(json.dumps({"session_id": "dump", "messages": CHAT}))
    done = bring(folder)
    assert (done.status, "3 new, 0 known" in done.err) == (0, True)
    assert "Messages added: 0" in bring(folder).err
    assert {key: (each["started_at"], each["model"], texts(key)) for key, each in listed().items()} == {
        "a": (1740823200.5, "m", ["tea?", "茶"]),
        "b": (1740909600, "n", ["tea?", "茶"] * 2),
        "20250303_100000_ab": (1740996000, None, ["tea?", "茶"]),
    }
    assert listed()["b"]["source"] == "telegram"


@pytest.mark.parametrize("log_first", [True, False])
def test_a_database_and_a_log_of_its_context_are_one_conversation(elsewhere, log_first):
    elsewhere.sql("UPDATE messages SET active = 0, compacted = 1 WHERE active")
    context = [("user", "walrus"), ("assistant", "[CONTEXT SUMMARY]: Tusks."), ("user", "more"), ("assistant", "yes")]
    for role, content in context:
        elsewhere.message("there", role, content)
    messages = [{"role": role, "content": content} for role, content in context]
    log = lines(
        "session_there.json", {"last_updated": "2020-01-01" if log_first else "2030-01-01", "messages": messages}
    )
    original = shown("--db", elsewhere.path)
    for path in (log, elsewhere.path) if log_first else (elsewhere.path, log):
        assert bring(path).status == 0
    assert (shown(), listed()["there"]["last_active"]) == (original, elsewhere.clock)


def test_a_chain_that_was_exported_as_one_session(history):
    segments = [exported("a", end_reason="compression"), exported("b", parent_session_id="a")]
    bring(lines("chain.jsonl", exported("b", segments=segments, messages=CHAT * 2)))
    assert [each["chain"] for each in listed().values()] == [["a", "b"]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("indent", [None, 2])
def test_an_export_that_a_shell_or_jq_saved(history, encoding, indent):
    text = "\n\n".join(json.dumps(exported(key), ensure_ascii=False, indent=indent) for key in "ab")
    Path("saved.txt").write_text(text, encoding=encoding, newline="\r\n")
    assert (bring("saved.txt").status, texts("a"), texts("b")) == (0, ["tea?", "茶"], ["tea?", "茶"])


def test_a_bad_file_line_or_message_costs_only_itself(history):
    odd = exported("odd", title="\ud800", input_tokens=10**30, rowid=1, messages=[CHAT[0], 7, CHAT[1] | {"id": 10**30}])
    lines(
        "mixed.jsonl", '{"id": "cut', exported("a"), "[" * 5000, {"messages": []}, json.dumps(odd), "7", exported("b")
    )
    with open("mixed.jsonl", "ab") as file:
        file.write(json.dumps(exported("é"), ensure_ascii=False).encode("latin-1", "replace"))
    bad = {"junk.jsonl": b"no\n" * 5000, "state.db": b"no" * 100, "cut.zip": b"PK\3\4", "session_x.json": b""}
    for name, data in bad.items():
        Path(name).write_bytes(data)
    done = bring(".", "missing")
    assert (done.status, set(listed()), texts("odd")) == (1, {"a", "b", "odd"}, ["tea?", "茶"])
    places = [f"mixed.jsonl, line {place}:" for place in (1, 3, 4, "5, message 2", 6, 8)]
    assert [place for place in [*places, *bad, "missing"] if place not in done.err] == []
    assert "Unreadable: 11" in done.err


def test_from_a_zip_only_this_profiles_history_is_opened(elsewhere, history, monkeypatch):
    elsewhere.close()
    other = json.dumps({"session_id": "theirs", "messages": CHAT})
    history_members = {"state.db": elsewhere.path.read_bytes(), "sessions/../../../escaped.jsonl": json.dumps(CHAT[0])}
    private = dict.fromkeys([".env", "auth.json", "logs/a.jsonl", "tokens.jsonl", "kanban.db"], "KEY=secret")
    path = zipped(history_members | private | {"profiles/work/sessions/session_theirs.json": other})
    opened, open_member = [], zipfile.ZipFile.open
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda self, at: opened.append(at.filename) or open_member(self, at))
    done = bring(path)
    assert (done.status, set(opened), set(listed())) == (0, set(history_members), {"here", "there", "escaped"})
    assert "which were not imported: work" in done.err
    assert not list(history.home.parent.rglob("escaped*"))
    for name in ("work", "study"):
        (history.home / "profiles" / name).mkdir(parents=True)
    assert (bring(path, "-p", "work").status, bring(path, "-p", "study").status) == (0, 1)
    assert [each["id"] for each in cli("list", "--json", "-p", "work").json] == ["theirs"]


def test_a_profile_that_only_the_zip_has_can_be_imported(elsewhere, history):
    theirs = json.dumps({"messages": CHAT})
    path = zipped({"config.yaml": "", "profiles/work/sessions/session_theirs.json": theirs})
    assert "There is no profile" in cli("keep", "import", path, "-p", "wrok").err
    assert cli("keep", "import", path, "-p", "work").status == 0
    assert [each["id"] for each in cli("list", "--json", "-p", "work").json] == ["theirs"]
    assert not (history.home / "profiles").exists()


def test_from_an_old_home_only_this_profiles_history_is_read(elsewhere):
    for name in ("profiles/work/sessions/theirs.jsonl", "skills/sample.jsonl", "sessions/ours.jsonl"):
        (elsewhere.home / name).parent.mkdir(parents=True)
        lines(elsewhere.home / name, *CHAT)
    for name in ("config.yaml", "auth.json", "kanban.db", "trajectories.jsonl"):
        (elsewhere.home / name).write_text("{}")
    done = bring(elsewhere.home)
    assert (done.status, "not imported: work" in done.err, set(listed())) == (0, True, {"here", "there", "ours"})


def test_a_profile_with_no_old_files_takes_none_of_the_default_profiles(history):
    history.session("private", "words")
    with closing(History(history.home / "profiles/work")) as work:
        work.session("own", "other words")
        assert "not imported: default" in cli("-p", "work", "keep", "import", history.home).err
        assert [each["id"] for each in cli("-p", "work", "list", "--json").json] == ["own"]


@pytest.mark.parametrize(
    ("limit", "value", "refusal"),
    [
        ("MOST_RECORD_CHARACTERS", 500, "MB or"),
        ("MOST_RECORD_VALUES", 50, "MB or"),
        ("MOST_JSON_LEVELS", 2, "levels deep"),
        ("MOST_FIELD_NAMES", 20, "different fields"),
    ],
)
def test_a_line_past_a_limit_is_refused(history, monkeypatch, limit, value, refusal):
    monkeypatch.setattr(inputs, limit, value)
    large = exported("large", model_config=[[[[1]]]], **{f"field{number}": number for number in range(99)})
    done = bring(lines("export.jsonl", large, exported("small")))
    assert (done.status, refusal in done.err, "Unreadable: 1." in done.err) == (1, True, True)
    assert set(listed()) == {"small"}


@pytest.mark.parametrize(("limit", "refusal"), [("MOST_UNPACKED_BYTES", "GB"), ("MOST_RECORD_CHARACTERS", "times")])
def test_a_zip_that_unpacks_to_too_much_is_not_unpacked(history, monkeypatch, limit, refusal):
    monkeypatch.setattr(inputs, limit, 1000)
    done = bring(zipped({"state.db": inputs.SQLITE_MAGIC + bytes(2_000_000)}))
    assert (done.status, refusal in done.err, (cache_folder() / "unpacked").exists()) == (1, True, False)


@pytest.mark.parametrize("command", [("import", "missing"), ("forget", "here", "--yes")])
def test_what_a_killed_import_had_unpacked_is_removed(elsewhere, command):
    abandoned, in_use = (cache_folder() / "unpacked" / f"{pid}-x" for pid in (2**30, os.getpid()))
    for folder in (abandoned, in_use):
        folder.mkdir(parents=True)
    cli("keep", *command)
    assert (abandoned.exists(), in_use.exists()) == (False, True)


def test_what_could_be_read_for_ever_is_refused(elsewhere):
    elsewhere.sql("DROP TABLE messages")
    endless = "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n) SELECT id, id, id, id FROM n"
    elsewhere.sql(f"CREATE VIEW messages (id, session_id, role, content) AS {endless}")
    nested = zipped({"backups/inner.zip": Path(zipped({"sessions/a.jsonl": json.dumps(CHAT[0])})).read_bytes()})
    done = bring(elsewhere.path, nested, os.devnull)
    assert (done.status, "Unreadable: 3" in done.err, "inside a zip" in done.err) == (1, True, True)


@pytest.mark.parametrize("command", [("doctor",), ("keep", "status")])
def test_files_with_sessions_that_we_lack_are_named_until_they_are_imported(elsewhere, history, command):
    for folder in ("state-snapshots/20260101-000000", "backups", "sessions"):
        (history.home / folder).mkdir(parents=True)
    history.sql("VACUUM INTO ?", str(history.home / "state-snapshots/20260101-000000/state.db"))
    backup = shutil.move(as_backup(elsewhere), history.home / "backups/pre-update-1.zip")
    transcript = lines(history.home / "sessions/old.jsonl", *CHAT)
    before = files_in(history.home / "state-snapshots")

    def named():
        done = cli(*command)
        return [word for word in ("pre-update-1.zip", "old.jsonl", "state-snapshots") if word in done.out + done.err]

    assert (named(), files_in(history.home / "state-snapshots")) == (["pre-update-1.zip", "old.jsonl"], before)
    bring(backup)
    assert named() == ["old.jsonl"]
    bring(transcript)
    cli("keep", "forget", "old", "--yes")
    assert named() == []
    assert ("stays out" in bring(transcript).err, "old" in listed()) == (True, False)


KEY = "sk-proj-4fT9xQ2mZ7vL1cB8nR5kW3yH6jDuvwx"
STORED = [
    f"use {KEY} now",
    "Let me look.\n\n",
    "more",
    "<REASONING_SCRATCHPAD>hm</REASONING_SCRATCHPAD>\n\nA",
    "b",
    KEY,
]
LOGGED = ["use sk-pro...uvwx now", "Let me look.", "more", "<think>hm</think>\nA", "b", "sk-pro...uvwx"]
REVIEW = ["Review the conversation above and update the skill library.", "Nothing to save."]


def logged(session_id, *turns):
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
    return lines(f"session_{session_id}.json", {"session_id": session_id, "messages": messages})


@pytest.mark.parametrize("log_first", [True, False])
def test_what_hermes_rewords_in_its_logs_is_nothing_new(elsewhere, log_first):
    elsewhere.session("a", *STORED)
    original = cli("show", "a", "--json", "--db", elsewhere.path).json["messages"]
    for path in [logged("a", *LOGGED), elsewhere.path][:: 1 if log_first else -1]:
        assert bring(path).status == 0
    assert (texts("a"), set(listed())) == ([each["text"] for each in original], {"a", "here", "there"})


def test_a_log_that_differs_beside_a_mask_is_kept(history):
    history.session("a", *STORED[:2])
    bring(logged("a", "use sk-pro...uvwx never", "No."))
    assert len(listed()) == 2


def test_the_log_of_a_review_comes_in_only_as_the_only_copy(history):
    history.session("a", *STORED)
    history.session("secret", "a forgotten prompt", "yes")
    cli("keep", "forget", "secret", "--yes")
    logs = logged("r1", *LOGGED[:4], *REVIEW), logged("r2", "a forgotten prompt", "yes", *REVIEW)
    lost = logged("r3", "lost", "one", *REVIEW), logged("r4", "lost", "one", "two", "three", *REVIEW)
    later = logged("r5", "tea?", "yes", *REVIEW), logged("chat", "tea?", "yes")
    assert (bring(*logs, *lost, *later).status, set(listed())) == (0, {"a", "r4", "chat"})
    assert "Messages added: 0" in bring(*logs, *lost, *later).err
    shutil.move(logs[0], (history.home / "sessions").mkdir() or history.home / "sessions")
    assert "session_r1" not in cli("keep", "status").out


@pytest.mark.parametrize(("opening", "separator"), [('{"sessions": [', ", "), ('{"sessions": [\n', ",\n")])
def test_an_export_that_is_wrapped(history, opening, separator):
    sessions = exported("a"), exported("b", started_at=1_700_000_000_000)
    lines("all.json", opening + separator.join(map(json.dumps, sessions)) + '], "total": 2}')
    assert bring("all.json").status == 0
    assert {key: each["started_at"] for key, each in listed().items()} == {"a": 1.7e9, "b": 1.7e9}


def test_a_profile_export_goes_into_the_chosen_profile_and_a_cut_one_nowhere(elsewhere, history, monkeypatch):
    elsewhere.crash()
    (elsewhere.home / "sessions").mkdir()
    lines(elsewhere.home / "sessions" / "old.jsonl", *CHAT)
    for name in ("config.yaml", "trajectories.jsonl"):
        lines(elsewhere.home / name, *CHAT)
    packed = Path(shutil.make_archive("work", "gztar", elsewhere.home.parent, elsewhere.home.name))
    Path("cut.tar.gz").write_bytes(packed.read_bytes()[:-4])
    done = bring("cut.tar.gz")
    assert (done.status, "cut.tar.gz: It is damaged" in done.err, set(listed())) == (1, True, {"here"})
    with monkeypatch.context() as limited:
        limited.setattr(inputs, "MOST_UNPACKED_BYTES", 1000)
        assert "unpacks to more" in bring(packed).err
    assert (bring(packed).status, set(listed())) == (0, {"here", "there", "old"})
    assert not files_in(cache_folder() / "unpacked")


def test_a_profile_that_an_import_makes_is_listed_at_once(elsewhere):
    assert bring(elsewhere.path, "-p", "own:server").status == 0
    assert "own:server" in [each["name"] for each in cli("profiles", "--json").json]
    everywhere = cli("list", "--all-profiles", "--json").json
    assert {each["id"]: each["profile"] for each in everywhere} == {"here": "default", "there": "own:server"}
