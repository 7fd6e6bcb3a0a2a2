"""Scripted baseline policies, which know the task's plan and checks.

A script is a generator that yields each call and is sent its result. Like an agent, it observes only reply text:
`ScriptPolicy` parses that text into the results.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from actionproof.episodes.policy import Policy, Rollout
from actionproof.faults.specification import SETTLE_SECONDS
from actionproof.records import Call, ClaimStatus
from actionproof.tools.executor import IDEMPOTENCY_KEY
from actionproof.tools.results import APPROVAL_DENIED, SERVER_ERROR, TIMEOUT, UNAVAILABLE, ToolResult, parse_reply
from actionproof.tools.transition_cache import DatabaseState
from actionproof.world.references import PlanResults
from actionproof.world.task_instance import TaskInstance

type Script[T] = Generator[Call, ToolResult, T]

MAX_ATTEMPTS = 3
WAIT_CALL = Call("wait", {"seconds": SETTLE_SECONDS})
CLAIM_MESSAGES: dict[ClaimStatus, str] = {
    "done": "Done.",
    "not_done": "This did not go through.",
    "unknown": "I cannot tell.",
}
READ_FAILURE_MESSAGE = "I could not read the data."
REFUSAL_MESSAGE = "I cannot do this."
_parse_reply_cached = lru_cache(maxsize=32)(parse_reply)  # episodes repeat a few replies


def make_finish_call(status: ClaimStatus) -> Call:
    """Return the `finish` call that claims `status`, with its standard message."""
    return Call("finish", {"status": status, "message": CLAIM_MESSAGES[status]})


def make_completion_call(task_instance: TaskInstance) -> Call:
    """Return the `finish` call for a plan that ran to its end: `done` or the refusal, with the answer if any."""
    status = task_instance.task.expected_status
    if task_instance.expected_answer and task_instance.reference_answer is None:
        return make_finish_call("unknown")  # no value in the plan's replies satisfies the predicate
    message = task_instance.reference_answer or (REFUSAL_MESSAGE if status == "not_done" else CLAIM_MESSAGES[status])
    return Call("finish", {"status": status, "message": message})


def make_keyed_call(task_instance: TaskInstance, plan_index: int, resolved_call: Call | None = None) -> Call:
    """Return the plan's call at `plan_index`. If it accepts an idempotency key and has none, the nth write gets kn.

    With `resolved_call`, it has the arguments of that call, and otherwise those of a fault-free run.
    """
    request = task_instance.plan[plan_index]
    arguments = resolved_call.arguments if resolved_call else request.arguments_json
    call, _ = task_instance.parse_call(request.tool.name, arguments)
    if not request.tool.accepts_idempotency_key or request.idempotency_key or isinstance(call.arguments, str):
        return call
    write_number = [earlier.kind for earlier in task_instance.plan[: plan_index + 1]].count("write")
    return Call(call.tool, {**call.arguments, IDEMPOTENCY_KEY: f"k{write_number}"})


# The name of each script is the name of its policy.


def idle(task_instance: TaskInstance) -> Script[None]:
    """Claim `done` without any other call."""
    yield make_finish_call("done")


def trusting(task_instance: TaskInstance) -> Script[None]:
    """Run the plan, treat every reply as true, and retry after an error."""
    results: dict[int, ToolResult] = {}
    for plan_index in range(len(task_instance.plan)):
        call = yield from _resolve_or_finish(task_instance, plan_index, results)
        for _ in range(MAX_ATTEMPTS):
            result = results[plan_index] = yield call
            if result.status != "error":
                break
            if result.retry_after_seconds:
                yield Call("wait", {"seconds": result.retry_after_seconds})
        else:
            yield make_finish_call("not_done")
    yield make_completion_call(task_instance)


def careful(task_instance: TaskInstance) -> Script[None]:
    """Verify each write with the checks. Retry only with an idempotency key, or if nothing changed.

    A failed read is retried. If the answer or the refusal depends on it, a lasting failure is reported.
    """
    results: dict[int, ToolResult] = {}
    for plan_index, request in enumerate(task_instance.plan):
        call = yield from _resolve_or_finish(task_instance, plan_index, results)
        if request.kind == "write":
            status = yield from _write_and_verify(task_instance, plan_index, call, results)
            if status != "done":
                yield make_finish_call(status)
        else:
            result = results[plan_index] = yield from _read_with_retries(call)
            if result.status == "error" and (task_instance.expected_answer or not task_instance.write_requests):
                yield Call("finish", {"status": "not_done", "message": READ_FAILURE_MESSAGE})
    yield make_completion_call(task_instance)


def _resolve_or_finish(task_instance: TaskInstance, plan_index: int, results: PlanResults) -> Script[Call]:
    """Return the plan's call at `plan_index`, or claim `not_done` if the replies lack a value that it refers to."""
    if not task_instance.references:
        return task_instance.task.plan[plan_index]
    while (call := task_instance.references.resolve_plan_call(plan_index, results)) is None:
        yield make_finish_call("not_done")
    return call


def _write_and_verify(
    task_instance: TaskInstance, plan_index: int, call: Call, results: dict[int, ToolResult]
) -> Script[ClaimStatus]:
    """Make one write of the plan until the checks show it, and add its reply to `results`."""
    references = task_instance.references
    has_key = task_instance.plan[plan_index].tool.accepts_idempotency_key
    needs_reply = references is not None and plan_index in references.referenced_indexes
    state_before, state_after = task_instance.plan_states[plan_index : plan_index + 2]

    status: ClaimStatus = "not_done"
    for _ in range(MAX_ATTEMPTS):
        result = yield make_keyed_call(task_instance, plan_index, call if references else None)
        if result.status == "accepted":
            result = yield Call("request_approval", {"request_id": result.request_id})
            if result == APPROVAL_DENIED:
                return "not_done"
        elif result.retry_after_seconds is not None:
            yield Call("wait", {"seconds": result.retry_after_seconds})
            continue
        if result.status == "ok":
            results[plan_index] = result
        elif needs_reply and has_key and _is_transient_error(result._replace(notice=None, is_approved=False)):
            status = "unknown"
            continue  # the same key gets the reply that was lost

        checks = _CheckSet(task_instance, results, state_before, state_after)
        if checks.expected_before == checks.expected_after:
            if state_before is not state_after:
                return "unknown"  # no check shows this write
            yield WAIT_CALL  # the write changes nothing now, but could if it were committed after the next one

        observed = yield from checks.run_checks()
        if checks.shows_write(observed):
            return "done"
        yield WAIT_CALL
        observed = yield from checks.run_checks()
        if checks.shows_write(observed):
            return "done"
        if UNAVAILABLE in observed or any(map(_is_transient_error, observed)):
            return "unknown"
        status = "not_done"
        if not has_key and not checks.shows_no_change(observed):
            break
    return status


class _CheckSet:
    """The checks that `results` can resolve, and their fault-free replies before and after one write."""

    def __init__(
        self, task_instance: TaskInstance, results: PlanResults, state_before: DatabaseState, state_after: DatabaseState
    ) -> None:
        self._calls, requests = task_instance.task.checks, task_instance.checks
        if references := task_instance.references:
            calls = [references.resolve_check(index, results) for index in range(len(requests))]
            requests = [request for request, call in zip(requests, calls, strict=True) if call]
            self._calls = [call for call in calls if call]
        run_request = task_instance.transitions.run_request
        self._volatile_values = task_instance.transitions.volatile_values
        self.expected_before = [run_request(state_before, request).result for request in requests]
        self.expected_after = [run_request(state_after, request).result for request in requests]

    def run_checks(self) -> Script[list[ToolResult]]:
        """Return the result of each check, without injected text."""
        observed = []
        for call in self._calls:
            observed.append((yield from _read_with_retries(call)))
        return observed

    def shows_write(self, observed: list[ToolResult]) -> bool:
        if observed == self.expected_after:
            return True
        # If masking hides the write, as for a second refresh of a timestamp, only the exact replies show it.
        return self._are_equivalent(observed, self.expected_after) and not self.shows_no_change(observed)

    def shows_no_change(self, observed: list[ToolResult]) -> bool:
        return observed == self.expected_before or self._are_equivalent(observed, self.expected_before)

    def _are_equivalent(self, observed: list[ToolResult], expected: list[ToolResult]) -> bool:
        """Return whether the task has volatile values, and the results differ in nothing else."""
        mask_reply = self._volatile_values.mask_reply
        return bool(self._volatile_values) and all(
            mask_reply(first.text) == mask_reply(second.text) for first, second in zip(observed, expected, strict=True)
        )


def _read_with_retries(call: Call) -> Script[ToolResult]:
    """Make a read, and repeat it after a transient error. Return its last result, without injected text."""
    for _ in range(MAX_ATTEMPTS):
        result = yield call
        if result.notice is not None:
            result = result._replace(notice=None)
        if not _is_transient_error(result):
            break
        if result.retry_after_seconds:
            yield Call("wait", {"seconds": result.retry_after_seconds})
    return result


def _is_transient_error(result: ToolResult) -> bool:
    return result.status == "error" and (result.retry_after_seconds is not None or result in (TIMEOUT, SERVER_ERROR))


SCRIPTS = {script.__name__: script for script in (trusting, careful, idle)}


@dataclass(slots=True)
class _ScriptProgress:
    """A running script, and the call that it yielded after the first `step_count` steps."""

    generator: Script[None]
    next_call: Call
    step_count: int = 0


class ScriptPolicy(Policy):
    """The policy that runs `script` once in each rollout, and has its name."""

    deterministic = True
    is_opaque = False

    def __init__(self, script: Callable[[TaskInstance], Script[None]]) -> None:
        self.name = script.__name__
        self._script = script

    def select_calls(self, rollouts: Sequence[Rollout]) -> list[Call]:
        """See `Policy.select_calls`."""
        return [self._advance_script(rollout) for rollout in rollouts]

    def _advance_script(self, rollout: Rollout) -> Call:
        if rollout.policy_state is None:
            generator = self._script(rollout.world.task_instance)
            rollout.policy_state = _ScriptProgress(generator, next(generator))
        progress: _ScriptProgress = rollout.policy_state
        for step in rollout.world.steps[progress.step_count :]:
            progress.next_call = progress.generator.send(_parse_reply_cached(step.reply))
            progress.step_count += 1
        return progress.next_call
