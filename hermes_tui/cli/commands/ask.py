"""`ask` has a model answer a question from the archive, and prints the answer with its sources."""

import asyncio
from argparse import ArgumentParser, Namespace

from hermes_tui.agent.asking import Answer, Asker
from hermes_tui.agent.events import Event, TextDelta
from hermes_tui.cli.options import add_all_profiles, add_flag, add_json, opened_all, profile_to_fill
from hermes_tui.cli.output import DIM, print_json, progress_bar, styled, tell
from hermes_tui.cli.terminal import Terminal
from hermes_tui.config.settings import Settings
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise, valid_unicode


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("words", nargs="+", metavar="QUESTION", help=_("the question, and any filters"))
    command.add_argument("--model", metavar="NAME", help=_("use this model of the profile's provider"))
    add_flag(command, "--dry-run", _("print the request; send and store nothing"))
    add_json(command)
    add_flag(command, "--yes", _("agree to sending without being asked"))
    add_all_profiles(command)


class _WithoutText(Terminal):
    """Holds back the streamed text, because the answer is printed only once its citations have been checked."""

    def emit(self, event: Event) -> None:
        if not isinstance(event, TextDelta):
            super().emit(event)


def _print(answer: Answer, *, with_profile: bool) -> None:
    print(sanitise(answer.text) + "\n" * bool(answer.citations))
    for number, each in answer.citations:
        where = [local_time(each.timestamp), each.title, each.conversation, *[each.archive.profile.name] * with_profile]
        place = _("message {id}").format(id=each.hit.message_id)
        print(f"[{number}] " + "  ".join(map(one_line, [*where, place])))
        print("    " + styled(one_line(each.text, 200), DIM))


def run(options: Namespace, settings: Settings) -> int:
    with opened_all(options) as archives:
        profile = profile_to_fill(options)
        own = next((each for each in archives if each.profile == profile), archives[0])
        asker, terminal = Asker(own, archives, settings, options.model or ""), _WithoutText(yes=options.yes)
        tell(asker.disclosure) if options.dry_run else asyncio.run(asker.confirm(terminal))
        with progress_bar(_("Indexing")) as progress:
            evidence = asker.gather(valid_unicode(" ".join(options.words)), progress)
        for notice in evidence.notices:
            tell(notice)
        if options.dry_run:
            print_json(asker.first_request(evidence).body)
            return 0
        answer = asyncio.run(asker.answer(evidence, terminal))
        print_json(answer.as_json()) if options.json else _print(answer, with_profile=len(archives) > 1)
        tell(answer.cost)
        return 0 if answer.is_whole else 1
