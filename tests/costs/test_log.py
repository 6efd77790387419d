"""Reading Hermes' log, and keeping its calls."""

import shutil

import pytest

from hermes_tui.model.call_log import LoggedCall, logged_call
from hermes_tui.readers.hermes import reader
from hermes_tui.system.folders import cache_folder
from tests.costs.chats import DAY, NOON, Chat, append, days, line, log_of
from tests.keeping.hermes import keep, prune
from tests.support.commands import cli
from tests.support.samples import SAMPLES

WHOLE = line("s", NOON, 3591, 24, 2496, number=2, model="a/b c")


@pytest.fixture
def chat(history):
    made = Chat(history, "s")
    made.turn(NOON, 9000)
    made.turn(NOON + DAY, 1000)
    return made


@pytest.mark.parametrize(
    ("text", "written"),
    [
        (WHOLE, None),
        ("\ufeff" + WHOLE.replace("\n", "\r\n"), None),
        (WHOLE.replace("agent.conversation_loop", "run_agent"), None),
        (WHOLE.replace("\n", " write=90 id=r3 upstream=Google Vertex\n"), 90),
    ],
)
def test_each_form_of_the_line(text, written):
    assert logged_call(text) == LoggedCall("s", "2026-03-02 12:00:00,000", 2, "a/b c", 3591, 24, 2496, written)


def test_torn_and_foreign_lines_are_skipped():
    ends_whole = WHOLE.index(" cache=")
    assert [at for at in range(len(WHOLE) - 1) if logged_call(WHOLE[:at] + "\n")] == [ends_whole]
    assert not any(logged_call(WHOLE[:at] + WHOLE) for at in range(1, len(WHOLE)))
    for text in (
        WHOLE.replace("\n", " id=r") + WHOLE,
        WHOLE.replace("in=3591 out=24 total=3615", "in=? out=? total=?"),
        WHOLE.replace("03-02", "13-45"),
        WHOLE.replace("in=3591", "in=5"),
        WHOLE.replace("in=3591", "in=" + "9" * 30),
        WHOLE.replace(" [s]", ""),
        f"2026-03-02 12:00:00,000 INFO [s] agent.turn_context: msg={WHOLE}",
    ):
        assert logged_call(text) is None, text


def test_only_the_new_end_is_read_and_a_line_may_arrive_in_pieces(history, chat, monkeypatch):
    assert days() == {2: 9000, 3: 1000}
    parsed = []
    monkeypatch.setattr(reader, "logged_call", lambda text: parsed.append(text) or logged_call(text))
    chat.turn(NOON + 2 * DAY, 500, logged=False)
    late = line("s", NOON + 2 * DAY + 5, 500, number=3)
    with log_of(history).open("ab") as log:
        log.write(b"\xff\x00" * 2048 + line("s", NOON, 1).encode() + late[:70].encode())
    assert days() == {2: 9000, 3: 1000, 4: "~500"}
    append(history, late[70:])
    log_of(history).rename(log_of(history, "agent.log.1"))
    assert days() == {2: 9000, 3: 1000, 4: 500}
    assert [text for text in parsed if text.endswith("\n")] == [late]


def test_rotation_truncation_and_loss(history, chat):
    log, first = log_of(history), log_of(history, "agent.log.1")
    assert days() == {2: 9000, 3: 1000}
    shutil.copy(log, first)  # As logrotate's copytruncate, caught halfway.
    assert days() == {2: 9000, 3: 1000}
    log.write_text("")
    for day in (2, 3, 4):
        chat.turn(NOON + day * DAY, 100 * day)
    assert days() == {2: 9000, 3: 1000, 4: 200, 5: 300, 6: 400}
    first.unlink()
    log.unlink()
    log.mkdir()
    assert days() == {2: 9000, 3: 1000, 4: 200, 5: 300, 6: 400}


def kept_calls(history):
    with history.archive() as archive:
        return [
            (call.session, call.prompt) for own in archive.records.calls(["s", "stranger"]).values() for call in own
        ]


def test_kept_calls_outlive_the_log_the_session_and_the_cache_until_they_are_forgotten(history, chat):
    append(history, line("stranger", NOON, 7))
    keep()
    chat.turn(NOON + 2 * DAY, 500)
    keep()
    assert kept_calls(history) == [("s", 9000), ("s", 1000), ("s", 500)]
    assert days() == {2: 9000, 3: 1000, 4: 500}
    text = log_of(history).read_text()
    log_of(history).unlink()
    prune(history, "s")
    assert days() == {2: 9000, 3: 1000, 4: 500}

    shutil.rmtree(cache_folder())
    assert days() == {2: 9000, 3: 1000, 4: 500}

    cli("index")
    keep("forget", "s", "--yes")
    append(history, text)
    keep("--thorough")
    assert (kept_calls(history), days()) == ([], {})


def test_the_log_of_a_real_hermes_explains_every_session(sample_home):
    home = sample_home("v31")
    assert days() == {25: "~511411"}
    shutil.copytree(SAMPLES / "v31" / "logs", home / "logs")
    assert days() == {25: 511_411}
    turns = cli("stats", "20261225_145922_7c8fd0", "--by", "turn", "--json").json["groups"]
    assert [(each["key"], each["context_tokens"], each["compressions"], each["apportioned"]) for each in turns] == [
        ("46", 4276, 0, False),
        ("48", 4590, 0, False),
        ("50", 110_021, 1, False),
        ("83", 7120, 0, False),
    ]
