"""The next request, before it goes."""

from hermes_tui.agent.inspection import Inspection
from hermes_tui.text.cells import pad
from hermes_tui.text.figures import dollars
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise, to_json
from hermes_tui.ui.dialogs.base import TextDialog
from hermes_tui.ui.dialogs.tables import usage_row
from hermes_tui.ui.shell import Shell
from hermes_tui.ui.spans import Spans, span

_BAR = 20
_BODY_SHOWN = 60_000


def _body(inspection: Inspection) -> str:
    text = to_json(inspection.prepared.body, indent=1)
    if len(text) <= _BODY_SHOWN:
        return text
    note = _("{n} characters are left out here; send --dry-run prints them all.").format(
        n=f"{len(text) - _BODY_SHOWN:,}"
    )
    return f"{text[: _BODY_SHOWN // 2]}\n\n[{note}]\n\n{text[-_BODY_SHOWN // 2 :]}"


def inspector_dialog(shell: Shell, inspection: Inspection, *, hermes_engine: bool) -> TextDialog:
    body = sanitise(_body(inspection))

    def content(cells: int) -> list[Spans]:
        colours, context = shell.colours, inspection.plan.context

        def section(title: str, rows: list[Spans]) -> list[Spans]:
            return [[], [span(title, colours.accent + colours.strong)], *rows] if rows else []

        def share(name: str, tokens: int) -> Spans:
            filled = min(_BAR, -(-tokens * _BAR // context.window))
            figures = f"{pad(name, 22)}{tokens:>10,}{tokens / context.window:>8.1%}  "
            return [span(figures), span("━" * filled, colours.primary), span("─" * (_BAR - filled), colours.faint)]

        window = (
            _("Estimated tokens, of a window of {n}")
            if inspection.plan.window_is_known
            else _("Estimated tokens, of an assumed window of {n}")
        )
        cost = _("unpriced") if inspection.input_cost is None else dollars(inspection.input_cost)
        shares = [
            *inspection.sections,
            (_("Total"), inspection.prepared.tokens),
            (_("Should be cached"), inspection.cached_tokens),
        ]
        calls = [
            usage_row([span(one_line(f"{model} {task}"))], usage, cells) for model, task, usage in inspection.last_run
        ]
        over = context.policy == "compress" and inspection.prepared.tokens > context.limit
        return [
            [span(one_line(f"{context.provider.model} · {context.provider.shown_url}"), colours.strong)],
            *(
                [[span(_("This is the built-in engine's request. Hermes builds its own."), colours.warning)]]
                if hermes_engine
                else []
            ),
            *(
                [[span(_("This is near the limit, so the older turns will be compressed first."), colours.warning)]]
                if over
                else []
            ),
            *section(window.format(n=f"{context.window:,}"), [share(*each) for each in shares]),
            [span(_("Estimated cost of this input: {amount}").format(amount=cost))],
            *section(_("Repairs, in the request only"), [[span(each)] for each in inspection.repairs]),
            *section(_("Stays on this machine"), [[span(each)] for each in inspection.stays_local]),
            *section(
                _("The last input's model calls"), [usage_row([], None, cells, colours.quiet), *calls] if calls else []
            ),
            *section(_("Request"), [[span(line, colours.quiet)] for line in body.split("\n")]),
        ]

    return TextDialog(_("What is sent"), content)
