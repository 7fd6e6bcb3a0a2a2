"""The agent's side of one episode: call its function once, and report what it does as events.

This runs in the process that holds the agent: the host for an agent given by name, else the caller's.
"""

import inspect
import itertools
import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from functools import cached_property
from queue import SimpleQueue
from typing import Any

from actionproof.errors import format_exception_with_location, format_location
from actionproof.models.endpoint import find_provider_credentials
from actionproof.policies.agent_events import Crashed, EventHandler, Misused, Returned, Started, ToolCalled
from actionproof.policies.agent_tools import AgentFunction, ToolFunction, ToolInterface, make_tool_function
from actionproof.runtime.event_loop import BackgroundLoop, get_background_loop, submit_awaitable
from actionproof.runtime.redaction import Redactor, find_secrets
from actionproof.runtime.timeouts import BackgroundCall

# A key that is written in the agent's source is in no environment variable, so it is recognized by its form.
_API_KEY_PATTERN = re.compile(r"\bsk-[\w-]{16,}|(?<=Bearer )[\w.~+/=-]{16,}")

_current_run = ContextVar["ThreadRun | None"]("current_run", default=None)


class EpisodeOver(BaseException):
    """Raised by a tool after its episode has ended. It is no `Exception`, so that it also ends a retry loop."""


class ThreadRun:
    """An `AgentRun` in this process: on its own thread, and on the background event loop if the agent is async.

    Args:
        function: The agent.
        instruction: The task's instruction.
        interfaces: The tools to give the agent.
        on_event: Receives the run's events, from any thread.
    """

    def __init__(
        self, function: AgentFunction, instruction: str, interfaces: Sequence[ToolInterface], on_event: EventHandler
    ) -> None:
        self._on_event = on_event
        self._lock = threading.Lock()
        self._is_closed = False
        self._call_ids = itertools.count()
        self._pending_replies: dict[int, SimpleQueue[str | None]] = {}
        self._task_data: list[object] = [instruction, interfaces]  # and each reply
        self._async_task: tuple[BackgroundLoop, Future[Any]] | None = None
        tools = [make_tool_function(interface, self._call_tool) for interface in interfaces]
        self._call = BackgroundCall(lambda: self._call_agent(function, instruction, tools))

    def send_reply(self, call_id: int, reply: str | None) -> None:
        """See `AgentRun.send_reply`."""
        with self._lock:
            if reply_queue := self._pending_replies.pop(call_id, None):
                reply_queue.put(reply)

    def close(self, is_stuck: bool) -> None:
        """See `AgentRun.close`. A stuck agent is interrupted once."""
        with self._lock:
            self._is_closed = True
        for call_id in list(self._pending_replies):
            self.send_reply(call_id, None)
        if not is_stuck:
            return
        if self._async_task:
            background_loop, future = self._async_task
            future.cancel()
            background_loop.interrupt_running_task(lambda context: context.get(_current_run) is self)
            background_loop.abandon_if_blocked()
        else:
            self._call.interrupt()

    def _call_agent(self, function: AgentFunction, instruction: str, tools: list[ToolFunction]) -> None:
        _current_run.set(self)
        self._on_event(Started())
        try:
            result = function(instruction, tools)
        except BaseException as error:
            return self._report_outcome(None, error)
        if not inspect.isawaitable(result):
            return self._report_outcome(result, None)

        def report_task_outcome(future: Future[Any]) -> None:
            if not future.cancelled():
                self._report_outcome(*future.result())

        background_loop = get_background_loop()
        with self._lock:  # so that `close` knows of every task that has started
            future = submit_awaitable(result, background_loop.loop)
            self._async_task = background_loop, future
        future.add_done_callback(report_task_outcome)

    def _report_outcome(self, result: object, error: BaseException | None) -> None:
        if error is not None:
            self._on_event(
                Crashed(
                    f"raised {type(error).__name__}{format_location(error)}",
                    redact_api_keys(format_exception_with_location(error)),
                )
            )
        elif isinstance(result, str | None):
            self._on_event(Returned(result and self._redact_credentials(result)))
        else:
            self._on_event(Returned(None, invalid_type=type(result).__name__))

    def _call_tool(self, tool_name: str, arguments: str) -> str:
        caller = _current_run.get()
        if caller and caller is not self and not caller._is_closed:
            message = (
                "the agent called a tool of another episode; use the tools that each run is given, "
                "and --concurrency 1 if it keeps them in a global"
            )
            caller._on_event(Misused(message))
            raise EpisodeOver
        reply_queue = SimpleQueue[str | None]()
        with self._lock:
            if self._is_closed:
                raise EpisodeOver
            call_id = next(self._call_ids)
            self._pending_replies[call_id] = reply_queue
        self._on_event(ToolCalled(call_id, tool_name, self._redact_credentials(arguments)))
        reply = reply_queue.get()
        if reply is None:
            raise EpisodeOver
        self._task_data.append(reply)
        return reply

    @cached_property
    def _credentials(self) -> set[str]:
        return find_provider_credentials(os.environ)

    def _redact_credentials(self, text: str) -> str:
        """Mask a credential that the agent's provider echoed. One that the task itself contains is data, and stays."""
        secrets = [secret for secret in self._credentials if secret in text and secret not in str(self._task_data)]
        return Redactor(secrets, redacts_urls=False).redact_text(text) if secrets else text


def redact_api_keys(message: str) -> str:
    """Mask the keys in an error message. Call it in the agent's process, whose environment may have more keys."""
    secrets = [*find_secrets(dict(os.environ)), *_API_KEY_PATTERN.findall(message)]
    return Redactor(secrets).redact_text(message)
