"""How a tool call ended. Nothing in a row marks a failure, so it is read from the fields of the result."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hermes_tui.model.payload import fields_of

# The few results that Hermes words itself, in place of a tool's JSON.
_NEVER_RAN = re.compile(
    r"Tool '[^'\n]*' does not exist|Error executing tool '[^'\n]*': |\[Tool execution (?:cancelled|skipped) — "
)
_PRUNED_COMMAND = re.compile(r"\[terminal\] ran `.*` -> exit (-?\d{1,10}), \d+ lines output\Z", re.DOTALL)
_EXIT_CODE = re.compile(r"-?[0-9]{1,10}")


class CallOutcome(NamedTuple):
    failed: bool | None = None
    """None while there is no result."""
    exit_code: int | None = None


def outcome_in(fields: Mapping[str, object]) -> CallOutcome:
    written = fields.get("exit_code")
    code = int(written) if isinstance(written, str) and _EXIT_CODE.fullmatch(written) else None
    # Hermes explains a code that is no failure, such as grep's when it finds nothing.
    bad_exit = bool(code) and not fields.get("exit_code_meaning")
    has_error = fields.get("error") not in (None, False, "", "0", [], {})
    return CallOutcome(bad_exit or has_error or fields.get("success") is False or fields.get("status") == "error", code)


def outcome_of_text(result: str) -> CallOutcome:
    """Read the outcome of a result that is no JSON object."""
    if pruned := _PRUNED_COMMAND.match(result):
        return CallOutcome(int(pruned[1]) != 0, int(pruned[1]))
    return CallOutcome(bool(_NEVER_RAN.match(result)))


def outcome_of(result: str) -> CallOutcome:
    fields = fields_of(result)
    return outcome_in(fields) if fields else outcome_of_text(result)
