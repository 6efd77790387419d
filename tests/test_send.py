from tests.support.commands import cli
from tests.support.model_server import Step


def test_a_reply_is_printed_and_the_turn_appended(history, server):
    history.session("a", "hello", "hi", system_prompt="Be brief.\n")
    server.configure(history.home)
    server.script = [Step("Fine, thanks.")]
    done = cli("send", "a", "how are you?")
    assert (done.status, done.out) == (0, "Fine, thanks.\n")
    assert history.rows("a")[2:] == [("user", "how are you?"), ("assistant", "Fine, thanks.")]
    assert server.requests[0]["messages"][0] == {"role": "system", "content": "Be brief.\n"}
