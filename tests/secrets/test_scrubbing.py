"""Listing the secrets in a history, and removing one. The keys are drawn at random."""

import io
import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from hermes_tui.config.profiles import other_profiles, own_profile
from hermes_tui.index import secrets as scanning
from hermes_tui.readers.hermes.own_profiles import prepare_own_database
from hermes_tui.secrets.masker import MASK
from hermes_tui.secrets.removing import Remover
from hermes_tui.system.folders import data_folder
from tests.agents.homes import Claude, Codex, OpenClaw, new_id
from tests.keeping.hermes import _contents, files_holding, keep, merge, prune, replace, rewrite, snapshot, trashed
from tests.search.test_meaning import embedded, endpoint  # noqa: F401
from tests.secrets.test_finder import drawn, planted
from tests.support.commands import PROGRAM, cli
from tests.support.history import call

ROOT = Path(__file__).parents[2]
some = drawn(25)
KEY, OTHER_KEY = (f"sk-ant-api03-{some(40)}" for _each in range(2))
PASSWORD = 'Tr0"ub\\4dör/&<x9Q'


def secrets(*arguments):
    return cli("secrets", "--json", *arguments).json


def id_of(value):
    (key,) = (each["id"] for each in secrets() if each["masked"].endswith(value[-4:]))
    return key


@pytest.fixture
def scrub(monkeypatch):
    def run(value, *options):
        monkeypatch.setattr("sys.stdin", io.StringIO(f"{value}\n"))
        done = cli("secrets", "scrub", "-", "--yes", *options)
        assert done.status == 0, done.err
        return done

    return run


@pytest.fixture
def traces(user_folders):
    """Name our files that hold a part of a key, in their bytes, their compressed blocks or their names."""

    def find(key=KEY):
        parts = [key[at : at + 8].lower().encode() for at in (13, 25, 41)]
        files = [path for path in user_folders.rglob("*") if path.is_file()]
        held = {path: b"".join([bytes(path), *_contents(path)]).lower() for path in files if path.exists()}
        return sorted({path.name for path, data in held.items() if any(map(data.__contains__, parts))})

    return find


@pytest.fixture
def leaky(history):
    history.session("a", f"deploy with {KEY} please", "done", title=f"Deploy {KEY[:24]}…", system_prompt=f"key {KEY}")
    history.message("a", "assistant", None, calls=[call("terminal", command=f"x\n{KEY} go")], reasoning=f"use {KEY}")
    history.message("a", "tool", json.dumps({"output": f"{KEY[:30]}\x1b[m{KEY[30:]}"}), tool_call_id="c1")
    history.session("b", f"mine is {OTHER_KEY}", "keys begin with sk-ant-api03- there", title="Other")
    return history


def said(session):
    return [message["text"] for message in cli("show", "--json", session).json["messages"]]


def test_each_secret_is_listed_once_and_never_whole(leaky):
    leaky.session("c", "again", f"it is {KEY}")
    (leaky.home / ".env").write_text(f"ANTHROPIC_API_KEY={KEY}\n")
    ours, other = secrets()
    assert (ours["kind"], ours["conversations"], ours["in_agent"]) == ("Anthropic key", ["a", "c"], True)
    assert (ours["in_use"], other["in_use"]) == ("ANTHROPIC_API_KEY (.env)", None)
    assert (ours["first_seen"], ours["last_seen"]) == (leaky.clock - 1000, leaky.clock)
    assert KEY[7:19] not in cli("secrets").out + cli("secrets", "--json").out
    assert [each["id"] for each in secrets("id:b")] == [other["id"]] == [each["id"] for each in secrets("mine")]


def test_thirty_kinds_are_listed_and_the_trash_too(history):
    for number, (template, secret) in enumerate(planted(1)):
        history.session(f"s{number}", "hello")
        text = template.format(secret)
        history.message(
            f"s{number}", "assistant", *[None if number % 2 else text], calls=[call("sh", a=text)] * (number % 2)
        )
    history.sql("UPDATE sessions SET ended_at = started_at + 300")
    keep()
    prune(history, "s3")
    assert trashed() == {"s3"}
    found = {each["conversations"][0]: each for each in secrets()}
    assert len(found) == len(secrets()) == 30
    assert [key for key, each in found.items() if not each["in_agent"]] == ["s3"]


def test_a_key_that_is_set_up_later_is_found_without_a_shape(history):
    history.session("a", f"try {(value := some(18))}")
    assert secrets() == []
    (history.home / ".env").write_text(f"MY_TOKEN={value}\n")
    assert [each["in_use"] for each in secrets()] == ["MY_TOKEN (.env)"]


def test_a_later_scan_reads_only_what_is_new(leaky, monkeypatch):
    secrets()
    read, suspects = [], scanning._suspects
    monkeypatch.setattr(scanning, "_suspects", lambda records: read.append(records) or suspects(records))
    leaky.session("c", f"ghp_{some(36)}")
    assert len(secrets()) == 3
    assert "ghp_" in str(read)
    assert "sk-ant" not in str(read)


def test_a_password_is_listed_where_it_stands_bare_too(history):
    history.session("a", "the db password is Zq7vLm2pXw9k", "ok")
    history.session("b", "log in with Zq7vLm2pXw9k", "zq7vlm2pxw9k fails")
    (found,) = secrets("id:b")
    assert [(each["conversation"], each["message_id"]) for each in found["occurrences"]] == [("a", 1), ("b", 3)]


def test_a_seal_on_reasoning_is_no_secret(history):
    details = [{"type": "thinking", "thinking": "hm", "signature": drawn(0)(200)}]
    history.session("a", "hello")
    history.message("a", "assistant", "hi", reasoning_details=json.dumps(details))
    assert secrets() == []


def test_a_false_alarm_stays_dismissed(leaky):
    key = id_of(OTHER_KEY)
    assert cli("secrets", "dismiss", key).status == 0
    leaky.session("c", OTHER_KEY)
    assert key not in [each["id"] for each in secrets()]
    assert [each["id"] for each in secrets("--all") if each["dismissed"]] == [key]
    cli("secrets", "dismiss", "--undo", key)
    assert id_of(OTHER_KEY) == key


def test_nothing_is_scrubbed_unasked_and_a_wrong_id_is_not_repeated(leaky, monkeypatch):
    done = cli("secrets", "scrub", id_of(KEY))
    assert (done.status, "6 places" in done.err) == (1, True)
    assert KEY in said("a")[0]
    assert KEY not in cli("secrets", "scrub", KEY, "--yes").err
    monkeypatch.setattr("sys.stdin", io.StringIO("seven77"))
    assert cli("secrets", "scrub", "-", "--yes").status == 2


def spread(history, user_folders):
    """Get the key into every kind of file that we write."""
    history.session("child", "on", parent_session_id="a", model_config='{"_branched_from": "a"}', title="Child")
    history.session("gone", f"old {KEY}")
    prepare_own_database(own_profile().database)
    with closing(sqlite3.connect(own_profile().database)) as own, own:
        for key in ("x", "y"):
            title = KEY[: 30 + (key == "x")]
            own.execute("INSERT INTO sessions (id, source, started_at, title) VALUES (?, 'cli', 9, ?)", (key, title))
            own.execute(
                "INSERT INTO messages (session_id, role, content, timestamp) VALUES (?, 'user', ?, 9)", (key, KEY)
            )
    keep()
    cli("index")
    cli("--db", snapshot(history, history.home / "copy.db"), "search", "deploy")
    prune(history, "gone")
    for form in ("md", "html", "jsonl"):
        assert cli("export", "--query", "", "--format", form, "--no-redact", "-o", user_folders / "mirror").status == 0
    with history.archive() as archive:
        archive.notes.put("draft", "b", f"and {KEY}")
        archive.notes.put("preference", "queries", [KEY.lower(), "deploy"])
    (data_folder() / "handoffs").mkdir()
    (data_folder() / "handoffs" / "a.md").write_text(f"The key is {KEY}.")


def test_a_scrubbed_key_is_in_none_of_our_files(leaky, user_folders, traces):
    spread(leaky, user_folders)
    assert {"archive.db", "index.db", "notes.db", "state.db", "a.md"} <= {
        name.removesuffix("-wal") for name in traces()
    }
    before = leaky.sql("SELECT * FROM messages")
    with leaky.archive() as open_meanwhile:  # It keeps the WALs from being deleted.
        done = cli("secrets", "scrub", id_of(KEY), "--yes")
        assert (done.status, traces()) == (0, [])
        assert open_meanwhile.notes.get("draft", "b") == f"and {MASK}"
    assert done.err.startswith("First revoke")
    assert "sessions delete --yes a\n" in done.err
    assert KEY[13:21] not in done.err
    assert leaky.sql("SELECT * FROM messages") == before
    assert (said("a")[0], said("gone")) == (f"deploy with {MASK} please", [f"old {MASK}"])
    assert said("b") == [f"mine is {OTHER_KEY}", "keys begin with sk-ant-api03- there"]
    assert [each["id"] for each in cli("search", "--json", "please").json] == ["a"]
    assert [each["conversations"] for each in secrets("--all-profiles")] == [["b"]]
    assert len(cli("list", "--json", "-p", "own:default").json) == 2
    assert cli("export", "--query", "", "-o", user_folders / "mirror").status == 0
    assert traces() == []


def test_a_mirror_loses_a_text_in_its_names_and_links_and_keeps_edits(history, user_folders, scrub):
    history.session("a", "about Project Bluebird!", title="Project Bluebird plans")
    history.session("b", "on", parent_session_id="a", model_config='{"_branched_from": "a"}', title="Child")
    cli("export", "--query", "", "-o", mirror := user_folders / "mirror")
    (mirror / "Child-b.md").write_text((mirror / "Child-b.md").read_text() + "My note on Project Bluebird.")
    scrub("Project Bluebird")
    assert sorted(path.name for path in mirror.glob("*.md")) == ["Child-b.md", "REDACTED-a.md"]
    assert files_holding(user_folders, "luebird") == []
    assert cli("export", "--query", "", "-o", mirror).status == 0
    assert (mirror / "Child-b.md").read_text().endswith(f"My note on {MASK}.")


@pytest.mark.parametrize("form", ["md", "html"])
@pytest.mark.parametrize("value", ["Hunter2024!x", 'Hunter$20&24"%x'])
def test_a_mirror_loses_a_password_however_it_was_escaped(history, user_folders, scrub, form, value):
    history.session("a", f"it is {value}", f"I use {value}", title=f"Log in with {value}")
    history.message("a", "assistant", None, calls=[call("sh", command=json.dumps({"with": value}))])
    cli("export", "--query", "", "-o", mirror := user_folders / "mirror", "--no-redact", "--format", form)
    scrub(value)
    assert files_holding(mirror, "Hunter") == []


def test_a_password_goes_in_every_spelling(history, user_folders, scrub):
    history.session("a", f"it is {PASSWORD} ok", "Tr0%22ub%5C4d%C3%B6r%2F%26%3Cx9Q", title=f"Login {PASSWORD[:16]}")
    history.message("a", "assistant", None, calls=[call("sh", command=f"login {PASSWORD}")])
    history.message("a", "tool", b"\xff" + PASSWORD.encode(), tool_call_id="c1")
    history.sql("UPDATE messages SET reasoning = CAST(? AS TEXT) WHERE id = 2", b"\xfe " + PASSWORD.encode())
    assert scrub(PASSWORD, "--json").json["archive"] == 6
    keep("--thorough")
    assert files_holding(user_folders, "Tr0") == []
    assert f"login {MASK}" in cli("show", "--json", "a").out


@pytest.mark.parametrize(
    ("value", "text", "left"),
    [
        (KEY, f"{KEY[:30]}\n{KEY[30:]}", f"{MASK}\n{MASK}"),
        (KEY, f"{KEY[:14]}zzzzzzzzzzzz and {KEY[:11]}", None),
        (KEY, "\0".join(KEY), MASK),
        ("the Harbour Road office", "the Harbour Road is closed", None),
        ("the Harbour Road office", "At the Harbour Road of…", f"At {MASK}…"),
        ("REDACTED", MASK, None),
    ],
)
def test_what_counts_as_a_part(value, text, left):
    assert Remover(value).text(text) == (left or text)


def test_it_stays_out_of_later_syncs(leaky, traces, scrub):
    old = snapshot(leaky, leaky.home / "old.db")
    scrub(KEY)
    leaky.message("a", "user", "more")
    keep("--thorough")
    assert (traces(), said("a")[-1]) == ([], "more")
    rewrite(leaky, "a", leaky.rows("a")[:2])
    keep()
    leaky.message("a", "user", "and more")
    keep("--thorough")
    assert traces() == []
    replace(leaky, old)
    cli("search", "deploy")
    cli("--db", old, "search", "deploy")
    assert (traces(), len(secrets())) == ([], 1)


@pytest.mark.parametrize("edit", ["content || ' (edited)'", "'Edited: ' || content", "replace(content, 'thanks', '')"])
@pytest.mark.parametrize("text", ["please use this key: {} and tell me, thanks", "thanks, please use this key: {}"])
def test_it_stays_out_of_a_message_that_is_edited(history, traces, scrub, text, edit):
    history.session("a", text.format(KEY), "ok")
    scrub(KEY)
    history.sql(f"UPDATE messages SET content = {edit} WHERE id = 1")
    ((edited,),) = history.sql("SELECT content FROM messages WHERE id = 1")
    assert said("a")[0] == edited.replace(KEY, MASK).strip()


def test_a_mask_is_never_taken_for_the_value_that_it_replaced(history, scrub):
    history.session("a", "the wifi password is hunter548", "ok")  # Its short checksum is that of the mask's start.
    scrub("hunter548")
    history.message("a", "user", "more")
    assert said("a") == [f"the wifi password is {MASK}", "ok", "more"]


def test_it_stays_out_of_imports(leaky, traces, scrub):
    with leaky.archive() as archive:
        archive.notes.put("draft", "a", f"and {KEY}")
    old = snapshot(leaky, leaky.home / "old.db")
    keep("backup", backup := leaky.home / "ours.backup")
    Path("all.jsonl").write_text(cli("export", "a", "--format", "jsonl", "-o", "-").out, encoding="utf-8")
    scrub(KEY)
    with leaky.archive() as archive:
        archive.notes.put("draft", "a", None)
    for arguments in ([old], ["all.jsonl"], [backup], [backup, "--as", "laptop"]):
        keep("import", *arguments)
        assert traces() == [], arguments
    merge(leaky, ("again", [f"deploy with {KEY} please", "done", "more"], {}))
    assert (traces(), said("a")[0]) == ([], f"deploy with {MASK} please")


def test_a_new_occurrence_shows_and_another_key_is_left_alone(leaky, scrub):
    scrub(KEY)
    leaky.message("a", "user", f"deploy with {KEY} please")
    leaky.message("a", "user", f"deploy with {OTHER_KEY} please")
    assert [[place["message_id"] for place in each["occurrences"]] for each in secrets()] == [[5, 8], [7]]


def test_the_copies_that_we_leave_are_named(leaky, scrub):
    (leaky.home / "logs").mkdir()
    for name, text in (("agent.log", KEY), ("errors.log", OTHER_KEY)):
        (leaky.home / "logs" / name).write_text(text)
    keep("backup", "ours.backup")
    for form in ("md", "jsonl"):
        cli("export", "a", "--format", form, "-o", "out")
    named = [Path(line).suffix for line in scrub(KEY).err.splitlines() if line.startswith("  ") and " -p " not in line]
    assert named == [".log", ".jsonl", ".backup"]
    assert (leaky.home / "logs" / "agent.log").read_text() == KEY


def test_an_open_app_does_not_save_its_draft_back(leaky, scrub):
    with leaky.archive() as archive:
        archive.notes.put("draft", "a", f"and {KEY}")
        scrub(KEY)
        archive.notes.put("draft", "a", f"and {KEY}")
        assert archive.notes.get("draft", "a") == f"and {MASK}"


@pytest.mark.quick_cases("claude-code")
@pytest.mark.parametrize("agent", ["claude-code", "codex", "openclaw"])
def test_other_agents_records_are_scrubbed_and_stay_so(history, user_folders, traces, agent):
    history.session("a", "hello")
    chat = {"claude-code": Claude, "codex": Codex, "openclaw": OpenClaw}[agent](new_id())
    chat.turn(f"use {KEY} now", f"I used {KEY}")
    (found,) = secrets("--all-profiles")
    typed = next(each.folder for each in other_profiles()) / "history.jsonl"
    typed.write_text(json.dumps({"display": f"use {KEY} now"}))
    advice = cli("secrets", "scrub", found["id"], "--yes").err
    assert "still holds it" in advice and "history.jsonl" in advice
    typed.unlink()
    chat.turn("more")
    keep("--thorough")
    assert (traces(), secrets("--all-profiles")) == ([chat.path.name], [])


def test_its_vectors_go(history, endpoint, scrub):  # noqa: F811
    history.session("a", f"the night train to Vienna takes the code {KEY}", "noted")
    assert cli("index", "--yes").status == 0
    before = embedded(history)
    scrub(KEY)
    assert before - embedded(history) == {"a"}


@pytest.mark.thorough
def test_a_db_file_is_scrubbed_in_the_cache(leaky, traces):
    copy = snapshot(leaky, leaky.home / "copy.db")
    cli("--db", copy, "search", "deploy")
    key = next(each["id"] for each in secrets("--db", copy) if each["conversations"] == ["a"])
    assert "copy.db may still hold it" in cli("--db", copy, "secrets", "scrub", key, "--yes").err
    assert (said("a")[0], traces()) == (f"deploy with {MASK} please", [])


_KILLED = """
import os, sys, importlib
from hermes_tui.cli.main import main
module, name = sys.argv[1].split(":")
*owners, name = name.split(".")
owner = importlib.import_module(module)
setattr(getattr(owner, owners[0]) if owners else owner, name, lambda *a, **k: os._exit(9))
main(sys.argv[2:])
"""


@pytest.mark.quick_cases("api.scrubbing:finish_erasing")
@pytest.mark.parametrize(
    "at",
    [
        *("export.folder:Folder._finish", "readers.hermes.own_profiles:compact", "sync.scrubbing:SessionScrub.write"),
        *("api.scrubbing:remember_places", "api.scrubbing:finish", "api.scrubbing:finish_erasing"),
    ],
)
def test_a_scrub_that_is_killed_can_be_finished(leaky, user_folders, traces, at):
    spread(leaky, user_folders)
    arguments = "secrets", "scrub", id_of(KEY), "--yes"
    assert subprocess.run([PROGRAM[0], "-c", _KILLED, f"hermes_tui.{at}", *arguments], cwd=ROOT).returncode == 9
    assert said("a")[1] == "done"
    cli(*arguments)
    assert (traces(), said("a")[0]) == ([], f"deploy with {MASK} please")


@pytest.mark.thorough
def test_success_is_not_reported_while_a_reader_holds_the_old_text(leaky, traces):
    key = id_of(KEY)
    with closing(sqlite3.connect(data_folder() / "archive.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM blocks").fetchall()
        done = cli("secrets", "scrub", key, "--yes")
        assert (done.status, "Another program is reading" in done.err) == (1, True)
        reader.execute("COMMIT")
        secrets()
        assert traces() == []
