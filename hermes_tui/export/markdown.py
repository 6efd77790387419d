"""Markdown that reads well on GitHub and in Obsidian: a reply opens nothing that outlasts it, and typed text stays."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import groupby
from urllib.parse import quote

from markdown_it import MarkdownIt

from hermes_tui.export.document import Compression, Document, SubagentStart, Turn
from hermes_tui.model.payload import gist, readable
from hermes_tui.model.pictures import inline_picture
from hermes_tui.model.transcript import ToolUse
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.markdown import (
    CODE_SPAN,
    FORMULA,
    is_too_complex,
    is_web_address,
    parser,
    passages,
    with_whole_tables,
)
from hermes_tui.text.safe import one_line, sanitise, to_json

SaveImage = Callable[[str, bytes], str]
"""Stores an image under a file name, and returns its path relative to the document."""


def _yaml(value: object) -> str:
    """Write a value as YAML, which JSON is but for a few characters and for numbers such as 1e-05."""
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").removesuffix(".")
    return re.sub("[<\ufffe\uffff]", lambda match: f"\\u{ord(match[0]):04x}", to_json(value))


def _folded(summary: str, *bodies: str) -> str:
    return "\n\n".join([f"<details>\n<summary>{html.escape(summary, quote=False)}</summary>", *bodies, "</details>"])


def tool_summary(use: ToolUse) -> str:
    about = one_line(gist(use.call.arguments), 80) if use.call else ""
    missing = "" if use.result else f" ({_('no result')})"
    return one_line(use.name, 60) + (f": {about}" if about else "") + missing


def _images(message_id: int, urls: Sequence[str], save_image: SaveImage | None) -> Iterator[str]:
    for number, url in enumerate(urls, 1):
        if save_image and (image := inline_picture(url)):
            yield f"![image]({quote(save_image(f'{message_id}-{number}.{image[0]}', image[1]))})"
        elif is_web_address(url):
            yield f"[image]({quote(url, safe=':/?&=%#@+,;')})"


def _turn(turn: Turn, save_image: SaveImage | None) -> Iterator[str]:
    message = turn.message
    yield f"## {plain(turn.speaker)}" + (f" · {local_time(message.timestamp)}" if message and message.timestamp else "")
    if message:
        if message.context:
            yield _folded(_("context"), fenced(message.context))
        if message.reasoning:
            yield _folded(_("reasoning"), contained(message.reasoning))
        if message.text:
            yield as_typed(message.text) if message.is_typed else contained(message.text)
        yield from _images(message.id, message.images, save_image)
    for use in turn.tools:
        bodies = [fenced(readable(use.call.arguments))] if use.call else []
        if use.result:
            bodies += [fenced(use.result.shown), *_images(use.result.id, use.result.images, save_image)]
        yield _folded(tool_summary(use), *bodies)


def markdown(document: Document, save_image: SaveImage | None = None) -> Iterator[str]:
    facts = document.metadata()
    yield "---\n" + "".join(f"{name}: {_yaml(value)}\n" for name, value in facts.items()) + "---\n"
    yield f"\n# {plain(document.heading())}\n"
    if prompt := document.system_prompt():
        yield f"\n{_folded(_('system prompt'), fenced(prompt))}\n"
    for block in document.blocks():
        if isinstance(block, Compression):
            yield f"\n---\n\n*{_('Compressed {when}').format(when=local_time(block.at))}*\n"
        elif isinstance(block, SubagentStart):
            yield f"\n# {_('Sub-agent {id}').format(id=plain(block.id))}\n"
        else:
            yield from (f"\n{part}\n" for part in _turn(block, save_image))


_BACKTICKS = re.compile(r"`+")
_FENCE_OPENING = re.compile(r" {0,3}(`{3,})[^`]*|(?: {0,3})(~{3,}).*")
_RISKY = re.compile(r"<|!\[|\]:|%%|\\[\[(]|\\begin|\|")
_ANY_FENCE = re.compile(r"```|~~~")
_ACTIVE = r"\\.|<(?=\S)|!(?=\[)|%(?=%)|(?<=\]):"
_INLINE = re.compile(rf"(?P<code>{CODE_SPAN}|<https?://[^\s<>`]+>)|(?P<formula>{FORMULA})|{_ACTIVE}")
_PARAGRAPH = re.compile(r"(?m)(?:^[ \t]*+[^ \t\n].*\n?)+")
_DIVIDER = re.compile(r"(?m)^(?=.*-)(?:[-:|>]|[^\S\n])++$")
_PIPE = re.compile(r"(?<!\\)\|")
_ACTIVE_IN_FORMULA = re.compile(r"<[A-Za-z/][\w\s=/-]*>|<[!?]|!\[|%%")
_PLAIN_SPECIALS = re.compile(r"([\\`*_\[\]<>&|~#$%!])")


def fenced(text: str, language: str = "") -> str:
    text = sanitise(text)
    fence = "`" * (1 + max(map(len, _BACKTICKS.findall(text)))) if "```" in text else "```"
    return f"{fence}{language}\n{text}\n{fence}"


def code_span(text: str) -> str:
    ticks = "`" * (1 + max(map(len, _BACKTICKS.findall(text)), default=0))
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def plain(text: str) -> str:
    """Escape one line, so that it shows exactly as it is."""
    return _PLAIN_SPECIALS.sub(r"\\\1", text)


def _formula(match: re.Match[str]) -> str:
    """Keep a formula between dollar signs, which viewers typeset. Make any other code, or they eat its backslashes."""
    formula, text, (start, end) = match[0], match.string, match.span()
    if formula[0] == "$" and not _ACTIVE_IN_FORMULA.search(formula):
        return formula
    if "\n" in formula and text[start - 1 : start] in ("", "\n") and text[end : end + 1] in ("", "\n"):
        return fenced(formula, "latex")
    spans = re.sub(r"(?m)[^\s>].*", lambda line: code_span(line[0]), formula)
    # Backticks that touch would be read as one longer delimiter.
    return " " * (text[start - 1 : start] == "`") + spans + " " * text.startswith(("`", "\\(", "\\["), end)


def _escape(match: re.Match[str]) -> str:
    """Turn a tag, an image, a link definition or an Obsidian comment into text. Escapes stay."""
    return "\\" + match[0] if len(match[0]) == 1 else match[0]


def _has_only_closed_plain_fences(lines: list[str]) -> bool:
    """Whether every fence is at the margin and is closed. That is the common case, and needs no parser."""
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
    """Escape what is not a code block. Code spans and autolinks stay, wherever every parser takes them for such."""
    paragraphs = list(_PARAGRAPH.finditer(text))
    starts = [each.start() for each in paragraphs]
    # Parsers disagree on where a code span ends among such backticks, and in a table a pipe ends it.
    is_doubtful = [any(line.count("`") % 2 or "\\`" in line for line in each[0].split("\n")) for each in paragraphs]
    may_be_table = [bool(_DIVIDER.search(each[0])) for each in paragraphs]

    def escape(match: re.Match[str]) -> str:
        if match["formula"]:
            return _formula(match)
        if not match["code"]:
            return _escape(match)
        at = bisect_right(starts, match.start()) - 1
        is_broken = is_doubtful[at] or (may_be_table[at] and _PIPE.search(match[0]))
        return re.sub(_ACTIVE, _escape, match[0]) if is_broken else match[0]

    return _INLINE.sub(escape, text)


def contained(text: str) -> str:
    """Make a reply safe: close its fence, escape its HTML, and widen a table's header to its longest row.

    A reply that would be unsafe even so, or slow to parse, becomes one code block.
    """
    text = sanitise(text)
    if not _RISKY.search(text) and _has_only_closed_plain_fences(text.split("\n")):
        return text
    if is_too_complex(text):
        return fenced(text)
    viewer = parser(with_formulas=False)
    mended = with_whole_tables(text, viewer, keep_norms=False)
    lines, written, position = mended.split("\n"), [], 0
    tokens = viewer.block.parse(mended + "\n\n.", viewer, {}, []) or []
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
    """Check the result with a parser that reads HTML and link definitions, as GitHub's does."""
    if not re.search(r"<|!\[|\]:|```latex", text):
        return True
    found: dict[str, object] = {}
    tokens = _html_parser().parse(f"{text}\n\n# .", found)
    kinds = {each.type for token in tokens for each in (token, *(token.children or ()))}
    return tokens[-1].type == "heading_close" and not found and not kinds & {"html_block", "html_inline", "image"}


@cache
def _html_parser() -> MarkdownIt:
    return MarkdownIt("commonmark").enable("table")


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
