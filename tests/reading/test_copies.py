"""What compression copies is shown once, and what people repeat is shown as often as they said it."""

import itertools
import random

import pytest

from hermes_tui.model.wrappers import SUMMARY_END, SUMMARY_START, summary_content
from tests.support.commands import cli
from tests.support.damage import found, texts
from tests.support.history import call

PRIOR = "[PRIOR CONTEXT — for reference only; not a new message]"
PRIOR_END = "[END OF PRIOR CONTEXT — COMPACTION SUMMARY BELOW]"


class Chat:
    """Talks and compresses as Hermes does, and remembers what a person should see."""

    def __init__(self, history, name="s", *, keeps_times=False):
        self.history, self.session, self.keeps_times = history, name, keeps_times
        self.live, self.said, self.numbers = [], [], itertools.count()
        history.session(name)

    def _add(self, role, content, **columns):
        row = {"role": role, "content": content, "timestamp": self.history.tick(), **columns}
        self.history.message(self.session, **row)
        self.live.append(row)
        self.said.append(content)

    def turn(self, prompt=None, reply=None, *, tool=False):
        number = next(self.numbers)
        self._add("user", prompt or f"question {number}")
        if tool:
            self._add("assistant", "", calls=[call("ls", f"c{number}")])
            self._add("tool", f"output {number}", tool_call_id=f"c{number}")
        self._add("assistant", reply or f"answer {number}")

    def compress(self, head, tail, *, in_place, merged=None):
        summary, now = f"summary {next(self.numbers)}", self.history.tick()
        opening, closing = self.live[:head], self.live[len(self.live) - tail :]
        closing = [{**row, "content": "[cleared]"} if row["role"] == "tool" else row for row in closing]
        note = {"role": "user", "content": summary_content(summary), "timestamp": now}
        if merged and closing and closing[0]["role"] != "tool":
            first, text = closing.pop(0), note["content"]
            before = f"{PRIOR}\n{first['content']}\n\n{PRIOR_END}\n\n{text}"
            note = {**first, "content": f"{text}\n\n{first['content']}" if merged == "after" else before}
            note["timestamp"] = first["timestamp"] if self.keeps_times else now
        if in_place:
            self.history.sql("UPDATE messages SET active = 0, compacted = 1 WHERE session_id = ?", self.session)
        else:
            parent, self.session = self.session, self.session + "+"
            self.history.sql("UPDATE sessions SET end_reason = 'compression', ended_at = ? WHERE id = ?", now, parent)
            self.history.session(self.session, parent_session_id=parent)
        self.live = [*opening, note, *closing]
        if not self.keeps_times:
            self.live = [{**row, "timestamp": now + at / 1000} for at, row in enumerate(self.live)]
        for row in self.live:
            self.history.message(self.session, **row)
        self.said.append(summary)


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("keeps_times", [True, False])
@pytest.mark.parametrize("merged", [None, "after", "before"])
def test_a_message_carried_through_three_compactions(history, in_place, keeps_times, merged):
    chat = Chat(history, keeps_times=keeps_times)
    chat.turn("walnut")
    for _round in range(3):
        chat.turn()
        chat.turn(tool=True)
        chat.compress(2, 4, in_place=in_place, merged=merged)
    assert texts("s") == chat.said
    (hit,) = cli("search", "walnut", "--json").json
    assert hit["message_ids"] == [1]
    body = cli("export", "s", "-o", "-").out
    assert (body.count("walnut"), body.count("*Compressed "), body.count(SUMMARY_START)) == (1, 3, 0)


@pytest.mark.parametrize("seeds", [range(80), pytest.param(range(80, 300), marks=pytest.mark.thorough)])
def test_random_histories(history, seeds):
    history.sql("BEGIN")
    chats = {}
    for seed in seeds:
        rng = random.Random(seed)
        chat = chats[f"s{seed}"] = Chat(history, f"s{seed}", keeps_times=rng.random() < 0.3)
        head = rng.choice([0, 1, 2, 3])
        for _generation in range(rng.randint(1, 5)):
            for _turn in range(rng.randint(4, 6)):
                repeats = rng.random() < 0.4
                chat.turn(
                    "继续" if repeats else None, "好的" if repeats and seed % 2 else None, tool=rng.random() < 0.3
                )
            merged = rng.choice([None, None, "after", "before"])
            chat.compress(head, rng.randint(1, 4), in_place=rng.random() < 0.6, merged=merged)
            head = head if rng.random() < 0.6 else rng.randint(0, 3)
        for _turn in range(rng.randint(0, 2)):
            chat.turn(rng.choice(["继续", None]))
    history.sql("COMMIT")
    with history.archive() as archive:
        wrong = {}
        for name, chat in chats.items():
            transcript = archive.transcript(archive.family(name).conversation.chain)
            shown = [message.shown for _entry, message in transcript.messages()]
            if shown != chat.said:
                wrong[name] = (shown, chat.said)
    assert list(wrong) == []


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("tail", [2, 4])
def test_real_repeats_stay(history, in_place, tail):
    chat = Chat(history)
    chat.turn()
    for _repeat in range(3):
        chat.turn("继续", "好的")
    chat.compress(0, tail, in_place=in_place)
    chat.turn("继续", "好的")
    assert texts("s").count("继续") == 4


def test_the_same_prompt_twice_in_a_row(history):
    history.session("s")
    for _repeat in range(2):
        history.message("s", "user", "继续", timestamp=history.clock)
    assert texts("s") == ["继续", "继续"]


def test_what_the_model_still_sees(history):
    chat = Chat(history)
    for _turn in range(3):
        chat.turn()
    chat.compress(1, 2, in_place=True)
    messages = cli("show", "s", "--json").json["messages"]
    seen = [(each["kind"], each["text"]) for each in messages if each["in_context"]]
    assert seen == [
        ("message", "question 0"),
        ("message", "question 2"),
        ("message", "answer 2"),
        ("summary", "summary 3"),
    ]


def test_undone_turns_are_left_out_until_they_are_asked_for(history):
    history.session("s", "kept", "yes")
    history.message("s", "user", "quince", active=0)
    history.message("s", "session_meta", "medlar")
    history.message("s", "user", "instead")
    assert (texts("s"), found("quince"), found("medlar")) == (["kept", "yes", "instead"], [], [])
    with history.archive() as archive:
        transcript = archive.transcript(["s"])
        shown = [message.text for _entry, message in transcript.messages(transcript.with_undone())]
    assert shown == ["kept", "yes", "quince", "instead"]


def test_a_pasted_summary_in_a_session_that_was_never_compressed_hides_nothing(history):
    history.session("s", "again", "ok", "again", "ok", f"{SUMMARY_START} x\nnotes\n{SUMMARY_END}", "ok")
    assert texts("s") == ["again", "ok", "again", "ok", "notes", "ok"]
