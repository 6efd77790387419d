"""Choosing a theme, each shown as the cursor comes to it."""

from collections.abc import Mapping

from textual.theme import Theme

from hermes_tui.text.i18n import N_, _
from hermes_tui.ui.dialogs.picker import Choice, Picker


class ThemePicker(Picker[str]):
    def __init__(self, themes: Mapping[str, Theme], current: str) -> None:
        kinds = {name: N_("dark") if themes[name].dark else N_("light") for name in sorted(themes)}
        choices = [Choice(name, name, _(kind), f"{kind} {_(kind)}") for name, kind in kinds.items()]
        super().__init__(_("Choose a theme"), choices, sorted(themes).index(current))
        self._before = current

    def on_rows_moved(self) -> None:
        if self.app.screen is self:
            self.app.theme = self.current or self.app.theme

    def answer(self, result: str | None) -> None:
        self.app.theme = result or self._before
        super().answer(result)
