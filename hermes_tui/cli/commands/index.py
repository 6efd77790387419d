"""`index`."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing

from hermes_tui.api.archive import Archive
from hermes_tui.api.health import delete_index, index_health
from hermes_tui.api.recall import meaning_of
from hermes_tui.cli.opening import chosen_profile, opened
from hermes_tui.cli.output import progress_bar, tell
from hermes_tui.config.settings import EmbeddingSettings, Settings
from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _, sentences


def add_arguments(command: ArgumentParser) -> None:
    action = command.add_mutually_exclusive_group()
    action.add_argument("--rebuild", action="store_true", help=_("build it anew"))
    action.add_argument("--clear", action="store_true", help=_("delete it"))
    command.add_argument("--yes", action="store_true", help=_("agree to sending text to the embedding endpoint"))


def _agrees(*, yes: bool) -> bool:
    if yes or not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return yes
    tell(_("Send it? [y/N]"))
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _update_vectors(archive: Archive, settings: EmbeddingSettings, *, yes: bool) -> None:
    meaning = meaning_of(archive, settings)
    if not meaning.is_allowed:
        with progress_bar(_("Counting")) as progress:
            disclosure = meaning.disclosure(progress)
        tell(disclosure)
        if not _agrees(yes=yes):
            raise UserError(sentences(_("Nothing was sent."), _("Give --yes to go on.")))
        meaning.allow()
    with progress_bar(_("Embedding")) as progress:
        meaning.update(progress)
    tell(_("The vectors are up to date."))


def run(options: Namespace, settings: Settings) -> None:
    if options.clear or options.rebuild:
        with closing(Archive(chosen_profile(options), read_only=True)) as archive:
            delete_index(archive)
    if options.clear:
        tell(_("The index was deleted."))
        return
    with opened(options) as archive:
        with progress_bar(_("Indexing")) as progress:
            archive.update_index(progress)
        if (health := index_health(archive)).folder_problem:
            raise UserError(health.folder_problem)
        tell(health.summary)
        if settings.recall.embeddings.is_on:
            _update_vectors(archive, settings.recall.embeddings, yes=options.yes)
