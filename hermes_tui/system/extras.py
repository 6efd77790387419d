"""The optional parts of the installation."""

from importlib.util import find_spec

from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _

_MODULES = {"mcp": ("mcp",), "embeddings": ("numpy", "httpx2")}


def require_extra(extra: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        message = _('This needs the “{extra}” extra. In hermes-tui\'s folder, run: pip install ".[{extra}]"')
        raise UserError(message.format(extra=extra))
