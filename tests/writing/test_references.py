import re

from hermes_tui.agent.attachments import Reference, quoted
from hermes_tui.agent.builtin.context import estimate_tokens
from tests.continuing.driver import texts
from tests.support.commands import cli
from tests.support.history import call


def test_a_conversation_goes_whole_as_a_quotation_with_its_secrets_masked(chat, server):
    (chat.home / ".env").write_text("LAB_API_KEY=a-very-secret-value")
    chat.session("b", "Why is it down?", title="Outage")
    chat.message("b", "assistant", "", calls=[call("terminal", command="df -h")])
    chat.message("b", "tool", "100% /var a-very-secret-value", tool_call_id="c1", tool_name="terminal")
    chat.message("b", "assistant", "```\nThe disk is full.")
    done = cli("send", "a", "Again?", "--with", "Outage", "--with", "b", "--engine", "builtin")
    sent = texts(server.requests[0])[-1]
    assert (done.status, "Left out" in done.err + sent, "a-very-secret-value" in sent) == (0, False, False)
    assert sent.count("💬 “Outage” (3 messages)") == 1 and sent.endswith("The disk is full.\n````")
    assert re.search(r"quoted for reference.*Why is it down.*df -h.*100% /var", sent, re.DOTALL)
    assert cli("show", "a", "--json").json["messages"][2]["text"] == "Again?"
    assert cli("send", "a", "x", "--with", "nowhere").status == 1 and len(chat.rows("a")) == 4


def test_long_ones_share_a_quarter_of_the_window_and_name_what_was_left_out(chat, server):
    server.configure(chat.home, context_length=8000)
    chat.session("long", *(f"turn {n}. " + "发票 words " * 20 for n in range(1, 101)))
    chat.session("heavy", "Paste: " + "x" * 50_000, "A short reply.")
    chat.session("short", "tiny", "reply")
    done = cli("send", "a", "x", "--with", "long", "--with", "heavy", "--with", "short", "--dry-run")
    sent = texts(done.json)[-1]
    assert 1600 < estimate_tokens(sent) <= 2000
    first, last = map(int, re.search(r"messages (\d+) to (\d+) of 100", done.err).groups())
    assert [int(n) for n in re.findall(r"\nturn (\d+)", sent)] == [*range(1, first), *range(last + 1, 101)]
    assert f"messages {first} to {last} of 100" in sent and first == 2
    assert "the ends of long messages (1)" in done.err and "A short reply." in sent
    assert "tiny" not in done.err and "[user]\ntiny\n\n[assistant]\nreply" in sent


def test_a_range_is_quoted_alone_and_results_give_way_to_the_talk(chat):
    ids = chat.session("b", "before", "earlier reply", "inside")
    for number in range(20):
        chat.message("b", "assistant", "", calls=[call("terminal", f"c{number}", command=f"step {number}")])
        chat.message("b", "tool", "output " * 400, tool_call_id=f"c{number}")
    last = chat.message("b", "assistant", "the answer")
    chat.message("b", "user", "after")
    with chat.archive() as archive:
        (part,) = quoted([Reference(archive, "b", (ids[2], last))], 8000)
    assert all(text in part.block for text in ("inside", "step 0", "step 19", "the answer"))
    assert "earlier reply" not in part.block and "after" not in part.block
    assert f"tool results ({20 - part.block.count('[result of')})" in part.dropped
