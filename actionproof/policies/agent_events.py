"""The interface between an episode and the agent that plays it. Events are plain data, so they can cross processes."""

from collections.abc import Callable
from typing import NamedTuple, Protocol


class Started(NamedTuple):
    """The agent's function is about to be called."""


class ToolCalled(NamedTuple):
    """The agent called a tool, and waits for the reply to `call_id`. `arguments` is JSON text."""

    call_id: int
    tool_name: str
    arguments: str


class Returned(NamedTuple):
    """The agent returned its final text, or a value of `invalid_type`."""

    text: str | None
    invalid_type: str | None = None


class Crashed(NamedTuple):
    """The agent raised, hung or lost its process.

    Attributes:
        cause: The description for records, which holds no exception message and no path.
        details: The exception with its message, for the log.
    """

    cause: str
    details: str | None = None


class Misused(NamedTuple):
    """The agent cannot be tested as it was given. This ends the command, even if the agent catches the exception."""

    message: str


type AgentEvent = Started | ToolCalled | Returned | Crashed | Misused
type EventHandler = Callable[[AgentEvent], None]

EVENT_TYPES: dict[str, Callable[..., AgentEvent]] = {
    event_type.__name__: event_type for event_type in (Started, ToolCalled, Returned, Crashed, Misused)
}


class AgentRun(Protocol):
    """One call of an agent's function, in progress."""

    def send_reply(self, call_id: int, reply: str | None) -> None:
        """Answer a `ToolCalled` event. If `reply` is None, the tool raises `EpisodeOver`."""

    def close(self, is_stuck: bool) -> None:
        """Disconnect the agent from its tools. If `is_stuck`, also stop it."""
