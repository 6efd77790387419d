"""One bad cell costs that cell."""

import json
import re

import pytest

from hermes_tui.model import cells
from hermes_tui.model.decode import decode, searched_text, tool_calls
from hermes_tui.model.records import Row
from tests.support.commands import cli
from tests.support.damage import found, listed, loosen, run_everything, texts
from tests.support.history import START, call

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e]")


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("2031-02-03T04:05:06", 1927857906),
        ("2031-02-03 04:05:06+08:00", 1927829106),
        (b"2031-02-03T04:05:06Z", 1927857906),
        (" 1780000000.5 ", 1780000000.5),
        (1780000000, 1780000000),
        *((cell, None) for cell in (None, "", "soon", "nan", b"\xff", -1, 0, 1e300, float("inf"), "0001-01-01")),
    ],
)
def test_times(cell, seconds):
    assert cells.moment(cell) == seconds


def test_unreadable_times_are_ignored_when_sorting(history):
    loosen(history)
    history.session("old", "first")
    history.session("absurd", started_at=1e300)
    history.message("absurd", "user", "readable", timestamp=START + 250)
    for stamp in ("soon", None, 1e18):
        history.message("absurd", "user", "unreadable", timestamp=stamp)
    history.session("unknown", started_at=None)
    history.session("new", "second")
    history.session("iso", started_at="2031-02-03T04:05:06")
    conversations = listed()
    assert list(conversations) == ["iso", "new", "absurd", "old", "unknown"]
    assert (conversations["absurd"]["started_at"], conversations["absurd"]["last_active"]) == (None, START + 250)
    run_everything()


def test_broken_text_blobs_and_broken_json(history):
    history.session("s", "quince", "x", model_config='{"a":', title=b"blob title")
    history.sql("UPDATE messages SET content = CAST(x'6f6be282' AS TEXT) WHERE content = 'x'")
    history.message("s", "user", b"medlar \xff")
    history.message("s", "assistant", "pear", tool_calls='{"a":')
    history.message("s", "tool", '{"plum":')
    assert texts("s") == ["quince", "ok\ufffd", "medlar \ufffd", "pear", '{"plum":']
    assert listed()["s"]["title"] == "blob title"
    assert found("medlar") == found("pear") == found("plum") == ["s"]
    run_everything()


def test_a_row_whose_active_is_null_is_live(history):
    loosen(history)
    history.session("s")
    history.message("s", "user", "quince", active=None)
    assert cli("show", "s", "--json").json["messages"][0]["in_context"]
    assert found("quince") == ["s"]


def test_multimodal_content(history):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 50_000}}
    history.session("s", "\0json:" + json.dumps([{"type": "text", "text": "quince photo 照片"}, image]))
    assert listed()["s"]["preview"] == "quince photo 照片 [image]"
    assert texts("s") == ["quince photo 照片\n[image]"]
    assert found("照片") == ["s"]
    assert found("base64") == found("image_url") == []
    exported = cli("export", "s", "-o", "-").out
    assert "quince photo 照片 [image]" in " ".join(exported.split())
    assert "QUJD" not in exported


def test_missing_parents_and_owners(history):
    history.session("child", "orphan", parent_session_id="gone")
    history.message("lost", "user", "quince")
    history.message("lost", "assistant", "jelly")
    conversations = listed()
    assert conversations["child"]["chain"] == ["child"]
    assert conversations["lost"]["source"] == "recovered"
    assert texts("lost") == ["quince", "jelly"]
    assert found("jelly") == ["lost"]
    assert "jelly" in cli("export", "lost", "-o", "-").out
    run_everything()


def test_escapes_in_any_field_never_come_out_raw(history, tmp_path):
    evil = "the \x1b]0;x\x07\x1b[2J\x9b2J\u202e"
    history.session(evil, evil, evil, source=evil, title=evil, model=evil, cwd=evil, end_reason=evil, input_tokens=1)
    history.sql("UPDATE sessions SET system_prompt = ?", evil)
    history.message(evil, "assistant", "&#27;[2J", calls=[call(evil, evil, command=evil)], reasoning=evil)
    history.message(evil, "tool", json.dumps({evil: evil}), tool_call_id=evil, tool_name=evil)
    history.message(evil, evil, evil)
    printed = run_everything() + cli("show", evil + "x").err
    for form in ("md", "html", "jsonl"):
        printed += cli("export", evil, "--format", form, "-o", tmp_path / "out").out
    printed += "".join(path.name + path.read_text(encoding="utf-8") for path in (tmp_path / "out").iterdir())
    assert CONTROL.findall(printed) == []


@pytest.mark.parametrize("text", ["[/", "see [/srv/x]", "list[int]", "List<String>", "{n} %s"])
def test_markup_is_shown_as_it_is(history, text):
    history.session("s", text, title=text)
    assert cli("list").out.endswith(text + "\n")
    assert cli("show", "s").out.count(text) == 2
    assert text + "?" in cli("show", text + "?").err


@pytest.mark.parametrize(
    "cell",
    [
        json.dumps([call("ls", path="x")]),
        json.dumps(call("ls", path="x")),
        json.dumps(json.dumps([call("ls", path="x")])),
        json.dumps([{"name": "ls", "arguments": {"path": "x"}}, None, 7]),
    ],
)
def test_shapes_of_tool_calls(cell):
    assert [(each.name, json.loads(each.arguments)) for each in tool_calls(cell)] == [("ls", {"path": "x"})]


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ("hello <memory-context>likes tea</memory-context>", "hello"),
        ("ann: hi\n\n[New message]\nhello", "hello"),
        ("ann: hi\n\n[New message]\n", "ann: hi\n\n[New message]"),
        ('[IMPORTANT: The "notes" skill is auto-loaded]\n\nbody\n\nhello', "hello"),
        ('[IMPORTANT: The user has invoked the "notes" skill]\nbody', "/notes"),
    ],
)
def test_the_typed_text_is_told_from_what_hermes_added(stored, typed):
    assert decode(Row(1, "user", stored)).text == typed


def test_reasoning_is_shown_once():
    message = decode(Row(1, "assistant", "<think>hm</think> yes", reasoning="hm", reasoning_content="hm"))
    assert (message.text, message.reasoning) == ("yes", "hm")
    assert "hm" in searched_text(message)
