"""Starting our own helper processes."""

import sys
from pathlib import Path


def helper_command(module: str, function: str = "main") -> list[str]:
    """Calls a function of ours in a new interpreter that imports nothing from the working folder."""
    package_parent = str(Path(__file__).resolve().parents[2])
    code = f"import sys; sys.path.append({package_parent!a}); from {module} import {function}; {function}()"
    return [sys.executable, "-P", "-c", code]
