"""What gets a vector: each prompt with its reply, in pieces that a small model can take. Tool output gets none."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from hermes_tui.index.text.documents import SearchedMessage
from hermes_tui.model.decode import FIELD_SEPARATOR
from hermes_tui.query.language import ROLES
from hermes_tui.query.matches import SPOKEN_WEIGHT

PASSAGE_BYTES = 900
"""Under 512 tokens in any script, but for text that is no language."""
_PIECES_PER_MESSAGE = 6
_USER = ROLES.index("user")
_LAST_BREAK = re.compile(r".*[\n.。!！?？]", re.DOTALL)


class MessageSpan(NamedTuple):
    """A part of one message."""

    message_id: int
    piece: int
    checksum: int
    start: int
    length: int


class EmbeddingInput(NamedTuple):
    places: list[MessageSpan]
    text: str


def opening_of(text: str) -> str:
    """As much as fits in a passage, up to the end of a sentence if there is one in its second half."""
    fitting = text[:PASSAGE_BYTES].encode()[:PASSAGE_BYTES].decode(errors="ignore")
    sentences = _LAST_BREAK.match(fitting) if len(fitting) < len(text) else None
    return sentences[0] if sentences and 2 * sentences.end() > len(fitting) else fitting


def _pieces(text: str) -> Iterator[tuple[int, str]]:
    start = 0
    while piece := opening_of(text[start : start + PASSAGE_BYTES + 1]):
        yield start, piece
        start += len(piece)


def passages(documents: Iterable[SearchedMessage], mask: Callable[[str], str]) -> list[EmbeddingInput]:
    """A message is masked whole, since a cut could leave half a secret that no longer looks like one."""
    found: list[EmbeddingInput] = []
    for document in documents:
        said = mask(document.text.partition(FIELD_SEPARATOR)[0]) if document.weight >= SPOKEN_WEIGHT else ""
        for start, text in islice(_pieces(said.rstrip()), _PIECES_PER_MESSAGE):
            place = MessageSpan(document.message_id, document.piece, document.checksum, start, len(text))
            if (
                found
                and document.role != _USER
                and len((joined := f"{found[-1].text}\n{text}").encode()) <= PASSAGE_BYTES
            ):
                found[-1] = EmbeddingInput([*found[-1].places, place], joined)
            elif text.strip():
                found.append(EmbeddingInput([place], text))
    return found
