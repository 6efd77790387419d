"""Where the next message goes, how that is shown, and the ways to change it."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from hermes_tui.agent.engines import choose_engine
from hermes_tui.agent.hermes.locate import HermesUnavailable, hermes_launcher, resume_command, resume_line
from hermes_tui.agent.inspection import Destination, Inspection
from hermes_tui.agent.request import EngineName, Policy, Request
from hermes_tui.agent.target import working_folder
from hermes_tui.archive.archive import Archive, Family
from hermes_tui.config.settings import ProviderSettings
from hermes_tui.errors import UserError
from hermes_tui.system.folders import shown_path
from hermes_tui.text.i18n import N_, _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.dialogs.inspector import inspector_dialog
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.dialogs.provider import ProviderForm
from hermes_tui.ui.dialogs.tables import gauge
from hermes_tui.ui.shell import Handover
from hermes_tui.ui.spans import Spans, span, width_of

if TYPE_CHECKING:
    from hermes_tui.ui.writer.writing import Writing

_POLICIES: dict[Policy, str] = {
    "compress": N_("Near the limit, compress the older turns"),
    "window": N_("Near the limit, leave out the oldest turns"),
    "full": N_("Always send the full history"),
}
_GAUGE = 8


class Options:
    def __init__(self, writing: Writing) -> None:
        self._writing = writing
        self._shell = writing.shell
        self._wanted_engine = ""
        self.model = ""
        self.policy: Policy | None = None
        self._destination = Destination("…")
        self._lane = self._shell.lane()

    def engine(self, archive: Archive) -> tuple[EngineName, str]:
        return choose_engine(archive, self._shell.settings, self._wanted_engine)

    def refresh(self) -> None:
        """Work out the header again."""
        writing = self._writing
        archive, request = writing.archive, writing.request("")
        engine = self.engine(archive)[0]
        self._lane.run(lambda checkpoint: self._find_destination(archive, request, engine), self._found)

    def warm(self) -> None:
        """Get the engine ready while the user types. Hermes is stopped again when it stays idle."""
        writing, archive = self._writing, self._writing.archive
        if not archive.read_only:
            warming = writing.runner.engines(archive).warm(self.engine(archive)[0], writing.request("").session)
            writing.runner.submit(warming, self._warmed)

    def _warmed(self, outcome: object) -> None:
        if isinstance(outcome, HermesUnavailable):
            self._writing.tell(str(outcome), offer_builtin=True)

    def _find_destination(self, archive: Archive, request: Request, engine: EngineName) -> Destination:
        found = self._writing.runner.engines(archive).destination(request, engine)
        way_out = _("{key} enters an endpoint here.").format(key=self._shell.keymap.shown("provider"))
        return replace(found, problem=found.problem and f"{found.problem}\n{way_out}")

    def _found(self, destination: Destination) -> None:
        earlier, self._destination = self._destination.problem, destination
        self._writing.pane.redraw(destination.problem if destination.problem or earlier else None)
        self._writing.browser.redraw_bars()

    def hints(self) -> dict[str, str]:
        """With nowhere to send to, the footer leads to the form for that."""
        return {"provider": _("endpoint"), "inspect": "", "context": ""} if self._destination.problem else {}

    def header(self, cells: int) -> list[Spans]:
        colours, writing, where = self._shell.colours, self._writing, self._destination
        engine, why = self.engine(writing.archive)
        folder = shown_path(working_folder(writing.family))
        dot = span(" · ", colours.faint)
        first = [span(one_line(where.model), colours.strong), dot, span(one_line(where.endpoint), colours.quiet)]
        name = span("Hermes" if engine == "hermes" else _("built-in"), colours.secondary)
        second = [
            name,
            span(_(" ({reason})").format(reason=why), colours.quiet),
            dot,
            span(one_line(folder), colours.quiet),
        ]
        lines = [first, second] if where.model else [second]
        if where.share is not None:
            bar = gauge(where.share, _GAUGE, colours.warning if where.share > 0.8 else colours.good, colours)
            filling = [span(f"{_('context')} ", colours.quiet), *bar, span(f" {where.share:.0%}", colours.quiet)]
            # It goes where it fits whole, since half a gauge on the next line means nothing.
            roomy = next((line for line in lines if width_of([*line, dot, *filling]) <= cells), None)
            if roomy is None:
                lines.append(filling)
            else:
                roomy += [dot, *filling]
        return lines

    def do_engine(self) -> None:
        self._wanted_engine = "builtin" if self.engine(self._writing.archive)[0] == "hermes" else "hermes"
        self._writing.tell("")
        self.refresh()
        self.warm()

    def _choose_model(self, model: str) -> None:
        self.model = model
        self.refresh()

    async def do_model(self) -> None:
        archive, runner = self._writing.archive, self._writing.runner

        def fill(names: list[str] | UserError) -> None:
            if isinstance(names, list) and picker.is_attached:
                picker.extend([Choice(name, partial(self._choose_model, name)) for name in names])

        own = Choice(_("The profile's model"), partial(self._choose_model, ""))
        picker = Picker(_("Choose a model"), [own], on_typed=self._choose_model)
        await self._shell.push_screen(picker)
        runner.submit(runner.engines(archive).models(), fill)

    def do_provider(self) -> object:
        archive = self._writing.archive
        engines = self._writing.runner.engines(archive)

        def entered(values: dict[str, str]) -> None:
            engines.enter_provider(ProviderSettings(values["base_url"], values["model"], values["key_env"]))
            if values["base_url"] and self.engine(archive)[0] == "hermes":
                self._wanted_engine = "builtin"
            self._choose_model("")

        return self._shell.push_screen(ProviderForm(engines.entered_provider(), entered))

    def do_inspect(self) -> None:
        writing = self._writing
        archive, text = writing.archive, writing.pane.draft.text
        request, engines = writing.request(text), writing.runner.engines(archive)

        def work(checkpoint: object) -> Inspection:
            return engines.inspect(request)

        def show(inspection: Inspection) -> object:
            by_hermes = self.engine(archive)[0] == "hermes"
            return self._shell.push_screen(inspector_dialog(self._shell, inspection, hermes_engine=by_hermes))

        self._lane.run(work, show)

    def _choose_policy(self, policy: Policy) -> None:
        self.policy = policy
        self.refresh()

    def do_context(self) -> object:
        current = self.policy or self._shell.settings.agent.context
        choices = [
            Choice(_(label), partial(self._choose_policy, policy), "✓" * (policy == current))
            for policy, label in _POLICIES.items()
        ]
        if self._writing.family:
            choices.append(Choice(_("Compress now"), partial(self._writing.start, action="compress")))
            choices.append(
                Choice(_("Hand off to a fresh conversation"), partial(self._writing.start, action="hand_off"))
            )
        return self._shell.push_screen(Picker(_("Long conversations"), choices))

    def _resumable(self) -> tuple[Archive, Family]:
        sheet, family = self._writing.reading.current()
        if sheet.archive.profile.kind == "demo" or sheet.archive.profile.database.name != "state.db":
            raise UserError(_("Hermes can open only a profile's own state.db."))
        return sheet.archive, family

    def do_copy_resume(self) -> None:
        archive, family = self._resumable()
        self._shell.copy(resume_line(archive.profile, family.conversation.tip, working_folder(family)))

    def do_open_in_hermes(self) -> object:
        archive, family = self._resumable()
        archive.require_writable()
        if not hermes_launcher():
            raise UserError(_("Hermes is not installed: there is no “hermes” on the PATH."))
        command, variables = resume_command(archive.profile, family.conversation.tip)
        return self._shell.leave(Handover(command, {**os.environ, **variables}, working_folder(family)))
