"""`activity` and its filters, from the index."""

import random
from datetime import datetime

import pytest
import time_machine

from hermes_tui.api.activity import ActivityRequest, files_touched, find_activity, load_activity, loose_ends, totals
from hermes_tui.api.doctor import delete_index
from hermes_tui.api.listing import filter_values
from hermes_tui.query.language import Query, parse_query
from hermes_tui.system.folders import cache_folder
from tests.search.asking import delete_session
from tests.support.commands import cli
from tests.support.deeds import patch, plan, run, use, write
from tests.support.history import History, call

SUMMARY = "[CONTEXT SUMMARY]: what came before"


def ids(*arguments):
    return sorted(each["id"] for each in cli("list", "--all", "--json", "--", *arguments).json)


def targets(*arguments):
    return [each["target"] for each in cli("activity", "--json", *arguments).json]


@pytest.fixture
def worked(history):
    history.session("web", "fix the proxy", cwd="/etc/nginx")
    use(history, "web", "read_file", {"path": "nginx.conf"}, {"content": "1|listen 80"})
    patch(history, "web", "/etc/nginx/nginx.conf", "listen 80", "listen 443")
    run(history, "web", "cd /etc && nginx -t", 1)
    history.message("web", "assistant", "It does not load yet.")
    history.session("video", "shrink it")
    run(history, "video", "FFmpeg -i 发票_100%.mov out.mp4", output="error concealment on")
    history.message("video", "assistant", "Done; nginx.conf is not involved.")
    history.session("helper", "look", parent_session_id="video", source="subagent")
    write(history, "helper", "/srv/Notes.md", "seen\n")
    return history


def test_entries_come_newest_first_with_sub_agents_in_their_conversation(worked):
    newest, *_others = found = cli("activity", "--json").json
    assert [each["kind"] for each in found] == ["write", "command", "command", "write", "read"]
    ((message_id, timestamp),) = worked.sql("SELECT id, timestamp FROM messages WHERE tool_calls LIKE '%Notes%'")
    assert newest == {
        "conversation": "video",
        "session_id": "helper",
        "message_id": message_id,
        "timestamp": timestamp,
        "tool": "write_file",
        "kind": "write",
        "target": "/srv/Notes.md",
        "failed": False,
        "exit_code": None,
        "profile": "default",
    }
    assert targets("video") == targets("helper") == targets("--limit", 2) == [each["target"] for each in found[:2]]
    assert targets("--failed") == ["cd /etc && nginx -t"]
    assert targets("--kind", "read") == ["nginx.conf"]
    assert targets("web", "--query", "shrink") == []
    assert "exit 1\tcd /etc && nginx -t" in cli("activity").out


def test_a_query_chooses_calls_unless_whole_conversations_are_asked_for(worked):
    assert len(targets("--query", "ran:nginx", "--whole")) == 3
    assert targets("ran:nginx") == targets("--query", "ran:nginx", "--only") == ["cd /etc && nginx -t"]
    assert targets("--query", "touched:nginx.conf") == ["/etc/nginx/nginx.conf", "nginx.conf"]
    assert targets("-ran:ffmpeg") == targets("web")
    run(worked, "web", "later", timestamp=datetime(2026, 8, 3, 12).timestamp())
    run(worked, "helper", "after its parent", timestamp=datetime(2026, 8, 4, 12).timestamp())
    assert targets("on:2026-08-03") == targets("web", "--query", "after:2026-08-03") == ["later"]
    assert targets("on:2026-08-04") == ["after its parent"]


@pytest.mark.quick_cases("True")
@pytest.mark.parametrize("can_cache", [True, False])
def test_the_filters(worked, can_cache):
    if not can_cache:
        cache_folder().parent.mkdir(parents=True, exist_ok=True)
        cache_folder().write_text("in the way")
    assert ids("touched:nginx.conf") == ids("is:failed") == ids("-ran:ffmpeg") == ["web"]
    assert ids("touched:notes.MD") == ids("ran:發票_100%") == ids('ran:"ffmpeg -i"') == ["video"]
    assert ids("ran:out_mp4") == ids("touched:out.mp4") == ids("ran:nginx.conf") == []
    assert ids("touched:notes,nginx") == ["video", "web"]
    assert [each["id"] for each in cli("search", "nginx.conf -is:failed", "--json").json] == ["video"]
    assert len(targets()) == 5


def test_files_totals_and_completion(worked):
    use(worked, "web", "write_file", {"path": "/etc/nginx/nginx.conf", "content": "awaits approval"}, None)
    with worked.archive() as archive:
        files, _partial = files_touched([archive], ActivityRequest())
        assert [(each.path, each.changes, each.reads) for each in files] == [
            ("/etc/nginx/nginx.conf", 1, 1),
            ("/srv/Notes.md", 1, 0),
        ]
        assert totals(archive, "web") == (1, 1, 1, 1)
        run(worked, "web", "nginx -s reload")
        worked.session("new", "go")
        run(worked, "new", "ls", 2)
        archive.refresh()
        assert (totals(archive, "new"), totals(archive, "web")) == ((0, 1, 1, 1), (1, 2, 1, 1))
        values = filter_values(archive)
        assert (values["touched"], sorted(values["ran"])) == (["nginx.conf", "Notes.md"], ["ffmpeg", "ls", "nginx"])


def test_unfinished(current):
    history = current
    history.session("answered", "hi", "hello")
    history.session("empty")
    history.session("waiting", "hi", "hello", "and?")
    history.session("mid-call", "go")
    run(history, "mid-call", "ls")
    history.session("cut", "go")
    history.message("cut", "assistant", "half a", finish_reason="length")
    history.session("stopped", "go", "Operation interrupted.")
    history.session("notified", "go", "done")
    history.message("notified", "user", "The process ended.", display_kind="process_complete")
    for name, last in (("open list", "pending"), ("closed list", "cancelled")):
        history.session(name, "go")
        plan(history, name, "in_progress", "pending")
        plan(history, name, "completed", last)
        history.message(name, "assistant", "That is all for now.")
    history.session("gave up", "look", parent_session_id="answered", source="subagent")
    assert ids("is:unfinished") == ["cut", "mid-call", "open list", "stopped", "waiting"]
    history.message("waiting", "assistant", "That.")
    history.message("open list", "user", "thanks")
    history.message("open list", "assistant", "Welcome.")
    assert ids("is:unfinished") == ["cut", "mid-call", "open list", "stopped"]


def test_a_call_that_compression_copied_counts_once(history):
    history.session("one", "build it", end_reason="compression", ended_at=history.clock + 450)
    first = run(history, "one", "make", 2)
    history.session("two", parent_session_id="one")
    history.message("two", "user", SUMMARY)
    run(history, "two", "make", 2)
    history.message("two", "user", "again")
    second = run(history, "two", "make", 2)
    found = cli("activity", "--json").json
    assert [(each["session_id"], each["message_id"]) for each in found] == [("two", second), ("one", first)]


def test_text_that_is_gone_is_neither_shown_nor_held(worked):
    row = run(worked, "web", "login hunter2secret")
    run(worked, "video", "echo doomedword")
    worked.message("web", "assistant", "In.")
    assert ids("ran:hunter2") == ["web"]
    worked.sql(
        "UPDATE messages SET tool_calls = replace(tool_calls, 'hunter2secret', '*************') WHERE id = ?", row
    )
    delete_session(worked, "video")
    assert targets()[0] == "login *************"
    assert ids("ran:hunter2") == ids("ran:doomed") == []
    held = b"".join(path.read_bytes() for path in cache_folder().rglob("*") if path.is_file())
    assert b"hunter2secret" not in held and b"doomedword" not in held


def _state(archive):
    calls = load_activity(find_activity([archive], ActivityRequest()).calls)
    return [(each.found.place.message_id, each.entry) for each in calls], loose_ends(archive, Query())


@pytest.mark.quick_cases("0")
@pytest.mark.parametrize("seed", range(3))
def test_catching_up_gives_what_a_fresh_reading_does(history, seed):
    chance, sessions = random.Random(seed), ("a", "b")
    for name in sessions:
        history.session(name, "start")

    def undo(name):
        last = "SELECT max(id) FROM messages WHERE session_id = ?1 AND role = 'user' AND active"
        history.sql(f"UPDATE messages SET active = 0 WHERE session_id = ?1 AND id >= ({last})", name)

    moves = [
        lambda name: history.message(name, "user", f"prompt {history.clock}"),
        lambda name: history.message(name, "assistant", f"reply {history.clock}"),
        lambda name: history.message(name, "assistant", "", calls=[call("terminal", c, command=c) for c in "xy"]),
        lambda name: history.message(name, "tool", '{"exit_code": 1}', tool_call_id=chance.choice("xy")),
        lambda name: history.message(name, "tool", '{"exit_code": 0}', tool_call_id=chance.choice("xy")),
        lambda name: plan(history, name, chance.choice(["pending", "completed"])),
        lambda name: history.sql("DELETE FROM messages WHERE id = (SELECT max(id) - 2 FROM messages)"),
        undo,
    ]
    with history.archive() as archive:
        for _round in range(14):
            for move in chance.choices(moves, [2, 1, 3, 3, 3, 1, 1, 1], k=3):
                move(chance.choice(sessions))
            archive.refresh()
            updated = _state(archive)
            if _round % 3 == 1:
                delete_index(archive)
                assert _state(archive) == updated
    assert updated[0]


def test_the_sample_of_todays_hermes(sample_home):
    sample_home("v31")
    found = cli("activity", "20261225_145905_c65c52", "--json").json
    assert sorted(each["message_id"] + 1 for each in found if each["failed"]) == [13, 15, 19, 23]
    assert [each["message_id"] for each in found if each["tool"] == "todo_list"] == [26, 6]


@pytest.mark.parametrize(
    ("value", "first", "after"),
    [
        ("this-week", "2026-01-26", "2026-02-02"),
        ("Last_Week", "2026-01-19", "2026-01-26"),
        ("this-month", "2026-01-01", "2026-02-01"),
        ("last-month", "2025-12-01", "2026-01-01"),
        ("last-year", "2025-01-01", "2026-01-01"),
    ],
)
def test_weeks_and_months_by_name(value, first, after):
    with time_machine.travel(datetime(2026, 1, 31, 23), tick=False):
        (found,) = parse_query(f"on:{value}").filters
    assert (found.low, found.high) == tuple(datetime.fromisoformat(day).timestamp() for day in (first, after))


def test_all_profiles(worked, tmp_path):
    work = History(worked.home / "profiles" / "work")
    work.clock = worked.clock
    work.session("ledger", "reconcile the invoices", title="Ledger")
    run(work, "ledger", "bean-check")
    work.session("web", "a namesake of the proxy chat")
    work.close()
    (worked.home / "profiles" / "broken").mkdir()
    (worked.home / "profiles" / "broken" / "state.db").write_bytes(b"not a database" * 100)

    def found(*arguments, key="id"):
        return [(each["profile"], each[key]) for each in cli(*arguments, "--all-profiles", "--json").json]

    assert found("list", "--limit", 3) == [("work", "web"), ("work", "ledger"), ("default", "video")]
    assert found("list", "--sort", "size", "--limit", 1) == [("default", "web")]
    assert found("activity", "--limit", 2, key="target") == [("work", "bean-check"), ("default", "/srv/Notes.md")]
    assert found("activity", "Ledger", key="target") == [("work", "bean-check")]
    assert found("recall", "reconciling invoices") == [("work", "ledger")]
    assert "several profiles: default, work" in cli("activity", "web", "--all-profiles").err
    done = cli("export", "--query", "id:web", "--all-profiles", "-o", tmp_path / "out")
    assert done.status == 0 and "broken" in done.err
    assert sorted(path.parent.name for path in (tmp_path / "out").rglob("*.md")) == ["default", "work"]
