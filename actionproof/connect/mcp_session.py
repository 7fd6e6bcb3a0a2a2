"""The state of one MCP client: which scenario it has leased. Independent of the transport."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import anyio

from actionproof.connect.scenario_queue import Lease, ScenarioQueue, logger
from actionproof.errors import InputError
from actionproof.tools.world_tools import ASK_USER_TOOL
from actionproof.world.user_detection import MIN_SAMPLED_SEEDS

NEXT_TASK_TOOL_NAME = "next_task"
NO_TASK_LEFT_REPLY = "No task is left."


class Session:
    """One client's episodes, played one at a time.

    Args:
        scenario_queue: The source of scenarios, shared by all sessions.

    Attributes:
        call_limiter: Makes concurrent calls run one at a time, in the order of arrival.
    """

    def __init__(self, scenario_queue: ScenarioQueue) -> None:
        self.call_limiter = anyio.CapacityLimiter(1)
        self._queue = scenario_queue
        self._lease: Lease | None = None
        self._lock = threading.Lock()

    def call_tool(self, tool_name: str, arguments: dict[str, Any]) -> str:
        """Run `next_task` or a tool of the domain, and return the reply.

        Raises:
            InputError: If no task is open, or the queue has a fatal error.
        """
        with self._lock:
            is_next_task = tool_name == NEXT_TASK_TOOL_NAME
            if not (is_next_task or self._lease or self._queue.fatal_error):
                raise InputError(
                    f"no task is open: none was started, or it is over. Call {NEXT_TASK_TOOL_NAME} for one."
                )
            with self._handle_fatal_errors():
                return self._start_next_task() if is_next_task else self._call_domain_tool(tool_name, arguments)

    def close(self) -> None:
        """Save the open episode, if any, with no claim."""
        with self._lock, suppress(InputError), self._handle_fatal_errors():
            self._complete_lease()

    @contextmanager
    def _handle_fatal_errors(self) -> Iterator[None]:
        """Log a fatal or provider error once, and discard the open episode, since the agent did not cause the error."""
        was_logged = self._queue.fatal_error is not None
        try:
            with self._queue.record_fatal_errors():
                yield
        except InputError as error:
            if not was_logged:
                logger.error("error: %s", error)
            lease, self._lease = self._lease, None
            if lease:
                self._queue.release_lease(lease)
            raise

    def _start_next_task(self) -> str:
        self._complete_lease()
        self._lease = self._queue.acquire_lease()
        if not self._lease:
            return NO_TASK_LEFT_REPLY
        world = self._lease.world
        if world.conversation and ASK_USER_TOOL.name not in self._queue.tools:
            raise world.task_instance.make_error(
                f"it has a user_simulator, but none of the first {MIN_SAMPLED_SEEDS} seeds has one, so ask_user is not "
                "listed; give such tasks a task function of their own"
            )
        return f"{world.system_prompt}\n\nTask: {world.task.instruction}"

    def _call_domain_tool(self, tool_name: str, arguments: dict[str, Any]) -> str:
        assert self._lease
        reply = self._lease.call_tool(tool_name, arguments)
        if self._lease.world.episode:
            self._complete_lease()
        return reply

    def _complete_lease(self) -> None:
        lease, self._lease = self._lease, None
        if lease:
            self._queue.complete_lease(lease)
