"""`edit`."""

from argparse import Namespace

from hermes_tui.archive import tidying
from hermes_tui.cli.opening import opened
from hermes_tui.cli.output import tell
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError
from hermes_tui.text.i18n import _


def run_edit(options: Namespace, settings: Settings) -> None:
    tags = dict.fromkeys(tidying.tags_in(options.untag), False) | dict.fromkeys(tidying.tags_in(options.tag), True)
    if options.title is None and options.pin is None and options.archive is None and not tags:
        raise UsageError(_("Say what to change: --title, --pin, --unpin, --archive, --unarchive, --tag or --untag."))
    with opened(options) as archive:
        families = {family.conversation.id: family for family, _named in map(archive.find, options.sessions)}
        conversations = [family.conversation for family in families.values()]
        if options.title is not None and len(families) > 1:
            raise UsageError(_("Titles are unique, so --title takes one conversation."))
        with tidying.all_or_nothing() as undos:
            if options.title is not None:
                undos.append(tidying.rename(archive, next(iter(families.values())), options.title))
            if options.pin is not None:
                undos.append(tidying.set_pinned(archive, conversations, options.pin))
            if options.archive is not None:
                undos.append(tidying.set_archived(archive, conversations, options.archive))
            undos.append(tidying.set_tags(archive, conversations, tags))
        if options.pin and (warning := tidying.pin_warning(archive)):
            tell(warning)
