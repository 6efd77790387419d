"""Checks for the optional parts of the installation, and says how to add one."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _

EXTRAS = {
    "mcp": {"mcp": "mcp>=2.4,<3"},
    "embeddings": {
        "huggingface_hub": "huggingface-hub>=2.0",
        "numpy": "numpy>=2.0",
        "onnx": "onnx>=1.24",
        "onnxruntime": "onnxruntime>=1.32",
        "safetensors": "safetensors>=0.8",
        "sentencepiece": "sentencepiece>=0.2.3",
        "tokenizers": "tokenizers>=1.0,<2",
    },
}
"""The modules of each, and their requirements in pyproject.toml."""


def _installer() -> str:
    """Give the command that adds a package to this very environment, from any folder."""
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


def has_extra(extra: str) -> bool:
    return all(map(find_spec, EXTRAS[extra]))


def require_extra(extra: str, only: str = "") -> None:
    """Raise unless an extra is installed. The advice names its packages, since hermes-tui is not on PyPI."""
    needed = {module: wanted for module, wanted in EXTRAS[extra].items() if only in ("", module)}
    if not all(map(find_spec, needed)):
        message = _("This needs the “{extra}” extra. To add it, run: {command}")
        quoted = " ".join(f'"{wanted}"' for wanted in needed.values())
        raise UserError(message.format(extra=extra, command=f"{_installer()} {quoted}"))
