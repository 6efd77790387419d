"""The offers for the word at the cursor, shown above the draft."""

from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style
from textual.message import Message

from hermes_tui.text.cells import pad, width
from hermes_tui.ui.panes.writer.completion import Completion, Offer
from hermes_tui.ui.spans import Spans, clipped, span
from hermes_tui.ui.widgets.rows import Rows


class Menu(Rows, can_focus=False, inherit_bindings=False):
    """The keys stay with the draft; the writer moves the cursor here."""

    class Picked(Message):
        pass

    def __init__(self) -> None:
        super().__init__(self._offer_line, one_click=True)
        self.display, self.always_active = False, True
        self.completion = Completion()
        self.is_armed = False
        """Whether Enter takes the offer under the cursor. Only then is the cursor drawn."""
        self._label_cells = 0

    @property
    def offer(self) -> Offer | None:
        return self.completion.offers[self.cursor] if self.completion.offers else None

    def propose(self, completion: Completion) -> None:
        if completion != self.completion:
            # More offers for the same word must not move the cursor off what the user has chosen.
            chosen = self.offer if self.is_armed and completion[1:] == self.completion[1:] else None
            cursor = completion.offers.index(chosen) if chosen in completion.offers else None
            self.completion, self.is_armed = completion, cursor is not None or not completion.is_whole
            self._label_cells = max((width(offer.label) for offer in completion.offers), default=0)
            self.show(len(completion.offers), cursor or 0)

    def on_rows_clicked(self, event: Rows.Clicked) -> None:
        event.stop()
        self.post_message(self.Picked())

    def step(self, rows: int) -> None:
        self.move_to((self.cursor + (rows if self.is_armed else min(0, rows))) % self.count)
        self.is_armed = True
        self.refresh()

    def line(self, y: int, cells: int) -> tuple[Sequence[Segment], Style]:
        spans, style = super().line(y, cells)
        if self.is_armed and y + self.top_line == self.cursor:
            return spans, style
        return [span(" "), *spans[1:]], self.app.colours.plain + self.app.colours.code

    def _offer_line(self, row: int, line: int, cells: int) -> Spans:
        offer, colours = self.completion.offers[row], self.app.colours
        label = pad(offer.label, self._label_cells) if offer.remark else offer.label
        return clipped([span(label, colours.primary), span(offer.remark and f"  {offer.remark}", colours.quiet)], cells)
