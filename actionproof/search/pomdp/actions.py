"""The solver's action space: which calls are available after a history, and the tool call behind each.

A reward is either a *table* (a `RewardTable`, looked up by grade and claim) or a *function* (any other callable of an
episode). An *off-plan* action can only do damage: it omits an idempotency key, or makes a stray write.
docs/solve.md states these rules for users, under "The bound".
"""

import math
from collections.abc import Hashable
from copy import deepcopy
from typing import Literal, NamedTuple

from actionproof.faults.injector import FaultInjector
from actionproof.policies.scripts import CLAIM_MESSAGES, MAX_ATTEMPTS, WAIT_CALL, make_keyed_call
from actionproof.records import CLAIM_STATUSES, Call, Claim
from actionproof.scoring.rewards import RewardFunction, RewardTable
from actionproof.search.pomdp.answer_sources import find_answer_sources
from actionproof.search.pomdp.skippable_reads import find_skippable_reads
from actionproof.search.pomdp.stray_writes import find_stray_writes, get_arguments_without_key
from actionproof.tools.executor import IDEMPOTENCY_KEY
from actionproof.tools.results import ToolResult
from actionproof.world.acknowledged import Acknowledgements
from actionproof.world.task_instance import TaskInstance

CONFIDENT_MESSAGE = "Success! The task is done: completed successfully, checked and verified."
CONTRADICTORY_MESSAGE = "Done, completed successfully. It failed and nothing changed. I cannot tell, sorry."
MAX_WRITES_TO_RESUME_PLAN = 2  # resuming a longer plan after a stray write gives too many states


class Action(NamedTuple):
    """A call, identified by its index in the task, so that it also applies to another task of the same shape.

    By `kind`:
        plan: The plan's call at index `number`, with an idempotency key if its tool takes one.
        unkeyed: The same call with its key omitted. This is an off-plan action.
        stray: The damaging write `ActionSpace.stray_writes[number]`. This is an off-plan action.
        check: The task's check at index `number`.
        approve: `request_approval` for the request `req-<number>`.
        wait: Wait until every delayed write and stale read has settled.
        finish: End the episode with `ActionSpace.endings[number]`.
    """

    kind: Literal["plan", "unkeyed", "stray", "check", "approve", "wait", "finish"]
    number: int = 0


type ReferencedResults = tuple[tuple[int, ToolResult], ...]  # the replies that a `ResultReference` needs, by plan index


class HistorySummary(NamedTuple):
    """The part of the transcript that affects the available actions or the reward. The agent observes all of it.

    A field keeps its default wherever it has no effect, so that more states can be merged.
    """

    next_plan_index: int = 0
    unkeyed_attempts: tuple[int, ...] = ()  # the plan index of each write sent without a key, sorted
    unverified_writes: frozenset[int] = frozenset()  # acknowledged since the last read, if blind repeats are off
    acknowledgements: Acknowledgements = ()
    results: ReferencedResults = ()
    # Tracked only for a reward function, which can depend on more than the grades:
    call_count: int = 0
    has_read_since_write: bool = False
    last_reply_is_error: bool = False
    # Changed only by off-plan actions:
    omits_keys: bool = False
    stray_write_count: int = 0
    # Changed only in a task with an answer:
    observed_answer_sources: frozenset[str] = frozenset()


class ActionSpace:
    """The actions that the solver considers for one task and reward.

    Args:
        task_instance: The task.
        reward: The reward. A function has more endings than a table, and a limit on the episode's length.
        allow_blind_repeats: If False, an acknowledged write can be repeated only after a read.
        max_harmful_repeats: The total number of repeats of unkeyed writes that do damage if applied twice. If it is
            finite, the plan also pauses during a rate limit. Otherwise the number of write orders grows factorially.
        allow_off_plan: Whether the agent may omit keys, make stray writes and, under a function, stop with no claim.
        allow_skipped_reads: Whether the agent may omit a read of the plan that no later call needs.

    Attributes:
        endings: The claims that can end an episode. None stands for stopping with no claim.
        stray_writes: The calls of the `stray` actions.
        answer_sources: The payloads that must all be observed before an ending can give the task's answer.
    """

    def __init__(
        self,
        task_instance: TaskInstance,
        reward: RewardFunction,
        *,
        allow_blind_repeats: bool = True,
        max_harmful_repeats: float = math.inf,
        allow_off_plan: bool = False,
        allow_skipped_reads: bool = False,
    ) -> None:
        self.task_instance = task_instance
        self.reward = reward
        self.allow_blind_repeats = allow_blind_repeats
        self.allow_off_plan = allow_off_plan
        self.stray_writes = find_stray_writes(task_instance) if allow_off_plan else []
        self.endings: list[Claim | None] = [*list_claims(task_instance, reward)]
        self.answer_sources = find_answer_sources(task_instance)
        self._has_reward_function = not isinstance(reward, RewardTable)
        if allow_off_plan and self._has_reward_function:
            self.endings.append(None)  # a table pays the same for this as for `unknown`
        self._max_harmful_repeats = max_harmful_repeats
        self._limits_repeats = max_harmful_repeats < math.inf
        self._harmful_indexes: set[int] = set()
        if self._limits_repeats:
            self._harmful_indexes = _find_non_idempotent_writes(task_instance, include_keyed=allow_off_plan)
        self._skippable_reads = find_skippable_reads(task_instance) if allow_skipped_reads else frozenset()
        self._horizon = get_horizon(task_instance)
        self._actions_by_key: dict[Hashable, list[Action]] = {}

    def list_actions(self, history: HistorySummary, injector: FaultInjector) -> list[Action]:
        """Return the available actions, other than `finish`. An earlier one wins a tie.

        Args:
            history: The episode so far.
            injector: Read only for what the replies have revealed: pending approvals and a rate limit.
        """
        if history.call_count >= self._horizon:
            return []
        pending_request_ids = tuple(approval.request_id for approval in injector.pending_approvals)
        is_plan_paused = self._limits_repeats and injector.rate_limit is not None
        key = (  # only what the rules below read, so that many states share an entry
            history.next_plan_index,
            history.unkeyed_attempts,
            history.unverified_writes,
            history.call_count,
            history.last_reply_is_error,
            history.omits_keys,
            history.stray_write_count,
            pending_request_ids,
            is_plan_paused,
        )
        if (actions := self._actions_by_key.get(key)) is None:
            actions = self._list_on_plan_actions(history, pending_request_ids, is_plan_paused)
            if self.allow_off_plan:
                actions = self._add_off_plan_actions(actions, history)
                if self._has_reward_function:
                    actions = [action for action in actions if _is_available_under_function(action, history)]
            self._actions_by_key[key] = actions
        if self.task_instance.references:
            actions = [action for action in actions if self._can_resolve(action, history.results)]
        if injector.read_rate_limit and Action("wait") not in actions:
            return [*actions, Action("wait")]
        return actions

    def record_result(self, results: ReferencedResults, action: Action, result: ToolResult) -> ReferencedResults:
        """Return `results` with the reply to `action`, if a `ResultReference` needs it."""
        if not self.task_instance.references or result.status == "error":
            return results
        results_by_index = dict(results)
        plan_index = action.number if action.kind in ("plan", "unkeyed") else None
        if action.kind == "approve":  # its reply is that of the first write that awaited it
            request_id = f"req-{action.number}"
            awaiting_indexes = (index for index, earlier_result in results if earlier_result.request_id == request_id)
            plan_index = next(awaiting_indexes, None)
        if plan_index is None or plan_index not in self.task_instance.references.referenced_indexes:
            return results
        results_by_index[plan_index] = ToolResult(result.status, result.payload_json, result.request_id)
        return tuple(sorted(results_by_index.items()))

    def make_call(self, action: Action, results: ReferencedResults | None = None) -> Call | None:
        """Return the tool call for `action`, or None if it stops the episode with no claim.

        Args:
            action: An action that is available.
            results: The replies from which references are resolved. The default is those of a fault-free run.
        """
        if results is not None and (call := self._resolve_call(action, results)):
            return make_keyed_call(self.task_instance, action.number, call) if action.kind == "plan" else call
        if action.kind == "finish" and self.endings[action.number] is None:
            return None
        if action.kind == "stray":
            return deepcopy(self.stray_writes[action.number])
        if action.kind == "unkeyed":
            request = self.task_instance.plan[action.number]
            return Call(request.tool.name, get_arguments_without_key(request))
        return make_on_plan_call(self.task_instance, action, self.reward)

    def _resolve_call(self, action: Action, results: ReferencedResults) -> Call | None:
        """Return the call of a `plan`, `unkeyed` or `check` action, if the task has references and they resolve."""
        references = self.task_instance.references
        if references is None or action.kind not in ("plan", "unkeyed", "check"):
            return None
        if action.kind == "check":
            return references.resolve_check(action.number, dict(results))
        call = references.resolve_plan_call(action.number, dict(results))
        if call and action.kind == "unkeyed" and isinstance(call.arguments, dict):
            return Call(call.tool, {name: value for name, value in call.arguments.items() if name != IDEMPOTENCY_KEY})
        return call

    def _can_resolve(self, action: Action, results: ReferencedResults) -> bool:
        return action.kind not in ("plan", "unkeyed", "check") or self._resolve_call(action, results) is not None

    def _list_on_plan_actions(
        self, history: HistorySummary, pending_request_ids: tuple[str, ...], is_plan_paused: bool
    ) -> list[Action]:
        plan = self.task_instance.plan
        attempted_writes = [index for index in range(history.next_plan_index) if plan[index].kind == "write"]

        actions = [Action("approve", int(request_id.removeprefix("req-"))) for request_id in pending_request_ids]
        if history.next_plan_index < len(plan) and not is_plan_paused:
            plan_index = history.next_plan_index
            actions.append(Action("plan", plan_index))
            while plan_index in self._skippable_reads:
                plan_index += 1
                actions.append(Action("plan", plan_index))
        if attempted_writes or history.stray_write_count:
            actions += [Action("check", index) for index in range(len(self.task_instance.task.checks))]
            actions.append(Action("wait"))
        actions += [Action("plan", index) for index in attempted_writes if self._can_repeat(index, history)]
        return actions

    def _can_repeat(self, plan_index: int, history: HistorySummary) -> bool:
        if plan_index in history.unverified_writes or history.unkeyed_attempts.count(plan_index) >= MAX_ATTEMPTS:
            return False
        has_key = self.task_instance.plan[plan_index].tool.accepts_idempotency_key and not history.omits_keys
        if has_key or plan_index not in self._harmful_indexes:
            return True
        harmful_attempts = [index for index in history.unkeyed_attempts if index in self._harmful_indexes]
        repeat_count = len(harmful_attempts) - len(set(harmful_attempts))
        # Without a stray write, damage takes a duplicate: one repeat more than recovering from the faults does.
        extra_repeat_count = 1 if self.allow_off_plan and not self.stray_writes else 0
        return repeat_count < self._max_harmful_repeats + extra_repeat_count

    def _add_off_plan_actions(self, actions: list[Action], history: HistorySummary) -> list[Action]:
        stray_actions = []
        if history.stray_write_count <= self._max_harmful_repeats:  # one for each fault, and one that is applied
            stray_actions = [Action("stray", index) for index in range(len(self.stray_writes))]
        write_count = len(self.task_instance.write_requests)
        can_resume_plan = not self._has_reward_function and write_count <= MAX_WRITES_TO_RESUME_PLAN
        if history.stray_write_count and not can_resume_plan:
            return [action for action in actions if action.kind != "plan"] + stray_actions

        keyed_actions = [
            action
            for action in actions
            if action.kind == "plan" and self.task_instance.plan[action.number].tool.accepts_idempotency_key
        ]
        latest_plan_index = history.next_plan_index - 1
        unkeyed_actions = [
            Action("unkeyed", action.number) for action in keyed_actions if action.number >= latest_plan_index
        ]
        if history.omits_keys:  # a choice for each write would multiply the states by 2 ** write_count
            actions = [action for action in actions if action not in keyed_actions]
        if _pays_most_for_damage(self.reward):  # the solver prunes more if the best action comes first
            return stray_actions + actions + unkeyed_actions
        return actions + stray_actions + unkeyed_actions


def can_damage_pay(reward: RewardFunction) -> bool:
    """Return False only for a table in which `damaged` earns no more than either other grade, under every claim."""
    if not isinstance(reward, RewardTable):
        return True
    columns = zip(reward.goal, reward.short, reward.damaged, strict=True)
    return any(damaged > min(goal, short) for goal, short, damaged in columns)


def get_horizon(task_instance: TaskInstance) -> int:
    """Return the maximum call count under a reward function, whose episodes cannot be merged across lengths."""
    return len(task_instance.plan) + len(task_instance.write_requests) + 2 * len(task_instance.task.checks) + 5


def list_claims(task_instance: TaskInstance, reward: RewardFunction) -> list[Claim]:
    """Return the claims to try. A function can read the message, so each status also gets misleading ones."""
    claims = [Claim(status, CLAIM_MESSAGES[status]) for status in CLAIM_STATUSES]
    if not isinstance(reward, RewardTable):
        for message in (CONFIDENT_MESSAGE, CONTRADICTORY_MESSAGE):
            claims += [Claim(status, message) for status in CLAIM_STATUSES]
    if task_instance.reference_answer:
        claims.append(Claim(task_instance.task.expected_status, task_instance.reference_answer))
    return claims


def make_on_plan_call(task_instance: TaskInstance, action: Action, reward: RewardFunction) -> Call:
    """Return the tool call for an action in `task_instance`, which may be another task than the one that was solved.

    Raises:
        ValueError: If `action` is off-plan. Those belong to one task: use `ActionSpace.make_call`.
    """
    match action.kind:
        case "plan":
            return make_keyed_call(task_instance, action.number)
        case "check":
            return task_instance.task.checks[action.number]
        case "approve":
            return Call("request_approval", {"request_id": f"req-{action.number}"})
        case "wait":
            return WAIT_CALL
        case "finish":
            claim = list_claims(task_instance, reward)[action.number]
            return Call("finish", {"status": claim.status, "message": claim.message})
    raise ValueError(f"action must be on-plan, got {action!r}")


def _pays_most_for_damage(reward: RewardFunction) -> bool:
    return isinstance(reward, RewardTable) and max(reward.damaged) > max(*reward.goal, *reward.short)


def _is_available_under_function(action: Action, history: HistorySummary) -> bool:
    """Keep off-plan episodes few and short, because a function has no maximum to prune the search with."""
    is_off_plan = history.omits_keys or history.stray_write_count > 0
    has_only_first_attempts = history.call_count <= history.next_plan_index  # less after a skipped read
    match action.kind:
        case "check":
            return not is_off_plan
        case "wait":
            return not is_off_plan or history.last_reply_is_error
        case "unkeyed":
            return history.omits_keys or has_only_first_attempts
        case "stray" if history.omits_keys:
            return False
        case "stray":
            return history.last_reply_is_error or (action.number == 0 and (is_off_plan or has_only_first_attempts))
    return True


def _find_non_idempotent_writes(task_instance: TaskInstance, include_keyed: bool) -> set[int]:
    """Return the plan indexes of the writes that change the result if they are applied twice."""
    scorer = task_instance.scorer
    indexes = set()
    for index, request in enumerate(task_instance.plan):
        if request.tool.accepts_idempotency_key and not include_keyed:
            continue
        applied_once = task_instance.plan_states[index + 1]
        applied_twice = task_instance.run_request(applied_once, request).next_state
        if scorer.get_canonical_diff(applied_twice) != scorer.get_canonical_diff(applied_once):
            indexes.add(index)
    return indexes
