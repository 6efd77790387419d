"""The secrets here are made up, and assembled so that no scanner takes them for real."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

from hermes_tui.api.masking import Masking
from hermes_tui.api.review import ReviewPeriod, review_of
from hermes_tui.export.review import write_review
from hermes_tui.query.language import Query
from hermes_tui.secrets.masker import MASK, Masker
from hermes_tui.system.folders import cache_folder
from tests.app.driver import running
from tests.support.commands import cli
from tests.support.history import call

CORE = "Zq7" + "Xw4Kp9Lm2" * 4
KEY = "sk-" + CORE


@pytest.mark.parametrize(
    "template",
    [
        *("sk-ant-api03-{}", "密钥是sk-{}。", "ghp_{}", "github_pat_{}", "xoxb-{}", "AIza{}", "hf_{}", "AKIA{}"),
        *("eyJhbGciOiJI.{0}.{0}", "https://api.a.test/bot123456789:{}/send", "Authorization: Bearer {}"),
        *(
            "postgres://ann:{}@db/x",
            "redis://:p@{}@db",
            "?q=a%20sk-{}",
            "https://discord.com/api/webhooks/1234/{}",
            "DB_PASSWORD={}",
            "api_key: '{}'",
            "密码：{}",
        ),
        "-----BEGIN RSA PRIVATE KEY-----\n{0}\n{0}\n-----END RSA PRIVATE KEY-----",
        "-----BEGIN PRIVATE KEY-----\n{}",
        "\x1b[01;31mAPI_KEY\x1b[m\x1b[K={}",
        "\x1b[31msk-\x1b[m{}",
    ],
)
def test_shapes_in_every_encoding(template):
    text = template.format(CORE)
    result = json.dumps({"output": f"one\n{text}"})
    for cell in (text, result, result + "\n\n[hint]", json.dumps([call("sh", command=text)]), "\0json:" + result):
        masked = Masker().cell(cell)
        assert "Kp9" not in masked
        assert MASK in masked


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("PGPASSWORD=correcthorse psql", f"PGPASSWORD={MASK} psql"),
        ("/x?api_key=correcthorse&b=1", f"/x?api_key={MASK}&b=1"),
        ('{"password": 123456789, "名": "字"}', f'{{"password": "{MASK}", "名": "字"}}'),
        ('[{"name": "DB_PASSWORD", "value": "swordfish"}]', f'[{{"name": "DB_PASSWORD", "value": "{MASK}"}}]'),
        ('{"Key": "ApiToken", "Value": "8f14e45fceea"}', f'{{"Key": "ApiToken", "Value": "{MASK}"}}'),
        ('{"name": "DB_HOST", "value": "swordfish"}', '{"name": "DB_HOST", "value": "swordfish"}'),
        (f'{{"thinkingSignature": "{CORE}"}}', f'{{"thinkingSignature": "{CORE}"}}'),
    ],
)
def test_values_known_by_their_name(text, masked):
    assert Masker().cell(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "a task-management-system-for-everyone, and risk-assessment-2026-final",
        "the password is wrong; token = get_token(); max_tokens: 4096; API_KEY=$API_KEY",
        "https://a.test:8080/path?x=1 and commit 0123456789abcdef0123456789abcdef01234567",
        '{ "max_token": 100000,\n  "note": "\\u001b[1mbold" }',
    ],
)
def test_ordinary_text_is_untouched(text):
    assert Masker().cell(text) == text


@pytest.mark.parametrize("form", ["md", "html", "jsonl"])
def test_a_secret_in_every_field(history, form):
    owner = f"s-{KEY}"
    fields = dict.fromkeys(("title", "model", "cwd", "source", "system_prompt", "end_reason", "billing_base_url"), KEY)
    history.session(owner, "x" * 90 + f" {KEY}", KEY.encode(), model_config=json.dumps({KEY: KEY}), **fields)
    history.message(owner, "assistant", KEY, reasoning=KEY, api_content=KEY, calls=[call(KEY, KEY, command=KEY)])
    history.message(owner, "tool", json.dumps({"output": f"a\n{KEY}"}), tool_name=KEY, tool_call_id=KEY)
    history.message(owner, "user", "\0json:" + json.dumps([{"type": "image", "url": f"https://a.test/?k={KEY}"}]))
    history.session(f"h-{KEY}", KEY, parent_session_id=owner)
    history.session("untitled", "x" * 85 + f" {KEY}")
    done = cli("export", "--query", "", "--redact", "--system-prompt", "--format", form, "-o", "out")
    written = "".join(path.name + path.read_text(encoding="utf-8") for path in Path("out").iterdir())
    assert done.status == 0
    assert "Zq7" not in written + done.out + done.err
    assert "secrets were masked" in done.err


def test_a_secret_is_masked_where_nothing_gives_it_away(history):
    (history.home / ".env").write_text("SOME_API_KEY=plain-words-from-env\n", encoding="utf-8")
    history.session("s", "try Tr0ub4dor33 or plain-words-from-env", "mysql://ann:Tr0ub4dor33@db", title="T")
    done = cli("export", "s", "-o", "-")
    assert f"try {MASK} or {MASK}" in done.out
    assert done.err == "3 secrets were masked.\n"


def _first_message(history):
    """Mask only the first message, as a process that has learnt nothing yet."""
    with history.archive() as archive:
        archive.update_index()
        archive.syncer.compare(["s"], surely=True)
        masking = Masking(archive)
        masking.learn(archive.conversations(["s"])[0])
        return masking.rows([1])[1].content


def _on_the_index(sql):
    with closing(sqlite3.connect(cache_folder() / "index.db")) as connection, connection:
        return connection.execute(sql).fetchall()


@pytest.mark.parametrize(
    "harm", ["block = block", "positions = '[1'", "positions = '7'", "positions = '[]', checksum = 'of another block'"]
)
def test_the_remembered_places_of_secrets_teach_a_later_process(history, harm):
    history.session("s", "try Tr0ub4dor33", "what is that?", "mysql://ann:Tr0ub4dor33@db")
    assert _first_message(history) == f"try {MASK}"
    assert _on_the_index("SELECT positions FROM secret_places") == [("[2]",)]
    _on_the_index(f"UPDATE secret_places SET {harm}")
    assert _first_message(history) == f"try {MASK}"


def test_a_message_that_is_edited_into_naming_a_secret_is_read_again(history):
    history.session("s", "try Tr0ub4dor33", "what is that?")
    with history.archive() as archive:
        archive.update_index()
        running_on = Masking(archive)
        running_on.learn(conversation := archive.conversations(["s"])[0])
        assert running_on.text("Tr0ub4dor33") == "Tr0ub4dor33"
        history.sql("UPDATE messages SET content = 'mysql://ann:Tr0ub4dor33@db' WHERE id = 2")
        assert _first_message(history) == f"try {MASK}"
        running_on.learn(conversation)
        assert running_on.text("Tr0ub4dor33") == MASK


def test_jsonl_stays_whole_and_its_secrets_are_counted(history):
    history.session("s", f"use {KEY}", "my password is Hunter2024", title="T")
    done = cli("export", "s", "--format", "jsonl", "-o", "-")
    assert (KEY in done.out, done.err) == (True, "2 secrets are in this export, unmasked.\n")
    done = cli("export", "s", "--no-redact", "-o", "-")
    assert (KEY in done.out, done.err) == (True, "")


def test_a_title_that_is_cut_inside_a_key_is_masked(history):
    history.session("s", f"token={CORE}", title=f"About {CORE[:15]}")
    assert "Zq7" not in cli("export", "s", "-o", "-").out


def test_an_administrators_keys_are_known_too(history, tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_MANAGED_DIR", str(tmp_path))
    (tmp_path / ".env").write_text("SOME_API_KEY=plain-words-from-env\n")
    history.session("s", "try plain-words-from-env")
    assert "plain-words" not in cli("export", "s", "-o", "-").out


def test_a_picture_is_left_whole():
    picture = "data:image/png;base64," + "QUJD" * 20 + "/AKIA" + "Xw4Kp9Lm2" * 4
    for cell in (json.dumps([{"image_url": picture}]), f"see ![a]({picture})"):
        assert Masker().cell(cell) == cell


async def test_the_app_masks_exports_and_reviews_unasked(history):
    history.session("s", f"use {KEY}")
    async with running(history.home) as ui:
        await ui.see("use sk-")
        await ui.press("e")
        await ui.see("Mask secrets")
        await ui.press("enter")
        await ui.see("Exported to")
    with history.archive() as archive:
        write_review(review_of([archive], Query(), ReviewPeriod(date.fromtimestamp(history.clock), 1)), Path())
    written = [path.name + path.read_text(encoding="utf-8") for path in Path().glob("*.md")]
    assert [("REDACTED" in each, "Zq7" in each) for each in written] == [(True, False)] * 2


@pytest.mark.parametrize("count", [3, 1000])
def test_remembered_secrets_that_overlap(count):
    masker = Masker([f"secret{number:04}" for number in range(count)] + ["0001-and-more"])
    assert masker.text("a secret0001-and-more b secret0002") == f"a {MASK} b {MASK}"


_HOSTILE = """
from hermes_tui.secrets.masker import Masker
units = ["sk-", "eyJ-", "eyJaaaaaaaa-", "SG.", "://a:", "token=", "password: '", "bearer ", " ", "\\\\", "1", "a",
         "-----BEGIN PRIVATE KEY-----", "?key", "--", "token=a1a1a1a1", "TOKEN=aaaaaa", "SG.aaaaaaaaaaaaaaaa-",
         "\\x1b[", "密码", "password for a ", "mysql ", "curl ", "cookie: a=", "echo a ", "password=a.", "password=)",
         "npm_", " is my password", "-----BEGIN PRIVATE KEY-----" + "a" * 20]
for unit in units:
    for ending in ("", "("):
        Masker().cell("bearer " + unit * (100_000 // len(unit)) + ending)
masker = Masker()
lines = [f"token=a{number:09}" for number in range(20_000)]
print(len({masker.text(line) for line in lines}))
"""


@pytest.mark.thorough
def test_hostile_text_takes_no_quadratic_time():
    """Seconds if linear, and many minutes if not."""
    project = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", _HOSTILE], cwd=project, capture_output=True, timeout=60, check=True)
    assert done.stdout.strip() == b"1"
