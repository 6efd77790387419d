"""Starting our own helper processes."""

import sys
from pathlib import Path


def helper_command(module: str) -> list[str]:
    """Runs `module.main()` in a new interpreter that imports nothing from the working folder."""
    package_parent = str(Path(__file__).resolve().parents[2])
    return [sys.executable, "-P", "-c", f"import sys; sys.path.append({package_parent!a}); import {module} as m; m.main()"]
