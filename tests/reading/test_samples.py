"""Our answers against those of the Hermes releases that wrote the sample homes."""

import json
from collections import Counter
from contextlib import closing

import pytest

from hermes_tui.api.archive import Archive
from hermes_tui.api.storage import active_profile
from hermes_tui.model.content import loaded_content, replay
from hermes_tui.model.decode import decode_summary, is_hidden, summary_parts
from tests.support.commands import cli
from tests.support.samples import HOMES, expected

COUNTERS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "api_call_count",
)


@pytest.fixture(params=HOMES)
def home(request, sample_home):
    return sample_home(request.param)


@pytest.fixture
def archive(home):
    with closing(Archive(active_profile())) as opened:
        yield opened


def counters(*usages):
    return {name: sum(usage.get(name) or 0 for usage in usages) for name in COUNTERS}


def cost(*usages):
    return sum(usage["actual_cost_usd"] or usage["estimated_cost_usd"] or 0 for usage in usages)


def test_conversations(home):
    answers, listed = expected(home), cli("list", "--all", "--limit", 0, "--json").json
    assert [each["id"] for each in listed] == [each["root"] for each in answers["conversations"]]
    for ours, theirs in zip(listed, answers["conversations"], strict=True):
        for key in ("tip", "chain", "title", "source"):
            assert ours[key] == theirs[key]
        assert ours["last_active"] == pytest.approx(theirs["last_active"], abs=1e-3)
        assert (not ours["archived"] and not ours["hidden"]) == theirs["in_default_list"]
        assert counters(ours["usage"]) == counters(theirs["totals"])
        parts = [answers["sessions"][part]["usage"] for part in theirs["chain"]]
        assert (ours["usage"]["cost_usd"] or 0) == pytest.approx(cost(*parts))


def test_default_list(home):
    wanted = [
        each["root"]
        for each in expected(home)["conversations"]
        if each["in_default_list"] and each["source"] not in ("cron", "tool", "kanban", "oneshot")
    ]
    assert [each["id"] for each in cli("list", "--json").json] == wanted


def test_links_resume_targets_and_system_prompts(home, archive):
    for session_id, theirs in expected(home)["sessions"].items():
        family = archive.family(session_id)
        assert family.lineage.links.get(session_id) == theirs["link"], session_id
        # Release 11 resumes the very part that it is given, with the context from before the compression.
        if expected(home)["schema_version"] > 11 or theirs["end_reason"] != "compression":
            assert family.conversation.tip == theirs["resume_target"], session_id
        assert archive.records.system_prompt(session_id) == theirs["system_prompt"]


def test_replay(home, archive):
    for session_id, theirs in expected(home)["sessions"].items():
        rows = replay(archive.store.live_rows(session_id))
        assert len(rows) == len(theirs["replay"]), session_id
        for row, message in zip(rows, theirs["replay"], strict=True):
            assert (row.role, loaded_content(row)) == (message["role"], message["content"])
            assert json.loads(row.tool_calls or "null") == message.get("tool_calls")
            assert (row.tool_call_id, row.api_content) == (message.get("tool_call_id"), message.get("api_content"))


@pytest.mark.parametrize("name", [name for name in HOMES if name.startswith("head")])
def test_transcripts_of_head(name, sample_home):
    """Hermes names a copied message by its newest copy, and we by its first."""
    home = sample_home(name)
    with closing(Archive(active_profile())) as archive:
        for theirs in expected(home)["conversations"]:
            ours = list(dict.fromkeys(each["id"] for each in cli("show", theirs["root"], "--json").json["messages"]))
            wanted = theirs["transcript_message_ids"]
            rows = archive.records.rows(ours + wanted)
            assert Counter(rows[key][1:4] for key in ours) == Counter(rows[key][1:4] for key in wanted)
            assert all(first <= newest for first, newest in zip(sorted(ours), sorted(wanted), strict=True))


def test_no_prompt_of_a_compressed_conversation_is_lost_or_doubled(home, archive):
    for theirs in expected(home)["conversations"]:
        stored = [
            row
            for part in theirs["chain"]
            for row in archive.records.rows([each.id for each in archive.records.headers(part) if each.state]).values()
        ]
        summaries = {decode_summary(row).text for row in stored if summary_parts(row) and not is_hidden(row)}
        if not summaries:
            continue
        shown = cli("show", theirs["root"], "--json").json["messages"]
        prompts = [each["text"] for each in shown if (each["role"], each["kind"]) == ("user", "message")]
        assert len(prompts) == len(set(prompts))
        assert {row.content for row in stored if row.role == "user" and not summary_parts(row)} <= {
            each["text"] for each in shown
        }
        assert {each["text"] for each in shown if each["kind"] == "summary"} == summaries


def test_totals(home):
    answers = expected(home)
    side_tasks = answers.get("auxiliary_totals") or {"actual_cost_usd": 0, "estimated_cost_usd": 0}
    sessions = [each["usage"] for each in answers["sessions"].values()]
    for grouping in ("day", "week", "month", "model", "source", "session"):
        stats = cli("stats", "--by", grouping, "--json").json
        groups = [group["usage"] for group in stats["groups"]]
        assert counters(stats["totals"]) == counters(answers["totals"], side_tasks) == counters(*groups)
        assert (stats["totals"]["cost_usd"] or 0) == pytest.approx(cost(*sessions, side_tasks))
        assert sum(group["cost_usd"] or 0 for group in groups) == pytest.approx(cost(*sessions, side_tasks))


@pytest.mark.parametrize("name", ["v22", "v22/profiles/work", "head"])
def test_usage_by_model(name, sample_home):
    wanted = expected(sample_home(name))["usage_by_model"]
    groups = cli("stats", "--by", "model", "--json").json["groups"]
    ours = {group["key"]: counters(group["usage"]) for group in groups if any(counters(group["usage"]).values())}
    assert ours == {model: counters(usage) for model, usage in wanted.items()}


@pytest.mark.thorough
def test_browsing_changes_no_byte(home):
    database = home / "state.db"
    before = database.read_bytes(), database.stat().st_mtime_ns
    commands = [("list", "--all"), ("search", "the"), ("stats", "--by", "tool"), ("index", "--rebuild")]
    commands += [("export", "--query", "", "--format", form, "-o", "-") for form in ("md", "html", "jsonl")]
    commands += [("show", each["root"]) for each in expected(home)["conversations"]]
    for command in commands:
        assert cli(*command).status == 0
    assert (database.read_bytes(), database.stat().st_mtime_ns) == before
    assert not any(wal.stat().st_size for wal in home.glob("*-wal"))
