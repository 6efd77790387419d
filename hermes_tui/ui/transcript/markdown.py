"""Markdown as lines of spans, cut into chunks so that only the visible ones are drawn.

Rich's renderer breaks Chinese only at spaces, drops text that looks like HTML, and takes several times as long.
"""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from rich.style import Style

from hermes_tui.text.markdown import LONGEST_FORMULA, passages
from hermes_tui.text.safe import sanitise
from hermes_tui.ui.spans import Colours, Spans, restyled, span, text_of, width_of, wrapped
from hermes_tui.ui.transcript.code import code_lines
from hermes_tui.ui.transcript.pieces import BLANK, CHUNK, Line, plain_lines, slices

if TYPE_CHECKING:
    from markdown_it.token import Token


MARKDOWN_LIMIT = 1_000_000
"""Longer messages are shown as plain text."""
_LARGEST_BLOCK = 12_000
_FENCE = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})\s*([\w+#.-]*)")


class Chunk(NamedTuple):
    text: str
    language: str | None = None
    """None for Markdown; otherwise code, and empty if it is not to be highlighted."""
    gap_after: bool = False
    literal: Literal["", "prose", "caption"] = ""
    """Set for text that is neither Markdown nor code."""


def _block(whole: Chunk) -> list[Chunk]:
    chunks = [whole._replace(text=piece.text) for piece in slices(whole.text)]
    return [*chunks[:-1], chunks[-1]._replace(gap_after=True)]


def _prose(lines: list[str]) -> list[Chunk]:
    text = "\n".join(lines).strip("\n")
    lines.clear()
    if len(text) <= _LARGEST_BLOCK:
        return [Chunk(text, None, True)] if text.strip() else []
    return _block(Chunk(text))


def _without_last_gap(chunks: list[Chunk]) -> list[Chunk]:
    return [*chunks[:-1], chunks[-1]._replace(gap_after=False)] if chunks else []


def _ends_inside_formula(lines: list[str]) -> bool:
    text = "\n".join(lines)
    return text.count("$$") % 2 == 1 or text.rfind("\\[") > text.rfind("\\]")


def typed_chunks(text: str) -> list[Chunk]:
    chunks: list[Chunk] = []
    for passage in passages(sanitise(text)):
        chunks += [Chunk(passage.info, literal="caption")] if passage.info else []
        is_prose = passage.info is None
        chunks += _block(Chunk(passage.text, literal="prose") if is_prose else Chunk(passage.text, passage.language))
    return _without_last_gap(chunks)


def markdown_chunks(text: str) -> list[Chunk]:
    """Cut Markdown between top-level blocks. A fence that is still open is left plain: it may be streaming in."""
    if len(text) > MARKDOWN_LIMIT:
        return _block(Chunk(text, ""))
    chunks: list[Chunk] = []
    prose: list[str] = []
    size, lines = 0, iter(text.split("\n"))
    for line in lines:
        if not line.startswith(" ") and (fence := _FENCE.match(line)):
            chunks += _prose(prose)
            size, code, language = 0, [], ""
            for inner in lines:
                if inner.strip().startswith(fence[1]) and not inner.strip().strip(fence[1][0]):
                    language = fence[2]
                    break
                code.append(inner)
            chunks += _block(Chunk("\n".join(code), language))
            continue
        starts_block = size > CHUNK // 4 and not prose[-1].strip() and line[:1].strip()
        if starts_block and (size > CHUNK + LONGEST_FORMULA or not _ends_inside_formula(prose)):
            chunks += _prose(prose)
            size = 0
        prose.append(line)
        size += len(line) + 1
    return _without_last_gap(chunks + _prose(prose))


def code_blocks(text: str) -> list[str]:
    from hermes_tui.text.markdown import parser

    tokens = parser().parse(text[:MARKDOWN_LIMIT])
    return [token.content.removesuffix("\n") for token in tokens if token.type in ("fence", "code_block")]


_EMPHASIS = {"strong": Style(bold=True), "em": Style(italic=True), "s": Style(strike=True)}
_NARROWEST_COLUMN = 4


def chunk_lines(chunk: Chunk, cells: int, colours: Colours) -> list[Line]:
    from hermes_tui.text.markdown import is_too_complex, parse  # The first frame does without.

    text = sanitise(chunk.text)
    if chunk.language is not None:
        lines = code_lines(text, chunk.language, cells, colours)
    elif chunk.literal or is_too_complex(text):
        lines = plain_lines(text, cells, colours.quiet if chunk.literal == "caption" else None)
    else:
        lines = _Renderer(colours).blocks(iter(parse(text)), cells)
    return [*lines, BLANK] if chunk.gap_after else lines


def _indented(lines: Sequence[Line], first: Spans, rest: Spans) -> list[Line]:
    return [line._replace(indent=[*(rest if at else first), *line.indent]) for at, line in enumerate(lines or [BLANK])]


class _Renderer:
    def __init__(self, colours: Colours) -> None:
        self._colours = colours

    def blocks(self, tokens: Iterator["Token"], cells: int) -> list[Line]:
        """Consumes tokens up to the end of the enclosing container."""
        lines: list[Line] = []
        tight = False
        for token in tokens:
            if token.nesting < 0:
                break
            lines += [BLANK] if lines and not tight else []
            tight = token.hidden
            lines += self._block(token, tokens, max(1, cells))
        return lines

    def _block(self, token: "Token", tokens: Iterator["Token"], cells: int) -> list[Line]:
        colours = self._colours
        if token.type in ("paragraph_open", "heading_open"):
            inline, _closing = next(tokens), next(tokens)
            style = colours.strong + colours.accent if token.type == "heading_open" else Style()
            return [Line(*each) for line in self._inline(inline, style) for each in wrapped(line, cells)]
        if token.type in ("fence", "code_block"):
            return code_lines(token.content.removesuffix("\n"), token.info.strip().partition(" ")[0], cells, colours)
        if token.type == "blockquote_open":
            bar = [span("│ ", colours.faint)]
            return _indented(self.blocks(tokens, cells - 2), bar, bar)
        if token.type == "table_open":
            return self._table(tokens, cells)
        if token.type == "hr":
            return [Line([span("─" * cells, colours.faint)])]
        lines: list[Line] = []
        for number, item in enumerate(tokens, int(token.attrs.get("start", 1))):
            if item.nesting < 0:
                break
            marker = f"{number}. " if token.type == "ordered_list_open" else "• "
            body = self.blocks(tokens, cells - len(marker))
            lines += _indented(body, [span(marker, colours.quiet)], [span(" " * len(marker))])
        return lines

    def _inline(self, inline: "Token", base: Style) -> list[Spans]:
        colours, styles = self._colours, [base]
        lines: list[Spans] = [[]]
        address = ""
        for token in inline.children or ():
            # Entities such as &#27; become characters only here.
            text = sanitise(token.content).replace("\n", " ").replace("\t", "    ")
            if token.type == "link_open":
                from hermes_tui.text.markdown import parser

                address = (
                    "" if token.markup == "autolink" else sanitise(parser().normalizeLinkText(str(token.attrs["href"])))
                )
                styles.append(styles[-1] + colours.primary + Style(underline=True, link=str(token.attrs["href"])))
            elif token.nesting > 0:
                styles.append(styles[-1] + _EMPHASIS.get(token.tag))
            elif token.nesting < 0:
                del styles[max(1, len(styles) - 1) :]
                if token.type == "link_close" and address and not text_of(lines[-1]).endswith(address):
                    lines[-1].append(span(f" ({' '.join(address.split())})", colours.quiet))
            elif token.type.endswith("break"):
                lines.append([])
            elif token.type == "formula":
                first, *rest = ([span(line, styles[-1])] for line in token.content.expandtabs(4).split("\n"))
                lines[-1] += first
                lines += rest
            elif token.type == "image":
                lines[-1].append(span(f"[image] {text} ({token.attrs['src']})", colours.quiet))
            elif text:
                code = colours.accent + colours.code if token.type == "code_inline" else None
                lines[-1].append(span(text, styles[-1] + code))
        return lines

    def _table(self, tokens: Iterator["Token"], cells: int) -> list[Line]:
        rows: list[list[Spans]] = []
        right: list[bool] = []
        for token in tokens:
            if token.type == "table_close":
                break
            rows += [[]] if token.type == "tr_open" else []
            right += ["right" in str(token.attrs.get("style"))] if token.type == "th_open" else []
            if token.type == "inline":
                rows[-1].append([each for line in self._inline(token, Style()) for each in line])
        rows[0] = [restyled(cell, self._colours.strong) for cell in rows[0]]
        widths = [max(1, *map(width_of, column)) for column in zip(*rows, strict=True)]
        room, divider = cells - 3 * (len(widths) - 1), span(" │ ", self._colours.faint)
        if room < _NARROWEST_COLUMN * len(widths) and sum(widths) > room:
            joined = ([each for cell in row for each in (*cell, divider)][:-1] for row in rows)
            return [Line(*each) for row in joined for each in wrapped(row, cells)]
        while sum(widths) > room:
            widths[widths.index(max(widths))] -= max(1, (sum(widths) - room) // (4 * len(widths)))
        lines = [line for row in rows for line in self._table_row(row, widths, right)]
        heading_height = len(self._table_row(rows[0], widths, right))
        rule = Line([span("─┼─".join("─" * each for each in widths), self._colours.faint)])
        return [*lines[:heading_height], rule, *lines[heading_height:]]

    def _table_row(self, row: Sequence[Spans], widths: Sequence[int], right: Sequence[bool]) -> list[Line]:
        columns = [[spans for spans, _joiner in wrapped(cell, cells)] for cell, cells in zip(row, widths, strict=True)]
        lines = []
        for at in range(max(map(len, columns))):
            spans: Spans = []
            for column, cells, flush_right in zip(columns, widths, right, strict=True):
                shown = column[at] if at < len(column) else []
                gap = span(" " * (cells - width_of(shown)))
                spans += [*([gap, *shown] if flush_right else [*shown, gap]), span(" │ ", self._colours.faint)]
            lines.append(Line(spans[:-1]))
        return lines
