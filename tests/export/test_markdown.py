"""Markdown exports, checked by parsing them as GitHub would."""

import base64
import json
import random
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml
from markdown_it import MarkdownIt

from hermes_tui.export.markdown import contained
from tests.support.commands import cli
from tests.support.history import call

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    *("```", "````", "~~~", "```py", "`", "``", "\\", "\\`", "\n", "\n", "\n", "\n\n", " ", "  ", "    ", "\t", "\r"),
    *("> ", "- ", "1. ", "# ", "---", "===", "|", "|-|-|", "*", "**", "a", "字", "%%", "\x0c", "\x1b[2J", "\u00a0"),
    *("<!--", "-->", "<script>", "<pre>", "</details>", "<?", "<![CDATA[", "<b", ">", "<img src=x>", "<http://a.test>"),
    *("[x]: http://a.test", "[x]", "![x](http://a.test)", "!", "[", "]", "](", ")", ":", '"', "&lt;"),
    *("$", "$$", "\\(", "\\)", "\\[", "\\]", "\n|-|-|\n"),
]
OUR_HTML = re.compile(r"<details>\n<summary>[^<>\n]*</summary>\n|</details>\n")


def hostile(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(1, 14)))


def every_token(markdown):
    return [each for token in PARSER.parse(markdown) for each in (token, *(token.children or ()))]


def exported(*arguments):
    done = cli("export", *arguments, "-o", "-")
    assert done.status == 0, done.err
    front, _rule, body = done.out.removeprefix("---\n").partition("\n---\n")
    return yaml.safe_load(front), body


@pytest.mark.parametrize("seeds", [range(1000), pytest.param(range(1000, 4000), marks=pytest.mark.thorough)])
def test_no_text_reaches_beyond_itself(seeds):
    for seed in seeds:
        text = hostile(random.Random(seed))
        environment = {}
        tokens = PARSER.parse(f"{contained(text)}\n\n## next\n", environment)
        assert [(each.type, each.level) for each in tokens[-3:-2]] == [("heading_open", 0)], repr(text)
        assert tokens[-2].content == "next", repr(text)
        kinds = {each.type for token in tokens for each in (token, *(token.children or ()))}
        assert not kinds & {"html_block", "html_inline", "image"}, repr(text)
        assert not environment.get("references"), repr(text)


def test_no_field_swallows_the_next_message(history):
    rng = random.Random(1)
    history.session("s", title=hostile(rng), system_prompt=hostile(rng))
    for number in range(150):
        history.message("s", "user", f"marker{number}")
        calls = [call(hostile(rng), command=hostile(rng))]
        history.message("s", "assistant", hostile(rng), reasoning=hostile(rng), calls=calls)
        history.message("s", "tool", hostile(rng), tool_call_id="c1")
    body = exported("s", "--system-prompt")[1]
    tokens = every_token(body)
    markers = [
        each.content for each in tokens if each.type == "inline" and each.level == 1 and "marker" in each.content
    ]
    assert markers == [f"marker{number}" for number in range(150)]
    html = [each.content for each in tokens if each.type.startswith("html")]
    assert all(map(OUR_HTML.fullmatch, html))
    assert [each.startswith("</") for each in html] == [False, True] * (len(html) // 2)
    assert "\x1b" not in body


@pytest.mark.parametrize(
    "text",
    [
        "# Plan\n\n- **one**\n- `List<String>`\n\n| a | b |\n|---|---|\n| 1 | [x](https://a.test) |",
        "```html\n<b>bold</b> ![x](y)\n```",
        "1. Run:\n\n   ```sh\n   cat <file\n   ```",
        "Run `sort <names | uniq` or `a || b <c`",
        "| a |\n|---|\n| 1 |\n\nThen `cat <in | wc`",
        "One ` alone\n\nThen `List<String>`",
        "if a < b, see <https://a.test>",
        r"Run `sed 's/\(a\)/b/' x | wc`, for $a<b$",
        "| a |\n|---|\n| $\\|x\\|$ |",
    ],
)
def test_ordinary_markdown_is_left_alone(text):
    assert contained(text) == text


def test_angle_brackets_in_prose_stay_visible():
    assert PARSER.render(contained("use List<String> here")) == "<p>use List&lt;String&gt; here</p>\n"


@pytest.mark.parametrize(
    "title", ["no", "1e3", "a: b # c", '"q" \\', "---\nx: 1", "\x85\u2028\ufeff\uffff", "喝茶 👨‍👩‍👧", "<b>"]
)
def test_front_matter_is_yaml(history, title):
    history.session("007", "hello", title=title, input_tokens=5, actual_cost_usd=1e-5)
    front = exported("007")[0]
    assert (front["title"], front["session_id"], front["cost_usd"], front["input_tokens"]) == (title, "007", 1e-5, 5)


def test_images_are_saved_beside_the_file(history):
    parts = [
        {"type": "image_url", "image_url": {"url": url}}
        for url in (
            "data:image/png;base64," + base64.b64encode(b"pretend picture").decode(),
            "data:image/svg+xml;base64," + base64.b64encode(b"<svg onload=x></svg>").decode(),
            "https://a.test/a (1).png",
        )
    ]
    history.session("s", "\0json:" + json.dumps(parts), title="照片 (1)")
    path = Path(cli("export", "s", "-o", "out").out.strip())
    tokens = every_token(path.read_text(encoding="utf-8"))
    (source,) = [each.attrs["src"] for each in tokens if each.type == "image"]
    assert (path.parent / unquote(source)).read_bytes() == b"pretend picture"
    assert [each.attrs["href"] for each in tokens if each.type == "link_open"] == ["https://a.test/a%20%281%29.png"]


@pytest.fixture
def family(history):
    history.session("a", "PROMPT", end_reason="compression")
    history.message("a", "assistant", "REPLY", reasoning="THOUGHT", calls=[call("ls", path="ARGUMENT")])
    history.message("a", "tool", '{"output": "RESULT"}', tool_call_id="c1")
    history.session("helper", "HELPER", parent_session_id="a", model_config='{"_delegate_from": "a"}')
    history.session("b", "LATER", parent_session_id="a", system_prompt="SYSTEM")


@pytest.mark.usefixtures("family")
@pytest.mark.parametrize("form", ["md", "html"])
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["b"], "PROMPT THOUGHT REPLY ARGUMENT RESULT LATER HELPER"),
        (["a", "--no-tools", "--no-reasoning"], "PROMPT REPLY LATER HELPER"),
        (["a", "--no-subagents", "--system-prompt"], "SYSTEM PROMPT THOUGHT REPLY ARGUMENT RESULT LATER"),
        (["b", "--part"], "LATER"),
        (["helper", "--part"], "HELPER"),
        (["a", "--range", "2-3"], "THOUGHT REPLY ARGUMENT RESULT"),
    ],
)
def test_what_is_included(form, arguments, words):
    text = cli("export", *arguments, "--format", form, "-o", "-").out.rpartition("</head>")[2]
    assert list(dict.fromkeys(re.findall("[A-Z]{5,}", text))) == words.split()


def test_nothing_is_clipped(history):
    history.session("s", "<a " * 400_000 + "END1", "> " * 500 + "<END2>")
    history.message("s", "tool", json.dumps({"output": "line\n" * 400_000 + "END3"}))
    history.message("s", "tool", "[" * 500 + '"END4"' + "]" * 500)
    for form in ("md", "html", "jsonl"):
        assert re.findall(r"END\d", cli("export", "s", "--format", form, "-o", "-").out) == [
            "END1",
            "END2",
            "END3",
            "END4",
        ]


@pytest.mark.parametrize(("given", "named"), [("2-", [2, 3]), (":2", [1, 2])])
def test_an_open_end_of_a_range_is_named_by_its_message(history, given, named):
    history.session("a", "one", "two", "three")
    assert f"message_range: {named}" in cli("export", "a", "--range", given, "-o", "-").out


def test_a_range_need_not_reach_into_every_named_conversation(history):
    history.session("a", "one", "two")
    history.session("b", "three")
    done = cli("export", "a", "b", "--range", "1-2", "-o", "-")
    assert (done.status, "two" in done.out, "\nthree" in done.out) == (0, True, False)
