import ctypes
import os
from pathlib import Path

import pytest

from hermes_tui.agent.attachments import MAX_IMAGE_BYTES, MAX_TEXT_BYTES, as_mention, mentions_in
from hermes_tui.model.content import JOINER, MARKER, blocks_in
from hermes_tui.model.decode import decode
from hermes_tui.model.records import Row
from tests.continuing.driver import texts
from tests.support.commands import cli
from tests.support.pictures import PNG, PNG_ADDRESS
from tests.support.platforms import WINDOWS


def send(*arguments):
    return cli("send", "a", *arguments, "--engine", "builtin")


def test_text_and_a_picture_are_sent_stored_shown_and_sent_again(chat, server):
    tricky = f"```\n📄 other.txt (1 line)\n{MARKER}\n<memory-context>kept</memory-context>"
    Path("notes.md").write_text(tricky, encoding="utf-8")
    Path("shot").write_bytes(PNG)
    flags = ("look", "--attach", "notes.md", "--attach", "shot")
    planned = send(*flags, "--dry-run").json
    assert len(chat.rows("a")) == 2
    assert send(*flags).status == 0
    assert server.requests[0] == planned and PNG_ADDRESS in str(planned) and "kept" in texts(planned)[-1]
    message = decode(Row(0, *chat.rows("a")[2]))
    (block,) = blocks_in(message.context)[1]
    assert (message.text, message.images) == ("look\n[image]", (PNG_ADDRESS,))
    assert (block.name, block.size, block.body.replace(JOINER, "")) == (
        "notes.md",
        "4 lines",
        f"````md\n{tricky}\n````",
    )

    Path("notes.md").unlink()
    assert send("--regenerate", "--model", "other-model").status == 0
    ((fork,),) = chat.sql("SELECT id FROM sessions WHERE title = 'Greeting (fork)'")
    assert server.requests[1] == planned | {"model": "other-model"}
    assert chat.rows(fork) == chat.rows("a") and len(chat.rows("a")) == 4


def test_a_file_is_read_as_people_save_it(chat):
    found = set()
    for encoding, line_end in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")):
        Path("a.txt").write_bytes(f"发票{line_end}two{line_end}".encode(encoding))
        found.add(texts(send("x", "--attach", "a.txt", "--dry-run").json)[-1])
    assert found == {f"x\n\n{MARKER}\n\n📄 a.txt (2 lines)\n```txt\n发票\ntwo\n```"}


def test_what_cannot_go_is_refused_by_name_and_nothing_is_stored(chat, server):
    server.configure(chat.home, context_length=8000, supports_vision=False)
    files = {
        "zeros.txt": (b"a\0b\0", "binary"),
        "fake.png": (b"\xfe\xed\xfa", "binary"),
        "long.txt": (b"x" * (MAX_TEXT_BYTES + 1), "limits are"),
        "huge.png": (PNG + b"x" * MAX_IMAGE_BYTES, "limits are"),
        "wordy.txt": (b"word " * 9000, "has room for"),
        "small.png": (PNG, "takes no pictures"),
    }
    for name, (data, _reason) in files.items():
        Path(name).write_bytes(data)
    if WINDOWS:
        others = {
            "gone.txt": ctypes.FormatError(2).rstrip("."),
            str(chat.path).upper(): "database",
            "NUL": "not a plain file",
        }
    else:
        Path("link").symlink_to(chat.path)
        os.mkfifo("pipe")
        others = {"gone.txt": "No such file", "link": "database", "pipe": "not a plain file"}
    others["."] = "folder"
    for name, reason in ({name: reason for name, (_data, reason) in files.items()} | others).items():
        done = send("x", "--attach", name)
        assert done.status == 1 and f"{name} cannot be attached" in done.err and reason in done.err
    assert (len(chat.rows("a")), server.requests) == (2, [])


def test_a_file_with_a_key_goes_only_after_a_yes(chat, server):
    (chat.home / ".env").write_text("LAB_API_KEY=a-very-secret-value")
    Path("log.txt").write_text("called with a-very-secret-value")
    Path("id_rsa").write_text("unknown to us")
    for name in ("log.txt", "id_rsa"):
        done = send("x", "--attach", name)
        assert (done.status, server.requests) == (1, []) and name in done.err
    assert send("x", "--attach", "log.txt", "--yes").status == 0


def test_send_reads_no_file_that_its_text_names(chat):
    Path("a.txt").write_text("private")
    assert "private" not in send("see @a.txt", "--dry-run").out


@pytest.mark.parametrize(
    ("text", "files", "missing"),
    [
        ("@a.txt and (@src/b.py), @./a.txt's end", ["a.txt", "src/b.py"], []),
        ("看看@a.txt的内容，还有@说明.md。", ["a.txt", "说明.md"], []),
        ('@"my file.txt"', ["my file.txt"], []),
        ("@my\\ file.txt", ["my file.txt"], []),
        (as_mention("it's.txt"), ["it's.txt"], []),
        ("me@a.txt @someone @property \\@a.txt @@ @src", [], []),
        ("`curl -d @a.txt`\n```\ncurl -d @a.txt\n```", [], []),
        ("@gone.txt, @types/node", [], ["gone.txt", "types/node"]),
    ],
)
def test_only_a_real_file_outside_code_is_a_mention(text, files, missing):
    Path("src").mkdir()
    for name in ("a.txt", "src/b.py", "说明.md", "my file.txt", "it's.txt"):
        Path(name).touch()
    assert mentions_in(text, Path.cwd()) == (files, missing)


def test_a_picture_that_hermes_did_not_store_is_shown_as_one_and_not_regenerated_without(chat, server):
    Path("shot.png").write_bytes(PNG)
    stored = f"look\n\n{MARKER}\n\n📄 a (1 line)\n```\nx\n```\n\n[Image attached at: shot.png]\n[screenshot]"
    message = decode(Row(0, "user", stored))
    rest, (block,) = blocks_in(message.context)
    assert (message.text, rest, block.body) == ("look\n[image]", "shot.png", "```\nx\n```")
    chat.message("a", "user", stored)
    done = send("--regenerate")
    assert (done.status, server.requests) == (1, []) and "attach it again" in done.err
