"""`--guard`: load postconditions, and put `guard_tools` between a policy and each of its worlds."""

import inspect
import itertools
import json
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from actionproof.errors import InputError, format_exception_with_location, make_unknown_name_error
from actionproof.faults.specification import SETTLE_SECONDS
from actionproof.guard.postcondition import Postcondition, WriteNotVerifiedError
from actionproof.guard.wrapping import guard_tools
from actionproof.loading import is_file_spec, load_object
from actionproof.policies.agent_tools import get_tool_interface, make_tool_function
from actionproof.records import Call
from actionproof.tools.executor import IDEMPOTENCY_KEY, ToolRequest
from actionproof.tools.parsing import serialize_arguments
from actionproof.tools.results import make_error_result, parse_reply
from actionproof.world.interception import CallFunction
from actionproof.world.task_instance import DomainDefinition

type Postconditions = Mapping[str, Postcondition]

BUILT_IN_GUARD = "builtin"
MAX_CALLS_PER_WRITE = 1000


class PostconditionGuard:
    """A policy's guard. See `actionproof.episodes.policy.Guard`.

    Args:
        spec: `builtin`, `file.py:name`, or postconditions by tool name.

    Raises:
        InputError: `spec` cannot be loaded, or is not a mapping of `Postcondition`s.
    """

    def __init__(self, spec: str | Postconditions) -> None:
        self._postconditions: Postconditions | None = None  # None selects those of each built-in domain
        self.code_sources: list[object] = []
        if not isinstance(spec, str):
            self._postconditions = _validate_postconditions(spec, "guard")
            self.name = ", ".join(sorted(spec))
            for postcondition in spec.values():
                self.code_sources += [postcondition.read_state, postcondition.predicate]
        elif is_file_spec(spec):
            self._postconditions = _validate_postconditions(load_object(spec), spec)
            self.name = PurePath(spec).name  # a sweep's identity holds no local path
            self.code_sources = [spec]
        elif spec.strip().lower() == BUILT_IN_GUARD:
            self.name = BUILT_IN_GUARD
        else:
            raise make_unknown_name_error("guard", spec, [BUILT_IN_GUARD, "file.py:name"])

    def validate_domains(self, domains: Iterable[DomainDefinition]) -> None:
        """See `Guard.validate_domains`."""
        tool_names: dict[str, Any] = {}
        for domain in domains:
            self._select_postconditions(domain)
            tool_names |= domain.tools
        for name in self._postconditions or ():
            if name not in tool_names:
                raise InputError(f"the guard names {name!r}, which is not among the tools: {', '.join(tool_names)}")

    def create_interceptor(self, domain: DomainDefinition, make_call: CallFunction) -> "_GuardInterceptor":
        """See `Guard.create_interceptor`."""
        return _GuardInterceptor(domain, self._select_postconditions(domain), make_call)

    def _select_postconditions(self, domain: DomainDefinition) -> Postconditions:
        postconditions = self._postconditions
        if postconditions is None:
            from actionproof.domains import BUILT_IN_DOMAINS, load_domain
            from actionproof.domains.postconditions import POSTCONDITIONS

            if domain.name not in BUILT_IN_DOMAINS or load_domain(domain.name) is not domain:
                raise InputError(f"the domain {domain.name} is not built in; give --guard file.py:postconditions")
            return POSTCONDITIONS[domain.name]
        tools = domain.tools
        if selected := {name: postcondition for name, postcondition in postconditions.items() if name in tools}:
            return selected
        raise InputError(
            f"the guard names {', '.join(postconditions)}, and none is a tool of {domain.name}: {', '.join(tools)}"
        )


def _validate_postconditions(value: object, name: str) -> Postconditions:
    if not (isinstance(value, Mapping) and value and all(isinstance(item, Postcondition) for item in value.values())):
        raise InputError(f"{name} must be a non-empty mapping from tool names to ap.Postcondition, got {value!r:.80}")
    for tool_name, postcondition in value.items():
        if inspect.iscoroutinefunction(postcondition.read_state):
            raise InputError(f"the tools of a domain are sync, so read_state of {tool_name} must not be async")
    return value


class _SimulatorError(BaseException):
    """Carries the simulator's own exception past the guard, which would take an `Exception` for a failed call."""


class _GuardInterceptor:
    """The production guard, on the tools of one world. Its keys are numbered, so that episodes are repeatable."""

    def __init__(self, domain: DomainDefinition, postconditions: Postconditions, make_call: CallFunction) -> None:
        self.tool_names = postconditions.keys()
        self._make_call = make_call
        self._call_count = 0
        self._agent_call = Call("")
        self._validated_arguments: Any = None
        key_numbers = itertools.count(1)
        tools = {
            name: make_tool_function(get_tool_interface(tool), self._call_tool)
            for name, tool in domain.tools.items()
            if tool.kind != "world"
        }
        self._guarded_tools = guard_tools(
            tools,
            postconditions,
            consistency_delay_seconds=SETTLE_SECONDS,
            sleep=self._wait_seconds,
            request_approval=self._request_approval,
            generate_key=lambda: f"guard-{next(key_numbers)}",
        )

    def answer_call(self, call: Call, request: ToolRequest) -> str:
        self._call_count = 0
        self._agent_call = call
        arguments = request.tool.get_keyword_arguments(request)
        self._validated_arguments = json.loads(serialize_arguments(arguments))
        if request.idempotency_key:
            arguments = {**arguments, IDEMPOTENCY_KEY: request.idempotency_key}
        try:
            reply: str = self._guarded_tools[call.tool](**arguments)
        except WriteNotVerifiedError as error:
            reply = make_error_result(str(error)).text
        except _SimulatorError as carrier:
            raise carrier.args[0] from None
        except Exception as error:  # from `lock_key`; the guard handles those of `read_state` and `predicate`
            raise InputError(f"the guard of {call.tool} raised {format_exception_with_location(error)}") from error
        if not self._call_count:  # it answered from its history, and the agent's call still needs a step
            self._make_call("wait", {"seconds": 0})
        return reply

    def _call_tool(self, tool_name: str, arguments_json: str) -> str:
        self._call_count += 1
        try:
            if self._call_count > MAX_CALLS_PER_WRITE:
                raise InputError(f"the guard made over {MAX_CALLS_PER_WRITE} calls for one {self._agent_call.tool}")
            return self._make_call(tool_name, self._restore_arguments(tool_name, arguments_json))
        except Exception as error:
            raise _SimulatorError(error) from error

    def _restore_arguments(self, tool_name: str, arguments_json: str) -> dict[str, Any] | str:
        """Return the arguments as the agent spelled them if this is its write, so that they are validated only once."""
        agent_arguments = self._agent_call.arguments
        if tool_name != self._agent_call.tool or isinstance(agent_arguments, str):
            return arguments_json
        arguments = json.loads(arguments_json)
        key = {IDEMPOTENCY_KEY: arguments.pop(IDEMPOTENCY_KEY)} if IDEMPOTENCY_KEY in arguments else {}
        return agent_arguments | key if arguments == self._validated_arguments else arguments_json

    def _wait_seconds(self, seconds: float) -> None:
        self._call_tool("wait", serialize_arguments({"seconds": seconds}))

    def _request_approval(self, reply: str) -> str | None:
        if request_id := parse_reply(reply).request_id:
            return self._call_tool("request_approval", serialize_arguments({"request_id": request_id}))
        return None
