"""`mcp`."""

from argparse import ArgumentParser, Namespace

from hermes_tui.cli.opening import opened
from hermes_tui.config.settings import Settings
from hermes_tui.system.extras import require_extra
from hermes_tui.text.i18n import _


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("--no-redact", action="store_true", help=_("do not mask keys and passwords"))


def run(options: Namespace, settings: Settings) -> None:
    require_extra("mcp")
    from hermes_tui.mcp.server import build_server
    from hermes_tui.mcp.tools import ArchiveTools

    options.read_only = True
    with opened(options) as archive:
        tools = ArchiveTools(archive, settings, redact=not options.no_redact)
    build_server(tools).run("stdio")
