"""Entering an endpoint for a profile that names none."""

import re
from collections.abc import Iterable
from functools import partial
from typing import ClassVar
from urllib.parse import urlsplit

from textual.binding import Binding, BindingType
from textual.widget import Widget

from hermes_tui.config.endpoints import checked_url
from hermes_tui.config.known_providers import KNOWN, provider_at, vendor_variable
from hermes_tui.config.settings import ProviderSettings
from hermes_tui.errors import UserError
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.actions import Movement, bindings
from hermes_tui.ui.dialogs.base import Dialog
from hermes_tui.ui.spans import Spans, span
from hermes_tui.ui.widgets.bars import text_bar
from hermes_tui.ui.widgets.text_box import TextBox


class ProviderForm(Dialog[ProviderSettings]):
    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings("choose"),
        *bindings("move", "down", "up"),
        Binding("tab", "move('down')", priority=True),
        Binding("shift+tab", "move('up')", priority=True),
    ]

    def __init__(self, current: ProviderSettings) -> None:
        super().__init__(_("Provider"))
        self._boxes = {
            "base_url": TextBox(one_line(current.base_url), "http://localhost:11434/v1"),
            "model": TextBox(one_line(current.model), "qwen3"),
            "key_env": TextBox(one_line(current.key_env), "MY_API_KEY"),
        }
        self._key_is_for = (current.base_url, self._boxes["key_env"].value)

    def _label(self, text: str, cells: int) -> Spans:
        return [span(text, self.app.colours.quiet)]

    def body(self) -> Iterable[Widget]:
        labels = (
            _("Endpoint (empty: the profile's own)"),
            _("Model"),
            _("The name of the variable that holds the key, if one is needed"),
        )
        for label, box in zip(labels, self._boxes.values(), strict=True):
            yield from (text_bar(partial(self._label, label)), box)

    def hints(self) -> dict[str, str]:
        return {"choose": _("done") if self.focused is self._boxes["key_env"] else _("next")}

    def _match_key_to_host(self) -> None:
        """A variable that was named for one host does not follow the endpoint to another."""
        url, box = self._boxes["base_url"].value.strip(), self._boxes["key_env"]
        earlier_url, earlier_variable = self._key_is_for
        with suppress_and_log(ValueError):
            if urlsplit(url).netloc != urlsplit(earlier_url).netloc and box.value == earlier_variable:
                box.replace_all(KNOWN[name].key_variables[0] if (name := provider_at(url)) else vendor_variable(url))
            self._key_is_for = (url, box.value)

    def on_descendant_focus(self) -> None:
        self._match_key_to_host()
        self.redraw_hints()

    def action_move(self, movement: Movement) -> None:
        (self.focus_next if movement == "down" else self.focus_previous)()

    def action_choose(self) -> None:
        values = {name: box.value.strip() for name, box in self._boxes.items()}
        if values["base_url"]:
            checked_url(values["base_url"])
        if self.focused is not self._boxes["key_env"]:
            self.focus_next()
        elif not re.fullmatch(r"([A-Z_][A-Z0-9_]{0,63})?", values["key_env"]):
            raise UserError(_("Give the variable's name, such as OPENAI_API_KEY. The key itself is never stored."))
        else:
            self.answer(ProviderSettings(values["base_url"], values["model"], values["key_env"]))
