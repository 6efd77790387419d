"""Finding a conversation from a description."""

from datetime import date, datetime

import pytest
import time_machine

from hermes_tui.api.mcp_tools import ArchiveTools
from hermes_tui.config.settings import Settings
from hermes_tui.index.recall import by_words
from hermes_tui.query.times import take_times
from hermes_tui.system.folders import cache_folder
from hermes_tui.text.fold import fold
from tests.search.asking import delete_session, undo
from tests.support.commands import cli
from tests.support.history import call

CHATS = {
    "pay": ("The payment test fails on every second run", "A race in the checkout fixture. Freeze the clock."),
    "bike": ("I bought a bicycle for the road trip", "Mind the tyres."),
    "photo": ("Which lens for photography at night?", "A fast one."),
    "fapiao": ("上个月的发票和银行流水对不上", "先按日期对账，再查重复的发票。"),
    "hair": ("头发掉得厉害怎么办", "早点睡觉。"),
    "ru": ("Не работают резервные копии на сервере", "Проверьте диск."),
    "es": ("Necesito renovar los pasaportes", "Pide cita."),
    "ja": ("サーバーのバックアップが失敗しました", "ディスクを確認してください。"),
}


@pytest.fixture
def chats(history):
    for name, turns in CHATS.items():
        history.session(name, *turns)
    history.session("titled", "hello", "hi", title="Mortgage rates")
    return history


def recalled(*words):
    return [each["id"] for each in cli("recall", *words, "--json").json]


def at(day):
    return datetime.fromisoformat(day).timestamp()


def test_a_description_finds_its_conversation_and_no_other(chats, indexed):
    expected = {
        "that time the payments tests kept failing": ["pay"],
        "the paymnet chekcout thing": ["pay"],
        "what did I buy": ["bike"],
        "the roadtrip": ["bike"],
        "my photos... photograph": ["photo"],
        "發票對賬": ["fapiao"],
        "резервная копия": ["ru"],
        "cuando hablamos de la renovación del pasaporte": ["es"],
        "バックアップの失敗について": ["ja"],
        "something about a mortgage": ["titled"],
        'rm -rf "bicycle OR NOT': ["bike"],
        "quantum chromodynamics last March": [],
        "量子发动机": [],
        "what was that": [],
        "?! \x00 *": [],
    }
    assert {text: recalled(text) for text in expected} == expected


def test_the_passage_is_the_message_that_answers(history):
    ids = history.session(
        "s", "the clock is ticking", *["small talk"] * 8, "Freezing the clock fixes the race. 发票对账"
    )
    (found,) = cli("recall", "freeze clock race 发票对账", "--json").json
    snippet = found["snippet"]
    assert (snippet["message_id"], found["message_ids"]) == (ids[-1], [ids[0], ids[-1]])
    assert [snippet["text"][a:b] for a, b in snippet["highlights"]] == ["Freezing", "clock", "race", "发票对账"]


@pytest.mark.parametrize("budget", [8000, 3], ids=["rare", "common"])
def test_tool_output_and_cron_runs_do_not_drown_a_chat(history, indexed, monkeypatch, budget):
    monkeypatch.setattr(by_words, "_RARE_HITS", budget)
    monkeypatch.setattr(by_words, "_SHORTLIST", 4)
    history.session("chat", "why is the backup disk failing?", "It is full.")
    for run in range(8):
        history.session(f"cron_{run}", "check the backup disk failing", "backup disk failing", source="cron")
    history.session("log", "show the log")
    for _ in range(5):
        history.message("log", "assistant", "", calls=[call("terminal", command="cat log")])
        history.message("log", "tool", "backup disk failing again " * 300, tool_call_id="c1")
    assert recalled("when the backup disk failed", "--limit", 1) == ["chat"]
    assert recalled("backup disk role:tool") == ["log"]
    assert recalled("backup disk", "-source:cron") == ["chat", "log"]


@time_machine.travel(at("2026-08-14"))
def test_a_time_is_a_hint_and_not_a_filter(history):
    for name, day in (("march", "2026-03-10"), ("july", "2026-07-10"), ("latest", "2026-08-13")):
        history.clock = at(day)
        history.session(name, "the invoice 发票 is wrong")
    assert recalled("the invoice last March") == ["march", "latest", "july"]
    assert recalled("上个月的发票")[0] == "july"
    assert recalled("the invoice in 2019") == ["latest", "july", "march"]
    assert recalled("what did we talk about yesterday") == ["latest"]
    assert recalled("invoice before:2026-04") == ["march"]


@pytest.mark.parametrize(
    ("text", "first", "days"),
    [
        ("on 3rd of June, 2023", "2023-06-03", 1),
        ("Febuary 9 2024", "2024-02-09", 1),
        ("2025-12-31", "2025-12-31", 1),
        ("last August", "2025-08-01", 31),
        ("in May", "2026-05-01", 31),
        ("march last year", "2025-03-01", 31),
        ("last winter", "2025-12-01", 90),
        ("last week", "2026-08-03", 7),
        ("last Friday", "2026-08-07", 1),
        ("two weeks ago", "2026-07-28", 7),
        ("去年十二月二十五號", "2025-12-25", 1),
        ("上上个月", "2026-06-01", 30),
        ("上周三", "2026-08-05", 1),
        ("前天", "2026-08-12", 1),
        ("it may fall, march on, 13月, 2026-02-30, 0月0日", None, 0),
    ],
)
def test_times_named_in_passing(text, first, days):
    periods, _rest, _words = take_times(fold(text), date(2026, 8, 14))
    likeliest = max(periods, key=lambda period: period.likelihood, default=None)
    assert (likeliest and (likeliest.start, likeliest.days)) == (first and (at(first), days))


def test_text_that_is_gone_is_not_recalled(chats):
    undone = chats.session("undone", "the zeppelin", "yes")
    assert recalled("zeppelin bicycle lens") != []
    undo(chats, *undone)
    delete_session(chats, "bike")
    chats.sql("UPDATE messages SET content = 'Which XXXX for photography at night?' WHERE content LIKE '%lens%'")
    assert recalled("zeppelin bicycle lens") == []


def test_recall_works_without_a_cache_folder(chats):
    cache_folder().parent.mkdir(parents=True, exist_ok=True)
    cache_folder().write_text("a file is in its place")
    assert recalled("failing payments") == ["pay"]


def test_related_conversations_share_a_subject(chats):
    chats.session("again", "The checkout payment test is flaky again", "Is the clock frozen in that fixture?")
    chats.session("chance", "I run every morning", "Good for you.")
    assert recalled("--related", "pay") == ["again"]
    assert cli("recall").status == cli("recall", "words", "--related", "pay").status == 2


def test_search_points_to_recall_and_offers_only_likely_spellings(chats):
    assert "hermes-tui recall" in cli("search", "payments", "failing").err
    assert "Did you mean “payment”?" in cli("search", "paymetn", "race").err
    for unlikely in ("pavements", "pace", "paymetn bicycle"):
        assert "Did you mean" not in cli("search", unlikely).err


@time_machine.travel(at("2026-08-14"))
def test_a_source_that_is_named_in_passing_is_a_hint(history):
    for name, day, source, text in (
        ("old", "2026-06-01", "telegram", "the invoice is wrong"),
        ("phone", "2026-08-04", "telegram", "what is for dinner"),
        ("bot", "2026-08-05", "cli", "the telegram bot is down"),
        ("desk", "2026-08-06", "cli", "the invoice is wrong"),
    ):
        history.clock = at(day)
        history.session(name, text, source=source)
    assert recalled("telegram last week") == ["phone", "bot"]
    assert recalled("上周在电报上聊的")[0] == "phone"
    assert recalled("the invoice on Telegram")[:2] == ["old", "desk"]
    assert recalled("telegram bot") == ["bot"]
    assert "--all-profiles" in cli("recall", "the invoice in Codex").err


def test_a_match_on_a_small_part_of_the_description_is_called_weak(chats):
    assert [each["weak"] for each in cli("recall", "the failing payment tests", "--json").json] == [False]
    text = "the clock tower that lightning struck in Prague"
    assert [(each["id"], each["weak"]) for each in cli("recall", text, "--json").json] == [("pay", True)]
    assert "Nothing fits well" in cli("recall", text).err


def test_one_exact_hit_does_not_hide_the_closest_from_an_agent(chats):
    chats.session("asking", "find the failing payments")
    with chats.archive() as archive:
        found = ArchiveTools([archive], Settings(), redact=True).search("failing payments")
    assert [each["session"] for each in found["results"]] == ["asking"]
    assert [(each["session"], each["weak"]) for each in found["closest"]] == [("pay", False)]


def test_a_session_id_gives_its_conversation_first(history):
    history.session("20260814_0417_ab12", "a soup recipe")
    history.session("other", "see 20260814_0417_ab12")
    assert recalled("20260814_0417_ab12") == ["20260814_0417_ab12", "other"]


def test_an_old_conversation_is_found_by_common_words_alone(history, indexed, monkeypatch):
    for name, most in (("_RARE_HITS", 5), ("_HITS_TOGETHER", 4), ("_FULLEST_PAIRS", 2)):
        monkeypatch.setattr(by_words, name, most)
    history.session("old", "the server is slow", "clear the cache and the log")
    for number in range(12):
        turns = ("server log", "slow cache", "server cache", "slow log", "cache log", "server slow")
        history.session(f"new{number}", *(each for turn in turns for each in (turn, "ok", "ok", "ok")))
    assert recalled("log slow cache server")[0] == "old"


def test_search_suggests_only_a_filter_value_that_is_close(chats):
    assert "Try is:archived." in cli("search", "is:archvied").err
    assert "The choices are: archived, pinned" in cli("search", "is:secret").err
