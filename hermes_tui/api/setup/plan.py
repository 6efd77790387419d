"""Plans what setup would change, and checks whether what it has set up is at work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from hermes_tui.api.setup import profiles, schedule
from hermes_tui.api.setup.schedule import Change, Launch, last_run
from hermes_tui.config.profiles import Profile
from hermes_tui.errors import UserError
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _, sentences


@dataclass
class Plan:
    changes: list[Change] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Each costs only its own profile, or the job."""

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.problems += [str(error)] * (str(error) not in self.problems)

    def apply(self) -> list[str]:
        """Make the changes, and give what went wrong."""
        problems = []
        for change in self.changes:
            try:
                change.apply()
            except (UserError, OSError) as error:
                problems.append(str(error))
        return problems


def setting_up(chosen: Profile | None = None, *, mcp: bool = False, daily: bool = True) -> Plan:
    """Plan for one Hermes profile, or all. One that has our MCP entry keeps it."""
    plan, launch, found = Plan(), Launch.of_this_program(), profiles.hermes_profiles()
    entries = {each: entry for each in found if (entry := profiles.server_entry(each))}
    for at, profile in enumerate(found):
        if chosen in (None, profile):
            with plan.noting_problems():
                plan.changes += profiles.adding_plugin(profile, launch)
            if mcp or profile in entries:
                others = [each for each in found if each != profile] if chosen else found[:at]
                marks = [entries[each][1] for each in others if each in entries]
                with plan.noting_problems():
                    plan.changes += profiles.adding_server(profile, launch, marks)
    if mcp:
        plan.remarks.append(_("Whoever can talk to one of these agents can then read that profile's history."))
    if daily:
        with plan.noting_problems():
            plan.changes += schedule.adding_job(launch, plan.remarks.append)
    return plan


def removing(chosen: Profile | None = None, *, daily: bool = True) -> Plan:
    """Plan the removal for one profile, or all. The daily job serves all, so it stays when one is chosen."""
    plan = Plan()
    for profile in [chosen] if chosen else profiles.hermes_profiles():
        with plan.noting_problems():
            plan.changes += profiles.removing_config(profile)
        plan.changes += profiles.removing_plugin(profile)
    if daily and not chosen:
        with plan.noting_problems():
            plan.changes += schedule.removing_job(plan.remarks.append)
    return plan


class Automation(NamedTuple):
    """What copies a profile while the app is closed."""

    has_plugin: bool
    has_job: bool
    last_run: float | None
    failure: str | None
    """Why it does not work, or why its last run did not."""
    is_broken: bool
    """Whether it has to be set up again."""
    lacking: list[str]
    """Hermes' profiles that have no working plugin."""

    @property
    def is_on(self) -> bool:
        return self.has_plugin or self.has_job

    @property
    def summary(self) -> str:
        ways = [_("Hermes' plugin")] * self.has_plugin + [_("a daily job")] * self.has_job
        last = _("last run: {when}").format(when=local_time(self.last_run) if self.last_run else _("never"))
        return f"{', '.join(ways)}; {last}" if ways else _("nothing")

    @property
    def gap(self) -> str | None:
        """What setup would add."""
        if self.lacking and not self.is_on:
            return _("Nothing is copied while hermes-tui is closed.")
        text = _("These profiles are not copied before Hermes deletes old conversations: {names}.")
        return text.format(names=", ".join(self.lacking)) if self.lacking else None

    @property
    def advice(self) -> list[tuple[str, str]]:
        """What is wrong, each with the command to run."""
        found = [(self.failure, "hermes-tui keep" if not self.is_broken else "hermes-tui setup")]
        return [(text, command) for text, command in (*found, (self.gap, "hermes-tui setup")) if text]

    def json(self) -> dict[str, object]:
        return {
            "automatic": self.is_on,
            "automatic_last_run": self.last_run,
            "automatic_problem": self.failure,
            "not_set_up": self.lacking,
        }


def automation_of(profile: Profile) -> Automation:
    """Look at the plugins, the timer and the crontab as they are now. Nothing is changed."""
    if profile.kind in ("demo", "file") or "@" in profile.name:
        return Automation(False, False, None, None, False, [])
    plugins = {each: profiles.installed_plugin(each) for each in profiles.hermes_profiles()}
    plugin, job = plugins.get(profile), schedule.installed_job()
    runs = [last_run(profile) if plugin else None, last_run(None) if job else None]
    failures = [
        sentences(_("{what} does not work.").format(what=what), problem)
        for what, launch in ((_("The plugin"), plugin), (_("The daily job"), job))
        if launch and (problem := launch.problem())
    ]
    is_broken, text = bool(failures), _("The automatic copy of {when} failed.")
    failures += [sentences(text.format(when=local_time(run.time)), run.problem) for run in runs if run and run.problem]
    failures += [_("The daily job has not run for days.")] if job and schedule.is_overdue() else []
    return Automation(
        bool(plugin and not plugin.problem()),
        bool(job and not job.problem()),
        max((run.time for run in runs if run), default=None),
        next(iter(failures), None),
        is_broken,
        [each.name for each, launch in plugins.items() if not launch or launch.problem()],
    )
