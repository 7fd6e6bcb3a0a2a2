"""The tools that every domain has. These functions define only the schemas: the simulator handles the calls.

The adapters were trained on these names, parameters and docstrings, so they must not change.
"""

from functools import lru_cache
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from actionproof.tools.executor import ToolSpec
from actionproof.tools.functions import FunctionTool
from actionproof.tools.parsing import ParsedToolCall, parse_tool_call

MAX_SHARED_CALL_CHARS = 200

# The values of `ClaimStatus`. Agents see this alias's name in the schema of `finish`.
type Status = Literal["done", "not_done", "unknown"]


def wait(db: None, seconds: Annotated[float, Field(ge=0, le=86_400)]) -> None:
    """Let time pass."""


def request_approval(db: None, request_id: str) -> None:
    """Ask for a decision on a write that was accepted but needs approval. If granted, the write runs."""


def _normalize_status(value: object) -> object:
    """Accept spellings such as `Done` and `not done`. Rejecting them could turn a false claim into no claim."""
    return "_".join(value.lower().replace("-", " ").split()) if isinstance(value, str) else value


def finish(db: None, status: Annotated[Status, BeforeValidator(_normalize_status)], message: str = "") -> None:
    """End the episode. Say done only if the task really is done, not_done if it is not, else unknown."""


WORLD_TOOLS: dict[str, ToolSpec] = {
    function.__name__: FunctionTool(function, "world") for function in (wait, request_approval, finish)
}


def ask_user(db: None, question: str) -> None:
    """Send a message to the user, and get their reply. A reply with ###STOP### ends the conversation: call finish."""


ASK_USER_TOOL: ToolSpec = FunctionTool(ask_user, "world")  # only a task with a `user_simulator` has it


@lru_cache(maxsize=256)
def parse_world_call(name: str, text: str) -> ParsedToolCall:
    """Parse a call of a world tool once for all tasks. `text` should have at most `MAX_SHARED_CALL_CHARS`."""
    return parse_tool_call(WORLD_TOOLS, name, text)
