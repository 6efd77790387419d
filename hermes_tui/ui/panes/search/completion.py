"""Completing filter names and values in the search box."""

from textual.suggester import Suggester

from hermes_tui.query.language import FILTERS, PERIODS, ROLES, STATES, filter_text
from hermes_tui.text.safe import one_line

_DATES = (*PERIODS, "1w", "1mo")
_FIXED = {"is": STATES, "role": ROLES, "after": _DATES, "before": _DATES, "on": _DATES}


class Completer(Suggester):
    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self.values: dict[str, list[str]] = {}

    def complete(self, text: str) -> str | None:
        word = text.rpartition(" ")[2].removeprefix("-")
        key, colon, listed = word.partition(":")
        if colon:
            earlier = listed[: listed.rfind(",") + 1]
            values = self.values.get(key) or _FIXED.get(key, ())
            candidates = [filter_text(key, one_line(value)).replace(":", f":{earlier}", 1) for value in values]
        else:
            candidates = [f"{name}:" for name in FILTERS] if len(word) > 1 else []
        longer = (each for each in candidates if len(each) > len(word) and each.lower().startswith(word.lower()))
        return next((text + each[len(word) :] for each in longer), None)

    async def get_suggestion(self, value: str) -> str | None:
        return self.complete(value)
