"""What an export is asked for, and the conversation as a stream of things to write, which all formats share."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal, NamedTuple

from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.masking import Masking
from hermes_tui.model.labels import speaker
from hermes_tui.model.records import Message
from hermes_tui.model.transcript import Entry, ToolUse, Transcript, group_entries, split_group
from hermes_tui.secrets.masker import MASK
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

Format = Literal["md", "html", "jsonl"]
FORMAT_NAMES: dict[Format, str] = {"md": "Markdown", "html": "HTML", "jsonl": "JSONL"}


class ExportOptions(NamedTuple):
    format: Format = "md"
    tools: bool = True
    reasoning: bool = True
    subagents: bool = True
    system_prompt: bool = False
    redact: bool | None = None
    """None leaves it to the mirror's earlier choice, and else to the format."""
    force: bool = False

    @property
    def masks(self) -> bool:
        """JSONL is for backups, so it stays whole unless masking is asked for."""
        return self.format != "jsonl" if self.redact is None else self.redact


class ExportItem(NamedTuple):
    """A conversation, one part of it, or a range of its messages."""

    archive: Archive
    session: str
    only_part: bool = False
    message_range: tuple[int, int] | None = None


class Selection(NamedTuple):
    """A conversation, one part of it, or a range of its messages."""

    family: Family
    part: str | None = None
    message_range: tuple[int, int] | None = None

    @property
    def chain(self) -> tuple[str, ...]:
        return (self.part,) if self.part else self.family.conversation.chain

    @property
    def is_whole(self) -> bool:
        return self.part is None and self.message_range is None

    def in_range(self, ids: Sequence[int]) -> set[int]:
        """Pick the selected ones from `ids`, which are in reading order and need not ascend."""
        if self.message_range is None:
            return {*ids}
        first, last = self.message_range
        if first in ids and last in ids:
            return {*ids[ids.index(first) : ids.index(last) + 1]}
        return {key for key in ids if first <= key <= last}  # An end was deleted after it was chosen.


class Turn(NamedTuple):
    message: Message | None
    speaker: str
    tools: list[ToolUse]


class Compression(NamedTuple):
    at: float | None


class SubagentStart(NamedTuple):
    id: str


Block = Turn | Compression | SubagentStart


def iso_time(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).astimezone().isoformat(timespec="seconds")


class Document:
    """What one export holds: its title, facts and turns, masked if the options say so."""

    def __init__(
        self,
        archive: Archive,
        selection: Selection,
        options: ExportOptions,
        secrets: Sequence[str],
        tags: Mapping[str, Sequence[str]],
    ) -> None:
        self._archive = archive
        self.selection = selection
        self.options = options
        self._secrets = secrets
        self._tags = tags

    @cached_property
    def masking(self) -> Masking:
        """A masking that has read the whole conversation, and so knows a secret before the place that names it."""
        masking = Masking(self._archive, secrets=self._secrets)
        masking.learn(self.selection.family.conversation)
        return masking

    def masked(self, text: str) -> str:
        return self.masking.text(text) if self.options.masks else text

    def sessions(self) -> list[str]:
        """List the sessions that are written, sub-agents last."""
        whole = self.selection.is_whole and self.options.subagents
        return [*self.selection.chain, *(self.selection.family.conversation.subagents if whole else ())]

    @cached_property
    def _rows_in_range(self) -> set[int]:
        return self.selection.in_range(self._archive.records.ids(self.selection.chain))

    def raw_session(self, session_id: str) -> tuple[dict[str, object], Iterator[dict[str, object]]]:
        stored = self._archive.records
        messages = stored.message_columns(session_id)
        if self.selection.message_range:
            messages = (each for each in messages if each["id"] in self._rows_in_range)
        return stored.session_columns(session_id), messages

    def _stored_title(self) -> str | None:
        family, part = self.selection.family, self.selection.part
        return family.lineage.sessions[part].title if part else family.conversation.title

    def _whole_title(self) -> str:
        conversation = self.selection.family.conversation._replace(chain=self.selection.chain)
        return self._stored_title() or self._archive.first_prompt(conversation) or conversation.id

    def title(self) -> str:
        """Return the title or else the first prompt. It is masked before it is cut: half a key has no shape."""
        return one_line(self.masked(self._whole_title()), 100)

    def file_title(self) -> str:
        """Return the title for a file's name. It is always masked, since a name is seen where the text is not."""
        return one_line(self.masking.text(self._whole_title()), 100)

    def title_may_be_secret(self) -> bool:
        """Whether an earlier title may have held what is now masked, or was scrubbed from the first prompt."""
        return not self._stored_title() or MASK in self.file_title()

    def heading(self) -> str:
        """Return the title or else the id. The first prompt would be no use here, as it follows at once."""
        untitled = _("Conversation {id}").format(id=self.selection.chain[0])
        return one_line(self.masked(self._stored_title() or untitled))

    def metadata(self) -> dict[str, object]:
        """Give the fields of Markdown's front matter, which the HTML page shows too."""
        family, part = self.selection.family, self.selection.part
        conversation, sessions = family.conversation, family.lineage.sessions
        first, last = sessions[self.selection.chain[0]], sessions[self.selection.chain[-1]]
        usage = last.usage if part else conversation.usage_total
        facts: dict[str, object] = {
            "title": self._stored_title(),
            "session_id": part or conversation.id,
            "conversation_id": conversation.id,
            "chain": list(map(self.masked, self.selection.chain)),
            "subagents": [] if part else list(map(self.masked, conversation.subagents)),
            "source": first.source,
            "model": last.model if part else conversation.model,
            "cwd": last.cwd if part else conversation.cwd,
            "started_at": iso_time(first.started_at),
            "last_active": iso_time(last.last_active if part else conversation.last_active),
            "end_reason": last.end_reason,
            **usage.counters,
            "cost_usd": None if usage.cost is None else round(usage.cost, 6),
            "cost": usage.cost_label,
            "unpriced_sessions": usage.unpriced,
        }
        if tags := self._tags.get(conversation.id):
            facts["tags"] = list(map(self.masked, tags))
        if self.selection.message_range:
            facts["message_range"] = list(self.selection.message_range)
        return {name: self.masked(value) if isinstance(value, str) else value for name, value in facts.items()}

    def system_prompt(self) -> str | None:
        if not self.options.system_prompt:
            return None
        prompt = self._archive.records.system_prompt(self.selection.chain[-1])
        return prompt and self.masked(prompt)

    def blocks(self) -> Iterator[Block]:
        yield from self._chain_blocks(self.selection.chain)
        if self.selection.is_whole and self.options.subagents:
            for chain in self.selection.family.lineage.subagent_chains(self.selection.chain[0]):
                yield SubagentStart(one_line(self.masked(chain[0])))
                yield from self._chain_blocks(chain)

    def _chain_blocks(self, chain: Sequence[str]) -> Iterator[Block]:
        transcript: Transcript = self._archive.transcript(chain)
        groups = group_entries(transcript.entries)
        if self.selection.message_range:
            chosen = self.selection.in_range([entry.id for group in groups for entry in group])
            groups = [group for group in groups if group[0].id in chosen]
        for batch in self._archive.records.batches(groups, lambda group: [entry.id for entry in group]):
            entries: list[Entry] = [entry for group in batch for entry in group]
            messages = dict(transcript.messages(entries, self.masking.rows if self.options.masks else None))
            for group in batch:
                if group[0].key in transcript.boundaries:
                    yield Compression(transcript.boundaries[group[0].key])
                message, tools = split_group([messages[entry] for entry in group if entry in messages])
                if message and not self.options.reasoning:
                    message = message._replace(reasoning="")
                tools = tools if self.options.tools else []
                if tools or (message and (message.text or message.reasoning or message.label)):
                    yield Turn(message, speaker(message), tools)
