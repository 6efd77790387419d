import json
import random
from html.parser import HTMLParser

from tests.export.test_markdown import hostile
from tests.support.commands import cli
from tests.support.damage import strict_json
from tests.support.history import call

ALLOWED_TAGS = (
    "html head meta title style body h1 h2 h3 h4 h5 h6 dl div dt dd article header b time details summary "
    "p pre code span a img em strong s ul ol li blockquote br hr table thead tbody tr th td"
)
ATTACKS = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "[x](javascript:alert(1)) [y](data:text/html,x) <javascript:alert(1)>",
    "![x](https://a.test/pixel.png) [![y](https://a.test/b.png)](https://a.test)",
    '```"><script>\nx\n```',
    "</title></style></pre></summary><iframe src=//a.test>",
    "\0json:" + json.dumps([{"type": "image_url", "image_url": {"url": 'https://a.test/"><script>'}}]),
    "\0json:" + json.dumps([{"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}]),
]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.open = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self.open += [] if tag in ("meta", "img", "br", "hr") else [tag]

    def handle_endtag(self, tag):
        assert tag in ("br", "hr") or self.open.pop() == tag


def test_the_page_runs_nothing_and_loads_nothing(history):
    rng = random.Random(2)
    history.session("s", title=ATTACKS[5], model=ATTACKS[0], source=ATTACKS[1], system_prompt=ATTACKS[5])
    for text in ATTACKS + [hostile(rng) for _each in range(100)]:
        history.message("s", "assistant", text, reasoning=text, calls=[call(text, command=text)])
        history.message("s", "tool", text, tool_call_id="c1")
        history.message("s", text, text)
    source = cli("export", "s", "--format", "html", "--system-prompt", "-o", "-").out
    page = Page(source)
    assert page.open == []
    assert {tag for tag, _attributes in page.tags} <= set(ALLOWED_TAGS.split())
    for _tag, attributes in page.tags:
        assert not any(name.startswith("on") for name in attributes)
        assert attributes.get("src", "data:image/png").startswith("data:image/png")
        assert attributes.get("href", "http").startswith("http")
    style = source.partition("<style>")[2].partition("</style>")[0]
    assert "prefers-color-scheme" in style
    assert "url(" not in style
    assert "default-src 'none'" in source


def test_jsonl_holds_every_row_and_column(history):
    parts = [{"type": "text", "text": "照片"}]
    history.session(
        "a", "plain\u2028line", "\0json:" + json.dumps(parts), end_reason="compression", system_prompt="be brief"
    )
    history.message("a", "user", "undone", active=0)
    history.message("a", "assistant", None, active=0, compacted=1, calls=[call("ls")])
    history.session("helper", "sub", parent_session_id="a", source="tool")
    history.session("b", "later", parent_session_id="a")
    sessions = [strict_json(line) for line in cli("export", "a", "--format", "jsonl", "-o", "-").out.splitlines()]
    assert [each["id"] for each in sessions] == ["a", "b", "helper"]
    messages = sessions[0].pop("messages")
    assert [each["content"] for each in messages] == ["plain\u2028line", parts, "undone", None]
    assert messages[3]["tool_calls"] == [call("ls")]
    assert sessions[0]["system_prompt"] == "be brief"
    for table, row in (("sessions", sessions[0]), ("messages", messages[0])):
        assert set(row) == {column[1] for column in history.sql(f"PRAGMA table_info({table})")}
