"""`export`."""

import os
import sys
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from hermes_tui.archive.archive import Archive
from hermes_tui.cli.listing import condition_of
from hermes_tui.cli.opening import opened
from hermes_tui.cli.output import progress_bar, tell
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError
from hermes_tui.export.document import Options, Selection
from hermes_tui.export.exporter import Exists, Exporter, Folder
from hermes_tui.index.query import parse_query
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import sanitise


def _wanted(archive: Archive, options: Namespace) -> list[str]:
    """Session ids: the named parts with --part, otherwise roots."""
    found = [archive.find(name) for name in options.sessions]
    ids = [named if options.part else family.conversation.id for family, named in found]
    if options.query is not None:
        where = condition_of(archive, parse_query(options.query))
        ids += archive.cached(lambda: archive.catalogue.ids(where))
    return list(dict.fromkeys(ids))


def run_export(options: Namespace, settings: Settings) -> int:
    if not options.sessions and options.query is None:
        raise UsageError(_("Name a session, or give --query."))
    if (options.part or options.range) and options.query is not None:
        raise UsageError(_("--part and --range go with a session, not with --query."))
    chosen = Options(
        options.format,
        not options.no_tools,
        not options.no_reasoning,
        not options.no_subagents,
        options.system_prompt,
        options.redact,
        options.force,
    )
    with opened(options) as archive:
        ids, exporter = _wanted(archive, options), Exporter(archive, chosen)
        selections = (Selection(archive.family(key), key if options.part else None, options.range) for key in ids)
        blocked = 0
        if options.output == "-":
            for position, selection in enumerate(selections):
                sys.stdout.write("\n" if position and chosen.format == "md" else "")
                sys.stdout.writelines(exporter.chunks(exporter.document(selection)))
        else:
            path = Path(os.path.expanduser(options.output or settings.export_folder or "."))
            folder = Folder(exporter, path, mirror=options.query is not None)
            with closing(folder), progress_bar(_("Exporting")) as progress:
                for done, selection in enumerate(selections):
                    progress(done, len(ids))
                    written = folder.changes["written"]
                    try:
                        target = folder.export(selection)
                    except Exists as error:
                        blocked += 1
                        tell(f"hermes-tui: {error}")
                    if folder.changes["written"] > written and (len(ids) == 1 or not sys.stdout.isatty()):
                        print(sanitise(str(target)))
            if len(ids) != 1 or folder.changes["unchanged"]:
                tell(folder.summary())
        if options.redact:
            tell(ngettext("{n} secret was masked.", "{n} secrets were masked.", exporter.secrets_masked))
    return 1 if blocked else 0
