"""`index`."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import closing

from hermes_tui.api.archive import Archive
from hermes_tui.api.health import delete_index, index_health
from hermes_tui.api.recall import can_offer_meaning, meaning_of
from hermes_tui.cli.arguments import add_all_profiles
from hermes_tui.cli.opening import chosen_profile, opened_all
from hermes_tui.cli.output import progress_bar, tell
from hermes_tui.config.settings import EmbeddingSettings, Settings
from hermes_tui.errors import UserError
from hermes_tui.system.extras import has_extra
from hermes_tui.text.i18n import _, sentences


def add_arguments(command: ArgumentParser) -> None:
    action = command.add_mutually_exclusive_group()
    action.add_argument("--rebuild", action="store_true", help=_("build it anew"))
    action.add_argument("--clear", action="store_true", help=_("delete it"))
    about = _("agree to downloading the embedding model, or to sending text to its endpoint")
    command.add_argument("--yes", action="store_true", help=about)
    add_all_profiles(command)


def _can_ask() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def _agrees(question: str, *, yes: bool) -> bool:
    if yes or not _can_ask():
        return yes
    tell(question)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _update_vectors(archive: Archive, settings: EmbeddingSettings, *, yes: bool) -> None:
    meaning = meaning_of(archive, settings)
    if not meaning.is_allowed:
        with progress_bar(_("Counting")) as progress:
            disclosure = meaning.disclosure(progress)
        tell(disclosure)
        if not _agrees(_("Download it? [y/N]") if meaning.runs_here else _("Send it? [y/N]"), yes=yes):
            if not settings.is_on:
                return
            refusal = _("Nothing was downloaded.") if meaning.runs_here else _("Nothing was sent.")
            raise UserError(sentences(refusal, _("Give --yes to go on.")))
        meaning.allow(quietly=not sys.stderr.isatty())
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
    embeddings = settings.recall.embeddings
    is_offered = (options.yes or _can_ask()) and can_offer_meaning(embeddings) and has_extra("embeddings")
    with opened_all(options) as archives:
        for archive in archives:
            with progress_bar(_("Indexing")) as progress:
                archive.update_index(progress)
            if (health := index_health(archive)).folder_problem:
                raise UserError(health.folder_problem)
            tell(f"{archive.profile.name}: {health.summary}" if len(archives) > 1 else health.summary)
        for archive in archives:
            if embeddings.is_on or (is_offered and archive is archives[0]):
                _update_vectors(archive, embeddings, yes=options.yes)
