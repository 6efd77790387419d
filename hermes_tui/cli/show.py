"""`show`."""

from argparse import Namespace
from collections.abc import Iterator
from textwrap import indent

from hermes_tui.archive.archive import Archive, Family
from hermes_tui.cli.opening import opened
from hermes_tui.cli.output import BOLD, DIM, styled
from hermes_tui.cli.shapes import Json, conversation_json, usage_json
from hermes_tui.config.settings import Settings
from hermes_tui.history.labels import speaker
from hermes_tui.history.payload import gist
from hermes_tui.history.records import Message
from hermes_tui.history.transcript import Entry, Transcript
from hermes_tui.text.figures import compact, local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise, to_json


def _messages(archive: Archive, transcript: Transcript) -> Iterator[tuple[Entry, Message]]:
    for batch in archive.store.messages.batches(transcript.entries, lambda entry: [entry.id]):
        yield from transcript.messages(batch)


def _message_json(entry: Entry, message: Message) -> Json:
    calls = [part for call in message.calls for part in call.parts]
    return {
        "id": message.id,
        "session_id": entry.session_id,
        "role": message.role,
        "kind": message.kind,
        "text": message.shown,
        "timestamp": message.timestamp,
        "in_context": entry.in_context,
        "reasoning": message.reasoning or None,
        "tool_calls": [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in calls],
        "tool_call_id": message.call_id,
        "tool_name": message.tool_name,
        "label": message.label,
        **({} if message.stored is None else {"stored_text": message.stored}),
    }


def _as_json(archive: Archive, family: Family) -> Iterator[str]:
    conversation, lineage = family.conversation, family.lineage
    parts = [
        {
            "id": part.id,
            "parent": lineage.parents.get(part.id),
            "link": lineage.links.get(part.id),
            "end_reason": part.end_reason,
            "usage": usage_json(part.usage),
        }
        for part in family.parts
    ]
    head = conversation_json(archive, conversation, list(archive.marks().tags.get(conversation.id, ())))
    transcript = archive.transcript(conversation.chain)
    yield to_json({**head, "parts": parts}).removesuffix("}") + ', "messages": ['
    for position, (entry, message) in enumerate(_messages(archive, transcript)):
        yield (",\n" if position else "\n") + to_json(_message_json(entry, message))
    yield "]}\n"


def _as_text(archive: Archive, family: Family) -> Iterator[str]:
    conversation = family.conversation
    usage = conversation.usage_total
    tokens = _("{n} tokens").format(n=compact(usage.tokens))
    facts = filter(None, (conversation.id, conversation.surface, conversation.model, tokens, usage.cost_label))
    yield f"{styled(archive.heading(conversation), BOLD)}\n{styled(one_line(' · '.join(facts)), DIM)}\n"
    transcript = archive.transcript(conversation.chain)
    for entry, message in _messages(archive, transcript):
        if entry.key in transcript.boundaries:
            rule = _("Compressed {when}").format(when=local_time(transcript.boundaries[entry.key]))
            yield f"\n{styled(f'── {rule} ──', DIM)}\n"
        details = f"· {local_time(message.timestamp)} · #{message.id}"
        yield f"\n{styled(speaker(message), BOLD)} {styled(details, DIM)}\n"
        calls = (one_line(f"▸ {part.name} {gist(part.arguments)}") for call in message.calls for part in call.parts)
        yield indent("\n".join(filter(None, (sanitise(message.shown), *calls))), "  ") + "\n"


def run_show(options: Namespace, settings: Settings) -> None:
    with opened(options) as archive:
        family, _named = archive.find(options.session)
        for chunk in (_as_json if options.json else _as_text)(archive, family):
            print(chunk, end="")
