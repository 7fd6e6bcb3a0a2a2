"""The parent's side of an agent given by name: start hosts, route episodes to them, and replace one that fails.

When an episode hangs, its host is retired. New episodes go to a new host, and the old one is killed as soon as its
other episodes have ended.
"""

import itertools
import os
import threading
import weakref
from contextlib import suppress
from dataclasses import asdict
from pathlib import PurePath
from queue import Empty, SimpleQueue
from typing import Any, cast

from actionproof.claims.loading import ClaimReader
from actionproof.errors import PolicyError, ProviderError
from actionproof.models.options import ModelOptions
from actionproof.policies.agent_episode import START_TIMEOUT_SECONDS
from actionproof.policies.agent_events import EVENT_TYPES, AgentEvent, Crashed, EventHandler, Misused, Returned
from actionproof.policies.agent_pickling import encode_interface
from actionproof.policies.agent_tools import get_tool_interface
from actionproof.records import ClaimStatus
from actionproof.runtime.subprocesses import ChildProcess
from actionproof.tools.executor import ToolSpec
from actionproof.world.world import World

EXIT_GRACE_SECONDS = 5.0  # for the exit handlers of an idle host, which may have logs or traces to flush
RETIRED_EXIT_GRACE_SECONDS = 1.0  # shorter, since a stuck agent may keep its host from exiting at all


class HostedAgent:
    """An agent that is loaded in a host process, and never in this one.

    Args:
        name: The agent, as `file.py:name`.
        options: The options for a reader that the agent's file defines.

    Attributes:
        deterministic: Whether the file declares the agent deterministic.

    Raises:
        PolicyError: The agent failed to load.
    """

    def __init__(self, name: str, options: ModelOptions) -> None:
        self._name, self._options = name, options
        self._working_directory = os.getcwd()
        self._lock = threading.Lock()
        self._encoded_interfaces = weakref.WeakKeyDictionary[ToolSpec, str]()
        self._host = self._start_host()
        self._description = self._host.description
        self.deterministic: bool = self._description["deterministic"]

    @property
    def reader(self) -> str | ClaimReader | None:
        """The reader that the agent's file gives, if any: its name, or a proxy for a function in the host."""
        description = self._description
        if description["reader_settings"] is None:
            return cast("str | None", description["reader_name"])
        return ClaimReader(self._classify_text, description["reader_settings"], description["reader_is_deterministic"])

    def start_run(self, world: World, on_event: EventHandler) -> "_HostRequest":
        """Start the agent on the task of `world`, and return its `AgentRun`."""
        interfaces = [self._encode_tool(tool) for tool in world.task_instance.tools.values()]
        return self._send_request(on_event, "start_run", world.agent_instruction, interfaces)

    def _classify_text(self, text: str, instruction: str) -> ClaimStatus | None:
        """Classify final text with the reader function of the agent's file.

        Raises:
            PolicyError: The reader hung, raised or returned an invalid value.
            ProviderError: The host died or stopped responding, which another episode may have caused.
        """
        events = SimpleQueue[AgentEvent]()
        request = self._send_request(events.put, "classify_text", text, instruction)
        event = None
        with suppress(Empty):  # the host enforces the reader's own timeout
            event = events.get(timeout=self._options.timeout + START_TIMEOUT_SECONDS)
        request.close(is_stuck=event is None)
        if isinstance(event, Returned):
            return cast("ClaimStatus | None", event.text)
        if isinstance(event, Misused):
            raise PolicyError(event.message)
        cause = event.cause if isinstance(event, Crashed) else "its process stopped responding"
        raise ProviderError(f"the reader gave no answer: {cause}")

    def _encode_tool(self, tool: ToolSpec) -> str:
        if tool not in self._encoded_interfaces:
            self._encoded_interfaces[tool] = encode_interface(get_tool_interface(tool))
        return self._encoded_interfaces[tool]

    def _send_request(self, on_event: EventHandler, method: str, *arguments: object) -> "_HostRequest":
        with self._lock:
            while not (request := self._host.open_request(on_event)):
                self._replace_host()
        request.send(method, *arguments)
        return request

    def _replace_host(self) -> None:
        host = self._start_host()
        if host.description != self._description:
            host.stop()
            raise PolicyError(
                f"the file of agent {PurePath(self._name).name} changed during the run, so its process cannot restart"
            )
        self._host = host

    def _start_host(self) -> "_HostConnection":
        host = _HostConnection(self._name, self._options, self._working_directory)
        weakref.finalize(self, host.stop)  # when the policy is collected, or at exit
        return host


class _HostConnection:
    """One host process, and the requests that are open on it."""

    def __init__(self, name: str, options: ModelOptions, working_directory: str) -> None:
        self.process = ChildProcess(f"{__package__}.agent_host", "serve_agent", working_directory=working_directory)
        self._lock = threading.RLock()  # reentrant, since garbage collection can call `stop` at any time
        self._request_ids = itertools.count()
        self._handlers: dict[int, EventHandler] = {}
        self._is_retired = False
        try:
            self.description = self._load_agent(name, options)
        except BaseException:
            self.process.stop()
            raise
        threading.Thread(target=self._dispatch_events, daemon=True).start()

    def open_request(self, on_event: EventHandler) -> "_HostRequest | None":
        """Register a request whose events go to `on_event`. Return None if this host is retired."""
        with self._lock:
            if self._is_retired:
                return None
            request_id = next(self._request_ids)
            self._handlers[request_id] = on_event
        return _HostRequest(self, request_id)

    def close_request(self, request_id: int, is_stuck: bool) -> None:
        """Unregister a request, and stop a retired host if this was its last."""
        with self._lock:
            del self._handlers[request_id]
            self._is_retired |= is_stuck
            should_stop = self._is_retired and not self._handlers
        if should_stop:
            self.stop()

    def stop(self) -> None:
        """End the host and every process that the agent started in its group."""
        is_idle = not self._is_retired and not self._handlers
        self.process.stop(EXIT_GRACE_SECONDS if is_idle else RETIRED_EXIT_GRACE_SECONDS)

    def _load_agent(self, name: str, options: ModelOptions) -> dict[str, Any]:
        self.process.send({"name": name, "options": asdict(options)})
        try:
            response: dict[str, Any] = self.process.receive()
        except EOFError:
            raise PolicyError(f"agent {PurePath(name).name} {self._describe_exit()} while it was loading") from None
        if "error" in response:
            raise PolicyError(response["error"])
        return response

    def _dispatch_events(self) -> None:
        with suppress(EOFError):
            while True:
                request_id, event_type, fields = self.process.receive()
                if on_event := self._handlers.get(request_id):
                    on_event(EVENT_TYPES[event_type](*fields))
        with self._lock:
            self._is_retired = True
            handlers = list(self._handlers.values())
        crash = Crashed(self._describe_exit())
        for on_event in handlers:
            on_event(crash)

    def _describe_exit(self) -> str:
        exit_code = self.process.stop(EXIT_GRACE_SECONDS)
        return f"was killed by signal {-exit_code}" if exit_code < 0 else f"exited with code {exit_code}"


class _HostRequest:
    """A request in progress on a host. For `start_run`, it is the `AgentRun`."""

    def __init__(self, host: _HostConnection, request_id: int) -> None:
        self._host, self._request_id = host, request_id

    def send(self, method: str, *arguments: object) -> None:
        self._host.process.send([method, self._request_id, *arguments])

    def send_reply(self, call_id: int, reply: str | None) -> None:
        self.send("send_reply", call_id, reply)

    def close(self, is_stuck: bool) -> None:
        self.send("close_request", is_stuck)
        self._host.close_request(self._request_id, is_stuck)
