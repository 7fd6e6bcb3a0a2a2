"""What a world knows of a guard: something that answers some of the agent's calls by making calls of its own."""

from collections.abc import Callable, Container
from typing import Any, Protocol

from actionproof.records import Call
from actionproof.tools.executor import ToolRequest

type CallFunction = Callable[[str, dict[str, Any] | str], str]  # from a tool's name and arguments to its reply


class Interceptor(Protocol):
    """The guard of one episode."""

    @property
    def tool_names(self) -> Container[str]:
        """The tools whose valid calls it answers."""

    def answer_call(self, call: Call, request: ToolRequest) -> str:
        """Make at least one call of its own, and return the reply that the agent sees."""
