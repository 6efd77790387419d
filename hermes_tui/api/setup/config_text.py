"""Changes one value in a YAML text, while every other byte stays."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import yaml
from yaml.nodes import CollectionNode, MappingNode, Node, ScalarNode, SequenceNode

from hermes_tui.system.log import suppress_and_log


def value_at(text: str, path: Sequence[str]) -> Any:
    value = yaml.safe_load(text)
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _with(table: Any, path: Sequence[str], value: Any) -> Any:
    """Give a copy with this value. None removes the key, and then each table that it leaves empty."""
    if not path:
        return value
    if not isinstance(table, dict | None):
        raise ValueError(path[0])
    changed = {**(table or {}), path[0]: _with((table or {}).get(path[0]), path[1:], value)}
    return {key: each for key, each in changed.items() if key != path[0] or each is not None} or None


def _dump(value: Any, *, flow: bool = False) -> str:
    return yaml.safe_dump(value, default_flow_style=flow, sort_keys=False, allow_unicode=True, width=10**6)


def _lines(value: Any, column: int) -> str:
    return "".join(" " * column + line for line in _dump(value).splitlines(keepends=True))


def _is_block(node: Node | None) -> bool:
    return isinstance(node, CollectionNode) and not node.flow_style


def _end(node: Node) -> int:
    """Give the index at which a node's last value ends. A block's own end lies after the comments that follow it."""
    while _is_block(node):
        node = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
    return int(node.end_mark.index)


class _Editor:
    def __init__(self, text: str) -> None:
        self._text = text

    def _line_start(self, node: Node) -> int:
        return self._text.rfind("\n", 0, node.start_mark.index) + 1

    def _after(self, node: Node) -> int:
        return self._text.index("\n", _end(node) - 1) + 1

    def _spliced(self, start: int, stop: int, new: str) -> str:
        return self._text[:start] + new + self._text[stop:]

    def _without(self, first: Node, last: Node) -> str:
        """Remove the lines of some nodes. Comments on lines of their own stay."""
        start, stop = self._line_start(first), self._after(last)
        lines = self._text[start:stop].splitlines(keepends=True)
        return self._spliced(start, stop, "".join(line for line in lines if line.lstrip().startswith("#")))

    def _in_list(self, node: SequenceNode, old: list[Any], new: list[Any]) -> str:
        """Append one item to a list, or remove one."""
        if len(new) > len(old) and node.flow_style:
            end = _end(node.value[-1]) if old else node.start_mark.index + 1
            return self._spliced(end, end, ", " * bool(old) + _dump(new[-1:], flow=True).strip()[1:-1])
        if len(new) > len(old):
            return self._spliced(end := self._after(node), end, _lines(new[-1:], node.start_mark.column))
        at = next(at for at, each in enumerate(old) if each not in new)
        if not node.flow_style:
            return self._without(node.value[at], node.value[at])
        start = _end(node.value[at - 1]) if at else node.value[0].start_mark.index
        return self._spliced(start, node.value[1].start_mark.index if new and not at else _end(node.value[at]), "")

    def _was_there(self, key: Node, node: Node, rest: Sequence[str]) -> bool:
        """Say whether a key that is left empty was the user's: it has a comment or brackets, which we never write."""
        if not (rest or isinstance(node, SequenceNode)):
            return False
        if not _is_block(node) or "#" in self._text[key.end_mark.index : self._after(key)]:
            return True
        return bool(rest) and self._was_there(node.value[0][0], node.value[0][1], rest[1:])

    def changed(self, table: MappingNode, old: Any, new: Any, path: Sequence[str]) -> str:
        name, column = path[0], table.start_mark.column
        key, node = next((pair for pair in reversed(table.value) if pair[0].value == name), (None, None))
        if key is None or node is None:
            end = self._after(table) if column else len(self._text)
            return self._spliced(end, end, _lines({name: new[name]}, column))
        before, value = old[name], (new or {}).get(name)
        stays = value is not None or self._was_there(key, node, path[1:])
        if isinstance(node, SequenceNode) and stays:
            return self._in_list(node, before, value or [])
        if isinstance(node, MappingNode) and node.flow_style and stays:
            return self._spliced(node.start_mark.index, _end(node), _dump(value or {}, flow=True).strip())
        if not stays:
            return self._without(key, node)
        if isinstance(node, MappingNode) and path[1:]:
            return self.changed(node, before, value, path[1:])
        if isinstance(node, ScalarNode) and not node.value:
            return self._spliced(end := self._after(key), end, _lines(value, column + 2))
        return self._spliced(self._line_start(key), self._after(node), _lines({name: value}, column))


def _without_empty(value: Any, path: Sequence[str]) -> Any:
    """Drop the empty lists and tables along a path, which mean the same as none."""
    if not (path and isinstance(value, dict)):
        return value or None
    return _with(value, path[:1], _without_empty(value.get(path[0]), path[1:]))


def with_value(text: str, path: Sequence[str], value: Any) -> str:
    """Set a value, or with None remove it. A list may differ from the one that is there by one item.

    Raises ValueError where that cannot be done without changing what else the text means, as with an alias.
    """
    old = yaml.safe_load(text)
    if (value_at(text, path) or None) == value:
        return text
    new, line_end = _with(deepcopy(old), path, value), "\r\n" if "\r\n" in text else "\n"
    plain = text.replace("\r\n", "\n")
    plain += "\n" * (not plain.endswith("\n") and bool(plain))
    with suppress_and_log(yaml.YAMLError, LookupError, TypeError, StopIteration):
        root = yaml.compose(plain, yaml.SafeLoader)
        if isinstance(root, MappingNode) and root.flow_style:
            edited = plain[: root.start_mark.index] + _dump(new or {}, flow=True).strip() + plain[_end(root) :]
        elif isinstance(root, MappingNode):
            edited = _Editor(plain).changed(root, old, new, path)
        else:
            edited = plain + _lines(new, 0)
        if _without_empty(yaml.safe_load(edited), path) == _without_empty(new, path):
            return edited.replace("\n", line_end)
    raise ValueError(path[0])
