"""The user's own policy: a function of `(messages, tools)`, both in OpenAI chat form, that gives an `ap.Call`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from actionproof.episodes.policy import Message, Policy, Rollout
from actionproof.errors import USER_CODE_EXCEPTIONS, PolicyError, format_exception_with_location
from actionproof.records import Call
from actionproof.runtime.watchdog import WATCHDOG, LimitExceededError

type PolicyFunction = Callable[[list[Message], list[dict[str, Any]]], Call]


class FunctionPolicy(Policy):
    """Calls a function for each step.

    Args:
        function: The user's policy.
        name: Its name in records.
        timeout: Seconds after which one call of `function` is stopped.

    Raises:
        PolicyError: `function` is async, or has the signature of an agent.
    """

    def __init__(self, function: PolicyFunction, name: str, timeout: float) -> None:
        self.name = name
        self._function = function
        self._timeout_seconds = timeout
        parameters = inspect.signature(function).parameters if inspect.isfunction(function) else {}
        self._first_parameter = next(iter(parameters), None)
        if self._first_parameter == "instruction":
            raise PolicyError(f"{name} takes an instruction, so give it with --agent, or as ap.Agent(function)")
        if inspect.iscoroutinefunction(function):
            raise PolicyError(f"policy {name} must be a plain function; only one given with --agent may be async")

    def select_calls(self, rollouts: Sequence[Rollout]) -> list[Call]:
        return [self._select_call(rollout) for rollout in rollouts]

    def _select_call(self, rollout: Rollout) -> Call:
        def call_function() -> Call:
            return self._function(rollout.build_messages(), rollout.world.tools)

        try:
            call = WATCHDOG.run_with_limits(self.name, call_function, self._timeout_seconds)
        except LimitExceededError as error:
            raise PolicyError(f"policy {self.name} {error}; if it is only slow, raise --timeout") from None
        except USER_CODE_EXCEPTIONS as error:
            message = f"policy {self.name} raised {format_exception_with_location(error)}"
            if self._first_parameter != "messages":
                message += "; one that takes an instruction and callable tools needs --agent"
            raise PolicyError(message) from error
        if not isinstance(call, Call):
            raise PolicyError(f"policy {self.name} must return an ap.Call, not {type(call).__name__}")
        return call
