"""The two forms of Hermes' `patch` tool, as pure changes to text."""

import re
from collections.abc import Iterator

_HEADER = re.compile(r"^\*\*\* (Update|Add|Delete) File: *(.+?) *$", re.MULTILINE)


def replace_text(content: str, old: str, new: str, *, everywhere: bool = False) -> str:
    if "\r\n" in content and "\r" not in old:
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    count = content.count(old) if old else 0
    if count == 0:
        raise ValueError("The text to replace was not found.")
    if count > 1 and not everywhere:
        raise ValueError(f"The text to replace occurs {count} times. Give more context, or set replace_all.")
    return content.replace(old, new)


def file_sections(patch: str) -> Iterator[tuple[str, str, str]]:
    """(operation, path, body) for each file of a `*** Begin Patch` patch."""
    pieces = _HEADER.split(patch.partition("\n*** End Patch")[0])[1:]
    if not pieces or "\n*** Move " in patch:
        raise ValueError(
            "A patch needs `*** Update File:`, `*** Add File:` or `*** Delete File:` sections; moves are unsupported."
        )
    return zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)


def apply_section(operation: str, body: str, content: str | None) -> str | None:
    """The file's new content; None stands for no file."""
    if (operation == "Add") != (content is None):
        raise ValueError("The file exists already." if operation == "Add" else "The file does not exist.")
    if content is None:
        return "".join(f"{line[1:]}\n" for line in body.split("\n") if line.startswith("+"))
    if operation == "Delete":
        return None
    for hunk in re.split(r"^@@.*$", body, flags=re.MULTILINE):
        lines = [line for line in hunk.strip("\n").split("\n") if not line.startswith("*** ")]
        old, new = ("\n".join(line[1:] for line in lines if line[:1] != other) for other in "+-")
        if old != new:
            content = replace_text(content, old, new)
    return content
