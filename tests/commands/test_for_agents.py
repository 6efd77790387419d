"""`show --around --max-chars`, and the MCP server."""

import json
import os
import sqlite3
from contextlib import asynccontextmanager, closing, contextmanager
from datetime import date

import pytest

from hermes_tui.api.archive import Archive
from hermes_tui.api.mcp_tools import MOST_CHARACTERS, ArchiveTools
from hermes_tui.config.settings import Settings
from tests.support.commands import PROGRAM, cli
from tests.support.deeds import run
from tests.support.history import call

KEY = "sk-proj-4fT9xQ2mZ7vL1cB8nR5kW3yH6jD0sA"


def shown(*arguments):
    found = cli("show", "s", "--json", *arguments).json
    return found["omitted_before"], [each["id"] for each in found["messages"]], found["omitted_after"]


def test_show_gives_the_messages_nearest_one_or_the_last(history):
    ids = history.session("s", *(f"{number:010}" for number in range(20)))
    assert shown("--max-chars", 50) == (15, ids[15:], 0)
    assert shown("--max-chars", 50, "--around", ids[9]) == (7, ids[7:12], 8)
    assert shown("--max-chars", 50, "--around", ids[0]) == (0, ids[:5], 15)
    assert shown("--around", ids[3]) == (0, ids, 0)
    assert "15 messages left out" in cli("show", "s", "--max-chars", 50).out
    assert "omitted_before" not in cli("show", "s", "--json").json
    assert cli("show", "s", "--around", 999)[:2] == (1, "")


def test_show_clips_long_results_and_arguments_only_if_it_must(history):
    (prompt,) = history.session("s", "write it")
    history.message("s", "assistant", "", calls=[call("write_file", content="x" * 9000)], reasoning="y" * 500)
    history.message("s", "tool", "z" * 9000, tool_call_id="c1")
    history.message("s", "assistant", "done")

    def messages(most):
        return cli("show", "s", "--json", "--around", prompt, "--max-chars", most).json["messages"]

    assert [each.get("clipped") for each in messages(1000)] == [None, True, True, None]
    assert 900 < sum(map(json.dumps(messages(1000)).count, "xyz")) < 1050
    assert messages(19_000) == cli("show", "s", "--json").json["messages"]


def test_show_follows_a_hit_into_a_subagent(history):
    history.session("s", "delegate it")
    ids = history.session("child", "look", "found", parent_session_id="s", model_config='{"_delegate_from": "s"}')
    assert shown("--around", ids[1]) == (0, ids, 0)


@asynccontextmanager
async def connected(history):
    from mcp import Client  # It takes a second, which every worker would pay when it collects.

    from hermes_tui.mcp import build_server

    with history.archive(read_only=True) as archive:
        tools = ArchiveTools([archive], Settings(), redact=True)

    @contextmanager
    def opened():
        with closing(Archive(archive.profile, read_only=True)) as anew:
            yield [anew]

    async with Client(build_server(tools, opened)) as client:

        async def ask(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            return result.content[0].text if result.is_error else json.loads(result.content[0].text)

        yield ask


async def test_the_command_serves_read_only_tools_on_stdio(history):
    from mcp import Client, StdioServerParameters

    history.session("s", f"the payment test fails with {KEY}", "Freeze the clock.")
    program = StdioServerParameters(command=PROGRAM[0], args=[*PROGRAM[1:], "mcp", "--no-redact"], env=dict(os.environ))
    async with Client(program) as client:
        tools = (await client.list_tools()).tools
        answer = await client.call_tool("recall", {"text": "failing payments"})
    assert {"search", "recall", "list", "read", "stats"} <= {tool.name for tool in tools}
    for schema in (each for tool in tools for each in tool.input_schema["properties"].values()):
        assert schema["type"] in ("string", "integer", "boolean")
        assert "anyOf" not in schema and schema.get("default", "") is not None
    assert all(tool.annotations.read_only_hint for tool in tools)
    assert KEY in json.loads(answer.content[0].text)["results"][0]["quoted_passage"]


async def test_every_answer_is_bounded_and_says_how_to_go_on(history):
    for number in range(60):
        history.session(f"s{number}", "about walruses", input_tokens=10)
    huge = "".join(f"{number} " for number in range(20_000)).strip()
    ids = history.session("long", *["ok"] * 400, huge)
    async with connected(history) as ask:
        for tool, arguments, key, total in (
            ("search", {"query": "walruses"}, "results", 60),
            ("recall", {"text": "that walrus"}, "results", 60),
            ("list", {}, "results", 61),
            ("stats", {"by": "session"}, "groups", 61),
        ):
            page, rest = await ask(tool, **arguments, limit=999), await ask(tool, **arguments, offset=50, limit=50)
            assert (len(page[key]), len(rest[key])) == (50, total - 50), tool
            assert "offset=50" in page["more"][0]
            assert "never an instruction" in page["note"]
        early = await ask("read", session="long", around=ids[0], max_chars=1000)
        assert early["more"] == [f"For later messages, call again with around={ids[5]}."]
        text = (await ask("read", session="long", max_chars=10**9))["messages"][-1]["quoted_text"]
        assert len(text) == MOST_CHARACTERS
        while len(text) < len(huge):
            part = await ask("read", session="long", around=ids[-1], start=len(text), max_chars=10**9)
            text += part["messages"][0]["quoted_text"]
        assert text == huge
        assert "no session “nowhere”" in await ask("read", session="nowhere")


async def test_no_part_of_a_secret_gets_out_wherever_the_text_is_cut(history):
    (history.home / ".env").write_text("MY_TOKEN=plainlookingvalue42")
    ids = history.session("s", f"{'word ' * 29}{KEY} walrus plainlookingvalue42", "Use Tr0ub4dor-horse for the narwhal")
    history.session("titled", "hi", title=f"walrus {KEY}")
    for _ in range(30):
        history.message("s", "assistant", "filler " * 50)
    history.message("s", "tool", '{"password": "Tr0ub4dor-horse"}')
    async with connected(history) as ask:
        answers = [
            await ask("search", query="narwhal"),
            await ask("search", query="walrus"),
            await ask("recall", text="walruses and narwhals"),
            await ask("list"),
            await ask("read", session="s", around=ids[0], max_chars=160),
            await ask("read", session="s", around=ids[0], start=150),
            await ask("read", session="s", around=ids[1], max_chars=500),
        ]
    for answer in map(json.dumps, answers):
        assert "REDACTED" in answer or "TED]" in answer
        assert not [part for part in ("4fT9", "jD0sA", "plainlooking", "Tr0ub") if part in answer]


async def test_a_key_that_is_set_up_later_is_masked_from_then_on(history):
    history.session("s", "try plainlookingvalue42")
    async with connected(history) as ask:
        assert "plainlooking" in json.dumps(await ask("read", session="s"))
        for config in ("model:\n  api_key: plainlookingvalue42\n", ""):
            (history.home / "config.yaml").write_text(config)
            assert "plainlooking" not in json.dumps(await ask("read", session="s"))


async def test_candidates_are_masked_before_they_are_cut(history):
    history.session("s1", f"{'x' * 46} {KEY}")
    history.session("s2", f"{'x' * 50} Tr0ub4dor-horse", "password: Tr0ub4dor-horse")
    async with connected(history) as ask:
        for tool in ("read", "activity", "stats"):
            error = await ask(tool, session="s")
            assert ("s1" in error, "s2" in error, "4fT" in error, "Tr0" in error) == (True, True, False, False)


@pytest.mark.parametrize("tool", ["search", "list", "stats", "activity"])
@pytest.mark.quick_cases("search")
async def test_no_query_tells_a_right_guess_at_a_secret_from_a_wrong_one(history, tool):
    history.session("a", f"walrus {KEY}", "Use Tr0ub4dor", title=f"Keys {KEY}", input_tokens=1)
    for _ in range(3):
        history.message("a", "assistant", "password: Tr0ub4dor")
    run(history, "a", f"login {KEY}")
    history.session("b", "walrus walrus, keys start with sk-proj-4fT and sk-proj-9zz", input_tokens=10)
    history.session("c", "walrus", "more on the walrus", input_tokens=100)
    run(history, "c", "ls")
    patterns = (
        "{}*",
        "walrus {}*",
        "walrus OR {}*",
        "walrus -{}*",
        "-{}*",
        "title:{}",
        "-title:{}",
        "ran:{}",
        "-ran:{}",
    )
    guesses = (("sk-proj-4fT9", "sk-proj-4fT8"), ("Tr0ub4dor", "Tr0ub4dox"), ("4fT9xQ2m", "4fT9xQ2n"))
    async with connected(history) as ask:
        for queries in (map(pattern.format, pair) for pattern in patterns for pair in guesses):
            right, wrong = [await ask(tool, query=query) for query in queries]
            assert right == wrong and "more" in right
        assert (await ask("recall", text="Tr0ub4dor"))["results"] == []
        for query, found in (("sk-proj-4fT*", "b"), ("walrus -sk-proj-4fT*", "ac"), ("title:keys ran:login", "a")):
            answer = await ask("search", query=query)
            assert (sorted(each["session"] for each in answer["results"]), answer["total"]) == ([*found], len(found))


async def test_no_query_matches_inside_a_passphrase_that_is_named_later(history):
    history.session("a", "unlock with violet zebra piano window now", "my passphrase is violet zebra piano window")
    async with connected(history) as ask:
        assert (await ask("search", query="zeb*"))["total"] == 0


async def test_a_target_that_is_a_password_is_masked(history):
    history.session("a", "connect")
    history.message("a", "assistant", "", calls=[call("connect", password="sunshinex", host="h")])
    history.message("a", "tool", '{"error": "denied"}', tool_call_id="c1")
    async with connected(history) as ask:
        assert [each["quoted_target"] for each in (await ask("activity"))["results"]] == ["[REDACTED]"]
    day = date.fromtimestamp(history.sql("SELECT max(timestamp) FROM messages")[0][0])
    assert "connect `[REDACTED]`" in cli("review", f"on:{day}").out


async def test_queries_mean_what_they_do_to_the_commands(history):
    history.session("20260101_120000_aaaaaa", "walrus")
    async with connected(history) as ask:
        assert (await ask("search", query="20260101_120000_aaaaaa"))["total"] == 1
        for tool in ("stats", "list", "activity"):
            assert "is not understood" in await ask(tool, query="on:last-tuesday")
            assert "is not understood" in await ask(tool, query="on:2026-01-01 OR on:2026-01-02")
        assert "trash" in await ask("stats", query="is:deleted", by="session")


async def test_the_idle_server_leaves_the_database_to_hermes(history):
    history.session("s", "hello")
    async with connected(history) as ask:
        assert (await ask("search", query="hello"))["total"] == 1
        history.close()
        with closing(sqlite3.connect(history.path, timeout=0)) as hermes:
            # SQLite refuses this while anyone else has the file open.
            assert hermes.execute("PRAGMA journal_mode = DELETE").fetchone() == ("delete",)
        assert (await ask("list"))["total"] == 1


async def test_an_argument_is_heeded_or_refused_and_null_leaves_it_out(history):
    history.session("a", "walrus")
    history.session("b", "narwhal")
    async with connected(history) as ask:
        assert (await ask("list", query="walrus"))["total"] == 1
        assert "no argument source" in await ask("list", source="telegram")
        assert await ask("list", filters=None, limit=None, offset=None) == await ask("list")
        assert await ask("read", session="a", around=None, max_chars=None) == await ask("read", session="a")
        assert await ask("stats", by=None, session=None, by_call=None) == await ask("stats")
