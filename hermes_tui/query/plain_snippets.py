"""Takes Markdown's marks and JSON's punctuation out of a snippet, for the screen."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache

from hermes_tui.query.snippets import Snippet, SnippetOrigin, make_passage, make_snippet, passage_at
from hermes_tui.query.terms import Term
from hermes_tui.text.markdown import parser

_FENCE = re.compile(r"\s*(?:```|~~~)[^`]*$")
_BLOCK_MARKS = re.compile(r"^\s*(?:(?:>|#{1,6}(?= )|[-*+](?= )(?: \[[ xX]\](?= ))?)\s*)*")
_RULE = re.compile(r"[-|: ]{3,}$|[*_= ]{3,}$")
_INLINE_MARK = re.compile(r"[*_`~\[\\&<]")
_BOLD = re.compile(r"(?<![*/])\*\*(?=\w)([^*\n]+)(?<=[^\s(,])\*\*(?![*/])")
_LINE_NUMBER = re.compile(r"^ *\d+\|", re.MULTILINE)
_DIFF_HEADER = re.compile(r"^--- .*\n(?=\+\+\+ )|^\+\+\+ (?:b/)?|^@@ [-+,\d ]+ @@", re.MULTILINE)
_JSON_KEY = re.compile(r'\\*"[^"\n]{1,80}\\*"\s*:\s*(?:\\*"|[-\d\[{tfn])')
_JSON_PIECE = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\+[nrt"/]|\\\\|["{}\[\]]')
# Their text is code or a program's output, in which marks mean what they say.
_CODE_TOOLS = ("terminal", "process", "execute_code", "read_file", "write_file", "patch", "search_files", "")


def _inline_text(line: str) -> str:
    if not _INLINE_MARK.search(line):
        return line
    (inline,) = parser().parseInline(line)
    return _BOLD.sub(r"\1", "".join(token.content for token in inline.children or ()))


def _without_markdown(text: str, *, in_code: bool) -> str:
    lines = []
    for line in text.split("\n"):
        if _FENCE.match(line):
            in_code = not in_code
        elif in_code:
            lines.append(line)
        elif not _RULE.match(line):
            line = _BLOCK_MARKS.sub("", line).strip()
            if line.startswith("|") or line.endswith("|"):
                line = " · ".join(filter(None, map(str.strip, re.split(r"(?<!\\)\|", line))))
            lines.append(_inline_text(line))
    return "\n".join(lines)


def _json_piece(found: re.Match[str]) -> str:
    piece = found[0]
    if piece.startswith("\\u"):
        return str(json.loads(f'"{piece}"'))
    return {"n": "\n", "r": " ", "t": " ", "/": "/", "\\": "\\"}.get(piece[-1], "")


def _plain(origin: SnippetOrigin) -> str:
    text = origin.text
    if origin.kind == "prompt":  # Of what a person typed, every character shows.
        return text
    if origin.kind != "tool":
        return _without_markdown(text, in_code=origin.in_code)
    if origin.tool == "read_file":
        text = _LINE_NUMBER.sub("", text)
    elif origin.tool == "patch":
        text = _DIFF_HEADER.sub("", text)
    if _JSON_KEY.search(text):  # The excerpt may begin and end anywhere, so it cannot be parsed.
        text = _JSON_PIECE.sub(_json_piece, text)
    return _BOLD.sub(r"\1", text) if origin.tool in _CODE_TOOLS else _without_markdown(text, in_code=origin.in_code)


@lru_cache(maxsize=256)
def _plain_snippet(origin: SnippetOrigin, terms: tuple[Term, ...], *, has_other_fields: bool) -> Snippet | None:
    if (plain := _plain(origin)).split() == origin.text.split() and not has_other_fields:
        return None
    text = "…" * origin.cut_before + plain.strip() + "…" * origin.cut_after
    if not terms:
        return passage_at(None, text, 0)
    return (make_passage if origin.by_recall else make_snippet)(None, text, terms)


def plain_snippet(snippet: Snippet, terms: Sequence[Term]) -> Snippet:
    """Give a snippet without its marks, unless what matched would go with them: a link's address, say."""
    marked = tuple(terms) if snippet.highlights else ()
    plain = snippet.origin and _plain_snippet(snippet.origin, marked, has_other_fields=" · " in snippet.text)
    return plain._replace(message_id=snippet.message_id) if plain else snippet
