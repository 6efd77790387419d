"""Where the next message goes: the lines that show it, and the dialogs that change it and inspect the request."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from hermes_tui.agent.hermes.locate import HermesUnavailable
from hermes_tui.agent.inspection import Destination, Inspection
from hermes_tui.agent.providers import known_models
from hermes_tui.agent.request import EngineName, Policy, Request, folder_for
from hermes_tui.agent.sending import Engines, choose_engine
from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.results import ConversationKey
from hermes_tui.config.endpoints import checked_url
from hermes_tui.config.known_providers import KNOWN, provider_at, vendor_variable
from hermes_tui.config.settings import ProviderSettings
from hermes_tui.errors import UserError
from hermes_tui.model.content import Attachment
from hermes_tui.system.folders import shown_path
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.cells import clip, clip_start, pad
from hermes_tui.text.figures import dollars
from hermes_tui.text.i18n import N_, _
from hermes_tui.text.safe import one_line, sanitise, to_json
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.dialogs import Choice, Dialog, Picker, TextDialog
from hermes_tui.ui.keys import Movement, bindings
from hermes_tui.ui.panes.writer.header import HeaderPart, HintsChanged, Notices
from hermes_tui.ui.run_loop import RunLoop
from hermes_tui.ui.spans import Colours, Spans, span, width_of
from hermes_tui.ui.widgets.bars import text_bar
from hermes_tui.ui.widgets.figures import gauge, usage_row
from hermes_tui.ui.widgets.text import TextBox
from hermes_tui.ui.workers import background, run_blocking

POLICIES: dict[Policy, str] = {
    "compress": N_("When the context is nearly full, compress the older turns"),
    "window": N_("When the context is nearly full, leave out the oldest turns"),
    "full": N_("Always send the full history"),
}
_GAUGE, _SHORTEST_FOLDER = 8, 30
_BAR = 20
_BODY_SHOWN = 60_000
_PICTURE_DATA = re.compile(r'((?:;base64,|"data": ")[A-Za-z0-9+/]{24})[A-Za-z0-9+/=]+(?=")')


def _require_one_of(name: str, known: Collection[str]) -> None:
    if name not in known:
        raise UserError(_("“{name}” is not one of: {known}.").format(name=one_line(name), known=", ".join(known)))


class DestinationView(HeaderPart):
    """Holds and shows the conversation, fork, engine and model of the next message, and how full its context is."""

    class Resolved(Message):
        """The model and the size of its context have been looked up."""

    def __init__(self, archive: Archive, run_loop: RunLoop, notices: Notices) -> None:
        super().__init__(notices.pane)
        self.run_loop, self._notices = run_loop, notices
        self.archive = archive
        self.key: ConversationKey | None = None
        self.family: Family | None = None
        self.heading = ""
        self.models: dict[ConversationKey | None, str] = {}
        """Those that the user has chosen, for each conversation."""
        self.policy: Policy | None = None
        self.fork_whole = False
        self.fork_after: int | None = None
        self.fork_before: int | None = None
        self.resolved = Destination("…")
        self._wanted_engine = ""
        self._attached: Sequence[Attachment] = ()
        self._attached_tokens = 0

    @property
    def folder(self) -> Path:
        return folder_for(self.archive, self.family, self._attached)

    @property
    def model(self) -> str:
        return self.models.get(self.key, "")

    @property
    def engines(self) -> Engines:
        return self.run_loop.engines(self.archive)

    @property
    def engine(self) -> EngineName:
        return choose_engine(self.archive, self.app.settings, self._wanted_engine)[0]

    def request(self, text: str = "") -> Request:
        session = self.family.conversation.id if self.family else None
        request = Request(session, text, model=self.model, policy=self.policy, fork=self.fork_whole)
        return replace(request, fork_after=self.fork_after, fork_before=self.fork_before)

    def require_history(self) -> None:
        if self.family is None:
            raise UserError(_("This conversation has no messages yet."))

    def show_attached(self, attachments: Sequence[Attachment], tokens: int) -> None:
        self._attached, self._attached_tokens = attachments, tokens
        self.reload()

    def reset_fork(self, *, whole: bool = False) -> None:
        self.fork_whole, self.fork_after, self.fork_before = whole, None, None

    def retitle(self) -> None:
        title = self.heading if self.family else _("A new conversation")
        if self.request().forks:
            title = _("A fork of “{title}”").format(title=title) if self.fork_whole else _("A fork from this message")
        self.pane.border_title = Content(one_line(title))

    @background()
    async def resolve(self) -> None:
        """Look up the model, the endpoint and the size of the context, and show them."""
        earlier, self.resolved = (
            self.resolved,
            await run_blocking(self.engines.destination, self.request(), self.engine),
        )
        problem = self.resolved.problem
        if self.resolved.endpoint_may_help:
            problem += "\n" + _("{key} enters an endpoint here.").format(key=self.app.keymap.shown("provider"))
        if problem or earlier.problem:
            self._notices.set_problem(problem)
        self.reload()
        self.announce(self.Resolved())
        self.announce(HintsChanged())

    @background(exclusive=False, quiet=True)  # `resolve` says what is missing.
    async def warm(self) -> None:
        """Get the engine ready while the user types. Hermes is stopped again when it stays idle."""
        try:
            if not self.archive.read_only:
                await asyncio.wrap_future(self.run_loop.submit(self.engines.warm(self.engine, self.request().session)))
        except HermesUnavailable as error:
            self._notices.show_problem(str(error), offer_builtin=True)

    def lines(self, cells: int) -> list[Spans]:
        """Draw the model, the engine, the folder and a gauge of the context."""
        colours, where = self.app.colours, self.resolved
        engine, why = choose_engine(self.archive, self.app.settings, self._wanted_engine)
        dot = span(" · ", colours.faint)
        first = [span(one_line(where.model), colours.strong), dot, span(one_line(where.endpoint), colours.quiet)]
        name = span(_("Hermes engine") if engine == "hermes" else _("built-in engine"), colours.secondary)
        reason = span(_(" ({reason})").format(reason=why), colours.quiet)
        room = cells - width_of([name, reason, dot])
        folder = clip_start(one_line(shown_path(self.folder)), room if room >= _SHORTEST_FOLDER else cells)
        second = [name, reason, dot, span(folder, colours.quiet)]
        lines = [first, second] if where.model else [second]
        if where.share is not None:
            attached_share = self._attached_tokens / where.window
            share = where.share + attached_share
            bar = gauge(share, _GAUGE, colours.warning if share > 0.8 else colours.good, colours)
            filling = [span(f"{_('context')} ", colours.quiet), *bar, span(f" {where.share:.0%}", colours.quiet)]
            filling += [span(f" + {attached_share:.0%}", colours.accent)] * (attached_share >= 0.005)
            # It goes where it fits whole, since half a gauge on the next line means nothing.
            roomy = next((line for line in lines if width_of([*line, dot, *filling]) <= cells), None)
            if roomy is None:
                lines.append(filling)
            else:
                roomy += [dot, *filling]
        return lines

    def action_engine(self, name: str = "") -> None:
        _require_one_of(name or "builtin", ("builtin", "hermes"))
        wanted = name or ("builtin" if self.engine == "hermes" else "hermes")
        if wanted == "hermes" and self.archive.profile.kind == "demo":
            raise UserError(_("The demo has only the built-in engine."))
        self._wanted_engine = wanted
        self._notices.show_problem("")
        self.resolve()
        self.warm()

    def choose_policy(self, name: str) -> None:
        _require_one_of(name, POLICIES)
        self.policy = next(policy for policy in POLICIES if policy == name)
        self.app.say(_(POLICIES[self.policy]))
        self.resolve()

    def pick_policy(self, others: Sequence[Choice[Callable[[], None]]]) -> None:
        """Ask how a long history is sent, and offer `others` too if there is any history."""
        current = self.policy or self.app.settings.agent.context
        choices: list[Choice[Callable[[], None]]] = [
            Choice(_(label), partial(self.choose_policy, policy), "✓" * (policy == current))
            for policy, label in POLICIES.items()
        ]
        choices += others if self.family else ()
        self.app.ask(Picker(_("Long conversations"), choices), lambda chosen: chosen())

    def action_fork_here(self) -> None:
        self.require_history()
        self.reset_fork(whole=True)
        self.retitle()
        self.resolve()

    def action_model(self, name: str = "") -> None:
        self._choose_model(name) if name else self.pick_model(self._choose_model)

    def _choose_model(self, model: str) -> None:
        self.models[self.key] = model
        self.resolve()

    async def model_names(self) -> AsyncIterator[list[str]]:
        """Yield the models that the profile's files name, and then the others that its endpoint offers."""
        archive, engines = self.archive, self.engines
        yield (known := await run_blocking(known_models, archive, self.app.settings))
        offered: list[str] = []
        with suppress_and_log(UserError):
            offered = await asyncio.wrap_future(self.run_loop.submit(engines.models()))
        yield [name for name in offered if name not in known]

    def pick_model(self, then: Callable[[str], object]) -> None:
        picker = Picker(_("Choose a model"), [Choice(_("The profile's model"), "")], as_typed=str)
        self.app.ask(picker, then)
        self._offer_models(picker)

    @background()
    async def _offer_models(self, picker: Picker[str]) -> None:
        async for names in self.model_names():
            if names and picker.is_attached:
                picker.extend([Choice(name, name) for name in names])

    def action_provider(self) -> None:
        self.app.ask(ProviderForm(self.engines.entered_provider()), self._enter_provider)

    def _enter_provider(self, entered: ProviderSettings) -> None:
        self.engines.enter_provider(entered)
        if entered.base_url and self.engine == "hermes":
            self._wanted_engine = "builtin"
        self.models.clear()
        self.warm()
        self.resolve()

    @background()
    async def inspect(self, request: Request) -> None:
        inspection = await run_blocking(self.engines.inspect, request)
        self.app.push_screen(inspector_dialog(self.app, inspection, hermes_engine=self.engine == "hermes"))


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
        self.redraw_bars()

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
