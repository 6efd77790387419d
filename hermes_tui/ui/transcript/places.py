"""Places in a transcript, and how it is folded. An empty reader needs only these, so the drawing is imported later."""

from typing import Literal, NamedTuple

from hermes_tui.query.terms import Term
from hermes_tui.text.fold import fold as folded
from hermes_tui.ui.spans import Colours


class Place(NamedTuple):
    item: int = 0
    piece: int = 0
    line: int = 0


class Fold(NamedTuple):
    row_id: int
    kind: Literal[
        "context", "reasoning", "details", "attached", "tool", "raw", "matches", "series", "series with reasoning"
    ]
    """A call also has `raw` for its stored form, and `matches` for hits in fields that are not drawn."""
    number: int = 0
    """Of the call or attachment within its message."""

    @property
    def is_series(self) -> bool:
        return self.kind.startswith("series")


class SubagentLink(NamedTuple):
    session_id: str


class PictureLink(NamedTuple):
    address: str


class DrawOptions(NamedTuple):
    """How a transcript is drawn: its colours and width, what is unfolded, and which terms are marked."""

    colours: Colours
    cells: int = 80
    tools: bool = False
    reasoning: bool = False
    terms: tuple[Term, ...] = ()
    picture_key: str = ""

    def opens(self, fold: Fold) -> bool:
        """Tell whether a fold is open by default."""
        if self.tools and (fold.kind == "tool" or fold.is_series):
            return True
        return self.reasoning and fold.kind in ("reasoning", "series with reasoning")

    def terms_in(self, text: str) -> set[Term]:
        searched = folded(text) if self.terms else ""
        return {term for term in self.terms if term.occurs_in(searched)}
