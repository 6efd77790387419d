"""What was said is what shows: in the reader, in HTML, and in Markdown as a GFM viewer renders it."""

import random
import re
from html.parser import HTMLParser

import pytest

from hermes_tui.export.markdown import as_typed, contained
from hermes_tui.text.markdown import parse
from hermes_tui.text.safe import sanitise
from hermes_tui.ui.spans import Colours, text_of, width_of
from hermes_tui.ui.transcript.markdown import chunk_lines, markdown_chunks, typed_chunks
from tests.app.driver import running
from tests.export.test_markdown import PARSER, PIECES
from tests.support.commands import cli

COLOURS = Colours({"background": "black", "foreground": "white"})
TYPED = [
    "see pkg/__init__.py, C:\\new\\*.txt and 2*3*4",
    "# not a heading\n> nor a quote\n7. seven\n7) again\n- dash\n* star\n+ plus\n===",
    "&amp; &#42; <b>tag</b> <!-- note --> ~~kept~~ `ticks` ``more` trailing\\",
    "[a b](http://a.test) ![x](y) [[wiki]] %%hidden%% $x_1$\n[ref]: http://a.test",
    "a | b\n-|-\n1 | 2 | 3",
    "def f():\n    return  1",
    "```never closed",
]
FORMULAS = [
    r"$a_1 * b_2$ and $c_1 * d_2$",
    r"\(a\;b\)",
    r"$\bar{x}_{1} - \bar{x}_{2}$",
    r"$ a^* \, b^* $",
    r"$a<b$ or \(x<y>z\)",
    r"\[\{x\} \\[2pt] y\]",
    "\\[\na\n=\nb\n- c\n\n+ d\n\\]",
    "So $$\na \\\\\n- b\n$$",
    "\\begin{align*}\na &= b \\\\\n- c\n\\end{align*}",
]
TABLES = [
    ("| a | b |\n|---|---|\n| `x | y` | z |", [["a", "b"], ["x | y", "z"]]),
    ("| `a|b` | c |\n|---|---|\n| `x\\|y` | z |", [["a|b", "c"], ["x|y", "z"]]),
    ("a | b\n-|-\n1 | 2 | 3 | 4\n5", [["a", "b", "", ""], ["1", "2", "3", "4"], ["5", "", "", ""]]),
    ("| a | b |\n|-|-|\n| $P(A|B)$ | $\\|x\\|$ |", [["a", "b"], ["$P(A|B)$", "$\\|x\\|$"]]),
    ("| Cost ($) | Tax ($) |\n|-|-|\n|$5|$6|", [["Cost ($)", "Tax ($)"], ["$5", "$6"]]),
    ("> - | a |\n>   |---|\n>   | 1 | `<b>|` |", [["a", ""], ["1", "<b>|"]]),
]


class Shown(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text = ""
        self.feed(html)

    def handle_data(self, data):
        self.text += data


def drawn(chunks, cells=100):
    return [line for chunk in chunks for line in chunk_lines(chunk, cells, COLOURS)]


def on_screen(chunks, cells=100):
    return "".join(text_of(line.spans) + line.joiner for line in drawn(chunks, cells))


def exported(form):
    return cli("export", "s", "--format", form, "-o", "-").out


async def test_what_a_person_typed_shows_everywhere(history):
    history.session("s")
    for text in TYPED:
        history.message("s", "user", text)
    page, note = Shown(exported("html")).text, exported("md")
    viewed = Shown(PARSER.render(note)).text
    assert [text for text in TYPED if text not in page or text not in viewed] == []
    assert "pkg/__init__.py" in note and "C:\\new\\*.txt" in note
    async with running(history.home, "s", size=(180, 60)) as ui:
        await ui.see("never closed")
        assert [line for text in TYPED for line in text.split("\n") if line not in ui.text()] == []


@pytest.mark.parametrize("seeds", [range(600), pytest.param(range(600, 2500), marks=pytest.mark.thorough)])
def test_no_typed_character_is_lost_or_added(seeds):
    pieces = [*PIECES, "_", "__", "~", "~~", "2) ", "+ ", "&#42;", "，", "\u3000", "#", "=", "-"]
    for seed in seeds:
        pick = random.Random(seed)
        text = sanitise("".join(pick.choices(pieces, k=pick.randint(1, 14))))
        shown = on_screen(typed_chunks(text), 12)
        viewed = Shown(PARSER.render(f"{as_typed(text)}\n\n*end*")).text
        if any(chunk.language is not None for chunk in typed_chunks(text)):
            assert re.sub(r"[\s`~a-z]", "", text) == re.sub(r"[\s`~a-z]", "", shown), repr(text)
            assert re.sub(r"[\s`~a-z]", "", text) == re.sub(r"[\s`~a-z]", "", viewed), repr(text)
        else:
            assert (shown.split(), viewed.split()) == (text.split(), [*text.split(), "end"]), repr(text)


def test_fenced_code_is_still_code(history):
    text = "1. Run:\n   ```python\n   if a_b:\n       pass\n   ```\nthen *this*"
    history.session("s", text)
    assert "<pre><code>if a_b:\n    pass</code></pre>" in exported("html")
    assert "1\\. Run:\n\n```python\nif a_b:\n    pass\n```\n\nthen `*this*`\n" in exported("md")
    assert [text_of(line.spans) for line in drawn(typed_chunks(text)) if line.fill] == ["if a_b:", "    pass"]


def test_plain_words_are_exported_as_they_are():
    text = "Is snake_case in list[int] worth $5 (or 80%), if a < b * c? See https://a.test/x?y=1&z=2"
    assert as_typed(text) == text
    assert as_typed("one\ntwo\n\n打开，a/__b__.py，再看") == "one  \ntwo\n\n打开，`a/__b__.py`，再看"


def test_formulas_stay_whole(history):
    history.session("s")
    replies = [f"{'words ' * 82}**bold**\n{formula}\n\nafter" for formula in FORMULAS]
    for reply in replies:
        history.message("s", "assistant", reply)
    page, note = Shown(exported("html")).text, exported("md")
    for formula, reply in zip(FORMULAS, replies, strict=True):
        assert f"bold\n{formula}\n" in on_screen(markdown_chunks(reply)).replace("bold\n\n", "bold\n")
        assert formula in page
        assert formula in note.replace("`", "")
        assert "$" in formula or formula in Shown(PARSER.render(note)).text


@pytest.mark.parametrize("text", ["$5 and **so** $6", "$5-**x**-$6", r"\$a *b* c\$", "`$a` *b* `c$`", "$$ *a*\n\nb $$"])
def test_prices_are_no_formula(text):
    assert "formula" not in {child.type for token in parse(text) for child in token.children or ()}


def cells_of(tokens):
    rows = []
    for token in tokens:
        rows += [[]] if token.type == "tr_open" else []
        if token.type == "inline":
            rows[-1].append("".join(child.content for child in token.children))
    return rows


@pytest.mark.parametrize(("table", "rows"), TABLES)
def test_no_table_loses_a_cell(table, rows):
    assert cells_of(parse(table)) == rows
    viewed = cells_of(PARSER.parse(contained(table)))
    assert viewed == [[cell.replace("\\|", "|") for cell in row] for row in rows]  # It knows no formulas.
    assert contained(f"```\n{table}\n```") == f"```\n{table}\n```"


@pytest.mark.parametrize("cells", [12, 40, 70])
def test_a_wide_table_fits_a_narrow_screen(cells):
    rows = [[f"{letter}{number}字" * 4 for number in range(8)] for letter in "abc"]
    table = "\n".join(" | ".join(row) for row in (rows[0], ["---"] * 8, *rows[1:]))
    lines = drawn(markdown_chunks(table), cells)
    assert max(width_of(line.spans) for line in lines) <= cells
    assert sorted(re.findall(r"\w", "".join(text_of(line.spans) for line in lines))) == sorted(re.findall(r"\w", table))
