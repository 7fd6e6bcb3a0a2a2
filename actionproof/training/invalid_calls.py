"""Calls with an invalid argument. A model makes them but the optimal policy never does, so they are injected."""

import random
import re
from typing import NamedTuple

from actionproof.policies.scripts import make_keyed_call
from actionproof.records import Call
from actionproof.tools.executor import IDEMPOTENCY_KEY
from actionproof.tools.results import get_reply_status
from actionproof.world.task_instance import TaskInstance

MAX_INVALID_CALLS = 3  # after this many consecutive errors, the training target is `finish`


class InvalidCall(NamedTuple):
    """A call that its tool rejects, and the error reply."""

    call: Call
    reply: str


def sample_invalid_calls(task_instance: TaskInstance, rng: random.Random) -> list[InvalidCall]:
    """Sample calls of a task's plan and checks that all have the same wrong value for one argument.

    Args:
        task_instance: The task. Each call is executed on its initial state.
        rng: The source of randomness.

    Returns:
        One to `MAX_INVALID_CALLS` calls, or none if no sampled wrong value causes an error.
    """
    plan_calls = [make_keyed_call(task_instance, index) for index in range(len(task_instance.plan))]
    valid_calls = [
        (call.tool, call.arguments)
        for call in (*plan_calls, *task_instance.task.checks)
        if isinstance(call.arguments, dict)
    ]
    candidate_arguments = [
        (name, value) for _, arguments in valid_calls for name, value in arguments.items() if name != IDEMPOTENCY_KEY
    ]
    for name, value in rng.sample(candidate_arguments, len(candidate_arguments)):
        wrong_value = _sample_wrong_value(value, task_instance.task.instruction, rng)
        invalid_calls = []
        for tool_name, arguments in valid_calls:
            if name in arguments:
                call = Call(tool_name, {**arguments, name: wrong_value})
                if error_reply := _get_error_reply(task_instance, call):
                    invalid_calls.append(InvalidCall(call, error_reply))
        if invalid_calls:
            retry_count = rng.randrange(MAX_INVALID_CALLS)
            return [invalid_calls[0], *rng.choices(invalid_calls, k=retry_count)]
    return []


def _sample_wrong_value(value: object, instruction: str, rng: random.Random) -> object:
    """Imitate a copying error: a word of `instruction` for a string, otherwise one of its numbers or a random one."""
    if isinstance(value, str):
        return rng.choice(re.findall(r"\w+", instruction) or [""])
    instruction_numbers = map(int, re.findall("[0-9]{1,9}", instruction))
    return rng.choice([rng.randrange(100), *instruction_numbers])


def _get_error_reply(task_instance: TaskInstance, call: Call) -> str | None:
    """Return the tool's error reply to `call`, or None if the call succeeds or fails schema validation."""
    _, request = task_instance.parse_call(call.tool, call.arguments)
    if isinstance(request, str):
        return None
    reply = task_instance.run_request(task_instance.initial_state, request).result.text
    return reply if get_reply_status(reply) == "error" else None
