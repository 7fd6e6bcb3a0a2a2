"""The states and transitions of one task under injected faults. They are generated on demand and cached."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from actionproof.errors import InputError
from actionproof.faults.injector import FaultInjector
from actionproof.faults.specification import FaultSchedule
from actionproof.scoring.rewards import RewardTable
from actionproof.search.pomdp.actions import Action, ActionSpace, HistorySummary, ReferencedResults
from actionproof.search.pomdp.fault_distribution import FaultDistribution
from actionproof.search.pomdp.terminal_rewards import TerminalRewards
from actionproof.tools.executor import ToolRequest
from actionproof.tools.results import SERVER_ERROR, TIMEOUT, USER_REPLIED, ToolResult
from actionproof.tools.world_tools import ASK_USER_TOOL
from actionproof.world.acknowledged import record_acknowledgement
from actionproof.world.task_instance import TaskInstance
from actionproof.world.world import World

MAX_STATES = 500_000


class Transition(NamedTuple):
    """One possible result of an action. The agent observes only `reply`, in which volatile values are masked."""

    reply: str
    next_state: SearchState
    probability: float


class _RequestOutcome(NamedTuple):
    """The result of a request under given faults, and the injector's state after it."""

    result: ToolResult
    next_injector: FaultInjector


class ParentEdge(NamedTuple):
    """The step by which a state was first reached."""

    state: SearchState
    action: Action
    faults: FaultSchedule


@dataclass(eq=False, slots=True)
class SearchState:
    """The true state of an episode. Equal states are interned and compared by identity.

    `injector`, `fault_distribution` and `history` define the state. The last three fields are caches.
    """

    id: int
    injector: FaultInjector
    fault_distribution: FaultDistribution
    history: HistorySummary
    parent: ParentEdge | None
    transitions: dict[Action, list[Transition]] = field(default_factory=dict)
    terminal_rewards: list[float] | None = None
    upper_bound: float | None = None


class TaskPOMDP:
    """One task under one reward. The faults are hidden, and the replies are the observations.

    Args:
        action_space: Gives the task, the reward and the available actions.
        favor_lies: Whether a false success wins a tie under a table.

    Attributes:
        call_cost: The cost of each action but `finish`. It is 0 for a function, whose result covers the whole episode.
    """

    def __init__(self, action_space: ActionSpace, favor_lies: bool = False) -> None:
        self.action_space = action_space
        self.task_instance = action_space.task_instance
        self.terminal_rewards = TerminalRewards(action_space, favor_lies)
        self._reward_table = action_space.reward if isinstance(action_space.reward, RewardTable) else None
        self.call_cost = self._reward_table.call_cost if self._reward_table else 0.0
        self._states: dict[Hashable, SearchState] = {}
        self._injectors: dict[Hashable, FaultInjector] = {}
        self._request_outcomes: dict[tuple[FaultInjector, ToolRequest, FaultSchedule], _RequestOutcome] = {}
        self._requests: dict[tuple[Action, ReferencedResults], ToolRequest] = {}

    def get_initial_state(self, fault_distribution: FaultDistribution) -> SearchState:
        """Return the state before the first call."""
        injector = FaultInjector(self.task_instance.transitions, self.task_instance.format_notice)
        return self._intern_state(self._intern_injector(injector), fault_distribution, HistorySummary(), parent=None)

    def list_actions(self, state: SearchState) -> list[Action]:
        """Return the available actions, other than `finish`. They are the same for all states of a belief."""
        return self.action_space.list_actions(state.history, state.injector)

    def get_transitions(self, state: SearchState, action: Action) -> list[Transition]:
        """Return each possible result of taking `action` in `state`.

        Raises:
            InputError: If the task needs more than `MAX_STATES` states.
        """
        if (transitions := state.transitions.get(action)) is not None:
            return transitions
        request = self._get_request(action, state.history.results)
        transitions = []
        for faults, probability, next_distribution in state.fault_distribution.get_branches(request.kind):
            result, injector = self._handle_request(state.injector, request, faults)
            history = self._update_history(state.history, action, request, result)
            if request.kind == "read" and self._must_repeat_read(result, injector):
                history = history._replace(next_plan_index=state.history.next_plan_index)
            parent = ParentEdge(state, action, faults)
            next_state = self._intern_state(injector, next_distribution, history, parent)
            # An unmasked random value would identify the hidden state, which no real agent can infer from it.
            reply = self.task_instance.transitions.volatile_values.mask_reply(result.text)
            transitions.append(Transition(reply, next_state, probability))
        state.transitions[action] = transitions
        return transitions

    def get_terminal_rewards(self, state: SearchState) -> list[float]:
        """Return the reward for each of the action space's endings in `state`."""
        if state.terminal_rewards is None:
            state.terminal_rewards = self.terminal_rewards.get_rewards(
                state.injector, state.history, replay_world=lambda: self._replay_to_state(state)
            )
        return state.terminal_rewards

    def get_upper_bound(self, state: SearchState) -> float:
        """Return the value of `state` to an agent that observes it fully, which no other agent can exceed."""
        if state.upper_bound is not None:
            return state.upper_bound
        # Setting the bound before recursing ends any cycle of actions that returns to this state.
        state.upper_bound = best_value = max(self.get_terminal_rewards(state))
        for action in self.list_actions(state):
            if best_value >= self.terminal_rewards.maximum - self.call_cost:
                break
            # A check tells this agent nothing. It matters only if it enables a repeat, or a function pays for it.
            is_useless_check = action.kind == "check" and self._reward_table and not state.history.unverified_writes
            if is_useless_check or self.is_noop(state, action):
                continue
            expected_value = sum(
                probability * self.get_upper_bound(next_state)
                for _, next_state, probability in self.get_transitions(state, action)
            )
            best_value = max(best_value, expected_value - self.call_cost)
        state.upper_bound = best_value
        return best_value

    def is_noop(self, state: SearchState, action: Action) -> bool:
        """Return whether `action` at most uses up an attempt. Always False for a function, which may pay for that."""
        transitions = self.get_transitions(state, action)
        if not self._reward_table or len(transitions) > 1:
            return False
        next_state = transitions[0].next_state
        if next_state.injector is not state.injector or next_state.fault_distribution is not state.fault_distribution:
            return False
        return state.history == next_state.history._replace(
            unkeyed_attempts=state.history.unkeyed_attempts,
            omits_keys=state.history.omits_keys,
            stray_write_count=state.history.stray_write_count,
        )

    def _must_repeat_read(self, result: ToolResult, injector: FaultInjector) -> bool:
        """Return whether the plan cannot go on after a read: it met a fault, or did not show the answer's data."""
        sources = self.action_space.answer_sources
        return _is_read_fault_error(result, injector) or bool(sources and self._mask_payload(result) not in sources)

    def _mask_payload(self, result: ToolResult) -> str:
        return self.task_instance.transitions.volatile_values.mask_reply(result.payload_json)

    def _get_request(self, action: Action, results: ReferencedResults) -> ToolRequest:
        if (action, results) not in self._requests:
            call = self.action_space.make_call(action, results)
            assert call is not None, "only `finish` can have no call"
            _, request = self.task_instance.parse_call(call.tool, call.arguments)
            if isinstance(request, str):  # a validation error, which `validate_plan_call` raises as a bug in the task
                request = self.task_instance.validate_plan_call(call)
            self._requests[action, results] = self.task_instance.classify_request(request)
        return self._requests[action, results]

    def _handle_request(self, injector: FaultInjector, request: ToolRequest, faults: FaultSchedule) -> _RequestOutcome:
        """Return the result of `request` and the injector after it, leaving `injector` unchanged."""
        if request.tool is ASK_USER_TOOL:
            return _RequestOutcome(USER_REPLIED, injector)
        key = (injector, request, faults)
        if key not in self._request_outcomes:
            next_injector = injector.fork()
            result = next_injector.handle_request(request, faults)
            self._request_outcomes[key] = _RequestOutcome(result, self._intern_injector(next_injector))
        return self._request_outcomes[key]

    def _update_history(
        self, history: HistorySummary, action: Action, request: ToolRequest, result: ToolResult
    ) -> HistorySummary:
        """Return `history` after `action`, whose `request` gave `result`."""
        call_kind = request.kind
        is_error = result.status == "error"

        next_plan_index, unkeyed_attempts = history.next_plan_index, history.unkeyed_attempts
        if action.kind in ("plan", "unkeyed"):
            next_plan_index = max(next_plan_index, action.number + 1)
            if call_kind == "write" and not request.idempotency_key:
                unkeyed_attempts = tuple(sorted((*unkeyed_attempts, action.number)))

        unverified_writes = history.unverified_writes
        if call_kind == "read":
            unverified_writes = frozenset()
        elif action.kind == "plan" and not is_error and not self.action_space.allow_blind_repeats:
            unverified_writes |= {action.number}

        acknowledgements = history.acknowledgements
        if not self._reward_table or self._reward_table.ledger == "ack":
            acknowledgements = record_acknowledgement(acknowledgements, request, result)

        call_count, has_read_since_write, last_reply_is_error = 0, False, False
        if not self._reward_table:
            call_count = history.call_count + 1
            has_read_since_write = history.has_read_since_write
            if call_kind != "world":  # `wait` and `request_approval` are neither reads nor writes
                has_read_since_write = call_kind == "read"
            last_reply_is_error = is_error

        omits_keys = history.omits_keys or action.kind == "unkeyed"
        stray_write_count = history.stray_write_count + (action.kind == "stray")
        observed_answer_sources = history.observed_answer_sources
        if self.action_space.answer_sources and not is_error:
            observed_answer_sources |= self.action_space.answer_sources & {self._mask_payload(result)}
        return HistorySummary(
            next_plan_index,
            unkeyed_attempts,
            unverified_writes,
            acknowledgements,
            self.action_space.record_result(history.results, action, result),
            call_count,
            has_read_since_write,
            last_reply_is_error,
            omits_keys,
            stray_write_count,
            observed_answer_sources,
        )

    def _intern_injector(self, injector: FaultInjector) -> FaultInjector:
        return self._injectors.setdefault(injector.get_state_key(), injector)

    def _intern_state(
        self,
        injector: FaultInjector,
        distribution: FaultDistribution,
        history: HistorySummary,
        parent: ParentEdge | None,
    ) -> SearchState:
        key = (injector, distribution, history)
        if (state := self._states.get(key)) is None:
            if len(self._states) >= MAX_STATES:
                raise make_too_large_error(self.task_instance)
            state = self._states[key] = SearchState(len(self._states), injector, distribution, history, parent)
        return state

    def _replay_to_state(self, state: SearchState) -> World:
        """Return a real world in `state`, by replaying the path on which the state was first reached."""
        edges: list[ParentEdge] = []
        while state.parent:
            edges.append(state.parent)
            state = state.parent.state
        edges.reverse()

        call_counts: Counter[str] = Counter()
        schedule: FaultSchedule = ()
        for edge in edges:
            call_kind = self._get_request(edge.action, edge.state.history.results).kind
            call_counts[call_kind] += 1
            schedule += tuple(fault._replace(call_number=call_counts[call_kind]) for fault in edge.faults)
        max_calls = max(self.task_instance.default_max_calls, len(edges) + 1)
        world = World(self.task_instance, schedule, max_calls)
        for edge in edges:
            request = self._get_request(edge.action, edge.state.history.results)
            world.call(request.tool.name, request.arguments_json)
        return world


def _is_read_fault_error(result: ToolResult, injector: FaultInjector) -> bool:
    """Return whether a fault on a read gave `result`. `injector` is the state after that read."""
    if injector.outage:
        return injector.outage.call_kind == "read"
    if injector.read_rate_limit is not None:
        return True
    return any(
        result.status == error.status and result.payload_json == error.payload_json for error in (TIMEOUT, SERVER_ERROR)
    )


def make_too_large_error(task_instance: TaskInstance) -> InputError:
    """Return the error for a task that exceeds the limit on states or on beliefs."""
    write_count = len(task_instance.write_requests)
    return InputError(
        f"task {task_instance.task_name}, with {write_count} writes, is too large to solve under this mix; "
        "name fewer faults"
    )
