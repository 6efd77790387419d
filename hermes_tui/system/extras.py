"""The optional parts of the installation."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _

EXTRAS = {"mcp": ("mcp", "mcp>=2.4,<3"), "embeddings": ("numpy", "numpy>=2.0")}
"""The module of each, and its requirement in pyproject.toml."""


def _installer() -> str:
    """How to add a package to this very environment, from any folder."""
    import shlex

    environment = Path(sys.prefix)
    if (environment / "pipx_metadata.json").exists():
        return f"pipx inject {environment.name}"
    python = sys.executable
    python = shlex.quote(python) if os.name != "nt" else f'"{python}"' if " " in python else python
    if find_spec("pip"):
        return f"{python} -m pip install"
    settings = environment / "pyvenv.cfg"
    if settings.exists() and b"\nuv = " in settings.read_bytes():
        return f"uv pip install --python {python}"
    return f"pip --python {python} install"


def require_extra(extra: str) -> None:
    """The command names the package itself: `hermes-tui[extra]` would be looked for on PyPI, where we are not."""
    module, requirement = EXTRAS[extra]
    if not find_spec(module):
        message = _("This needs the “{extra}” extra. To add it, run: {command}")
        raise UserError(message.format(extra=extra, command=f'{_installer()} "{requirement}"'))
