"""Finds which tool call started which sub-agent. Hermes stores no link, so the goal's text and the time decide."""

from collections.abc import Sequence

from hermes_tui.api.archive import Archive, Family
from hermes_tui.model.decode import decode
from hermes_tui.model.lineage import DELEGATING_TOOL
from hermes_tui.model.payload import searchable_values
from hermes_tui.model.records import Link, ToolCall

_STORED_WITHIN_SECONDS = 600


class Delegations:
    def __init__(self, archive: Archive, family: Family) -> None:
        self._archive = archive
        self._lineage = family.lineage
        offshoots = family.lineage.offshoots(family.conversation.id)
        self.subagents = [child for child in offshoots if family.lineage.links[child] is Link.SUBAGENT]
        self._goals: dict[str, str] = {}

    def goal(self, subagent: str) -> str:
        if subagent not in self._goals:
            first = next(self._archive.records.rows_by(subagent, "user"), None)
            self._goals[subagent] = decode(first).text if first else ""
        return self._goals[subagent]

    def spawned_by(self, call: ToolCall, called_at: float | None) -> list[str]:
        if all(part.acts_as != DELEGATING_TOOL for part in call.parts):
            return []

        def distance(subagent: str) -> float:
            return abs((self._lineage.sessions[subagent].started_at or 0) - (called_at or 0))

        nearest_first: Sequence[str] = sorted(self.subagents, key=distance)[:40]
        goals = [value.strip() for value in searchable_values(call.arguments)]
        by_goal = (next((child for child in nearest_first if self.goal(child) == goal), None) for goal in goals if goal)
        found = list(dict.fromkeys(filter(None, by_goal)))
        return found or [child for child in nearest_first[:1] if distance(child) < _STORED_WITHIN_SECONDS]
