"""The public JSON. Keys may be added here, and never renamed or dropped."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import starmap
from typing import TYPE_CHECKING

from hermes_tui.api.agents import expires_at, retention_of
from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.results import ConversationKey, ResultRow
from hermes_tui.config.profiles import Profile
from hermes_tui.model.incoming import Retention
from hermes_tui.model.records import Conversation, Message
from hermes_tui.model.usage import Group, Report, Usage
from hermes_tui.query.terms import Hit
from hermes_tui.text.safe import to_json

if TYPE_CHECKING:
    from hermes_tui.api.activity import ActivityItem
    from hermes_tui.api.reading import Bounds
    from hermes_tui.model.calls import TurnCost
    from hermes_tui.model.transcript import Entry

Json = dict[str, object]


def usage_json(usage: Usage) -> Json:
    return {
        **usage.counters,
        "cost_usd": None if usage.cost is None else round(usage.cost, 12),
        "unpriced_sessions": usage.unpriced,
    }


def profile_json(profile: Profile, size: int, *, active: bool) -> Json:
    return {
        "name": profile.name,
        "path": str(profile.database),
        "kind": profile.kind,
        "agent": profile.agent,
        "active": active,
        "exists": profile.exists,
        "size": size,
    }


def conversation_json(
    archive: Archive,
    conversation: Conversation,
    tags: Sequence[str],
    preview: str | None = None,
    retention: Callable[[Archive], Retention] = retention_of,
) -> Json:
    return {
        "id": conversation.id,
        "tip": conversation.tip,
        "chain": conversation.chain,
        "subagents": conversation.subagents,
        "title": conversation.title,
        "preview": archive.preview(conversation) if preview is None else preview,
        "source": conversation.source,
        "model": conversation.model,
        "started_at": conversation.started_at,
        "last_active": conversation.last_active,
        "archived": conversation.archived,
        "hidden": conversation.hidden,
        "pinned": conversation.pinned,
        "tags": tags,
        "kept": conversation.kept,
        "expires_at": None if conversation.copied else expires_at(conversation, retention(archive)),
        "deleted": conversation.deleted,
        "agent": archive.profile.agent,
        "cwd": conversation.cwd,
        "stored_messages": conversation.size,
        "usage": usage_json(conversation.usage),
        "usage_total": usage_json(conversation.usage_total),
    }


def list_json(rows: Sequence[ResultRow]) -> list[Json]:
    retention = cache(retention_of)
    previews = {
        archive: archive.previews([row.conversation for row in rows if row.archive is archive])
        for archive in {row.archive for row in rows}
    }
    return [
        conversation_json(row.archive, row.conversation, row.tags, previews[row.archive][row.key.id], retention)
        | {"profile": row.archive.profile.name}
        for row in rows
    ]


def search_json(rows: Sequence[ResultRow], hits: Mapping[ConversationKey, Sequence[Hit]]) -> list[Json]:
    return [
        {
            **listed,
            "message_ids": sorted({hit.message_id for hit in hits[row.key]}),
            "snippet": row.snippet and {key: getattr(row.snippet, key) for key in ("message_id", "text", "highlights")},
        }
        for row, listed in zip(rows, list_json(rows), strict=True)
    ]


def activity_json(item: "ActivityItem") -> Json:
    place = item.found.place
    return {
        "conversation": place.conversation,
        "session_id": place.session_id,
        "message_id": place.message_id,
        "timestamp": place.time,
        **item.entry._asdict(),
        "profile": item.found.archive.profile.name,
    }


def _message_json(entry: "Entry", message: Message) -> Json:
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


def show_json(archive: Archive, family: Family, bounds: "Bounds | None" = None) -> Iterator[str]:
    """Yield a conversation's JSON in pieces, so that a long one is never in memory whole."""
    from hermes_tui.api.reading import Excerpted, excerpt  # A list does without it.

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
    head = conversation_json(archive, conversation, archive.tags().get(conversation.id, ()))
    if bounds:
        part = excerpt(archive, family, bounds)
        head |= {"omitted_before": part.omitted_before, "omitted_after": part.omitted_after}
    messages = part.messages if bounds else starmap(Excerpted, archive.messages(archive.transcript(conversation.chain)))
    yield to_json({**head, "parts": parts}).removesuffix("}") + ', "messages": ['
    for position, (entry, message, clipped) in enumerate(messages):
        yield (",\n" if position else "\n") + to_json(
            _message_json(entry, message) | ({"clipped": True} if clipped else {})
        )
    yield "]}\n"


def details_json(group: Group) -> Json:
    usage = group.usage
    return {
        "conversations": group.conversations,
        "actual_cost_usd": round(usage.actual, 12),
        "estimated_cost_usd": round(usage.estimated, 12),
        "included_sessions": usage.included,
        "cache_hit_rate": usage.cache_hit_rate,
        "calls": group.calls,
        "our_estimate_usd": group.our_estimate,
        "apportioned": group.apportioned,
        **({"profile": group.profile} if group.profile else {}),
        **({"name": group.name} if group.name else {}),
    }


def turn_figures_json(turn: "TurnCost") -> Json:
    return {
        "message_id": turn.prompt and turn.prompt.id,
        "timestamp": turn.at,
        "context_tokens": turn.context,
        "compressions": turn.compressions,
        "cache_misses": turn.cache_misses,
    }


def turn_json(turn: "TurnCost") -> Json:
    results = [result._asdict() for result in turn.results]
    return {**turn_figures_json(turn), "prompt": turn.words, "largest_results": results}


def stats_json(report: Report, turns: "Sequence[TurnCost]" = ()) -> Json:
    groups = [{"key": group.key, "usage": usage_json(group.usage), **details_json(group)} for group in report.groups]
    for group, turn in zip(groups, turns, strict=False):
        group |= turn_json(turn)
    whole = details_json(report.total) | {"apportioned": any(group.apportioned for group in report.groups)}
    return {"totals": usage_json(report.total.usage), "groups": groups, **whole}
