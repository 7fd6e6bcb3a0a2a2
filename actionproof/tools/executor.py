"""The interface between a source of tools and the rest of the simulator."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from actionproof.backends.protocol import Transition
from actionproof.backends.state import StateDiff
from actionproof.tools.results import ToolResult

IDEMPOTENCY_KEY = "idempotency_key"

# The simulator itself handles a `world` tool. Each call of a `dynamic` tool is classified after it runs.
type ToolKind = Literal["read", "write", "world", "dynamic"]


class InvalidArgumentsError(Exception):
    """A call's arguments do not fit its tool. The agent receives the message."""


class ToolSpec(ABC):
    """What the simulator and the agent know of a tool, however it is implemented.

    Attributes:
        name: The name that calls use.
        description: The text that the agent sees.
        kind: The declared kind.
        accepts_idempotency_key: Whether a call can have an idempotency key.
        parameter_names: The tool's parameters, without the idempotency key.
    """

    name: str
    description: str
    kind: ToolKind
    accepts_idempotency_key: bool
    parameter_names: list[str]

    @property
    @abstractmethod
    def schema(self) -> dict[str, Any]:
        """The tool in OpenAI's chat format. Each access returns a new object, which the caller may modify."""

    def is_pure(self) -> bool:
        """Return whether the tool is known to use no clock and no random source, other than the store's."""
        return False

    @abstractmethod
    def build_signature(self) -> inspect.Signature:
        """Return the Python signature that agent frameworks see, including the idempotency key if there is one."""

    def get_keyword_arguments(self, request: "ToolRequest") -> dict[str, Any]:
        """Return the validated arguments of `request`, by the parameter names of `build_signature`."""
        return request.parsed_arguments

    @abstractmethod
    def make_request(self, arguments_json: str, arguments: dict[str, Any]) -> "ToolRequest":
        """Validate a call's arguments.

        Args:
            arguments_json: The arguments as the agent sent them.
            arguments: The same, decoded.

        Raises:
            InvalidArgumentsError: If the arguments do not fit the tool.
            DomainError: If the tool's validation has a bug.
        """


@dataclass(slots=True, eq=False)  # never modified; frozen=True would slow down every call
class ToolRequest:
    """A valid call. Requests compare by identity, and a task instance parses each distinct call once.

    Attributes:
        tool: The tool to call.
        kind: How faults and scoring treat this call. They read this field and not `tool.kind`, so the calls of one
            tool can differ in kind. `RequestClassifier` replaces `dynamic` before they see it.
        arguments_json: The arguments as the agent sent them.
        parsed_arguments: The validated arguments, without the idempotency key. Callers must not modify them.
        idempotency_key: The key, unless it is missing or empty.
        identity: Equal for calls with the same content, in any key order. An idempotency key is bound to it.
        cache_key: Equal only for calls that the tool cannot distinguish, and that can therefore share a result.
    """

    tool: ToolSpec
    kind: ToolKind
    arguments_json: str
    parsed_arguments: dict[str, Any]
    idempotency_key: str | None
    identity: str
    cache_key: str


class ToolExecutor(Protocol):
    """Runs a domain's tools on any database state, without faults."""

    def list_tools(self) -> Sequence[ToolSpec]:
        """Return the tools, in the order in which an agent sees them."""

    def call_tool(self, diff: StateDiff, request: ToolRequest, salt: int = 0) -> Transition[ToolResult]:
        """Run a request. Callers cache the transition, so it must depend only on the arguments of this method.

        Args:
            diff: The state to start from.
            request: A request for one of `list_tools()`.
            salt: Selects another sequence of the store's random values.

        Returns:
            The result, every row edit of the call whatever its kind, and the state after them. If the tool rejects
            the call, the result is an error and there are no edits.

        Raises:
            DomainError: If the tool has a bug or exceeds a limit.
        """
