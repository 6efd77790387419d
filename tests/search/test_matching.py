"""What text a term finds."""

import json
import unicodedata

import pytest

from hermes_tui.api.search import Searcher
from hermes_tui.query.language import parse_query
from hermes_tui.query.snippets import make_snippet
from hermes_tui.query.terms import Term
from tests.search.asking import compact, found, matched, results, undo
from tests.support.history import call

pytestmark = pytest.mark.usefixtures("engine")

CASES = (
    # The text, queries that find it, and queries that do not.
    ("I don't know", ["don't", "DON’T", '"don\'t know"'], ["dont", "don-t", '"know I"']),
    ("open src/app.py now", ["src/app.py", "app.py", "src/", "src/ap*"], ["src.app.py", "rc/app.py", "src/app.p"]),
    ("up 80% today", ["80%", "80", "%"], ["8%", "80$"]),
    ("mail me@box", ["me@box", "@box"], ["me.box"]),
    ("c++ and f#", ["c++", "f#", "AND"], ["c#", "f++"]),
    ('a lone " mark (here', ['"', "(", "(here"], [")", "here)"]),
    ("今天用redis做缓存", ["redis", "缓存", "缓存*", "存", "用redis做", "緩存", "red*"], ["缓做", "edis", "用做"]),
    ("数，据", ["数", "数，据", "数,据", "数 据"], ["数据", '"数 据"']),
    ("開發票了", ["发票", "發票", "开发"], ["票发"]),
    ("영수증을 주세요", ["영수증", "수증"], ["영증", "여"]),
    ("ｶﾞｽを止める", ["ガス", "止め"], ["カス"]),
    ("ภาษาไทยง่าย", ["ไทย"], ["ยทไ"]),
    ("Café ＲＥＤＩＳ Straße", ["cafe", "CAFÉ", "cafe\u0301", "redis", "ｃａｆｅ", "strasse"], ["caf"]),
    ("दिल कमी", ["दिल", "कमी", "कम*"], ["दल", "ल", "कम", "दिला"]),
    ("ป่า มือ", ["ป่า"], ["ปา"]),
    ("мой і\u0308ж", ["мой", "мои\u0306", "їж"], ["мои", "іж"]),
    ("deployment\nnotes", ["deploy*", '"deployment notes"', '"deployment no"*'], ["deploy", "ploy*"]),
    ("see foo:bar NEAR(x) * ^y OR", ["foo:bar", "NEAR(x)", "*", "^y", "OR"], ["foo:baz", "NOT"]),
    ("run --force or -", ["--force", "-", '"-force"'], ["--forced"]),
    ("before\x00after 🙂", ["before", "after", "🙂"], ["beforeafter", "🙃"]),
)


def test_literal_text_in_any_script(history):
    for number, (text, _hits, _misses) in enumerate(CASES):
        history.session(str(number), text)
    with history.archive() as archive:
        archive.update_index()
        for number, (text, hits, misses) in enumerate(CASES):
            assert [query for query in hits + misses if str(number) in matched(archive, query)] == hits, text


WITH_AND_WITHOUT_MARKS = {
    "Đà Nẵng": '"da nang"',
    "Łódź": "lodz",
    "Tromsø": "tromso",
    "ışık": "isik",
    "İZMİR": "izmir",
    "Œuvre": "oeuvre",
    "Ærø": "aero",
    "Maß": "mass",
    "Þórður": "thordur",
    "كِتَابٌ": "كتاب",
    "إســلام": "اسلام",
    "مدرسة": "مدرسه",
    "שָׁלוֹם": "שלום",
    "צה״ל": 'צה"ל',
    "ᾠδῇ": "ωδη",
    "Ёлка": "елка",
    "мо́йка": "мойка",
    "কোন": "কোন",
    "한글": "한글",
    "ガス": "ガス",
}


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_optional_marks_are_ignored_and_the_stored_word_is_highlighted(history, form):
    stored = {unicodedata.normalize(form, word): query for word, query in WITH_AND_WITHOUT_MARKS.items()}
    history.session("s", " … ".join(stored))
    with history.archive() as archive:
        archive.update_index()
        for word, query in stored.items():
            assert matched(archive, query) == matched(archive, f'"{word}"') == {"s"}, query
            snippet = make_snippet(1, " … ".join(stored), [Term.of(query.strip('"'))])
            assert [snippet.text[start:end] for start, end in snippet.highlights] == [word]


def test_no_input_is_an_error(history):
    history.session("s", "plain")
    awkward = ['""', '" "', "- -", "OR OR", "NOT NOT", "**", "a:", ":", "'", "\\", "\x00", "\ud800", "\u0301", "{a}:b"]
    awkward += ["票" * 1000, "a." * 500, "cost:>", "after:99999y", "id:\U0010ffff", "source:" + "a," * 490, "cwd:~\x00"]
    with history.archive() as archive:
        archive.update_index()
        for text in awkward:
            for typing in (False, True):
                assert matched(archive, f"{text} zebra"[:1000], typing=typing) == set()


def test_json_is_decoded_and_its_keys_and_images_are_left_out(history):
    history.session("s")
    called = history.message("s", "assistant", None, calls=[call("finder", keyname="发票")], reasoning="pondering")
    answered = history.message("s", "tool", json.dumps({"output": "one\ntwo", "n": 4711}), tool_call_id="c1")
    parts = [
        {"type": "text", "text": "caption"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}},
    ]
    pictured = history.message("s", "user", "\x00json:" + json.dumps(parts))
    for query, message_id in (("发票", called), ("pondering", called), ("two", answered), ("4711", answered)):
        assert results(query)[0]["message_ids"] == [message_id]
    assert results("caption")[0]["message_ids"] == [pictured]
    assert called in results("finder")[0]["message_ids"]
    assert results("two tool:finder")[0]["message_ids"] == [answered]
    assert not found("keyname OR output OR ntwo OR u53d1 OR QUJD OR image_url OR c1")


def test_undone_turns_are_not_found_and_compacted_ones_are_found_once(history):
    ids = history.session("s", "early", "reply", "kept", "answer", "regretted")
    undo(history, ids[4])
    for generation in range(3):
        summary_id = compact(history, "s", f"digest{generation}", keep=2)
    assert not found("regretted")
    assert results("early")[0]["message_ids"] == [ids[0]]
    assert results("kept")[0]["message_ids"] == [ids[2]]
    assert results("digest2")[0]["message_ids"] == [summary_id]


def test_a_hit_in_a_subagent_or_a_later_part_belongs_to_the_conversation(history):
    history.session("root", "alpha", end_reason="compression")
    history.session("next", "beta", parent_session_id="root", title="Later title")
    (deep,) = history.session("helper", "gamma", parent_session_id="next", source="tool")
    assert found("alpha beta gamma later") == {"root"}
    assert results("gamma")[0]["message_ids"] == [deep]
    assert not found("alpha -gamma")


def test_a_scan_can_be_interrupted(history):
    class Stop(Exception):
        pass

    def check_cancelled():
        if len(steps) == 3:
            raise Stop
        steps.append(None)

    steps = []
    history.session("long", *(f"line ({number})" for number in range(400)))
    with history.archive() as archive:
        archive.update_index()
        with pytest.raises(Stop):
            Searcher(archive, check_cancelled).find(parse_query("("))
        assert matched(archive, "(") == {"long"}
