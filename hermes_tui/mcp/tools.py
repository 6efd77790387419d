"""The tools. Their docstrings and answers are for a model, and so are not translated."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from pydantic import Field

from hermes_tui.api.activity import ActivityItem, ActivityRequest, activity_completely
from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.excerpt import Bounds, Excerpt, Excerpted, excerpt
from hermes_tui.api.indexing import prepare_for
from hermes_tui.api.listing import list_conversations
from hermes_tui.api.masking import Masking
from hermes_tui.api.public_json import Json, turn_figures_json, usage_json
from hermes_tui.api.recall import RecallRequest, recall_completely
from hermes_tui.api.results import ListRequest, ResultRow
from hermes_tui.api.search import search_completely
from hermes_tui.api.stats import Stats
from hermes_tui.api.whole import Confirm, WholeReader
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.history.records import Conversation, Message
from hermes_tui.query.description import parse_description
from hermes_tui.query.language import parse_query
from hermes_tui.text.figures import local_time
from hermes_tui.text.safe import one_line

MOST_ROWS = 50
MOST_CHARACTERS = 40_000
_LABEL = 160
_PASSAGE = 600
_MOST_CALLS = 20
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


def _page(offset: int, limit: int) -> slice:
    return slice(offset, offset + min(limit, MOST_ROWS))


def _rest(page: slice, total: int) -> list[str]:
    return [f"There are more: call again with offset={page.stop}."] if total > page.stop else []


def _whole_text(message: Message) -> str:
    calls = (f"{part.name} {part.arguments}" for call in message.calls for part in call.parts)
    return "\n".join(filter(None, (message.shown, *calls)))


class ArchiveTools:
    def __init__(self, archive: Archive, settings: Settings, *, redact: bool) -> None:
        self._archive = archive
        self._settings = settings
        self.masking = Masking(archive, on=redact)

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

    def _conversation(self, conversation: Conversation) -> Json:
        self.masking.learn(conversation)
        return {
            "session": one_line(conversation.id),
            "quoted_title": self._label(conversation.title or self._archive.first_prompt(conversation)),
            "source": self._label(conversation.surface),
            "started": local_time(conversation.started_at),
            "last_active": local_time(conversation.last_active),
            "stored_messages": conversation.size,
        }

    def _found(self, rows: Sequence[ResultRow], passage_of: Callable[[ResultRow], str | None]) -> list[Json]:
        return [
            {
                **self._conversation(row.conversation),
                "message_id": row.snippet and row.snippet.message_id,
                "quoted_passage": (passage_of(row) or "")[:_PASSAGE],
            }
            for row in rows
        ]

    def search(self, query: QueryText, limit: Limit = 10, offset: Offset = 0) -> Json:
        """Find the user's past conversations that hold exactly these words. If unsure of the words, use recall."""
        parsed, page = parse_query(query), _page(offset, limit)
        results = search_completely([self._archive], ListRequest(parsed, limit=page.stop))
        found = self._found(
            results.load(offset), lambda row: self.masking.passage(row, results.matches[row.key].hits, parsed.terms)
        )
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
        page = _page(offset, limit)
        request = RecallRequest(parse_description(text), page.stop + 1, embeddings=self._settings.recall.embeddings)
        results = recall_completely([self._archive], request)

        def passage_of(row: ResultRow) -> str | None:
            candidate = results.candidates[row.key]
            return self.masking.passage(row, candidate.hits, candidate.terms, candidate.start or 0)

        found = self._found(results.load(offset, page.stop), passage_of)
        advice = _READ_ON if results.keys else "Nothing comes close. Try other words."
        return {"results": found, "more": [*_rest(page, len(results.keys)), advice, *results.notices]}

    def listing(self, filters: QueryText = "", limit: Limit = 20, offset: Offset = 0) -> Json:
        """List the user's conversations, the latest first."""
        parsed, page = parse_query(filters), _page(offset, limit)
        prepare_for(self._archive, parsed)
        results = list_conversations(self._archive, ListRequest(parsed, limit=page.stop))
        left_out = [f"{results.left_out} were left out: filter by is:archived, is:hidden or is:automated."]
        return {
            "total": results.found,
            "results": [self._conversation(row.conversation) for row in results.load(offset)],
            "more": _rest(page, results.found) + left_out * bool(results.left_out),
        }

    def read(
        self,
        session: Annotated[str, Field(description="An id, the start of one, or a title.")],
        around: Annotated[int | None, Field(description="A message's id. Without it, the end is read.")] = None,
        max_chars: Annotated[int, Field(ge=1, description=f"At most {MOST_CHARACTERS}.")] = 8000,
        start: Annotated[int, Field(ge=0, description="Read only the message around, from this character on.")] = 0,
    ) -> Json:
        """Read a part of one conversation."""
        bounds = Bounds(min(max_chars, MOST_CHARACTERS), around, _COST_OF_A_MESSAGE)
        if start and around is None:
            raise UserError("start needs around.")

        def read(family: Family, confirm: Confirm) -> Json:
            head = self._conversation(family.conversation)
            part = excerpt(self._archive, family, bounds._replace(characters=0) if start else bounds, self.masking.rows)
            answer = self._continued(part, start, bounds.characters) if start else self._excerpt(part)
            confirm()
            return head | answer

        return WholeReader(self._archive).read(self._archive.find(session)[0].conversation.id, read)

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
        session: Annotated[str | None, Field(description="An id, the start of one, or a title.")] = None,
        query: QueryText = "",
        only: Annotated[
            bool, Field(description="Only the calls that the query's touched:, ran: and dates name.")
        ] = False,
        failed: Annotated[bool, Field(description="Only the calls that failed.")] = False,
        limit: Limit = MOST_ROWS,
        offset: Offset = 0,
    ) -> Json:
        """What the agent did, the latest first: files read and written, commands, pages, and how each ended."""
        archive, page = self._archive, _page(offset, limit)
        conversation = None if session is None else archive.find(session)[0].conversation.id
        request = ActivityRequest(parse_query(query), conversation, only, failed, limit=page.stop + 1)
        items = activity_completely([archive], request)
        for each in archive.conversations([*{item.found.place.conversation for item in items[page]}]):
            self.masking.learn(each)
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
            bool, Field(description="Put usage on each call's day, not on its session's first.")
        ] = False,
        limit: Limit = MOST_ROWS,
        offset: Offset = 0,
    ) -> Json:
        """Tokens and cost in US dollars of the conversations that match, or of all. Periods come latest first."""
        parsed, page = parse_query(query), _page(offset, limit)
        prepare_for(self._archive, parsed)
        family = self._archive.find(session)[0] if session else None
        stats, details = Stats(self._archive, parsed, family and family.conversation.id), {}
        if by != "turn":
            total, groups = stats.by_call(by) if by_call else stats.report(by)
        elif family:
            (total, groups), turns = stats.by_turn(family)
            details = {turn.group.key: turn_figures_json(turn) for turn in turns}
        else:
            raise UserError("Grouping by turn needs a session.")
        groups = groups[::-1] if by in ("day", "week", "month") else groups
        return {
            "totals": usage_json(total.usage),
            "groups": [
                {"key": self._label(group.key), "usage": usage_json(group.usage), "apportioned": group.apportioned}
                | details.get(group.key, {})
                for group in groups[page]
            ],
            "more": _rest(page, len(groups)),
        }
