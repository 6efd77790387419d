"""What scripts rely on."""

import csv
import io
import os
import shutil
import subprocess
import time

import pytest

from hermes_tui.cli.parser import COMMANDS, parse_arguments
from hermes_tui.system.log import report_crash
from tests.support.commands import PROGRAM, cli
from tests.support.damage import strict_json
from tests.support.history import call

USAGE = "input_tokens output_tokens cache_read_tokens cache_write_tokens reasoning_tokens api_call_count cost_usd"
CONVERSATION = "id tip chain subagents title preview source model started_at last_active archived usage usage_total"


@pytest.fixture
def chats(history):
    history.session("abc", "quince", title="Jam", end_reason="compression", input_tokens=10, model="m")
    history.session("abc2", "more", title="Jam #2", parent_session_id="abc")
    history.session("abd", "medlar", title="Fruit #2", source="telegram")
    history.session("cron_job_20260101_000000", "quince", source="cron", title="abc")
    history.session("old", "pear", archived=1)
    return history


def ids(*arguments):
    return [each["id"] for each in cli(*arguments, "--json").json]


def test_the_keys_of_the_json(chats):
    shown, hit = cli("show", "abc", "--json").json, cli("search", "medlar", "--json").json[0]
    stats = cli("stats", "--json").json
    for value, keys in (
        (cli("list", "--json").json[0], CONVERSATION),
        (hit, f"{CONVERSATION} message_ids snippet"),
        (hit["snippet"], "message_id text highlights"),
        (shown, f"{CONVERSATION} parts messages"),
        (shown["parts"][1], "id parent link end_reason usage"),
        (shown["messages"][0], "id session_id role kind text timestamp in_context"),
        (stats["totals"], f"{USAGE} unpriced_sessions"),
        (stats["groups"][0], "key usage"),
    ):
        assert set(keys.split()) <= set(value)
    assert [(part["parent"], part["link"]) for part in shown["parts"]] == [(None, None), ("abc", "compression")]


def test_list_says_what_it_left_out(chats):
    assert ids("list") == ["abd", "abc"]
    assert cli("list").err.startswith("2 ")
    assert (len(ids("list", "--all")), len(ids("list", "--all", "--limit", 1))) == (4, 1)
    assert ids("list", "is:archived") == ["old"]


def test_shared_flags_go_before_or_after_the_command(chats, monkeypatch):
    monkeypatch.setenv("HERMES_HOME", "nowhere")
    for arguments in (("--db", chats.path, "--read-only", "list"), ("list", "--read-only", f"--db={chats.path}")):
        assert ids(*arguments) == ["abd", "abc"]
    for arguments in (["-p", "list", "show", "x"], ["show", "-p", "list", "x"], ["-plist", "show", "x"]):
        options = parse_arguments(arguments)
        assert (options.profile, options.command, options.session) == ("list", "show", "x")
    assert (parse_arguments(["Jam", "-p", "w"]).session, parse_arguments([]).command) == ("Jam", "browse")


def test_negations_are_not_flags(chats):
    assert ids("search", "quince", "-source:cron") == ids("search", "-source:cron", "quince") == ["abc"]
    assert ids("list", "-source:cli") == ids("list", "-quince", "-pear") == ["abd"]
    assert cli("stats", "--query", "-source:cli", "--json").json["conversations"] == 2
    assert cli("secrets", "-source:cli", "--json").json == []
    assert parse_arguments(["ask", "why", "-source:cron"]).words == ["why", "-source:cron"]


@pytest.mark.parametrize(
    ("name", "root"),
    [
        ("abc", "abc"),
        ("abc2", "abc"),
        ("Jam", "abc"),
        ("jam #2", "abc"),
        ("fruit", "abd"),
        ("ol", "old"),
        (" old ", "old"),
    ],
)
def test_names_of_a_session(chats, name, root):
    assert cli("show", name, "--json").json["id"] == root


def test_an_ambiguous_name_lists_the_candidates(chats):
    done = cli("show", "ab")
    assert (done.status, done.out) == (1, "")
    assert [line.split()[0] for line in done.err.splitlines()[1:]] == ["abd", "abc"]


@pytest.mark.parametrize(
    "name", ["zzz", "", "%", "a_c", "*", "\udcff", "x" * 100_000], ids=lambda name: ascii(name[:5])
)
def test_an_unknown_session(chats, name):
    for command in ("show", "export", *(() if name else ("stats", "activity"))):
        done = cli(command, name)
        assert (done.status, done.out, done.err.count("\n")) == (1, "", 1)
        assert "no session" in done.err


@pytest.mark.parametrize(
    "line",
    [
        *("show", "search", "export", "list --nope", "list --limit -1", "list --limit x", "stats --json --csv"),
        *("stats --by year", "stats on:yesterdy", "stats --by-call --by-start", "activity --only --whole"),
        *("export abc --format pdf", "export --query x --part", "export abc --range 5-2"),
        *("-p a --db b list", "list -p", "index --clear --rebuild", "completion nope"),
    ],
)
def test_wrong_usage(chats, line):
    done = cli(*line.split())
    assert (done.status, done.out) == (2, "")
    assert done.err


def test_no_results_are_a_success(chats):
    assert ids("search", "zzz") == ids("list", "source:zzz") == []
    assert cli("stats", "--query", "zzz", "--json").json["groups"] == []
    assert cli("stats", "--query", "zzz").status == cli("export", "--query", "zzz").status == 0


def test_help_and_version():
    assert cli("--version").out.startswith("hermes-tui ")
    for command in COMMANDS:
        assert command in cli("--help").out
        assert cli(command, "--help").out.startswith(f"usage: hermes-tui {command}")


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "tcsh"])
def test_completion_scripts(shell):
    script = cli("completion", shell).out
    assert all(word in script for word in (*COMMANDS, "redact"))
    if shell == "bash" and os.name == "posix" and shutil.which(shell):
        subprocess.run([shell, "-n"], input=script.encode(), check=True)


def test_a_closed_pipe(history):
    history.session("s", *["long line " * 2000] * 50)
    with subprocess.Popen([*PROGRAM, "show", "s"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_output_is_utf8_in_any_locale(history):
    history.session("s", '\0json:"茶 \\ud800"', estimated_cost_usd=float("inf"))
    environment = {**os.environ, "LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*PROGRAM, "show", "s", "--json"], capture_output=True, env=environment, check=True)
    assert strict_json(done.stdout.decode())["preview"] == "茶 \ufffd"


@pytest.mark.parametrize("model", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "a;=1", "＝1", '",=1'])
def test_stored_text_is_never_a_formula(history, model):
    history.session("s", model=model, input_tokens=5)
    text = cli("stats", "--by", "model", "--csv").out
    (row,) = csv.DictReader(io.StringIO(text))
    assert row["input_tokens"] == "5"
    assert not any(cell.strip().startswith(tuple("=+-@＝")) for cell in row["key"].split(";"))


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the time zone cannot be set")
def test_a_session_counts_on_the_local_day_that_it_started(history, monkeypatch):
    monkeypatch.setenv("TZ", "NPT-5:45")
    time.tzset()
    midnight = 1767204900  # 2026-01-01 there.
    history.session("before", "spans months", started_at=midnight - 1, input_tokens=1)
    history.session("after", started_at=midnight, input_tokens=2)
    for grouping, wanted in (
        ("day", {"2025-12-31": 1, "2026-01-01": 2}),
        ("week", {"2026-W01": 3}),
        ("month", {"2025-12": 1, "2026-01": 2}),
    ):
        groups = cli("stats", "--by", grouping, "--json").json["groups"]
        assert {group["key"]: group["usage"]["input_tokens"] for group in groups} == wanted


def test_stats_by_tool_and_job(chats):
    chats.message("abc", "assistant", "", calls=[call("ls"), call("ls", "c2"), call("cat", "c3")])
    for _with_and_without_index in range(2):
        groups = cli("stats", "--by", "tool", "--json").json["groups"]
        assert [(each["key"], each["calls"], each["usage"]["input_tokens"]) for each in groups] == [
            ("ls", 2, 10),
            ("cat", 1, 10),
        ]
        cli("index")
    chats.session("cron_bare_20260101_000000", "Check the backup\nand report", source="cron")
    jobs = cli("stats", "--by", "job", "--json").json["groups"]
    assert [(each["key"], each["name"]) for each in jobs] == [("bare", "Check the backup"), ("job", "abc")]


def test_our_estimate_is_kept_apart(history):
    history.session("s", model="gpt-4o", billing_provider="openai", input_tokens=1_000_000)
    stats = cli("stats", "--estimate", "--json").json
    assert (stats["totals"]["cost_usd"], stats["totals"]["unpriced_sessions"]) == (None, 1)
    assert stats["our_estimate_usd"] > 0
    assert "our estimate" in cli("stats", "--estimate").err


def test_the_crash_log_quotes_no_data():
    words = "private words".upper()
    with pytest.raises(KeyError) as caught:
        {}[words]
    with open(report_crash(caught.value).rpartition(" in ")[2], encoding="utf-8") as file:
        log = file.read()
    assert "KeyError" in log
    assert words not in log
