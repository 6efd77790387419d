"""Snippets as the list shows them."""

import json

import pytest

from hermes_tui.model.decode import decode, searched_text
from hermes_tui.model.records import Row
from hermes_tui.query.language import parse_query
from hermes_tui.query.plain_snippets import plain_snippet
from hermes_tui.query.snippets import make_snippet
from tests.support.commands import cli
from tests.support.history import call


def reply(text, **columns):
    return Row(1, "assistant", text, **columns)


def result(tool, **fields):
    return Row(1, "tool", json.dumps(fields), tool_name=tool)


def shown(row, query):
    message, terms = decode(row), parse_query(query).terms
    snippet = make_snippet(1, searched_text(message), terms, message=message)
    plain = plain_snippet(snippet, terms)
    text = plain.text
    for start, end in reversed(plain.highlights):
        text = f"{text[:start]}«{text[start:end]}»{text[end:]}"
    return snippet.origin.tool or snippet.origin.kind, text


CALLS = json.dumps([call("read_file", path="a.txt"), call("terminal", "c2", command="grep tax a.txt")])
DIFF = "--- a//srv/a.py\n+++ b//srv/a.py\n@@ -1 +1 @@\n-tax = 6\n+tax = 13\n"
CASES = [
    (
        reply("## Sum\n- The **tax** is `13`, see [law](https://a.example)"),
        "tax",
        "reply",
        "Sum The «tax» is 13, see law",
    ),
    (reply("共**142 张发票。**后面"), "发票", "reply", "共142 张«发票»。后面"),
    (reply("| Item | Tax |\n|---|--:|\n| **tea** | 6 |"), "tea", "reply", "Item · Tax «tea» · 6"),
    (reply("```python\n# tax\nf(**a, **b) * __x__\n```\n*Done*"), "tax", "reply", "# «tax» f(**a, **b) * __x__ Done"),
    (reply("List<String> of tax_rate_now [b]"), "list", "reply", "«List»<String> of tax_rate_now [b]"),
    (reply("See [law](https://tax.example)"), "tax", "reply", "See [law](https://«tax».example)"),
    (reply("Yes.", reasoning="The **tax** first"), "tax", "reasoning", "The «tax» first"),
    (reply("Yes.", tool_calls=CALLS), "tax", "terminal", "grep «tax» a.txt"),
    (Row(1, "user", "why is **tax** `odd`"), "tax", "prompt", "why is **«tax»** `odd`"),
    (
        result("terminal", output='[{"name": "tax \\u53d1", "n": 2}]', exit_code=0),
        "tax",
        "terminal",
        "name: «tax» 发, n: 2",
    ),
    (result("terminal", output="ls **/*.py {a,b} [tax]"), "tax", "terminal", "ls **/*.py {a,b} [«tax»]"),
    (result("read_file", content="1|**tax**\n2|rate", total_lines=2), "tax", "read_file", "«tax» rate"),
    (result("patch", diff=DIFF), "tax", "patch", "/srv/a.py -«tax» = 6 +«tax» = 13"),
    (result("web_extract", results=[{"content": "# On *tax*", "url": "u"}]), "tax", "web_extract", "On «tax»"),
    (result("terminal", output='{"a": "tax\\u001b[2J"}'), "tax", "terminal", "a: «tax»␛2J"),
]


@pytest.mark.parametrize(("row", "query", "speaker", "text"), CASES)
def test_a_snippet_names_its_speaker_and_loses_only_marks(row, query, speaker, text):
    assert shown(row, query) == (speaker, text)


def test_far_into_a_text_code_stays_code_and_prose_prose():
    filler = "some words of no interest\n" * 200
    text = f"```\n{filler}a **tax** b\n{filler}```\n{filler}a **rate** b\n{filler}"
    assert "a **«tax»** b" in shown(reply(text), "tax")[1]
    prose = shown(reply(text), "rate")[1]
    assert "a «rate» b" in prose
    assert prose[0] == prose[-1] == "…"


def test_the_json_keeps_the_snippet_as_stored(history):
    _question, answer = history.session("a", "hello", "The **tax** is due")
    (found,) = cli("search", "tax", "--json").json
    assert found["snippet"] == {"message_id": answer, "text": "The **tax** is due", "highlights": [[6, 9]]}
