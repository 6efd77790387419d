"""`setup`: keeping without the app."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing

from hermes_tui.api.archive import Archive
from hermes_tui.api.keeping import keep_status
from hermes_tui.api.setup.plan import removing, setting_up
from hermes_tui.api.setup.profiles import hermes_profiles
from hermes_tui.cli.opening import chosen_profile
from hermes_tui.cli.output import tell
from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError, UserError
from hermes_tui.system.extras import require_extra
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--yes", action="store_true", help=_("do not ask"))
    command.add_argument(
        "--mcp", action="store_true", help=_("also give each profile's agent its own history as tools")
    )
    command.add_argument("--no-schedule", action="store_true", help=_("leave the daily job as it is"))
    command.add_argument("--remove", action="store_true", help=_("undo all that setup did; the archive stays"))


def _named_profile(options: Namespace) -> Profile | None:
    if not options.demo and options.profile is None and options.db is None:
        return None
    if options.demo or (profile := chosen_profile(options)) not in hermes_profiles():
        raise UsageError(_("Only Hermes' own profiles can be set up."))
    return profile


def _is_agreed() -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        tell(_("Give --yes to go on."))
        return False
    print(f"{_('Make these changes?')} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes", "是")


def _tell_what_is_left(profile: Profile) -> None:
    """Hermes waits only seconds for the plugin before it prunes, which a large first copy may exceed."""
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
    for problem in plan.problems:
        tell(f"hermes-tui: {problem}")
    if not plan.changes:
        tell(_("There is nothing to change."))
        return 1 if plan.problems else 0
    if options.read_only:
        raise UserError(_("Nothing is changed while --read-only is on."))
    if not (options.yes or _is_agreed()):
        raise UserError(_("Nothing was changed."))
    if failures := plan.apply():
        raise UserError("\n".join([*failures, _("The other changes were made.")]))
    tell(_("Done. A Hermes that is running takes this up at its next start."))
    for profile in [] if options.remove else [chosen] if chosen else hermes_profiles():
        _tell_what_is_left(profile)
    return 1 if plan.problems else 0
