"""The next request, before it goes."""

import re

from hermes_tui.agent.inspection import Inspection
from hermes_tui.text.cells import clip, pad
from hermes_tui.text.figures import dollars
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise, to_json
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.dialogs.base import TextDialog
from hermes_tui.ui.spans import Spans, span
from hermes_tui.ui.tables import gauge, usage_row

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
