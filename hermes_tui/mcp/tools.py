"""The tools. Their docstrings and answers are for a model, and so are not translated."""

from collections.abc import Callable
from itertools import islice
from typing import Annotated, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from hermes_tui.api.activity import ActivityItem, ActivityRequest, activity_completely
from hermes_tui.api.archive import Ambiguous, Archive, Family
from hermes_tui.api.excerpt import Bounds, Excerpt, Excerpted, excerpt
from hermes_tui.api.listing import list_conversations
from hermes_tui.api.masked_search import blind_to_secrets, masked_passage, shows_subject
from hermes_tui.api.masking import Masking
from hermes_tui.api.public_json import Json, turn_figures_json, usage_json
from hermes_tui.api.recall import RecallRequest, recall_completely
from hermes_tui.api.results import ListRequest, ResultRow
from hermes_tui.api.search import search_completely
from hermes_tui.api.stats import Stats
from hermes_tui.api.whole import read_whole
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.model.records import Conversation, Message
from hermes_tui.query.description import parse_description
from hermes_tui.query.language import Query, parse_query
from hermes_tui.text.figures import local_time
from hermes_tui.text.safe import one_line

MOST_ROWS = 50
MOST_CHARACTERS = 40_000
_LABEL = 160
_PASSAGE = 600
_MOST_CALLS = 20
_SPARE_ROWS = 10
"""Recall finds this many more than it gives, since those that only a secret matched are dropped."""
_COST_OF_A_MESSAGE = 200
_READ_ON = "Call read with a session and its message_id as around for the whole exchange."

Limit = Annotated[int, Field(ge=1, description=f"How many to give; at most {MOST_ROWS}.")]
Offset = Annotated[int, Field(ge=0, le=10**9, description="How many to skip.")]
QueryText = Annotated[
    str,
    Field(
        description='Words, "phrases", prefix*, a OR b, -word, and filters such as source:telegram model:qwen '
        "role:user tool:terminal tag:work after:2w before:2026-08-01 on:last-week cost:>1 is:pinned "
        "touched:nginx.conf ran:ffmpeg is:failed is:unfinished"
    ),
]

# Gemini refuses a schema with anyOf, and a default that is not of the argument's type.
Around = Annotated[
    int | SkipJsonSchema[None],
    Field(
        description="A message's id. Without it, the end is read.",
        json_schema_extra=lambda schema: schema.pop("default", None),
    ),
]


def _page(offset: int, limit: int) -> slice:
    return slice(offset, offset + min(limit, MOST_ROWS))


def _rest(page: slice, total: int) -> list[str]:
    return [f"There are more: call again with offset={page.stop}."] if total > page.stop else []


def _whole_text(message: Message) -> str:
    calls = (f"{part.name} {part.arguments}" for call in message.calls for part in call.parts)
    return "\n".join(filter(None, (message.shown, *calls)))


class ArchiveTools:
    def __init__(self, archive: Archive, settings: Settings, *, redact: bool) -> None:
        self._settings = settings
        self.masking = Masking(archive, on=redact)

    @property
    def _archive(self) -> Archive:
        return self.masking.archive

    def by_name(self) -> dict[str, Callable[..., Json]]:
        return {
            "search": self.search,
            "recall": self.recall,
            "list": self.listing,
            "read": self.read,
            "activity": self.activity,
            "stats": self.stats,
        }

    def _label(self, text: str | None) -> str:
        return one_line(self.masking.text(text or ""), _LABEL)

    def _query(self, text: str) -> Query:
        return blind_to_secrets(self.masking, parse_query(text))

    def _find(self, name: str) -> Family:
        try:
            return self._archive.find(name)[0]
        except Ambiguous as error:  # Its headings were cut before they could be masked.
            raise UserError(error.worded(self.masking.heading)) from None

    def _conversation(self, conversation: Conversation) -> Json:
        return {
            "session": one_line(conversation.id),
            "quoted_title": one_line(self.masking.heading(conversation), _LABEL),
            "source": self._label(conversation.surface),
            "started": local_time(conversation.started_at),
            "last_active": local_time(conversation.last_active),
            "stored_messages": conversation.size,
        }

    def _found(self, row: ResultRow, passage: tuple[int | None, str] | None) -> Json:
        message_id, text = passage or (None, "")
        return {**self._conversation(row.conversation), "message_id": message_id, "quoted_passage": text[:_PASSAGE]}

    def search(self, query: QueryText, limit: Limit = 10, offset: Offset = 0) -> Json:
        """Find the user's past conversations that hold exactly these words. If unsure of the words, use recall."""
        parsed, page = self._query(query), _page(offset, limit)
        # Of several alternatives, one that lies in a secret would still lift its conversation's rank.
        newest_first = self.masking.on and any(len(group) > 1 for group in parsed.required)
        results = search_completely([self._archive], ListRequest(parsed, newest_first=newest_first, limit=page.stop))
        found = [
            self._found(row, masked_passage(self.masking, row, parsed, results.matches[row.key].hits))
            for row in results.load(offset)
        ]
        advice = _READ_ON if results.found else "Nothing matches exactly. Try recall."
        return {"total": results.found, "results": found, "more": [*_rest(page, results.found), advice]}

    def recall(
        self,
        text: Annotated[
            str, Field(description="Plain language, in any script. It may name a time, and search's filters.")
        ],
        limit: Limit = 10,
        offset: Offset = 0,
    ) -> Json:
        """Find the user's past conversations that are closest to a description or question, each with its passage."""
        page, description = _page(offset, limit), parse_description(text)
        description = description._replace(filters=blind_to_secrets(self.masking, description.filters))
        request = RecallRequest(description, page.stop + _SPARE_ROWS, embeddings=self._settings.recall.embeddings)
        results = recall_completely([self._archive], request)

        def passage_of(row: ResultRow) -> tuple[int | None, str] | None:
            candidate = results.candidates[row.key]
            query = description.filters._replace(required=(candidate.terms,) if candidate.terms else ())
            return masked_passage(self.masking, row, query, candidate.hits, candidate.start)

        shown = (self._found(row, passage) for row in results.load() if (passage := passage_of(row)))
        found = list(islice(shown, page.stop + 1))
        advice = _READ_ON if found else "Nothing comes close. Try other words."
        return {"results": found[page], "more": [*_rest(page, len(found)), advice, *results.notices]}

    def listing(
        self,
        filters: QueryText = "",
        query: Annotated[str, Field(description="The same as filters.")] = "",
        limit: Limit = 20,
        offset: Offset = 0,
    ) -> Json:
        """List the user's conversations, the latest first."""
        parsed, page = self._query(f"{filters} {query}"), _page(offset, limit)
        results = list_conversations([self._archive], ListRequest(parsed, limit=page.stop))
        left_out = [f"{results.left_out} were left out: filter by is:archived, is:hidden or is:automated."]
        return {
            "total": results.found,
            "results": [self._conversation(row.conversation) for row in results.load(offset)],
            "more": _rest(page, results.found) + left_out * bool(results.left_out),
        }

    def read(
        self,
        session: Annotated[str, Field(description="An id, the start of one, or a title.")],
        around: Around = None,
        max_chars: Annotated[int, Field(ge=1, description=f"At most {MOST_CHARACTERS}.")] = 8000,
        start: Annotated[int, Field(ge=0, description="Read only the message around, from this character on.")] = 0,
    ) -> Json:
        """Read a part of one conversation."""
        bounds = Bounds(min(max_chars, MOST_CHARACTERS), around, _COST_OF_A_MESSAGE)
        if start and around is None:
            raise UserError("start needs around.")

        def read(family: Family) -> Json:
            head = self._conversation(family.conversation)
            part = excerpt(self._archive, family, bounds._replace(characters=0) if start else bounds, self.masking.rows)
            answer = self._continued(part, start, bounds.characters) if start else self._excerpt(part)
            return head | answer

        return read_whole(self._archive, self._find(session).conversation.id, read)

    def _message(self, each: Excerpted, text: str) -> Json:
        message = each.message
        role = message.role if message.kind == "message" else message.kind
        found: Json = {"id": message.id, "role": role, "time": local_time(message.timestamp), "quoted_text": text}
        return found | ({"clipped": True} if each.clipped else {})

    def _excerpt(self, part: Excerpt) -> Json:
        messages, more = [], []
        for each in part.messages:
            calls = each.message.calls[:_MOST_CALLS]
            text = _whole_text(each.message._replace(calls=calls))[:MOST_CHARACTERS]
            messages.append(self._message(each, text))
        entries = part.transcript.entries
        if part.omitted_before:
            more.append(f"For earlier messages, call again with around={entries[part.omitted_before - 1].id}.")
        if part.omitted_after:
            more.append(f"For later messages, call again with around={entries[-part.omitted_after].id}.")
        if any(each.clipped for each in part.messages):
            more.append("For the rest of a clipped message, give its id as around and the length you have as start.")
        return {
            "messages": messages,
            "omitted_before": part.omitted_before,
            "omitted_after": part.omitted_after,
            "more": more,
        }

    def _continued(self, part: Excerpt, start: int, characters: int) -> Json:
        entries, stop = [each.entry for each in part.messages], start + characters
        messages = []
        for entry, message in part.transcript.messages(entries, self.masking.rows):
            text = _whole_text(message)
            messages.append(self._message(Excerpted(entry, message, len(text) > stop), text[start:stop]))
        return {
            "messages": messages,
            "more": [f"Call again with start={stop}." for each in messages if "clipped" in each],
        }

    def activity(
        self,
        session: Annotated[str, Field(description="An id, the start of one, or a title.")] = "",
        query: QueryText = "",
        only: Annotated[
            bool, Field(description="Only the calls that the query's touched:, ran: and dates name.")
        ] = True,
        failed: Annotated[bool, Field(description="Only the calls that failed.")] = False,
        limit: Limit = MOST_ROWS,
        offset: Offset = 0,
    ) -> Json:
        """What the agent did, the latest first: files read and written, commands, pages, and how each ended."""
        archive, page = self._archive, _page(offset, limit)
        conversation = self._find(session).conversation.id if session else None
        request = ActivityRequest(self._query(query), conversation, only, failed)
        subjects = [value for each in request.narrowing.subjects for value in each.values]
        items = activity_completely([archive], request if subjects else request._replace(limit=page.stop + 1))
        for each in archive.conversations([*{item.found.place.conversation for item in items}]):
            self.masking.learn(each)
        items = [item for item in items if shows_subject(self.masking, item.entry.target, subjects)]
        return {"results": list(map(self._call, items[page])), "more": [*_rest(page, len(items)), _READ_ON]}

    def _call(self, item: ActivityItem) -> Json:
        place, entry = item.found.place, item.entry
        target = self.masking.text(entry.target)
        return {
            "session": one_line(place.session_id),
            "message_id": place.message_id,
            "time": local_time(place.time),
            "tool": self._label(entry.tool),
            "kind": entry.kind,
            "quoted_target": target[:_PASSAGE],
            "failed": entry.failed,
            "exit_code": entry.exit_code,
            **({"clipped": True} if len(target) > _PASSAGE else {}),
        }

    def stats(
        self,
        query: QueryText = "",
        by: Literal["day", "week", "month", "model", "source", "tool", "session", "job", "turn"] = "model",
        session: Annotated[str, Field(description="Only this conversation. Grouping by turn needs it.")] = "",
        by_call: Annotated[
            bool, Field(description="Put usage on each call's time, not on its session's start.")
        ] = True,
        only: Annotated[
            bool, Field(description="Only the usage of the query's dates, and of turns that touched: and ran: name.")
        ] = True,
        limit: Limit = MOST_ROWS,
        offset: Offset = 0,
    ) -> Json:
        """Tokens and cost in US dollars of the conversations that match, or of all. Periods come latest first."""
        parsed, page = self._query(query), _page(offset, limit)
        family = self._find(session) if session else None
        conversation = family and family.conversation.id
        stats, details = Stats(self._archive, parsed, conversation, by_start=not by_call, whole=not only), {}
        if by != "turn":
            total, groups = stats.report(by)
        elif family:
            (total, groups), turns = stats.by_turn(family)
            details = {turn.group.key: turn_figures_json(turn) for turn in turns}
        else:
            raise UserError("Grouping by turn needs a session.")
        groups = groups[::-1] if by in ("day", "week", "month") else groups
        return {
            "totals": usage_json(total.usage),
            "apportioned": total.apportioned,
            "groups": [
                {"key": self._label(group.key), "usage": usage_json(group.usage), "apportioned": group.apportioned}
                | ({"quoted_name": self._label(group.name)} if group.name else {})
                | details.get(group.key, {})
                for group in groups[page]
            ],
            "more": _rest(page, len(groups)),
        }
