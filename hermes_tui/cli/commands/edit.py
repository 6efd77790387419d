"""`edit` renames, pins, archives and tags conversations."""

from argparse import ArgumentParser, Namespace

from hermes_tui.api import edit
from hermes_tui.cli.options import SESSION_HELP, opened
from hermes_tui.cli.output import tell
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError
from hermes_tui.text.i18n import _


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("sessions", nargs="+", metavar="SESSION", help=_(SESSION_HELP))
    command.add_argument("--title", metavar="TEXT", help=_("the new title; an empty one removes it"))
    for name, on, off in (
        ("pin", _("pin it, which also stops Hermes from deleting it when it is old"), _("remove the pin")),
        ("archive", _("hide it from the list"), _("show it in the list again")),
    ):
        either = command.add_mutually_exclusive_group()
        either.add_argument(f"--{name}", action="store_const", const=True, help=on)
        either.add_argument(f"--un{name}", action="store_const", const=False, dest=name, help=off)
    command.add_argument("--tag", action="append", default=[], help=_("add a tag; may be repeated"))
    command.add_argument("--untag", action="append", default=[], metavar="TAG", help=_("remove a tag"))


def run(options: Namespace, settings: Settings) -> None:
    tags = dict.fromkeys(edit.tags_in(options.untag), False) | dict.fromkeys(edit.tags_in(options.tag), True)
    if options.title is None and options.pin is None and options.archive is None and not tags:
        raise UsageError(_("Say what to change: --title, --pin, --unpin, --archive, --unarchive, --tag or --untag."))
    with opened(options) as archive:
        families = {family.conversation.id: family for family, _named in map(archive.find, options.sessions)}
        conversations = [family.conversation for family in families.values()]
        if options.title is not None and len(families) > 1:
            raise UsageError(_("Titles are unique, so --title takes one conversation."))
        with edit.all_or_nothing() as undos:
            if options.title is not None:
                undos.append(edit.rename(archive, next(iter(families.values())), options.title))
            if options.pin is not None:
                undos.append(edit.set_pinned(archive, conversations, options.pin))
            if options.archive is not None:
                undos.append(edit.set_archived(archive, conversations, options.archive))
            undos.append(edit.set_tags(archive, conversations, tags))
        if options.pin and (warning := edit.pin_warning(archive)):
            tell(warning)
