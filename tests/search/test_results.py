"""Ranking, snippets, advice, and what the commands print."""

import random
import time

import pytest

from hermes_tui.api.advice import advice_for
from hermes_tui.index.text import lookup
from hermes_tui.query.language import parse_query
from hermes_tui.query.snippets import fit_snippet, highlights, make_snippet
from hermes_tui.query.terms import Term
from hermes_tui.text.cells import width
from tests.search.asking import delete_session, ranked, results, undo
from tests.support.commands import cli
from tests.support.history import History


def marked(text, spans):
    return [text[start:end] for start, end in spans]


def test_people_come_before_cron(history, engine):
    history.session("person", "is there a backup of the ledger, or did we lose it?")
    history.clock = time.time() - 9000
    for run in range(30):
        history.session(f"cron_job_2026_{run}", "backup", "backup ok", source="cron", title=f"backup {run}")
    assert ranked("backup")[0] == "person"
    assert ranked("backup", "--sort", "newest")[::30] == ["cron_job_2026_29", "person"]


def test_speech_comes_before_tool_output(history, engine):
    history.session("spoken", "hm", "try nginx")
    history.session("logged", "look")
    for _ in range(20):
        history.message("logged", "tool", "nginx nginx nginx")
    assert ranked("nginx") == ["spoken", "logged"]


def test_terms_in_one_message_come_first_and_make_the_snippet(history, engine):
    ids = history.session("together", "docker", "docker 的发票")
    history.session("apart", "docker docker", "发票", "docker", "发票")
    first, second = results("docker 发票")
    assert (first["id"], second["id"]) == ("together", "apart")
    assert (first["snippet"]["message_id"], first["message_ids"]) == (ids[1], ids)


def test_titles_frequency_and_recency_count(history, engine):
    history.session("titled", "hello", title="About kafka")
    history.session("often", *["kafka"] * 6)
    history.session("once", "kafka")
    assert ranked("kafka") == ["titled", "often", "once"]
    assert results("kafka")[0]["snippet"] == {"message_id": None, "text": "About kafka", "highlights": [[6, 11]]}
    history.clock = time.time() - 400 * 86400
    history.session("old", "pulsar", "pulsar")
    history.clock = time.time() - 1000
    history.session("new", "pulsar")
    assert ranked("pulsar") == ["new", "old"]


def test_a_message_about_the_word_beats_one_that_mentions_it(history, indexed):
    history.session("about", "kafka: tuning kafka")
    history.session("aside", "filler " * 200 + "kafka")
    history.session("other", *["unrelated"] * 10)
    assert ranked("kafka") == ["about", "aside"]


def test_highlights_are_code_point_offsets_into_the_snippet(history, engine):
    history.session("s", "🙂 ﬁne words " * 40 + "Straße 發票\x1b[2J ＲＥＤＩＳ redistribute redis" + " tail" * 80)
    snippet = results("strasse 发票 redis")[0]["snippet"]
    assert marked(snippet["text"], snippet["highlights"]) == ["Straße", "發票", "ＲＥＤＩＳ", "redis"]
    assert snippet["text"][0] == snippet["text"][-1] == "…"
    assert "\x1b" not in snippet["text"]


def test_a_prefix_marks_the_whole_word_and_accents_stay_with_their_letter():
    text = "Deployment of cafe\u0301 ｶﾞｽ"
    terms = parse_query("deploy* cafe ガス").terms
    assert marked(text, highlights(text, terms)) == ["Deployment", "cafe\u0301", "ｶﾞｽ"]


@pytest.mark.parametrize("filler", ["word ", "喝茶的时间", "👨‍👩‍👧 "])
def test_snippets_are_cut_by_cells_around_the_match(filler):
    snippet = make_snippet(1, filler * 50 + "needle " + filler * 50, [Term("needle")])
    for cells in range(1, 70):
        fitted = fit_snippet(snippet, cells)
        assert width(fitted.text) <= cells
        if cells >= 8:
            assert marked(fitted.text, fitted.highlights) == ["needle"]
            assert abs(width(fitted.text[: fitted.highlights[0][0]]) - (cells - 6) / 2) <= 3


def test_a_match_deep_in_a_huge_message_has_a_snippet():
    for filler in ("plain text\n", "中文，文本\n"):
        snippet = make_snippet(1, filler * 30_000 + "Needle" + " " + filler * 30_000, [Term("needle")])
        assert marked(snippet.text, snippet.highlights) == ["Needle"]


def test_advice_names_the_filter_that_hid_results(history, engine):
    history.session("s", "docker", source="telegram")
    done = cli("search", "docker", "source:cli", "after:2001")
    assert (done.status, done.out) == (0, "")
    assert done.err.startswith("Nothing matches.\nWithout source:cli: 1 conversation\n")


def test_near_spellings_are_words_that_can_still_be_found(history, indexed):
    history.session("s", "kubernetes")
    undo(history, *history.session("undone", "kubernetez"))
    history.session("deleted", "kubernetex")
    assert "Did you mean “kubernetes”?" in cli("search", "kuberentes").err
    delete_session(history, "deleted")
    with history.archive() as archive:
        advice = advice_for(archive, parse_query("Kubernetis", typing=True))
    assert [(each.old, each.new) for each in advice] == [("kubernetis", "kubernetes")]


def test_limit_counts_conversations(history, engine):
    for number in range(4):
        history.session(f"s{number}", "tea", "tea")
    done = cli("search", "tea", "--limit", 3)
    assert len(done.out.splitlines()) == 3
    assert done.err.startswith("3 of 4 conversations")


def test_all_profiles_are_searched_and_labelled(history, engine):
    history.session("same-id", "shared word")
    work = History(history.home / "profiles" / "work")
    ids = work.session("same-id", "other", "shared thing")
    work.close()
    broken = history.home / "profiles" / "broken"
    broken.mkdir()
    (broken / "state.db").write_text("not a database " * 100)
    assert [each["profile"] for each in results("shared")] == ["default"]
    done = cli("search", "shared", "--all-profiles", "--json")
    assert {each["profile"]: each["message_ids"] for each in done.json} == {"default": [1], "work": ids[1:]}
    assert "broken" in done.err
    assert "\twork\t" in cli("search", "thing", "--all-profiles").out


def test_list_leaves_out_what_is_put_away_unless_asked(history):
    def listed(*arguments):
        return [each["id"] for each in cli("list", "--json", *arguments).json]

    history.session("older", "a", estimated_cost_usd=2)
    history.session("newer", "b")
    history.session("shelved", "c", archived=1)
    history.session("robot", "d", source="cron")
    history.message("older", "user", "again")
    assert listed() == ["older", "newer"]
    assert cli("list").err.startswith("2 archived, hidden or automated")
    assert listed("--all") == ["older", "robot", "shelved", "newer"]
    assert listed("--all", "--sort", "start", "--limit", 1) == ["robot"]
    assert (listed("is:archived"), listed("source:cron"), listed("id:robot")) == (["shelved"], ["robot"], ["robot"])


@pytest.mark.parametrize("text", ["walnut", "walnut pecan", "walnut -pecan", "walnut source:cli", "walnut OR pecan"])
def test_a_limit_gives_the_start_of_the_whole_answer(history, monkeypatch, text):
    monkeypatch.setattr(lookup, "_LOOKED_UP_AT_ONCE", 1)
    chance, history.clock = random.Random(18), time.time() - 200 * 86400
    for number in range(60):
        history.clock += chance.uniform(0, 6) * 86400
        words = (" ".join(chance.choices(["walnut", "pecan", "tea", "tea"], k=2)) for _ in range(chance.randint(1, 9)))
        title = chance.choice([None, None, None, f"Walnut {number}"])
        history.session(f"s{number}", *words, title=title, source=chance.choice(["cli", "telegram", "cron"]))
    whole = [each["id"] for each in cli("search", text, "--limit", 0, "--json").json]
    for limit in (1, 2, 3):
        assert [each["id"] for each in cli("search", text, "--limit", limit, "--json").json] == whole[:limit]
    assert f"2 of {len(whole)} conversations" in cli("search", text, "--limit", 2).err


def test_a_recent_conversation_with_fewer_hits_is_not_lost_to_the_limit(history, monkeypatch):
    monkeypatch.setattr(lookup, "_LOOKED_UP_AT_ONCE", 1)
    history.session("old", *["walnut"] * 3)
    history.clock = time.time() - 1000
    history.session("new", "walnut")
    assert [each["id"] for each in cli("search", "walnut", "--limit", 1, "--json").json] == ["new"]


def test_a_bare_session_id_finds_that_conversation_first(history):
    history.session("20260105_101500_AB12cd", "water the ferns")
    history.session("mentions", "see 20260105_101500_ab12cd about that")
    assert ranked("20260105_101500_AB12cd") == ["20260105_101500_AB12cd", "mentions"]
    assert "water the ferns" in cli("search", "20260105_101500_AB12cd").out
    assert ranked("20260105_101500_AB12cd source:cron") == []
