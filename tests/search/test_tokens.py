"""The tokens that the index holds."""

import random
import re

from hermes_tui.query.terms import Term, is_unspaced, is_word_character
from hermes_tui.text.fold import fold


def plain_tokens(text):
    kinds = "".join("u" if is_unspaced(char) else "w" if is_word_character(char) else " " for char in fold(text))
    runs = [(run[0][0], fold(text)[run.start() : run.end()]) for run in re.finditer("u+|w+", kinds)]
    tokens = [token for kind, run in runs for token in ([run] if kind == "w" else [*run, "·"])]
    return tokens[:-1] if tokens[-1:] == ["·"] else tokens


def test_the_quick_way_and_the_general_way_agree_on_any_characters():
    pick = random.Random(1)
    blocks = [(0x20, 0x24F), (0x300, 0x9FF), (0xE00, 0x11FF), (0x2000, 0x33FF), (0x4E00, 0xD7FF), (0xF900, 0x20FFF)]
    for _ in range(3000):
        text = "".join(chr(pick.randint(*pick.choice(blocks))) for _ in range(pick.randint(1, 4)))
        assert [token.lower() for token in Term(text).tokens] == plain_tokens(text), ascii(text)
