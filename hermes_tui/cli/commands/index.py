"""`index`."""

from argparse import ArgumentParser, Namespace

from hermes_tui.archive.health import index_health
from hermes_tui.archive.indexing import delete_index, update_index
from hermes_tui.cli.opening import chosen_profile, opened
from hermes_tui.cli.output import progress_bar, tell
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _


def add_arguments(command: ArgumentParser) -> None:
    action = command.add_mutually_exclusive_group()
    action.add_argument("--rebuild", action="store_true", help=_("build it anew"))
    action.add_argument("--clear", action="store_true", help=_("delete it"))


def run(options: Namespace, settings: Settings) -> None:
    if options.clear or options.rebuild:
        delete_index(chosen_profile(options))
    if options.clear:
        tell(_("The index was deleted."))
        return
    with opened(options) as archive:
        with progress_bar(_("Indexing")) as progress:
            update_index(archive, progress)
        if (health := index_health(archive)).size is None:
            raise UserError(health.summary)
        tell(health.summary)
