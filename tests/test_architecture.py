"""The rules that neither import-linter nor ruff can check."""

import ast
import importlib
import inspect
from pathlib import Path

from textual.binding import Binding
from textual.dom import DOMNode

from hermes_tui.ui.keys import SCOPE_OF

PACKAGE = Path(__file__).parents[1] / "hermes_tui"
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}


def test_nothing_reaches_through_the_archive():
    reaches = [
        f"{path}:{node.lineno}"
        for path, tree in TREES.items()
        if path.parts[0] in ("cli", "mcp.py", "ui", "agent", "export")
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr in ("store", "syncer", "catalogue")
        and "archive" in ast.unparse(node.value)
    ]
    assert reaches == []


def test_every_action_is_bound_on_a_node_that_has_its_method():
    bound = set()
    names = (".".join(("hermes_tui", *path.with_suffix("").parts)) for path in TREES if path.parts[0] == "ui")
    for module in [*map(importlib.import_module, names)]:  # All first, so that every subclass is known.
        for _name, node in inspect.getmembers(module, lambda each: inspect.isclass(each) and issubclass(each, DOMNode)):
            ours = [each for each in node.BINDINGS if isinstance(each, Binding) and each.id in SCOPE_OF]
            kinds = node.__subclasses__() or [node]
            for binding in ours:
                method = f"action_{binding.action.partition('(')[0]}"
                assert all(hasattr(kind, method) or kind.__subclasses__() for kind in kinds), (node, method)
                bound.add(binding.id)
    assert bound == SCOPE_OF.keys()
