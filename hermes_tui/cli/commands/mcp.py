"""`mcp` serves the archive to an agent over the Model Context Protocol."""

from argparse import ArgumentParser, Namespace
from contextlib import closing
from functools import partial

from hermes_tui.api.archive import Archive
from hermes_tui.api.storage import folders_for
from hermes_tui.cli.options import add_all_profiles, add_flag, opened_all
from hermes_tui.config.settings import Settings
from hermes_tui.system.extras import require_extra
from hermes_tui.text.i18n import _


def add_arguments(command: ArgumentParser) -> None:
    add_flag(command, "--no-redact", _("do not mask keys and passwords"))
    command.add_argument("--entry", metavar="MARK", help=_("find the profile by this mark, which “setup --mcp” writes"))
    add_all_profiles(command)


def run(options: Namespace, settings: Settings) -> None:
    require_extra("mcp")
    from hermes_tui.api.mcp_tools import ArchiveTools
    from hermes_tui.mcp import build_server

    options.read_only = True
    if options.entry is None:
        with opened_all(options) as archives:
            tools = ArchiveTools(archives, settings, redact=not options.no_redact)
        # It keeps to the profile that it began with, whichever Hermes makes the active one.
        profile = None if options.all_profiles else archives[0].profile
    else:
        from hermes_tui.api.setup.plan import profile_with_entry

        profile, options.all_profiles = profile_with_entry(options.entry), False
        with closing(Archive(profile, folders=folders_for(profile))) as archive:  # It may have no history yet.
            tools = ArchiveTools([archive], settings, redact=not options.no_redact)
    build_server(tools, partial(opened_all, options, profile)).run("stdio")
