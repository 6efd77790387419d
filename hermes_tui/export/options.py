"""What an export is asked for."""

from typing import Literal, NamedTuple

from hermes_tui.api.archive import Archive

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
