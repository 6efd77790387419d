"""The writer's dialogs: the next request before it is sent, and the form for an endpoint."""

import re
from collections.abc import Iterable
from functools import partial
from typing import ClassVar
from urllib.parse import urlsplit

from textual.binding import Binding, BindingType
from textual.widget import Widget

from hermes_tui.agent.inspection import Inspection
from hermes_tui.config.endpoints import checked_url
from hermes_tui.config.known_providers import KNOWN, provider_at, vendor_variable
from hermes_tui.config.settings import ProviderSettings
from hermes_tui.errors import UserError
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.cells import clip, pad
from hermes_tui.text.figures import dollars
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise, to_json
from hermes_tui.ui.actions import Movement, bindings
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.dialogs.base import Dialog, TextDialog
from hermes_tui.ui.spans import Colours, Spans, span
from hermes_tui.ui.tables import gauge, usage_row
from hermes_tui.ui.widgets.bars import text_bar
from hermes_tui.ui.widgets.text import TextBox

_BAR = 20
_BODY_SHOWN = 60_000
_PICTURE_DATA = re.compile(r'((?:;base64,|"data": ")[A-Za-z0-9+/]{24})[A-Za-z0-9+/=]+(?=")')


def _body(inspection: Inspection) -> str:
    text = _PICTURE_DATA.sub(r"\1…", to_json(inspection.prepared.body, indent=1))
    if len(text) <= _BODY_SHOWN:
        return text
    left_out = f"{len(text) - _BODY_SHOWN:,}"
    note = _("{n} characters are left out here; send --dry-run prints them all.").format(n=left_out)
    return f"{text[: _BODY_SHOWN // 2]}\n\n[{note}]\n\n{text[-_BODY_SHOWN // 2 :]}"


def _share(name: str, tokens: int, window: int, colours: Colours) -> Spans:
    figures = f"{pad(clip(one_line(name), 22), 22)}{tokens:>10,}{tokens / window:>8.1%}  "
    return [span(figures), *gauge(tokens / window, _BAR, colours.primary, colours)]


def _sizes(inspection: Inspection, colours: Colours) -> tuple[str, list[Spans]]:
    window = inspection.plan.context.window
    if inspection.plan.window_is_known:
        title = _("Estimated tokens, of a window of {n}")
    else:
        title = _("Estimated tokens, of an assumed window of {n}")
    sums = [(_("Total"), inspection.prepared.tokens), (_("Should be cached"), inspection.cached_tokens)]
    lines = [_share(name, tokens, window, colours) for name, tokens in (*inspection.sections, *sums)]
    cost = _("unpriced") if inspection.input_cost is None else dollars(inspection.input_cost)
    lines.append([span(_("Estimated cost of this input: {amount}").format(amount=cost))])
    return title.format(n=f"{window:,}"), lines


def _last_calls(inspection: Inspection, cells: int, colours: Colours) -> list[Spans]:
    calls = [usage_row([span(one_line(f"{model} {task}"))], usage, cells) for model, task, usage in inspection.last_run]
    return [usage_row([], None, cells, colours.quiet), *calls] if calls else []


def inspector_dialog(app: BaseApp, inspection: Inspection, *, hermes_engine: bool) -> TextDialog:
    body, context, warnings = sanitise(_body(inspection)), inspection.plan.context, []
    if hermes_engine:
        warnings.append(_("This is the built-in engine's request. Hermes builds its own."))
    if context.policy == "compress" and inspection.prepared.tokens > context.limit:
        warnings.append(_("This is near the limit, so the older turns will be compressed first."))

    def content(cells: int) -> list[Spans]:
        colours = app.colours
        lines = [[span(one_line(f"{context.provider.model} · {context.provider.shown_url}"), colours.strong)]]
        lines += [[span(warning, colours.warning)] for warning in warnings]
        for title, rows in (
            _sizes(inspection, colours),
            (_("Repairs, in the request only"), [[span(each)] for each in inspection.repairs]),
            (_("Stays on this machine"), [[span(each)] for each in inspection.stays_local]),
            (_("The last input's model calls"), _last_calls(inspection, cells, colours)),
            (_("Request"), [[span(line, colours.quiet)] for line in body.split("\n")]),
        ):
            lines += [[], [span(title, colours.accent + colours.strong)], *rows] if rows else []
        return lines

    return TextDialog(_("What is sent"), content)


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
