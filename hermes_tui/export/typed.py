"""A person's text as Markdown that a viewer shows character for character.

A word that a viewer would change goes into a code span, not behind backslashes, so that grep still finds it.
"""

import re
from collections.abc import Iterator
from itertools import groupby

from hermes_tui.export.containment import code_span, fenced
from hermes_tui.text.safe import sanitise
from hermes_tui.text.typed import passages

_WORD = re.compile(r"(?:`[^`]{1,200}`|[^\s，。、；：！？])++")
# GitHub's links run on to the next space, over any backtick.
_WORD_BESIDE_LINK = re.compile(r"(?:`[^`]{1,200}`|[^ ])++")
# CommonMark's and GitHub's inline markup, and Obsidian's: formulas, comments, highlights, wiki links and block ids.
_MARKUP = re.compile(
    r"[\\`~]|\*.|.\*|(?<![^\W_])_|_(?![^\W_])|\][(:]|\[[\[^]|\^\[|^\^|<.|&#?\w+;|\$(?!\d)|%%|==.|.==|:[a-z_+-]+:"
)
_BLOCK_MARKER = re.compile(r"^(?:\d{1,9}(?=[.)](?:\s|$))|(?=>|(?:#{1,6}|[-+*])(?:\s|$)|[-=:|*\s]+$))")
_ALIGNED = re.compile(r"^[^\S\n]|\t|   ", re.MULTILINE)
_MOST_SPANS = 8
_LONGEST_PARAGRAPH = 10_000


def _marked(line: str) -> list[tuple[int, int]]:
    """Find the words that hold markup. Neighbours count as one."""
    spans: list[tuple[int, int]] = []
    for word in (_WORD_BESIDE_LINK if "://" in line or "www." in line else _WORD).finditer(line):
        if _MARKUP.search(word[0]):
            follows = spans and word.start() - spans[-1][1] <= 1
            spans.append((spans.pop()[0] if follows else word.start(), word.end()))
    return spans


def _line(line: str) -> str:
    parts, position = [], 0
    for start, end in _marked(line):
        parts += [line[position:start], code_span(line[start:end])]
        position = end
    return _BLOCK_MARKER.sub(r"\g<0>\\", "".join(parts) + line[position:], count=1)


def _is_pasted(paragraph: str) -> bool:
    """Whether a paragraph needs a code block: it has indentation, columns, or too much markup for code spans."""
    if len(paragraph) > _LONGEST_PARAGRAPH or _ALIGNED.search(paragraph):
        return True
    return "\n" in paragraph and sum(len(_marked(line)) for line in paragraph.split("\n")) > _MOST_SPANS


def _prose(text: str) -> Iterator[str]:
    for is_pasted, paragraphs in groupby(text.split("\n\n"), _is_pasted):
        joined = "\n\n".join(paragraphs)
        if is_pasted:
            yield fenced(joined, "text")
        else:  # Two spaces keep a line break.
            yield re.sub(r"(?<=[^\n])\n(?=[^\n])", "  \n", "\n".join(map(_line, joined.split("\n"))))


def as_typed(text: str) -> str:
    """Write typed text so that a viewer shows every character, and grep still finds its words.

    A word with markup goes into a code span. Only a `#`, `>`, `-` or `1.` that starts a line gets a backslash.
    """
    blocks: list[str] = []
    for passage in passages(sanitise(text)):
        if passage.info is None:
            blocks += _prose(passage.text)
        else:
            # A viewer hides what follows the fence, which is right only for the name of a language.
            blocks += _prose(passage.info) if passage.info != passage.language else ()
            blocks.append(fenced(passage.text, passage.language))
    return "\n\n".join(blocks)
