"""LaTeX in replies. Markdown would eat its backslashes and read its `_`, `*` and `-` as markup, so it is kept whole."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_inline import StateInline

# LaTeX is kept whole, because Markdown would eat its backslashes and read its `_`, `*` and `-` as markup.
LONGEST_FORMULA = 4000
# No formula reaches into code, or past the next opening of its kind.
_NOT_CODE = r"(?!~~~)[^`]"
_IN_PARAGRAPH = rf"(?!\n[ \t>]*\n){_NOT_CODE}"


def _between(opening: str, closing: str) -> str:
    """Build the pattern of a formula between two delimiters.

    Blank lines belong to it only if its opening ends a line. `\\\\[2pt]` is a line break, not an opening.
    """
    own_lines, running = (
        rf"(?:\\\\|(?!{opening}|{closing}){character}){{1,{LONGEST_FORMULA}}}+"
        for character in (_NOT_CODE, _IN_PARAGRAPH)
    )
    return rf"{opening}(?:(?=[ \t]*\n(?![ \t]*\n)){own_lines}|{running}){closing}"


_DISPLAYED = "|".join(
    (
        _between(r"\$\$", r"\$\$"),
        _between(r"\\\[", r"\\\]"),
        rf"\\begin\{{(?P<environment>[A-Za-z*]{{1,20}})\}}(?:{_IN_PARAGRAPH}){{1,{LONGEST_FORMULA}}}?\\end\{{(?P=environment)\}}",
    )
)
# Prices are no formula: in `$5 and $6` a space precedes the second sign, and in `$5-$6` a digit follows it.
_DOLLARS = r"\$(?=\S)(?:\\[^`\n]|[^\\$`\n])++(?<=\S)\$(?!\d)|\$ (?=[^$\n]*?[\\_^])[^$`\n]++(?<= )\$(?!\d)"
FORMULA = "|".join((_DISPLAYED, _between(r"\\\(", r"\\\)"), _DOLLARS))
CODE_SPAN = r"(?<!`)(?P<ticks>`++)(?:[^`\n]|(?!(?P=ticks)(?!`))`++){1,2000}?(?P=ticks)(?!`)"
_FORMULA = re.compile(FORMULA)
_FORMULA_OPENING = re.compile(rf"{CODE_SPAN}|(?P<opening>\$\$|\\\[|\\begin)|\\.")


def inline_formula(state: "StateInline", silent: bool) -> bool:
    if not (formula := _FORMULA.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("formula", "", 0).content = formula[0]
    state.pos = formula.end()
    return True


def _last_line(state: "StateBlock", line: int, end_line: int) -> int:
    """Find where the formulas that open on `line` end, if they stay inside the list item or quote."""
    position, last = state.bMarks[line], line
    while found := _FORMULA_OPENING.search(state.src, position, state.eMarks[last]):
        formula = _FORMULA.match(state.src, found.start()) if found["opening"] else None
        position = (formula or found).end()
        end = last + (formula[0].count("\n") if formula else 0)
        inner = range(last + 1, end + 1)
        if end >= end_line or any(state.sCount[at] < state.blkIndent and not state.isEmpty(at) for at in inner):
            break
        last = end
    return last


def block_formula(state: "StateBlock", line: int, end_line: int, silent: bool) -> bool:
    """Make one paragraph of a formula's lines, though some look like a list, a heading's underline or a gap."""
    if state.is_code_block(line) or (last := _last_line(state, line, end_line)) == line:
        return False
    if not silent:
        state.line = last + 1
        state.push("paragraph_open", "p", 1)
        inline = state.push("inline", "", 0)
        inline.content, inline.children = state.getLines(line, state.line, state.blkIndent, False).strip(), []
        state.push("paragraph_close", "p", -1)
    return True
