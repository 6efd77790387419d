"""Making a message's Markdown safe to place among others: it opens nothing that outlasts it, and holds no HTML."""

import re
from functools import cache

from markdown_it import MarkdownIt

from hermes_tui.text.markdown import is_too_complex, parser
from hermes_tui.text.safe import sanitise

_BACKTICKS = re.compile(r"`+")
_FENCE_OPENING = re.compile(r" {0,3}(`{3,})[^`]*|(?: {0,3})(~{3,}).*")
_RISKY = re.compile(r"<|!\[|\]:|%%")
_ANY_FENCE = re.compile(r"```|~~~")
_INLINE = re.compile(
    r"\\.|(?<!`)(`++)(?:[^`\n|]|(?!\1(?!`))`++){1,2000}?\1(?!`)|<https?://[^\s<>`]+>|<(?=\S)|!(?=\[)|%(?=%)|(?<=\]):"
)
_PLAIN_SPECIALS = re.compile(r"([\\`*_\[\]<>&|~#$%!])")


def fenced(text: str, language: str = "") -> str:
    text = sanitise(text)
    fence = "`" * max(3, 1 + max(map(len, _BACKTICKS.findall(text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


def plain(text: str) -> str:
    """One line that shows exactly as it is."""
    return _PLAIN_SPECIALS.sub(r"\\\1", text)


def _escape(match: re.Match[str]) -> str:
    """Code spans, autolinks and escapes stay. Tags, images, link definitions and Obsidian comments become text."""
    return "\\" + match[0] if len(match[0]) == 1 else match[0]


def _has_only_closed_plain_fences(lines: list[str]) -> bool:
    """The common case, which needs no parser: every fence is at the margin and is closed."""
    closing = None
    for line in lines:
        if closing is None and _ANY_FENCE.search(line):
            opening = _FENCE_OPENING.fullmatch(line)
            if not opening or line[0] == " ":
                return False
            closing = opening[1] or opening[2]
        elif closing and line.lstrip().startswith(closing):
            if line != closing:
                return False
            closing = None
    return closing is None


def _escape_prose(text: str) -> str:
    if "`" in text and any(line.count("`") % 2 or "\\`" in line for line in text.split("\n")):
        # Parsers disagree on where such code spans end, so nothing in them is trusted to be code.
        return re.sub(r"\\.|<(?=\S)|!(?=\[)|%(?=%)|(?<=\]):", _escape, text)
    return _INLINE.sub(_escape, text)


def contained(text: str) -> str:
    text = sanitise(text)
    lines = text.split("\n")
    if not _RISKY.search(text) and _has_only_closed_plain_fences(lines):
        return text
    if is_too_complex(text):
        return fenced(text)
    written, position = [], 0
    blocks = parser().block
    tokens = blocks.parse(text + "\n\n.", parser(), {}, []) or []
    for token in tokens:
        if token.type in ("fence", "code_block") and token.map:
            start, end = token.map
            written += [_escape_prose("\n".join(lines[position:start]))] if start > position else []
            written += lines[start:end]
            # The dot that we added is inside the fence only if the fence would swallow the next message.
            written += [token.markup] if token.type == "fence" and end > len(lines) + 1 else []
            position = end
    written += [_escape_prose("\n".join(lines[position:]))] if position < len(lines) else []
    result = "\n".join(written)
    return result if _is_inert(result) else fenced(text)


def _is_inert(text: str) -> bool:
    """Check the result with a parser that reads HTML, as GitHub's does."""
    if "<" not in text:
        return True
    tokens = _html_parser().parse(text)
    return not any(each.type.startswith("html_") for token in tokens for each in (token, *(token.children or ())))


@cache
def _html_parser() -> MarkdownIt:
    return MarkdownIt("commonmark").enable("table")
