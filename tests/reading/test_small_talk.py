import pytest

from hermes_tui.model.small_talk import says_something
from tests.support.commands import cli

EMPTY = [
    "hi",
    "Heyyy there!! 👋",
    "hello, are you there?",
    "在吗",
    "在嗎？",
    "你好呀～在不在",
    "hi在吗",
    "ＨＥＬＬＯ",
    "?",
]
EMPTY += ["¿Qué tal?", "buenos dias", "Привееет)", "おはようございます", "안녕하세요", "مرحباً", "नमस्ते", "/start", "👍"]
TELLING = [
    "history",
    "hi, fix the build",
    "hello.py",
    "ping 8.8.8.8",
    "test the parser",
    "你好，发票在哪",
    "在北京吗",
    "42",
]
TELLING += ["hello world in C", "/startup costs", "翻译：你好", "привет по-английски", "ls"]


@pytest.mark.parametrize("prompt", EMPTY + TELLING)
def test_which_prompts_say_something(prompt):
    assert says_something(prompt) == (prompt in TELLING)


def test_an_untitled_chat_goes_by_the_first_prompt_that_says_something(history, tmp_path):
    history.session("a", "hi", "Hello!", "在吗", "在", "plan the walnut harvest", "Sure", "and the plums")
    history.session("b", "hi", "Hello!", "you there?")
    assert {row["id"]: row["preview"] for row in cli("list", "--json").json} == {
        "a": "plan the walnut harvest",
        "b": "hi",
    }
    (tmp_path / "out").mkdir()
    assert cli("export", "a", "-o", tmp_path / "out").status == 0
    assert ["walnut" in file.name for file in (tmp_path / "out").glob("*.md")] == [True]
