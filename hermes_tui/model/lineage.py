"""The one lineage resolver: why each session has a parent, and which conversation it belongs to."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from math import inf

from hermes_tui.model.records import Conversation, Link, Row, Session, latest
from hermes_tui.model.usage import total
from hermes_tui.text.i18n import _

RESET_REASONS = frozenset({"session_reset", "session_switch", "idle", "daily", "suspended", "resume_pending_expired"})
DELEGATING_TOOL = "delegate_task"
# Newer Hermes creates the continuation just before it stamps the parent as ended.
EARLY_CONTINUATION_SECONDS = 5
_CLOSED_BY_SWEEP = "startup_orphan_reap"
_LONGEST_FORKED_TITLE = 80
"""With its mark and a number, a fork's title stays within Hermes' 100 characters."""


class Evidence:
    """Answers what only the messages can tell, about children that the session rows leave in doubt."""

    def __init__(self, rows_of: Callable[[str, str], Iterable[Row]]) -> None:
        """`rows_of` gives a session's rows of one role, without those that were undone."""
        self._rows_of = rows_of

    def has_several_prompts(self, session_id: str) -> bool:
        """Whether a session has two different prompts. Compaction copies the first, so equal ones prove nothing."""
        from hermes_tui.model.decode import decode, summary_parts  # Few families are in doubt.

        messages = (decode(row) for row in self._rows_of(session_id, "user") if not summary_parts(row))
        prompts = (message.text for message in messages if message.is_prompt)
        first = next(prompts, None)
        return any(text != first for text in prompts)

    def has_called(self, session_id: str, tool: str) -> bool:
        from hermes_tui.model.decode import shown_calls

        cells = (row.tool_calls for row in self._rows_of(session_id, "assistant") if tool in (row.tool_calls or ""))
        return any(part.name == tool for cell in cells for call in shown_calls(cell) for part in call.parts)


def unnumbered(title: str) -> str:
    """Take the ` #2` off a title. Titles are unique, so a session that takes over its parent's gets one."""
    return re.sub(r" #\d+$", "", title)


def fork_title(title: str) -> str:
    """Title a fork. With a bare number it would look like the next part, and Hermes would resume it as that."""
    mark = f" ({_('fork')})"
    return unnumbered(title).removesuffix(mark)[:_LONGEST_FORKED_TITLE].rstrip() + mark


def _link(child: Session, parent: Session) -> Link | None:
    """Tell from the two rows why a session has its parent. None if they do not say."""
    # A continuation can inherit its parent's markers, so a marker counts only if it names the parent.
    if child.delegate_from == parent.id:
        return Link.SUBAGENT
    if child.branched_from == parent.id:
        return Link.BRANCH
    if child.reset_from == parent.id:
        return Link.RESET
    if parent.end_reason == "branched" and (child.started_at or inf) >= (parent.ended_at or 0):
        return Link.BRANCH
    if child.session_key and child.session_key == parent.session_key and parent.end_reason in RESET_REASONS:
        return Link.RESET
    if parent.end_reason == "compression" and child.source != "tool":
        return Link.COMPRESSION
    return None


def _stands_alone(child: Session, parent: Session, evidence: Evidence) -> bool:
    """Whether an unmarked child is a chat of its own, and not a sub-agent of an old Hermes."""
    if child.started_at and parent.ended_at and child.started_at >= parent.ended_at:
        # An old Hermes can resume a session without clearing its end.
        went_on = (parent.activity.last_time or 0) > child.started_at
        return not (went_on and evidence.has_called(parent.id, DELEGATING_TOOL))
    return evidence.has_several_prompts(child.id) and not evidence.has_called(parent.id, DELEGATING_TOOL)


def _best_continuation(parent: Session, candidates: list[Session]) -> Session:
    earliest = (parent.ended_at or 0) - EARLY_CONTINUATION_SECONDS
    timely = [child for child in candidates if (child.started_at or 0) >= earliest]
    return max(
        timely or candidates,
        key=lambda child: (
            child.end_reason == "compression",
            child.ended_at is None,
            child.last_active or 0,
            child.started_at or 0,
            child.id,
        ),
    )


def _idle_since(parts: list[Session]) -> float | None:
    """Give the time from which Hermes counts a chain's age. The earlier parts stay while the tip does."""
    tip = parts[-1]
    if tip.ended_at is None or any(part.pinned for part in parts):
        return None
    return latest(tip.last_active, tip.started_at, tip.ended_at if tip.end_reason == _CLOSED_BY_SWEEP else None)


def _by_start(session: Session) -> tuple[float, str]:
    return session.started_at or inf, session.id


class Lineage:
    """Resolves whole families of sessions. Each session lands in exactly one conversation, whatever the graph."""

    def __init__(self, sessions: Iterable[Session], evidence: Evidence) -> None:
        self.sessions = {session.id: session for session in sessions}
        self.parents = {s.id: s.parent_id for s in self.sessions.values() if s.parent_id in self.sessions}
        self.children: dict[str, list[str]] = defaultdict(list)
        for child in sorted(map(self.sessions.__getitem__, self.parents), key=_by_start):
            self.children[str(child.parent_id)].append(child.id)
        self._cut_loops()
        self.links: dict[str, Link] = {}
        self._continuations: dict[str, str] = {}
        for parent_id in list(self.children):
            self._link_children(self.sessions[parent_id], evidence)

    def _cut_loops(self) -> None:
        visited_from: dict[str, str] = {}
        for start in list(self.parents):
            path, current = [], start
            while current in self.parents and current not in visited_from:
                visited_from[current] = start
                path.append(current)
                current = self.parents[current] or ""
            if current in self.parents and visited_from[current] == start and current in path:
                root = self._root_of_loop(path[path.index(current) :])
                self.children[self.parents.pop(root) or ""].remove(root)

    def _root_of_loop(self, loop: list[str]) -> str:
        """Choose where to cut a loop of parents: below the member that leads on to a true tip, or that is one."""
        members = set(loop)

        def rank(session_id: str) -> tuple[bool, bool, tuple[float, str]]:
            parent = self.sessions[self.parents[session_id] or ""]
            leads_out = any(
                _link(self.sessions[child], parent) is Link.COMPRESSION
                for child in self.children[parent.id]
                if child not in members
            )
            return parent.end_reason == "compression", not leads_out, _by_start(self.sessions[session_id])

        return min(loop, key=rank)

    def _link_children(self, parent: Session, evidence: Evidence) -> None:
        candidates = []
        for child in map(self.sessions.__getitem__, self.children[parent.id]):
            link = _link(child, parent)
            if link is None and not _stands_alone(child, parent, evidence):
                link = Link.SUBAGENT
            elif link is None and parent.end_reason in RESET_REASONS:
                link = Link.RESET
            if link is None:
                del self.parents[child.id]
                continue
            if link is Link.COMPRESSION:
                candidates.append(child)
            # Candidates that lose are unmarked sub-agents of an old Hermes.
            self.links[child.id] = Link.SUBAGENT if link is Link.COMPRESSION else link
        self.children[parent.id] = [child for child in self.children[parent.id] if child in self.parents]
        if candidates:
            chosen = _best_continuation(parent, candidates).id
            self.links[chosen] = Link.COMPRESSION
            self._continuations[parent.id] = chosen

    def _climb(self, session_id: str, through: tuple[Link, ...]) -> str:
        while self.links.get(session_id) in through:
            session_id = self.parents[session_id] or ""
        return session_id

    def chain_start(self, session_id: str) -> str:
        return self._climb(session_id, (Link.COMPRESSION,))

    def root_of(self, session_id: str) -> str:
        """Give the id of the conversation that a session counts towards."""
        return self._climb(session_id, (Link.COMPRESSION, Link.SUBAGENT))

    def ancestor_of(self, session_id: str) -> str:
        return self._climb(session_id, tuple(Link))

    def chain(self, start: str) -> list[str]:
        chain = [start]
        while chain[-1] in self._continuations:
            chain.append(self._continuations[chain[-1]])
        return chain

    def offshoots(self, start: str) -> list[str]:
        """List the sub-agents, branches and resets that leave a chain."""
        return [
            child
            for part in self.chain(start)
            for child in self.children.get(part, ())
            if self.links[child] is not Link.COMPRESSION
        ]

    def subagent_chains(self, start: str) -> list[list[str]]:
        """List the chains of all sub-agents below a chain, at any depth."""
        chains, waiting = [], [start]
        for current in waiting:
            for child in self.offshoots(current):
                if self.links[child] is Link.SUBAGENT:
                    chains.append(self.chain(child))
                    waiting.append(child)
        return chains

    def conversation(self, start: str) -> Conversation:
        """Sum up the chain that begins at `start`. A sub-agent's can be read so too, but is never listed."""
        parts = [self.sessions[part] for part in self.chain(start)]
        helpers = [self.sessions[part] for chain in self.subagent_chains(start) for part in chain]
        everyone, root, newest_first = parts + helpers, parts[0], parts[::-1]
        return Conversation(
            id=start,
            chain=tuple(part.id for part in parts),
            subagents=tuple(helper.id for helper in helpers),
            title=next((part.title for part in newest_first if part.title), None),
            source=root.source,
            surface=root.surface or root.source,
            model=next((part.model for part in newest_first if part.model), None),
            cwd=next((part.cwd for part in newest_first if part.cwd), None),
            started_at=root.started_at,
            last_active=latest(*(part.last_active for part in parts)),
            archived=any(part.archived for part in parts),
            hidden=any(part.hidden for part in parts),
            pinned=any(part.pinned for part in parts),
            kept=any(session.kept for session in everyone),
            copied=all(session.copied for session in everyone),
            deleted=any(session.deleted for session in everyone),
            incomplete=any(session.incomplete for session in everyone),
            idle_since=_idle_since(parts),
            ended_part_since=min(
                (part.started_at for part in parts if part.ended_at and part.started_at), default=None
            ),
            usage=total(part.usage for part in parts),
            usage_total=total(session.usage_with_side_tasks for session in everyone),
            size=sum(part.activity.rows for part in parts),
        )

    def conversations(self) -> Iterator[Conversation]:
        for session_id in self.sessions:
            if self.links.get(session_id) not in (Link.COMPRESSION, Link.SUBAGENT):
                yield self.conversation(session_id)

    def tree(self, session_id: str, origins: Mapping[str, str] | None = None) -> list[tuple[int, str]]:
        """List the whole family in reading order, as (depth, id). Compression parts stay at one depth.

        `origins` moves forks from their stored parents to earlier parts of the same chains.
        """
        children: Mapping[str, list[str]] = self.children
        if origins:
            children = defaultdict(list)
            for child in sorted(map(self.sessions.__getitem__, self.parents), key=_by_start):
                children[origins.get(child.id) or str(child.parent_id)].append(child.id)
        ordered, waiting = [], [(0, self.ancestor_of(session_id))]
        while waiting:
            depth, current = waiting.pop()
            ordered.append((depth, current))
            if following := self._continuations.get(current):
                waiting.append((depth, following))
            waiting += [(depth + 1, child) for child in reversed(children.get(current, ())) if child != following]
        return ordered
