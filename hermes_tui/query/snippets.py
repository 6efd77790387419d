"""Makes short excerpts with the matches marked."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Literal, NamedTuple

from hermes_tui.model.decode import FIELD_SEPARATOR
from hermes_tui.model.records import Message
from hermes_tui.query.terms import Term, is_word_character
from hermes_tui.text.cells import fitting, width
from hermes_tui.text.fold import Folded
from hermes_tui.text.safe import sanitise

Span = tuple[int, int]
_CONTEXT = 90
_PASSAGE_CONTEXT = 160
_LONGEST_WORD = 40
_HALF_A_WORD = 9
_WINDOW = 2000
_OVERLAP = 200
_ORIGIN_CONTEXT = 240
_FENCE_OPENING = re.compile(r"^[ \t]*(?:```|~~~)[^`\n]*$", re.MULTILINE)
OriginKind = Literal["prompt", "reply", "reasoning", "context", "summary", "notice", "tool"]


class SnippetOrigin(NamedTuple):
    """Who said a snippet, and the text around it as it was written."""

    kind: OriginKind
    tool: str
    text: str
    in_code: bool
    """Whether `text` begins inside a code fence."""
    cut_before: bool
    cut_after: bool
    by_recall: bool = False


class Snippet(NamedTuple):
    message_id: int | None
    text: str
    highlights: list[Span]
    origin: SnippetOrigin | None = None
    """For the screen alone: it is not masked."""


def highlights(text: str, terms: Sequence[Term], most_per_term: int | None = None) -> list[Span]:
    """Give code-point offsets into `text`, one pair for each occurrence of a term."""
    folded = Folded(text)
    spans = {span for term in terms for span in islice(term.spans(folded.text), most_per_term)}
    return sorted(folded.original_span(*span) for span in spans)


def _outside_word(text: str, position: int, step: int) -> int:
    """Move a position out of a word, since half a word at the edge could look like a match."""
    for _letter in range(_LONGEST_WORD):
        if not (
            0 < position < len(text) and is_word_character(text[position - 1]) and is_word_character(text[position])
        ):
            break
        position += step
    return position


def _first_spans(text: str, terms: Sequence[Term]) -> list[Span]:
    """Find some occurrences near the first. Folding all of a long text would take longer than the search did."""
    for start in range(0, len(text) if len(text) > _WINDOW + _OVERLAP else 0, _WINDOW):
        offset = max(0, start - _OVERLAP)
        window = text[offset : start + _WINDOW + _OVERLAP]
        spans = [(first + offset, last + offset) for first, last in highlights(window, terms, most_per_term=4)]
        # What touches the window's edge may be part of a longer word.
        if whole := [span for span in spans if start <= span[0] and span[1] < start + _WINDOW + _OVERLAP]:
            return whole
    return highlights(text, terms, most_per_term=4)


def _author(message: Message, text: str, at: int) -> tuple[OriginKind, str]:
    """Say who wrote this place in the message's searched text."""
    if message.role == "tool":
        return "tool", message.tool_name or ""
    speech: OriginKind = "prompt" if message.role == "user" else "reply"
    fields: list[tuple[OriginKind, str]] = [(speech if message.kind == "message" else message.kind, message.text)]
    fields += [("reasoning", message.reasoning), ("context", message.context)]
    end = 0
    for kind, field in fields:
        if at < (end := end + len(field) + bool(field)):
            return kind, ""
    padded, names = f"{FIELD_SEPARATOR}{text[end:]}{FIELD_SEPARATOR}", [p.name for c in message.calls for p in c.parts]

    def place(name: str) -> int:
        return padded.rfind(f"{FIELD_SEPARATOR}{name}{FIELD_SEPARATOR}", 0, at - end + len(name) + 2)

    return "tool", max(names, key=place, default="")


def _origin(message: Message, text: str, first: int, last: int, context: int = _ORIGIN_CONTEXT) -> SnippetOrigin:
    """Cut out the fields that hold the matches from `first` to `last`, at the ends of lines if those are near."""
    opening = text.rfind(FIELD_SEPARATOR, 0, first) + 1
    closing = found if (found := text.find(FIELD_SEPARATOR, last)) >= 0 else len(text)
    start, end = max(opening, first - context), min(closing, min(last, first + 1000) + _ORIGIN_CONTEXT)
    if start > opening:
        start = text.find("\n", start, max(0, first - _CONTEXT)) + 1 or _outside_word(text, start, -1)
    if end < closing:
        end = found if (found := text.rfind("\n", last + _CONTEXT, end)) >= 0 else _outside_word(text, end, 1)
    kind, tool = _author(message, text, first)
    # A result can be megabytes long, and is seldom Markdown.
    fences = _FENCE_OPENING.findall(text, opening, start) if kind != "tool" or start < _WINDOW else ()
    excerpt = text[start:end].replace(FIELD_SEPARATOR, " · ")
    return SnippetOrigin(kind, tool, excerpt, len(fences) % 2 == 1, start > opening, end < closing)


def make_snippet(
    message_id: int | None, text: str, terms: Sequence[Term], context: int = _CONTEXT, message: Message | None = None
) -> Snippet | None:
    """Cut out the best match. With the `message` whose searched text this is, the snippet knows its origin."""
    spans = _first_spans(text, terms)
    if not spans:
        return None

    def distinct_neighbours(span: Span) -> int:
        return len({text[start:end].lower() for start, end in spans if 0 <= start - span[0] < _CONTEXT})

    first, last = max(spans, key=distinct_neighbours)
    start = _outside_word(text, max(0, first - context), -1)
    end = _outside_word(text, min(len(text), min(last, first + 1000) + context), 1)
    excerpt = _cut(text, start, end)
    near = max(stop for begin, stop in spans if 0 <= begin - first < _CONTEXT)
    return Snippet(message_id, excerpt, highlights(excerpt, terms), message and _origin(message, text, first, near))


def _cut(text: str, start: int, end: int) -> str:
    excerpt = re.sub(r"\s+", " ", sanitise(text[start:end].replace(FIELD_SEPARATOR, " · "))).strip()
    return ("…" if start else "") + excerpt + ("…" if end < len(text) else "")


def passage_at(message_id: int | None, text: str, start: int, message: Message | None = None) -> Snippet:
    """Make a snippet of a passage with no word to mark."""
    start = start if start < len(text) else 0
    excerpt = _cut(text, start, _outside_word(text, start + 2 * _PASSAGE_CONTEXT, 1))
    return Snippet(message_id, excerpt, [], message and _origin(message, text, start, start, 0))


def make_passage(
    message_id: int | None, text: str, terms: Sequence[Term], message: Message | None = None
) -> Snippet | None:
    """Make a longer snippet, for recall. Single characters are marked only for want of longer terms."""
    longer = [term for term in terms if len(term.text) > 1]
    for marked in (longer, terms):
        if found := make_snippet(message_id, text, marked, _PASSAGE_CONTEXT, message):
            joined: list[Span] = []
            for start, end in found.highlights:
                first, last = joined.pop() if joined and start < joined[-1][1] else (start, end)
                joined.append((first, max(last, end)))
            return found._replace(highlights=joined, origin=found.origin and found.origin._replace(by_recall=True))
    return None


def fit_snippet(snippet: Snippet, cells: int, *, whole_words: bool = False) -> Snippet:
    """Cut to `cells`, with the first match as near the middle as the text allows."""
    text = snippet.text
    if width(text) <= cells:
        return snippet
    first, last = snippet.highlights[0] if snippet.highlights else (0, 0)
    spare = max(0, cells - 2 - width(text[first:last]))
    room_before = max(spare // 2, spare - width(text[last:]))
    start = first - fitting(text[:first][::-1], room_before)
    if whole_words and start and (space := text.find(" ", start - 1, min(first, start + _HALF_A_WORD))) >= 0:
        start = space + 1
    lead = "…" if start else ""
    rest = lead + text[start:]
    shown = rest if width(rest) <= cells else rest[: fitting(rest, cells - 1)] + "…"
    shift = len(lead) - start
    kept = [
        (a + shift, min(b + shift, len(shown))) for a, b in snippet.highlights if len(lead) <= a + shift < len(shown)
    ]
    return Snippet(snippet.message_id, shown, kept)
