"""The one Markdown parser configuration. Raw HTML is text, so that `List<String>` survives."""

import re
from collections.abc import Sequence
from functools import cache
from html import escape
from typing import TYPE_CHECKING

from hermes_tui.text.formulas import block_formula, inline_formula
from hermes_tui.text.tables import with_whole_tables

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

MAX_NESTING = 40
MAX_LENGTH = 1_000_000
MAX_MARKUP = 40_000
# An unclosed bracket costs the parser about ten times as much as other markup.
_MARKUP_WEIGHTS = {"[": 8, "*": 1, "_": 1, "`": 1, "|": 1, "\n": 1, "$": 1, "\\begin": 20}
_WIDE = re.compile("[\u2e80-\ua4cf\uac00-\ud7ff\uf900-\ufaff\uff00-\uffef“”]")
# The parser drops what is nested deeper than its limit, so such text is shown as it was written.
_DEEPLY_NESTED = re.compile(
    r"^(?:[ \t]{0,8}(?:>|[-*+][ \t]|\d{1,9}[.)][ \t])){15}|^[ \t]{30,}(?:[-*+]|\d{1,9}[.)])[ \t]", re.M
)


def is_too_nested(text: str) -> bool:
    return _DEEPLY_NESTED.search(text) is not None


def is_too_complex(text: str) -> bool:
    """Whether to show `text` as it was written, because parsing would take seconds or lose some of it."""
    if len(text) > MAX_LENGTH or is_too_nested(text):
        return True
    return sum(text.count(mark) * weight for mark, weight in _MARKUP_WEIGHTS.items()) > MAX_MARKUP


def is_web_address(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def _lenient_emphasis(state: "StateInline", silent: bool) -> bool:
    """Parse emphasis, also in `**重点。**后面`, where CommonMark expects a space after the punctuation."""
    from markdown_it.rules_inline import emphasis

    start, known = state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[max(0, start - 1) : start], state.src[state.pos : state.pos + 1]
    if state.src[start] == "*" and (_WIDE.match(before) or _WIDE.match(after)):
        for delimiter in state.delimiters[known:]:
            delimiter.open, delimiter.close = bool(after.strip()), bool(before.strip())
    return True


def _formula_as_html(_renderer: object, tokens: Sequence["Token"], at: int, *_rest: object) -> str:
    kind = "formula displayed" if "\n" in tokens[at].content else "formula"
    return f'<span class="{kind}">{escape(tokens[at].content)}</span>'


@cache
def parser(*, with_formulas: bool = True) -> "MarkdownIt":
    """Build the parser. Raw HTML stays text, so that `List<String>` survives."""
    from markdown_it import MarkdownIt  # 30 ms

    markdown = MarkdownIt("commonmark", {"html": False, "breaks": True, "maxNesting": MAX_NESTING})
    # Link definitions would vanish from the page, and reach across messages.
    markdown.enable(["table", "strikethrough"]).disable(["reference"])
    markdown.inline.ruler.at("emphasis", _lenient_emphasis)
    markdown.validateLink = is_web_address  # type: ignore[method-assign]
    if with_formulas:
        markdown.inline.ruler.before("escape", "formula", inline_formula)
        markdown.block.ruler.before("lheading", "formula", block_formula, {"alt": ["paragraph"]})
        markdown.add_render_rule("formula", _formula_as_html)
    return markdown


def parse(text: str) -> list["Token"]:
    return parser().parse(with_whole_tables(text, parser()))
