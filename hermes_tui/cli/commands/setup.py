"""`setup` installs or removes the plugin and the daily job, which copy history while the app is closed."""

from argparse import ArgumentParser, Namespace
from contextlib import closing

from hermes_tui.api.archive import Archive
from hermes_tui.api.keeping import keep_status
from hermes_tui.api.setup.plan import hermes_profiles, removing, setting_up
from hermes_tui.cli.options import add_flag, chosen_profile
from hermes_tui.cli.output import agrees, tell, tell_problems
from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError, UserError
from hermes_tui.system.extras import require_extra
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line


def add_arguments(command: ArgumentParser) -> None:
    about = _("It adds a plugin to each Hermes profile, and a daily job.\nYou are shown the changes first.")
    command.description = f"{command.description}\n\n{about}"
    add_flag(command, "--yes", _("do not ask"))
    add_flag(command, "--mcp", _("also let each profile's agent search its own history"))
    add_flag(command, "--no-schedule", _("do not add or remove the daily job"))
    add_flag(command, "--remove", _("undo all that setup did; the archive stays"))


def _named_profile(options: Namespace) -> Profile | None:
    if not options.demo and options.profile is None and options.db is None:
        return None
    if options.demo or (profile := chosen_profile(options)) not in hermes_profiles():
        raise UsageError(_("Only Hermes' own profiles can be set up."))
    return profile


def _tell_what_is_left(profile: Profile) -> None:
    """Say what is not copied yet. Hermes waits only seconds for the plugin, which a large first copy may exceed."""
    with suppress_and_log(UserError), closing(Archive(profile, read_only=True)) as archive:
        if not (status := keep_status(archive)).on:
            text = _("Keeping is off for “{name}”, so nothing is copied. “hermes-tui -p {name} keep” turns it on.")
            tell(text.format(name=profile.name))
        elif status.uncopied:
            text = ngettext(
                "{n} conversation of “{name}” is not copied yet. “hermes-tui keep” does that now.",
                "{n} conversations of “{name}” are not copied yet. “hermes-tui keep” does that now.",
                status.uncopied,
            )
            tell(text.format(name=profile.name))
        if line := archive.announcement():
            tell(line)


def run(options: Namespace, settings: Settings) -> int:
    if options.remove and options.mcp:
        raise UsageError(_("--remove undoes everything, so it cannot go with --mcp."))
    if options.mcp:
        require_extra("mcp")
    chosen, daily = _named_profile(options), not options.no_schedule
    plan = removing(chosen, daily=daily) if options.remove else setting_up(chosen, mcp=options.mcp, daily=daily)
    for line in [*(f"• {change.text}" for change in plan.changes), *plan.remarks]:
        print(one_line(line, 100_000), flush=True)
    status = tell_problems(plan.problems)
    if not plan.changes:
        tell(_("There is nothing to change."))
        return status
    if options.read_only:
        raise UserError(_("Nothing is changed while --read-only is on."))
    if not (options.yes or agrees(_("Make these changes?"))):
        raise UserError(_("Nothing was changed."))
    if failures := plan.apply():
        raise UserError("\n".join([*failures, _("The other changes were made.")]))
    tell(_("Done. If Hermes is running, restart it."))
    for profile in [] if options.remove else [chosen] if chosen else hermes_profiles():
        _tell_what_is_left(profile)
    return status
