"""Mending tables. GFM splits a cell at a pipe in code or in a formula, and drops the cells beyond the header's."""

import re
from typing import TYPE_CHECKING

from hermes_tui.text.formulas import CODE_SPAN, FORMULA

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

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
