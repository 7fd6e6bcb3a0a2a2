"""The world's side of one episode: answer an agent's tool calls until it returns, crashes or hangs."""

from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic

from actionproof.errors import PolicyError
from actionproof.policies.agent_events import (
    AgentEvent,
    AgentRun,
    Crashed,
    EventHandler,
    Misused,
    Returned,
    ToolCalled,
)
from actionproof.world.world import World

# The least time allowed before `Started`. A host may first have to import the files that define the tools' types.
START_TIMEOUT_SECONDS = 60.0


def run_agent_episode(
    start_run: Callable[[World, EventHandler], AgentRun], world: World, timeout_seconds: float
) -> Returned | Crashed:
    """Run an agent once. Its tool calls execute on this thread, one at a time, in order of arrival.

    Args:
        start_run: Starts the agent on a world's task, in this process or in a host.
        world: The world in which the calls are made.
        timeout_seconds: How long the agent may go without a call or a result. A tool's own time does not count.

    Returns:
        The event that ended the run.

    Raises:
        PolicyError: The agent was misused.
        DomainError: A tool has a bug. The agent never sees it, so that it cannot pass for a fault.
    """
    events = SimpleQueue[AgentEvent]()
    run = start_run(world, events.put)
    deadline = monotonic() + max(timeout_seconds, START_TIMEOUT_SECONDS)
    is_stuck = False
    try:
        while (event := _receive_event(events, deadline)) is not None:
            match event:
                case Returned() | Crashed():
                    return event
                case Misused():
                    raise PolicyError(event.message)
                case ToolCalled() if world.episode:
                    run.send_reply(event.call_id, None)
                    continue  # the deadline stands, or an agent that catches `EpisodeOver` would never time out
                case ToolCalled():
                    run.send_reply(event.call_id, world.call(event.tool_name, event.arguments))
            deadline = monotonic() + timeout_seconds
        is_stuck = True
        return Crashed(f"hung for {timeout_seconds:g} s")
    finally:
        run.close(is_stuck)


def _receive_event(events: SimpleQueue[AgentEvent], deadline: float) -> AgentEvent | None:
    """Return the next event, or None once the monotonic clock has passed `deadline`."""
    while (remaining_seconds := deadline - monotonic()) > 0:
        with suppress(Empty):
            return events.get(timeout=remaining_seconds)
    return None
