"""Inputs that the fuzzer found, and inputs at the limits."""

import tracemalloc

import pytest

from hermes_tui.export.document import ExportOptions, Selection
from hermes_tui.export.exporter import Exporter
from hermes_tui.export.markdown import contained
from hermes_tui.model.records import Message, ToolCall
from hermes_tui.model.transcript import pair_calls
from hermes_tui.text.cells import pad, width
from tests.fuzz import properties

FOUND = ["\u200d", "\u200d\u200dl\u2028"]
DEEP = ["[" * 5000, "[" * 980 + "]" * 980, '{"a":' * 400 + "1" + "}" * 400, "> " * 200 + "<b>", "- " * 200 + "```"]


@pytest.mark.parametrize("name", properties.PROPERTIES)
@pytest.mark.parametrize("text", FOUND + DEEP, ids=lambda text: ascii(text[:8]))
def test_properties_hold(name, text):
    properties.PROPERTIES[name](text)


@pytest.mark.parametrize("text", ["tea time", "喝茶的时间到了", "👨‍👩‍👧‍👦 family", "e\u0301e\u0301"])
def test_columns_line_up(text):
    assert [width(pad(text, cells)) for cells in range(20)] == list(range(20))


@pytest.mark.parametrize("unit", ["[", "![", "- a\n", "*a _"])
def test_markdown_that_would_take_seconds_is_kept_whole_as_code(unit):
    text = "<" + unit * 50_000
    assert contained(text) == f"```\n{text}\n```"


def test_calls_are_paired_by_id_and_then_by_order():
    calls = [ToolCall(call_id, "ls", "{}") for call_id in ("a", "", "a", "b", "c")]
    results = [
        Message(at, "tool", "message", "", None, call_id=key) for at, key in enumerate(["x", "a", None, "a", "y"])
    ]
    paired = [(use.call and use.call.id, use.result and use.result.id) for use in pair_calls(calls, results)]
    assert paired == [("a", 1), ("", 0), ("a", 3), ("b", 2), ("c", None), (None, 4)]


@pytest.mark.quick_cases("jsonl")
@pytest.mark.parametrize("form", ["md", "jsonl"])
def test_an_export_holds_only_a_few_large_messages_at_a_time(history, form):
    history.session("s", *["x" * 1_000_000] * 30, title="T")
    with history.archive() as archive:
        exporter = Exporter(archive, ExportOptions(form))
        family = archive.family("s")
        tracemalloc.start()
        try:
            size = sum(map(len, exporter.chunks(exporter.document(Selection(family)))))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 20_000_000 < 30_000_000 < size
