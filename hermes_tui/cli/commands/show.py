"""`show`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from textwrap import indent

from hermes_tui.archive.archive import Archive, Family
from hermes_tui.archive.public_json import (
    show_json,
)
from hermes_tui.archive.whole import WholeReader
from hermes_tui.cli.arguments import session_help
from hermes_tui.cli.opening import opened
from hermes_tui.cli.output import BOLD, DIM, styled
from hermes_tui.config.settings import Settings
from hermes_tui.history.labels import speaker
from hermes_tui.history.payload import gist
from hermes_tui.text.figures import compact, local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("session", metavar="SESSION", help=session_help())
    command.add_argument("--json", action="store_true", help=_("print JSON"))


def _as_text(archive: Archive, family: Family) -> Iterator[str]:
    conversation = family.conversation
    usage = conversation.usage_total
    tokens = _("{n} tokens").format(n=compact(usage.tokens))
    kept = _("kept") if conversation.kept else ""
    facts = filter(None, (conversation.id, conversation.surface, kept, conversation.model, tokens, usage.cost_label))
    yield f"{styled(archive.heading(conversation), BOLD)}\n{styled(one_line(' · '.join(facts)), DIM)}\n"
    transcript = archive.transcript(conversation.chain)
    for entry, message in archive.messages(transcript):
        if entry.key in transcript.boundaries:
            rule = _("Compressed {when}").format(when=local_time(transcript.boundaries[entry.key]))
            yield f"\n{styled(f'── {rule} ──', DIM)}\n"
        details = f"· {local_time(message.timestamp)} · #{message.id}"
        yield f"\n{styled(speaker(message), BOLD)} {styled(details, DIM)}\n"
        calls = (one_line(f"▸ {part.name} {gist(part.arguments)}") for call in message.calls for part in call.parts)
        yield indent("\n".join(filter(None, (sanitise(message.shown), *calls))), "  ") + "\n"


def run(options: Namespace, settings: Settings) -> None:
    with opened(options) as archive:
        family, _named = archive.find(options.session)
        render = partial(show_json if options.json else _as_text, archive)
        for chunk in WholeReader(archive).text(family.conversation.id, render):
            print(chunk, end="")
