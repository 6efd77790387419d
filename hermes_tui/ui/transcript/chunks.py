"""Cutting long text into pieces that can be drawn on their own, so that only the visible ones cost anything."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from hermes_tui.text.formulas import LONGEST_FORMULA
from hermes_tui.text.safe import sanitise
from hermes_tui.text.typed import passages

CHUNK = 2000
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


class Slice(NamedTuple):
    """Whole lines, but for one that is longer than a chunk."""

    text: str
    starts_line: bool
    ends_line: bool


def slices(text: str) -> Iterator[Slice]:
    start, starts_line = 0, True
    while len(text) - start > CHUNK:
        end = text.rfind("\n", start, start + CHUNK)
        if end < 0:
            end = max(text.rfind(" ", start + CHUNK // 2, start + CHUNK) + 1, 0) or start + CHUNK
        ends_line = text[end] == "\n"
        yield Slice(text[start:end], starts_line, ends_line)
        start, starts_line = end + ends_line, ends_line
    yield Slice(text[start:], starts_line, True)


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
