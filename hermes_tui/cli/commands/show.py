"""`show` prints one transcript, or a part of it."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from itertools import starmap
from textwrap import indent

from hermes_tui.api.across import holder_of
from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.public_json import show_json
from hermes_tui.api.reading import DEFAULT_CHARACTERS, Bounds, Excerpted, excerpt, whole_text
from hermes_tui.cli.options import (
    SESSION_HELP,
    add_all_profiles,
    add_json,
    opened_all,
    whole_number,
)
from hermes_tui.cli.output import BOLD, DIM, styled
from hermes_tui.config.settings import Settings
from hermes_tui.model.labels import speaker, whereabouts
from hermes_tui.model.payload import gist
from hermes_tui.text.figures import compact, local_time
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line, sanitise


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("session", metavar="SESSION", help=_(SESSION_HELP))
    command.add_argument(
        "--around", type=whole_number, metavar="MESSAGE_ID", help=_("print the messages nearest this one")
    )
    command.add_argument(
        "--max-chars",
        type=whole_number,
        metavar="N",
        help=_("print about N characters: the last, or those nearest --around"),
    )
    add_json(command)
    add_all_profiles(command)


def _omitted(count: int) -> str:
    return f"\n{styled(ngettext('… {n} message left out', '… {n} messages left out', count), DIM)}\n" if count else ""


def _as_text(archive: Archive, family: Family, bounds: Bounds | None) -> Iterator[str]:
    conversation = family.conversation
    usage = conversation.usage_total
    tokens = _("{n} tokens").format(n=compact(usage.tokens))
    kept = whereabouts(conversation)
    facts = filter(None, (conversation.id, conversation.surface, kept, conversation.model, tokens, usage.cost_label))
    yield f"{styled(archive.heading(conversation), BOLD)}\n{styled(one_line(' · '.join(facts)), DIM)}\n"
    part = excerpt(archive, family, bounds) if bounds else None
    transcript = part.transcript if part else archive.transcript(conversation.chain)
    yield _omitted(part.omitted_before if part else 0)
    for entry, message, clipped in part.messages if part else starmap(Excerpted, archive.messages(transcript)):
        if entry.key in transcript.boundaries:
            rule = _("Compressed {when}").format(when=local_time(transcript.boundaries[entry.key]))
            yield f"\n{styled(f'── {rule} ──', DIM)}\n"
        details = f"· {local_time(message.timestamp)} · #{message.id}" + f" · {_('clipped')}" * clipped
        yield f"\n{styled(speaker(message), BOLD)} {styled(details, DIM)}\n"
        calls = (one_line(f"▸ {each.name} {gist(each.arguments)}") for call in message.calls for each in call.parts)
        yield indent("\n".join(filter(None, (sanitise(message.shown), *calls))), "  ") + "\n"
    yield _omitted(part.omitted_after if part else 0)


def run(options: Namespace, settings: Settings) -> None:
    bounds = None
    if (options.max_chars, options.around) != (None, None):
        bounds = Bounds(DEFAULT_CHARACTERS if options.max_chars is None else options.max_chars, options.around)
    with opened_all(options) as archives:
        archive, family, _named = holder_of(archives, options.session, with_trash=True)
        render = partial(show_json if options.json else _as_text, archive, bounds=bounds)
        for chunk in whole_text(archive, family.conversation.id, render):
            print(chunk, end="")
