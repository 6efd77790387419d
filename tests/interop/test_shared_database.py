"""Real Hermes releases and hermes-tui on one database."""

import subprocess
from contextlib import closing

import pytest

from hermes_tui.api import edit
from hermes_tui.api.archive import Archive
from hermes_tui.api.storage import active_profile
from hermes_tui.config.profiles import own_profile
from tests.interop.model import SUMMARY
from tests.support.commands import cli

pytestmark = pytest.mark.interop

BUSY_WRITER = """
import itertools, select, sys, hermes_state
db = hermes_state.SessionDB()
db.create_session("busy", "cli")
db.append_message("busy", "user", "heartbeat 0")
print("writing", flush=True)
for number in itertools.count(1):
    if select.select([sys.stdin], [], [], 0)[0]:
        break
    db.append_message("busy", ("user", "assistant")[number % 2], f"heartbeat {number}")
print(number)
"""


def send(engine, *arguments):
    done = cli("send", "--engine", engine, "--yes", *arguments)
    assert done.status == 0, done.err
    return done.out


def prompts(session):
    messages = cli("show", session, "--json").json["messages"]
    return [each["text"] for each in messages if each["role"] == "user" and each["kind"] == "message"]


def test_hermes_resumes_lists_and_searches_what_we_appended_and_forked(hermes, model):
    hermes.chat("about walruses")
    session = hermes.session_of("about walruses")
    send("builtin", session, "about narwhals")
    send("builtin", session, "--fork", "about belugas")
    fork = hermes.session_of("about belugas")

    assert set(hermes.listed()) == {session, fork}
    assert session in hermes.sessions_with("narwhals")
    assert hermes.sessions_with("belugas") == {fork}
    shared = ["about walruses", "Noted: about walruses", "about narwhals", "Noted: about narwhals"]
    hermes.chat("in the original", resume=session)
    assert model.context_of("in the original") == [*shared, "in the original"]
    hermes.chat("in the fork", resume=fork)
    assert model.context_of("in the fork") == [*shared, "about belugas", "Noted: about belugas", "in the fork"]
    assert prompts(session) == ["about walruses", "about narwhals", "in the original"]


def test_hermes_resumes_lists_and_searches_what_we_compressed(hermes, model):
    send("builtin", "--new", "about walruses")
    root = hermes.session_of("about walruses")
    for number in range(5):
        send("builtin", root, f"turn {number} " + "padding " * 200)
    send("builtin", root, "--compress")
    ((tip,),) = hermes.sql("SELECT id FROM sessions ORDER BY started_at DESC LIMIT 1")
    send("builtin", tip, "about narwhals")

    # Compaction in place came with 0.19. In older databases the compressed context is a fork.
    assert (tip == root) == (hermes.version >= "0.19.0")
    assert set(hermes.listed()) == {root, tip}
    assert hermes.sessions_with("narwhals") == {tip}
    assert root in hermes.sessions_with("walruses")
    hermes.chat("after the summary", resume=tip)
    context = model.context_of("after the summary")
    assert SUMMARY in context[0]
    assert "about walruses" not in context
    assert context[-3:] == ["about narwhals", "Noted: about narwhals", "after the summary"]
    assert prompts(tip)[-2:] == ["about narwhals", "after the summary"]


def test_hermes_opens_a_profile_that_we_created(hermes, model):
    profile = own_profile()
    hermes.home = profile.folder
    model.configure(profile.folder)
    send("builtin", "-p", profile.name, "--new", "about walruses")
    session = hermes.session_of("about walruses")

    # This upgrades the file, which 0.22's commands that only read do not.
    assert hermes.sessions_with("walruses") == {session}
    assert session in hermes.command("sessions", "list")
    hermes.chat("from Hermes", resume=session)
    send("builtin", "-p", profile.name, session, "and back")
    assert model.context_of("and back")[::2] == ["about walruses", "from Hermes", "and back"]


def test_we_read_and_continue_what_hermes_wrote(hermes, model):
    prompt = 'call terminal {"command": "echo 发票$((6 * 7))"}'
    hermes.chat(prompt)
    session = hermes.session_of(prompt)

    shown = cli("show", session, "--json").json["messages"]
    assert [each["role"] for each in shown] == ["user", "assistant", "tool", "assistant"]
    assert [each["id"] for each in cli("search", "发票42", "--json").json] == [session]
    assert "发票42" in cli("export", session, "-o", "-").out
    assert "Noted: carry on" in send("builtin", session, "carry on")
    system, *history = model.request_for("carry on")["messages"]
    assert system["content"] == hermes.storage(f"db.get_session({session!a})['system_prompt']")
    assert [each["role"] for each in history] == ["user", "assistant", "tool", "assistant", "user"]


def test_hermes_sees_our_renames_and_archiving(hermes):
    send("builtin", "--new", "about walruses")
    session = hermes.session_of("about walruses")
    with closing(Archive(active_profile())) as archive:
        edit.rename(archive, archive.family(session), "海象 notes")
        assert hermes.listed() == {session: "海象 notes"}
        assert hermes.storage("db.resolve_session_by_title('海象 notes')") == session
        undo = edit.set_archived(archive, [archive.family(session).conversation], True)
        assert cli("list", "--json").json == []
        # 0.13 has no archiving, so there the mark is ours alone.
        assert (session in hermes.listed()) == (hermes.version == "0.13.0")
        undo()
        assert session in hermes.listed()


def test_hermes_loses_no_write_while_we_browse_index_and_append(hermes):
    send("builtin", "--new", "ours 0")
    session = hermes.session_of("ours 0")
    command = [hermes.programs / "python", "-c", BUSY_WRITER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        assert writer.stdout.readline() == "writing\n"
        for number in range(1, 4):
            assert len(cli("list", "--all", "--json").json) == 2
            assert cli("index").status == 0
            assert cli("show", "busy").status == 0
            assert [each["id"] for each in cli("search", "heartbeat", "--json").json] == ["busy"]
            send("builtin", session, f"ours {number}")
        written = int(writer.communicate("stop\n", timeout=60)[0])

    assert written > 1
    stored = hermes.sql("SELECT content FROM messages WHERE session_id = 'busy' ORDER BY id")
    assert stored == [(f"heartbeat {number}",) for number in range(written)]
    assert prompts(session) == [f"ours {number}" for number in range(4)]
    assert hermes.sql("PRAGMA integrity_check") == [("ok",)]
