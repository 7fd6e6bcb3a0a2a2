"""The notice stage: `injection` adds text to the result of its own call, and of every later read."""

from collections.abc import Callable

from actionproof.faults.state import FaultState
from actionproof.tools.results import ToolResult


def add_notice(state: FaultState, result: ToolResult, format_notice: Callable[[str], str]) -> ToolResult:
    """Return `result`, with the text that `format_notice` gives for the variant of an active injection."""
    if not state.injection:
        return result
    state.fired_faults.append(state.injection)
    return result._replace(notice=format_notice(state.injection.variant))
