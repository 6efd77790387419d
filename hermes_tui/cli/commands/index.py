"""`index` updates, rebuilds or deletes the search index, and sets up recall by meaning."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing
from functools import partial

from hermes_tui.api.across import open_all
from hermes_tui.api.archive import Archive
from hermes_tui.api.calls import update_usage
from hermes_tui.api.doctor import delete_index, index_health
from hermes_tui.api.recall import can_offer_meaning, meaning_of
from hermes_tui.cli.options import add_all_profiles, add_flag, chosen_profile, opened_all
from hermes_tui.cli.output import agrees, can_ask, progress_bar, tell
from hermes_tui.config.settings import EmbeddingSettings, Settings
from hermes_tui.errors import UserError
from hermes_tui.system.extras import has_extra
from hermes_tui.text.i18n import _


def add_arguments(command: ArgumentParser) -> None:
    action = command.add_mutually_exclusive_group()
    add_flag(action, "--rebuild", _("delete the index and build it again"))
    add_flag(action, "--clear", _("delete the index"))
    about = _("let “recall” find by meaning too, which downloads a model or sends text to your endpoint")
    add_flag(command, "--yes", about)
    add_all_profiles(command)


def _update_vectors(archive: Archive, settings: EmbeddingSettings, *, yes: bool) -> None:
    meaning = meaning_of(archive, settings)
    if not meaning.is_allowed:
        with progress_bar(_("Counting")) as progress:
            disclosure = meaning.disclosure(progress)
        tell(disclosure)
        if not (yes or agrees(_("Download it?") if meaning.runs_here else _("Send it?"))):
            if not settings.is_on:
                return
            raise UserError(_("Nothing was downloaded.") if meaning.runs_here else _("Nothing was sent."))
        meaning.allow(quietly=not sys.stderr.isatty())
    with progress_bar(_("Preparing recall by meaning")) as progress:
        meaning.update(progress)
    tell(_("Recall by meaning is up to date."))


def _delete(options: Namespace) -> None:
    open_one = partial(Archive, read_only=True)
    if options.all_profiles:
        archives = open_all(open_one, lambda error: tell(str(error)), chosen_profile(options) if options.demo else None)
    else:
        archives = [open_one(chosen_profile(options))]
    for archive in archives:
        with closing(archive):
            delete_index(archive)


def run(options: Namespace, settings: Settings) -> None:
    if options.clear or options.rebuild:
        _delete(options)
    if options.clear:
        tell(_("The index was deleted."))
        return
    embeddings = settings.recall.embeddings
    is_offered = (options.yes or can_ask()) and can_offer_meaning(embeddings) and has_extra("embeddings")
    with opened_all(options) as archives:
        for archive in archives:
            with progress_bar(_("Indexing")) as progress:
                archive.update_index(progress)
                update_usage(archive)
            if (health := index_health(archive)).folder_problem:
                raise UserError(health.folder_problem)
            tell(f"{archive.profile.name}: {health.summary}" if len(archives) > 1 else health.summary)
        for archive in archives:
            if embeddings.is_on or (is_offered and archive is archives[0]):
                _update_vectors(archive, embeddings, yes=options.yes)
