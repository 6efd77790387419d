"""`index`, `profiles` and `completion`."""

import os
from argparse import Namespace
from contextlib import suppress

from hermes_tui.cli.opening import chosen_profile, index_status, opened, update_index
from hermes_tui.cli.output import Layout, print_json, print_table, tell
from hermes_tui.cli.parser import build_parser
from hermes_tui.cli.shapes import profile_json
from hermes_tui.config.profiles import all_profiles
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.index.cache_file import folder_for, remove_folder, remove_orphans
from hermes_tui.text.figures import megabytes
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line


def run_index(options: Namespace, settings: Settings) -> None:
    if options.clear or options.rebuild:
        remove_folder(folder_for(chosen_profile(options).database))
    if options.clear:
        remove_orphans()
        tell(_("The index was deleted."))
        return
    with opened(options) as archive:
        archive.refresh()
        update_index(archive)
        if archive.index is None:
            raise UserError(index_status(archive))
        tell(index_status(archive))


def run_profiles(options: Namespace, settings: Settings) -> None:
    active = None
    with suppress(UserError):
        active = chosen_profile(options)
    sizes = {profile: os.path.getsize(profile.database) if profile.exists else 0 for profile in all_profiles()}
    if options.json:
        print_json([profile_json(profile, size, active=profile == active) for profile, size in sizes.items()])
        return
    rows = [
        [profile.name, _("active") if profile == active else "", megabytes(size), one_line(str(profile.database))]
        for profile, size in sizes.items()
    ]
    print_table([_("Profile"), "", _("Size"), _("Database")], rows, Layout(numeric=[2], flexible=3))
    if not rows:
        tell(_("No profile was found. Try --demo."))


def run_completion(options: Namespace, settings: Settings) -> None:
    import shtab

    parser, commands = build_parser()
    for action in (action for each in (parser, *commands.values()) for action in each._actions):
        if completer := {"db": shtab.FILE, "output": shtab.DIRECTORY}.get(action.dest):
            action.complete = completer  # type: ignore[attr-defined]
    print(shtab.complete(parser, options.shell))
