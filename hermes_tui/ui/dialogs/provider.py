"""Entering an endpoint for a profile that names none."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from urllib.parse import urlsplit

from textual import events
from textual.widget import Widget

from hermes_tui.config.known_providers import vendor_variable
from hermes_tui.config.provider import checked_url
from hermes_tui.config.settings import ProviderSettings
from hermes_tui.errors import UserError
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.bars import text_bar
from hermes_tui.ui.dialogs.base import Dialog
from hermes_tui.ui.spans import Spans, span
from hermes_tui.ui.text_box import TextBox


class ProviderForm(Dialog):
    def __init__(self, current: ProviderSettings, then: Callable[[dict[str, str]], object]) -> None:
        super().__init__(_("Provider"))
        self._then = then
        self._boxes = {
            "base_url": TextBox(one_line(current.base_url), "http://localhost:11434/v1"),
            "model": TextBox(one_line(current.model), "qwen3"),
            "key_env": TextBox(one_line(current.key_env), "MY_API_KEY"),
        }
        self._key_is_for = (current.base_url, self._boxes["key_env"].value)

    def _label(self, text: str, cells: int) -> Spans:
        return [span(text, self.shell.colours.quiet)]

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
        with tolerating(ValueError):
            if urlsplit(url).netloc != urlsplit(earlier_url).netloc and box.value == earlier_variable:
                box.replace_all(vendor_variable(url))
            self._key_is_for = (url, box.value)

    def on_descendant_focus(self) -> None:
        self._match_key_to_host()
        self.redraw_hints()

    def do_down(self) -> None:
        self.focus_next()

    def do_up(self) -> None:
        self.focus_previous()

    def on_key(self, event: events.Key) -> None:
        if event.key in ("tab", "shift+tab"):
            (self.focus_next if event.key == "tab" else self.focus_previous)()

    def do_choose(self) -> None:
        values = {name: box.value.strip() for name, box in self._boxes.items()}
        if values["base_url"]:
            checked_url(values["base_url"])
        if self.focused is not self._boxes["key_env"]:
            self.focus_next()
        elif not re.fullmatch(r"([A-Z_][A-Z0-9_]{0,63})?", values["key_env"]):
            raise UserError(_("Give the variable's name, such as OPENAI_API_KEY. The key itself is never stored."))
        else:
            self.finish(lambda: self._then(values))
