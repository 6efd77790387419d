"""A repeated input id, where Hermes stamps the rows and other programs add theirs."""

import time

from hermes_tui.model.runs import RunRecord
from tests.support.commands import cli


def send():
    return cli("send", "chat", "Go", "--input-id", "7")[:2]


def test_another_programs_row_is_not_hermes_reply(hermes, history):
    hermes.script(turn=[], stores="Not processed.", ending={"status": "error", "error": "HTTP 503"})
    assert send()[0] == 1
    history.message("chat", "assistant", "Not ours.", finish_reason="stop")
    hermes.script(stores="Understood.", ending={"text": "Understood."})
    assert send() == (0, "Understood.\n")
    history.message("chat", "assistant", "Not ours.", finish_reason="stop")
    assert (send(), len(hermes.calls("prompt.submit"))) == ((0, "Understood.\n"), 2)


def test_another_programs_turn_is_not_taken_for_an_input_that_hermes_never_got(hermes, history):
    with history.archive() as archive:
        archive.notes.save_run(RunRecord("7", "chat", "chat", 2, time.time(), "hermes"))
    history.message("chat", "user", "Something else")
    history.message("chat", "assistant", "Not ours.", finish_reason="stop")
    assert send() == (0, "Done.\n")
    assert [each["text"] for each in hermes.calls("prompt.submit")] == ["Go"]
