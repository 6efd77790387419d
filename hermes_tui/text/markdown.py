"""Parsing messages: replies as Markdown with formulas and tables kept whole, and typed text as prose and code."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from html import escape
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token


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


_DIVIDER = re.compile(r"^[ \t>]*+(?=.*-)[-:|][-:| \t]*+$", re.MULTILINE)
_MARGIN = re.compile(r"(?:[ \t>]|(?:[-*+]|\d{1,9}[.)])[ \t])*+")
_PIPE = re.compile(r"(?<!\\)\|")
_VERBATIM = re.compile(rf"(?P<code>{CODE_SPAN})|(?P<formula>{FORMULA})|\\.")


def _cells(row: str) -> int:
    cells = _PIPE.split(_MARGIN.sub("", row, count=1).strip())
    return len(cells) - (cells[0] == "") - (len(cells) > 1 and cells[-1] == "")


def _escaped(row: str, columns: int, keep_norms: bool) -> str:
    """Escape the pipes in a row's code and formulas, unless the row fits as it is, like `| Cost ($) | Tax ($) |`."""
    surplus = _cells(row) - columns

    def escape(found: re.Match[str]) -> str:
        if found["code"] and (surplus or " | " not in found[0]):
            return _PIPE.sub(r"\\|", found[0])
        if found["formula"] and (surplus > 0 or not _PIPE.search(found[0])):
            return found[0].replace("|", r"\|") if keep_norms else _PIPE.sub(r"\\|", found[0])
        return found[0]

    return _VERBATIM.sub(escape, row)


def _widened(row: str, cell: str, count: int) -> str:
    row = row.rstrip()
    return row + ("" if _PIPE.match(row, len(row) - 1) else " |") + f" {cell} |" * count


def _spans(lines: list[str], parser: "MarkdownIt", *kinds: str) -> list[range]:
    tokens = parser.block.parse("\n".join(lines), parser, {}, []) or []
    return [range(*token.map) for token in tokens if token.type in kinds and token.map]


def with_whole_tables(text: str, parser: "MarkdownIt", *, keep_norms: bool = True) -> str:
    """Rewrite Markdown so that any GFM parser keeps every cell of its tables.

    GFM splits a cell at a pipe in code or in a formula, and drops the cells beyond the header's.
    A formula's `\\|` keeps its backslash only if it gets another, which parsers other than ours may take for a border.
    """
    if "|" not in text or not _DIVIDER.search(text):
        return text
    written = text.split("\n")
    lines = written.copy()
    # A header with a pipe too many is no header to the parser, which finds a paragraph or a heading there.
    for span in _spans(lines, parser, "paragraph_open", "heading_open"):
        for at in span[1:]:
            if _DIVIDER.fullmatch(lines[at]):
                header = _escaped(lines[at - 1], _cells(lines[at]), keep_norms)
                lines[at - 1] = header if "|" in lines[at] and _cells(header) == _cells(lines[at]) else lines[at - 1]
    for header_at, divider_at, *body in _spans(lines, parser, "table_open"):
        columns = _cells(lines[divider_at])
        for at in (header_at, *body):
            lines[at] = _escaped(written[at], columns, keep_norms)
        if _cells(lines[header_at]) != columns:
            lines[header_at] = written[header_at]
        if (missing := max(_cells(lines[at]) for at in (header_at, *body)) - columns) > 0:
            lines[header_at] = _widened(lines[header_at], "", missing)
            lines[divider_at] = _widened(lines[divider_at], "---", missing)
    return "\n".join(lines)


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


_OPENING = re.compile(r"( *)(`{3,}+(?!.*`)|~{3,}+(?!.*~))(.*)")
_LANGUAGE = re.compile(r"^[A-Za-z][A-Za-z0-9_+#.-]*")


class Passage(NamedTuple):
    text: str
    info: str | None = None
    """None for prose. For code, what follows the opening fence."""

    @property
    def language(self) -> str:
        return "".join(_LANGUAGE.findall(self.info or ""))


def _closing_line(lines: list[str], start: int, indent: int, fence: str) -> int | None:
    closing = re.compile(rf" {{0,{indent + 3}}}{fence}{fence[0]}*\s*")
    return next((at for at in range(start, len(lines)) if closing.fullmatch(lines[at])), None)


def _prose(lines: list[str]) -> list[Passage]:
    text = "\n".join(lines).strip("\n")
    return [Passage(text)] if text.strip() else []


def passages(text: str) -> Iterator[Passage]:
    """Split sanitised text that a person typed into prose and code. Only a fence that they closed makes code."""
    lines, start = text.split("\n"), 0
    never_closed = ""  # So that the rest of the text is searched in vain at most once for each kind of fence.
    numbered = enumerate(lines)
    for at, line in numbered:
        if not (opening := _OPENING.fullmatch(line)) or opening[2][0] in never_closed:
            continue
        indent, fence = len(opening[1]), opening[2]
        if (end := _closing_line(lines, at + 1, indent, fence)) is None:
            never_closed += fence[0]
            continue
        body = [inner for _at, inner in islice(numbered, end - at)][:-1]
        code = "\n".join(inner[:indent].lstrip(" ") + inner[indent:] for inner in body)
        if code.strip():
            yield from _prose(lines[start:at])
            yield Passage(code, opening[3].strip())
            start = end + 1
    yield from _prose(lines[start:])
