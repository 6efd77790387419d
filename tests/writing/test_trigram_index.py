"""SQLite's trigram tokenizer stops at a NUL before 3.48, and reads on since. So no row that it indexes may hold one."""

import json
from pathlib import Path

import pytest

from hermes_tui.config.profiles import Profile
from hermes_tui.model.content import Attachment, content_with_pictures, prompt_content, without_nul
from hermes_tui.model.records import Row
from hermes_tui.readers.hermes.own_profiles import hermes_search_tables
from tests.continuing.driver import Driver
from tests.support.commands import cli
from tests.support.model_server import Step
from tests.support.pictures import PNG, PNG_ADDRESS

PICTURE = Attachment("shot", image=PNG_ADDRESS)


@pytest.fixture
def indexed(chat):
    for statement in hermes_search_tables():
        chat.sql(statement)
    return chat


def rows_with_nul(history):
    cells = "ifnull(content, '') || ifnull(tool_name, '') || ifnull(tool_calls, '')"
    return [key for (key,) in history.sql(f"SELECT id FROM messages WHERE instr(CAST({cells} AS BLOB), x'00')")]


def send(*arguments):
    done = cli("send", "a", *arguments, "--engine", "builtin")
    assert done.status == 0, done.err
    return done


@pytest.mark.quick_cases("chat")
@pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])
def test_a_picture_is_stored_without_a_nul_and_reaches_the_model_on_every_turn(indexed, server, protocol):
    server.configure(indexed.home, protocol)
    Path("shot").write_bytes(PNG)
    send("look", "--attach", "shot")
    Path("shot").unlink()
    send("--regenerate")
    send("and now?")
    send("elsewhere", "--fork")
    assert [str(body).count(PNG_ADDRESS.partition(",")[2]) for body in server.requests] == [1, 1, 1, 1]
    assert server.requests[1] == server.requests[0]
    assert rows_with_nul(indexed) == [] and indexed.rows("a")[2] == ("user", "look\n[image]")
    assert PNG_ADDRESS in cli("export", "a", "--format", "html", "-o", "-").out


def test_copies_of_hermes_rows_and_stray_nuls_are_stored_without_one(indexed, server):
    theirs = indexed.message("a", "user", prompt_content("look", [PICTURE]))
    indexed.message("a", "assistant", "a dot")
    server.script = [Step("one\0two")]
    send("three\0four", "--fork")
    assert rows_with_nul(indexed) == [theirs]
    ((fork,),) = indexed.sql("SELECT id FROM sessions WHERE id <> 'a'")
    assert cli("send", fork, "again", "--engine", "builtin").status == 0
    assert PNG_ADDRESS in json.dumps(server.requests[-1]) and "one\ufffdtwo" in str(server.requests[-1])


def test_a_restored_picture_is_stored_without_a_nul(indexed, server):
    indexed.message("a", "user", prompt_content("look", [PICTURE]))
    indexed.message("a", "assistant", "a dot")
    assert cli("keep").status == 0
    indexed.sql("DELETE FROM messages")
    indexed.sql("DELETE FROM sessions")
    assert cli("keep", "restore", "a").status == 0
    assert len(indexed.rows("a")) == 4 and rows_with_nul(indexed) == []
    assert cli("show", "a").out.count("look") == 1
    assert PNG_ADDRESS in send("again", "--dry-run").out


async def test_compression_does_not_make_us_index_hermes_picture_anew(indexed, server):
    theirs = indexed.message("a", "user", prompt_content("look", [PICTURE]))
    for number in range(6):
        indexed.message("a", ("assistant", "user")[number % 2], f"turn {number} " * 50)
    indexed.sql("CREATE TRIGGER guard BEFORE UPDATE ON messages BEGIN SELECT raise(ABORT, 'reindexed'); END")
    driver = Driver(Profile("default", indexed.path, "hermes"), server)
    try:
        assert (await driver.send("", action="compress")).outcome == "delivered"
    finally:
        await driver.close()
    assert driver.place.conversation != "a" and rows_with_nul(indexed) == [theirs]


@pytest.mark.parametrize("words", ["", "look", "\nan\n[image]\nin words\n", "发票"])
def test_the_content_comes_back_as_it_was(words):
    content = prompt_content(words, [PICTURE, Attachment("b", image="data:image/gif;base64,R0"), Attachment("c", "x")])
    stored = without_nul({"role": "user", "content": content})
    assert content_with_pictures(Row(0, **stored)) == content
    assert content_with_pictures(Row(0, **stored | {"content": "edited"})) == "edited"
