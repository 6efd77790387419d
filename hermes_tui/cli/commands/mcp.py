"""`mcp`."""

from argparse import ArgumentParser, Namespace
from functools import partial

from hermes_tui.cli.arguments import add_all_profiles
from hermes_tui.cli.opening import opened_all
from hermes_tui.config.settings import Settings
from hermes_tui.system.extras import require_extra
from hermes_tui.text.i18n import _


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--no-redact", action="store_true", help=_("do not mask keys and passwords"))
    add_all_profiles(command)


def run(options: Namespace, settings: Settings) -> None:
    require_extra("mcp")
    from hermes_tui.api.tools import ArchiveTools
    from hermes_tui.mcp.server import build_server

    options.read_only = True
    with opened_all(options) as archives:
        tools = ArchiveTools(archives, settings, redact=not options.no_redact)
    # It keeps to the profile that it began with, whichever Hermes makes the active one.
    profile = None if options.all_profiles else archives[0].profile
    build_server(tools, partial(opened_all, options, profile)).run("stdio")
