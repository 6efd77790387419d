import os
import re
import socket
import sqlite3
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date, datetime
from types import SimpleNamespace

import pytest
import time_machine

from benchmarks.generator import generate
from hermes_tui.agent.builtin import demo_model
from hermes_tui.agent.request import Request
from hermes_tui.agent.sending import Engines
from hermes_tui.api.archive import Archive
from hermes_tui.api.origins import Delegations
from hermes_tui.config.settings import Settings
from hermes_tui.demo.home import demo_profile
from hermes_tui.model.records import Link
from hermes_tui.system.folders import cache_folder, data_folder
from tests.support.commands import cli
from tests.support.platforms import WINDOWS

NOW = 1_790_000_000.0


def rows(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


def test_the_demo_is_made_once_and_touches_no_real_data(history):
    history.session("real", "A private matter")
    listed = cli("--demo", "list", "--all", "--limit", 0, "--json").json
    assert len(listed) > 150
    assert {each["source"] for each in listed} == {"cli", "telegram", "discord", "slack", "cron"}
    assert cli("--demo", "search", "private matter", "--json").out.strip() == "[]"
    assert cli("--demo", "list", "--all", "--limit", 0, "--json").json == listed
    assert all(path == cache_folder() for path in data_folder().glob("*"))  # On Windows, one is in the other.


def test_simultaneous_first_starts_share_one_demo():
    with ThreadPoolExecutor(3) as pool:
        (profile,) = set(pool.map(lambda _: demo_profile(), range(3)))
    assert list(profile.folder.parent.iterdir()) == [profile.folder]
    assert len(cli("--demo", "list", "is:pinned", "--json").json) == 1


def test_each_day_has_a_fresh_demo_with_a_full_last_week_and_unused_ones_go():
    old = demo_profile()
    os.utime(old.folder, (0, 0))
    with time_machine.travel(datetime(2031, 3, 9, 0, 1).timestamp(), tick=False):  # A Sunday, just after midnight.
        profile = demo_profile()
        moments = [moment for (moment,) in rows(profile.database, "SELECT timestamp FROM messages")]
        assert max(moments) <= time.time()
    chats = rows(profile.database, "SELECT started_at FROM sessions WHERE source != 'cron'")
    assert {(date(2031, 3, 9) - date.fromtimestamp(start)).days for (start,) in chats} >= set(range(1, 15))
    assert list(profile.folder.parent.iterdir()) == [profile.folder]


def test_a_demo_that_lost_its_database_is_made_again():
    demo_profile().database.unlink()
    assert demo_profile().exists


def test_no_title_repeats_and_pruned_conversations_are_kept():
    listed = cli("--demo", "list", "--limit", 0, "--json").json
    titles = [each["title"] for each in listed if each["title"]]
    assert len(titles) == len({title.partition(" #")[0] for title in titles}) > 70
    kept = {each["id"] for each in listed if each["kept"]}
    assert len(kept) == 3
    assert kept.isdisjoint(key for (key,) in rows(demo_profile().database, "SELECT id FROM sessions"))


def test_a_file_changes_in_several_conversations_and_only_the_careless_patch_fails():
    patches = rows(demo_profile().database, "SELECT session_id, content FROM messages WHERE tool_name = 'patch'")
    assert len({session for session, result in patches if "+++ b//etc/nginx/nginx.conf" in result}) == 4
    assert sum('"success": false' in result for _session, result in patches) == 1


def test_the_log_adds_up_to_the_sessions_that_it_covers():
    profile, prompts = demo_profile(), Counter()
    for key, tokens in re.findall(r"\[(\S+)\] .* in=(\d+)", (profile.folder / "logs" / "agent.log").read_text()):
        prompts[key] += int(tokens)
    recent = f"FROM sessions WHERE started_at > {time.time() - 20 * 86400}"
    stored = rows(profile.database, f"SELECT id, input_tokens + cache_read_tokens {recent}")
    assert len(stored) > 50
    assert [(key, prompts[key]) for key, _tokens in stored] == stored


def test_an_unwritable_cache_is_named():
    cache_folder().parent.mkdir(parents=True)
    cache_folder().write_text("a file in the way")
    done = cli("--demo", "list")
    assert done.status == 1
    assert "Cannot write" in done.err


def test_a_chain_has_a_sub_agent_a_fork_from_its_first_part_and_no_repeats():
    (chain,) = cli("--demo", "list", "is:pinned", "--json").json
    with closing(Archive(demo_profile())) as archive:
        family = archive.family(chain["id"])
        transcript = archive.transcript(family.conversation.chain)
        messages = [message for _, message in transcript.messages(transcript.entries)]
        calls = [call for message in messages for call in message.calls if call.name == "delegate_task"]
        delegations = Delegations(archive, family)
        assert [delegations.spawned_by(call, None) for call in calls] == [delegations.subagents]
    prompts = [message.text for message in messages if message.is_prompt]
    forks = [key for key, link in family.lineage.links.items() if link is Link.BRANCH]
    assert [family.lineage.sessions[key].parent_id for key in forks] == [chain["id"]]
    assert (len(family.parts), len(prompts), len(set(prompts))) == (3, 6, 6)


def test_every_kind_of_row_and_link_occurs():
    profile = demo_profile()
    with closing(Archive(profile)) as archive:
        archive.refresh()
        ids = [key for (key,) in rows(profile.database, "SELECT id FROM sessions")]
        assert set(archive.records.lineage(ids).links.values()) >= {Link.SUBAGENT, Link.BRANCH, Link.RESET}
    for column, table, expected in (
        ("active || compacted", "messages", {"10", "01", "00"}),
        ("cost_status", "sessions", {"estimated", "actual", "included", "unknown"}),
        ("archived", "sessions", {0, 1}),
        ("task", "session_model_usage", {"", "compression", "title_generation"}),
    ):
        assert {value for (value,) in rows(profile.database, f"SELECT {column} FROM {table}")} == expected


@pytest.mark.parametrize("sessions", [0, 1, 5, 60])
def test_the_same_arguments_give_the_same_rows_and_none_is_in_the_future(tmp_path, sessions):
    for name in ("a.db", "b.db"):
        generate(tmp_path / name, sessions, now=NOW)
    assert rows(tmp_path / "a.db", "SELECT * FROM messages") == rows(tmp_path / "b.db", "SELECT * FROM messages")
    assert rows(tmp_path / "a.db", "SELECT count(*) FROM sessions") == [(sessions,)]
    assert rows(tmp_path / "a.db", f"SELECT id FROM messages WHERE timestamp > {NOW}") == []
    with pytest.raises(FileExistsError):
        generate(tmp_path / "a.db")


def test_a_large_archive_has_a_long_conversation_with_a_huge_result(tmp_path):
    generate(path := tmp_path / "state.db", 30, longest=300)
    of_the_long_one = "FROM messages WHERE session_id = (SELECT id FROM sessions WHERE title = 'the long one')"
    ((count, largest),) = rows(path, f"SELECT count(*), max(length(content)) {of_the_long_one}")
    assert count == 300
    assert largest > 4_000_000


def test_hermes_search_tables_are_filled(tmp_path):
    generate(path := tmp_path / "state.db", 40, hermes_search=True)
    assert rows(path, "SELECT rowid FROM messages_fts WHERE messages_fts MATCH 'docker'")


def test_the_demo_has_cron_jobs_with_many_runs():
    jobs = cli("--demo", "stats", "--by", "job", "--json").json["groups"]
    assert len(jobs) > 1
    assert all(job["conversations"] > 1 for job in jobs)


async def test_the_scripted_model_asks_before_it_acts_and_stays_in_the_demo(monkeypatch, tmp_path):
    monkeypatch.setattr(demo_model, "WORD_SECONDS", 0)
    if WINDOWS:  # Under Wine, bash has no other programs.
        (tmp_path / "cat.sh").write_text('cat() { mapfile <"$1"; printf %s "${MAPFILE[@]}"; }')
        monkeypatch.setenv("BASH_ENV", (tmp_path / "cat.sh").as_posix())
    monkeypatch.setattr(socket.socket, "connect", lambda *address: pytest.fail("It must need no network."))
    profile, asked = demo_profile(), []
    note = profile.folder / "workspace" / "notes.md"

    async def send(text, *answers):
        async def ask(question):
            asked.append(question)
            return next(waiting)

        waiting, host = iter(answers), SimpleNamespace(emit=lambda event: None, ask=ask)
        return (await engines.run(Request(session, text), "builtin", host)).reply

    with closing(Archive(profile)) as archive:
        engines, session = Engines(archive, Settings()), archive.find("Move the ledger to the new server")[1]
        assert "denied" in await send("no", "restore", "deny")  # It is kept, and has to be restored first.
        assert not note.exists()
        assert "The file is written" in await send("$(hello) 你好", "once")
        assert note.read_text("utf-8") == "$(hello) 你好\n"
        assert "That is the whole script" in await send("go on", "once")
    *_earlier, output, _reply = texts = rows(profile.database, "SELECT content FROM messages ORDER BY id")
    assert "$(hello) 你好" in output[0] and "hello" not in asked[-1].detail
    assert any("I am a **scripted model**" in text for (text,) in texts)
    assert all(path == cache_folder() for path in data_folder().glob("*"))  # On Windows, one is in the other.
    assert not list((tmp_path / "work").iterdir())
