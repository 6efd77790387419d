"""`profiles` lists the profiles of every agent and machine."""

from argparse import ArgumentParser, Namespace

from hermes_tui.api.agents import has_made_up_path, shown_place, size_of
from hermes_tui.api.public_json import profile_json
from hermes_tui.api.storage import all_profiles
from hermes_tui.cli.options import add_json, chosen_profile
from hermes_tui.cli.output import Layout, print_json, print_table, tell
from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.figures import megabytes
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line


def add_arguments(command: ArgumentParser) -> None:
    add_json(command)


def _size_and_path(profile: Profile, size: int) -> list[str]:
    if has_made_up_path(profile):
        return ["", shown_place(profile)]
    return [megabytes(size), one_line(str(profile.database))]


def run(options: Namespace, settings: Settings) -> None:
    active = None
    with suppress_and_log(UserError):
        active = chosen_profile(options)
    sizes = {profile: size_of(profile) for profile in all_profiles()}
    if options.json:
        print_json([profile_json(profile, size, active=profile == active) for profile, size in sizes.items()])
        return
    rows = [
        [profile.name, _("active") if profile == active else "", *_size_and_path(profile, size)]
        for profile, size in sizes.items()
    ]
    print_table([_("Profile"), "", _("Size"), _("Path")], rows, Layout(numeric=[2], flexible=3))
    if not rows:
        tell(_("No profile was found. Try --demo."))
