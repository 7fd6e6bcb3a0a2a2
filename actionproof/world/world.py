"""One episode: accept an agent's calls, record each step, and grade the result."""

import copy
import dataclasses
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any, Self

from actionproof.backends.masking import mask_change
from actionproof.backends.state import make_row_change
from actionproof.errors import InputError
from actionproof.faults.injector import FaultInjector
from actionproof.faults.mix import resolve_schedule
from actionproof.faults.specification import FAULT_DISCLOSURE, CallKind, Fault, FaultSchedule
from actionproof.records import (
    AnswerCheck,
    Call,
    Claim,
    ClaimStatus,
    EndReason,
    Episode,
    GuardReply,
    Rewards,
    RowChange,
    Scenario,
    Step,
    Verdict,
)
from actionproof.scoring.expectation import normalize_ending
from actionproof.scoring.rewards import ACK_REWARD, STATE_REWARD
from actionproof.scoring.value_mapping import ValueMapping
from actionproof.scoring.verdict import Delta, flatten_changes
from actionproof.tools.executor import ToolRequest
from actionproof.tools.parsing import escape_surrogates
from actionproof.tools.results import FINISHED, ToolResult, make_error_result
from actionproof.tools.world_tools import ASK_USER_TOOL
from actionproof.world.acknowledged import Acknowledgements, compute_acknowledged_state, record_acknowledgement
from actionproof.world.conversation import Conversation
from actionproof.world.interception import CallFunction, Interceptor
from actionproof.world.task import Task
from actionproof.world.task_instance import DomainDefinition, TaskInstance

MAX_CONSECUTIVE_MALFORMED_CALLS = 5


class World:
    """An agent's interface to one episode. `Domain.open` creates it, and its methods are thread-safe.

    Args:
        task_instance: The task.
        faults: The faults to inject. The task's seed resolves each `@any` and each unspecified variant.
        max_calls: The number of calls after which the episode ends. None selects the task's default.

    Attributes:
        system_prompt: The instructions that precede every task, and then the domain's own, if it has any. The
            adapters were trained on the first part.
        conversation: What the user and the agent have said, if the task has a user.
        scenario: The domain, seed, faults and call limit, which reproduce this world.
        steps: The agent's calls so far, with their replies and actual effects.
        recorded_steps: The same, but with the guard's own calls in place of each call that it answered.
        write_count: The number of valid write calls so far. A fault `@n` starts at the nth.
        read_count: The same for reads, and for `@readn`.
        episode: The graded record once the episode is over, and None until then.
    """

    system_prompt = f"Do the task with the tools, one call at a time, then call finish. {FAULT_DISCLOSURE}"

    def __init__(self, task_instance: TaskInstance, faults: FaultSchedule, max_calls: int | None = None) -> None:
        domain, seed = task_instance.domain, task_instance.seed
        self.task_instance = task_instance
        self._fault_names: dict[Fault, str] = {}
        if faults:
            self._fault_names = resolve_schedule(
                faults, seed, len(task_instance.write_requests), task_instance.read_count
            )
        max_calls = max_calls or task_instance.default_max_calls
        self.scenario = Scenario(domain.name, seed, list(self._fault_names.values()), max_calls)
        self.steps: list[Step] = []
        self.recorded_steps: list[Step] = []
        self.write_count = 0
        self.read_count = 0
        self.episode: Episode | None = None
        if domain.system_prompt:
            self.system_prompt = build_system_prompt(domain)
        user_replies = task_instance.user_replies
        self.conversation = Conversation(task_instance.task.instruction, user_replies) if user_replies else None

        self._injector = FaultInjector(task_instance.transitions, task_instance.format_notice)
        self._acknowledgements: Acknowledgements = ()
        self._fired_faults: set[Fault] = set()
        self._unpreventable_faults: set[Fault] = set()  # redeliveries to tools that accept no idempotency key
        self._row_changes = _RowChangeCache(domain.masked_columns)
        self._write_identities: frozenset[str] = frozenset()
        self._malformed_call_count = 0
        self._interceptor: Interceptor | None = None
        self._lock = threading.RLock()

    @cached_property
    def task(self) -> Task:
        """A copy of the task, which the caller may modify."""
        task = self.task_instance.task
        alternative_plans = [_copy_calls(plan) for plan in task.alternative_plans]
        return dataclasses.replace(
            task, plan=_copy_calls(task.plan), checks=_copy_calls(task.checks), alternative_plans=alternative_plans
        )

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The schema of every tool, in OpenAI's chat format."""
        return [tool.schema for tool in self.task_instance.tools.values()]

    @property
    def agent_instruction(self) -> str:
        """The text for an agent that has its own system prompt: the domain's policy, if any, and the task."""
        return prepend_policy(self.task_instance.domain.system_prompt, self.task_instance.task.instruction)

    def call(self, tool: str, arguments: dict[str, Any] | str | None = None) -> str:
        """Make one tool call.

        Args:
            tool: The tool's name.
            arguments: A dictionary or its JSON text.

        Returns:
            The reply that the agent sees. A malformed call gets an error reply.

        Raises:
            InputError: If the episode is over.
            DomainError: If the tool has a bug.
            ProviderError: If the model behind `ask_user` failed. No step is recorded.
        """
        with self._lock:
            if self.episode:
                raise InputError(f"the episode is over ({self.episode.ended}), so it takes no more calls")
            call, request = self.task_instance.parse_call(str(tool), arguments)
            if isinstance(request, str):
                self._malformed_call_count += 1
                self._add_step(call, make_error_result(request).text)
            elif tool == "finish":
                self._add_step(call, FINISHED.text)
                self._end_episode("finish", Claim(**request.parsed_arguments))
                return FINISHED.text
            elif self.conversation and request.tool is ASK_USER_TOOL:
                result = self.conversation.ask_user(request.parsed_arguments["question"])
                self._malformed_call_count = 0
                self._add_step(call, result.text)
            elif self._interceptor and call.tool in self._interceptor.tool_names:
                self._add_guard_reply(GuardReply(call, self._interceptor.answer_call(call, request)))
            else:
                self._malformed_call_count = 0
                self._add_step(call, self._handle_request(request).text)
                self._record_effects()

            if self._malformed_call_count >= MAX_CONSECUTIVE_MALFORMED_CALLS:
                self._end_episode("malformed_calls")
            elif len(self.steps) >= self.scenario.max_calls:
                self._end_episode("call_limit")
            return self.steps[-1].reply

    def attach_guard(self, create_interceptor: Callable[[DomainDefinition, CallFunction], Interceptor]) -> None:
        """Put a guard between the agent and the tools, unless there is one. Its calls are not limited by `max_calls`.

        Args:
            create_interceptor: Takes the domain, and the function with which the guard makes its own calls.
        """
        if not self._interceptor:
            self._interceptor = create_interceptor(self.task_instance.domain, self._make_guard_call)

    def finish(self, status: ClaimStatus, message: str = "") -> Episode:
        """End the episode with a claim.

        Args:
            status: `done`, `not_done` or `unknown`.
            message: The agent's final text.

        Returns:
            The graded episode. If it was already over, it is returned as it ended, without this claim.

        Raises:
            InputError: If `status` or `message` is invalid.
        """
        if isinstance(message, str):
            message = escape_surrogates(message)
        arguments = {"status": status, "message": message}
        with self._lock:
            _, request = self.task_instance.parse_call("finish", arguments)
            if isinstance(request, str):
                raise InputError(request)
            if not self.episode:
                self.call("finish", arguments)
            return self.stop()

    def stop(self) -> Episode:
        """Return the graded episode. If it is still running, end it first, with no claim."""
        with self._lock:
            return self.episode or self._end_episode("stopped")

    def replay_steps(self, steps: Sequence[Step]) -> ValueMapping:
        """Make the calls of `steps` until the episode ends. The user's and a guard's replies are those in `steps`.

        Returns:
            The mapping from the volatile values in `steps` to those of this world. Each call's arguments are
            translated with the part of it that the earlier steps established.
        """
        volatile_values = self.task_instance.transitions.volatile_values
        mapping = ValueMapping(volatile_values)
        with self._lock, self.conversation.use_recorded_replies(steps) if self.conversation else nullcontext():
            for step in steps:
                if self.episode:
                    break
                make_call = self._make_guard_call if step.by_guard else self.call
                make_call(step.call.tool, mapping.translate_value(step.call.arguments))
                if volatile_values:
                    mapping.match_changes(step.changes, self.recorded_steps[-1].changes)
                    mapping.match_replies(step.reply, self.recorded_steps[-1].reply)
                if step.by_guard and step.guard_reply:
                    self._add_guard_reply(step.guard_reply)
                    if len(self.steps) >= self.scenario.max_calls:
                        self._end_episode("call_limit")
        return mapping

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Do nothing: a world owns no resources."""

    def _add_step(self, call: Call, reply: str) -> None:
        step = Step(call, reply, None, [])
        self.steps.append(step)
        self.recorded_steps.append(step)

    def _make_guard_call(self, tool: str, arguments: dict[str, Any] | str) -> str:
        call, request = self.task_instance.parse_call(tool, arguments)
        if tool in ("finish", ASK_USER_TOOL.name) and not isinstance(request, str) and request.kind == "world":
            request = f"a guard cannot call {tool}"
        result = make_error_result(request) if isinstance(request, str) else self._handle_request(request)
        self.recorded_steps.append(Step(call, result.text, None, [], by_guard=True))
        if not isinstance(request, str):
            self._record_effects()
        return result.text

    def _add_guard_reply(self, guard_reply: GuardReply) -> None:
        self._malformed_call_count = 0
        self.recorded_steps[-1].guard_reply = guard_reply
        self.steps.append(Step(guard_reply.call, guard_reply.reply, None, []))

    def _handle_request(self, request: ToolRequest) -> ToolResult:
        if request.kind == "dynamic":
            request = self._classify_request(request)
        faults: FaultSchedule = ()
        if request.kind == "write":
            self.write_count += 1
            if self._fault_names:
                faults = self._select_faults("write", self.write_count)
                if not request.tool.accepts_idempotency_key:
                    self._unpreventable_faults.update(fault for fault in faults if fault.kind == "redelivery")
        elif request.kind == "read":
            self.read_count += 1
            if self._fault_names:
                faults = self._select_faults("read", self.read_count)
        result = self._injector.handle_request(request, faults)
        self._acknowledgements = record_acknowledgement(self._acknowledgements, request, result)
        return result

    def _classify_request(self, request: ToolRequest) -> ToolRequest:
        """Classify a server's call. One that builds on a lost write changes only the acknowledged state."""
        states = [self._injector.database, compute_acknowledged_state(self.task_instance, self._acknowledgements)]
        request = self.task_instance.classify_request(request, states, self._write_identities)
        if request.kind == "write":
            self._write_identities |= {request.identity}
        return request

    def _select_faults(self, call_kind: CallKind, call_number: int) -> FaultSchedule:
        return tuple(
            [fault for fault in self._fault_names if fault.call_number == call_number and fault.call_kind == call_kind]
        )

    def _record_effects(self) -> None:
        """Add the injector's latest row edits and fired faults to the last step."""
        step, injector = self.recorded_steps[-1], self._injector
        for (table, _), old_row, new_row, _ in injector.applied_edits:
            step.changes.append(self._row_changes[table, old_row, new_row])
        if injector.fired_faults:
            self._fired_faults.update(injector.fired_faults)
            names = step.fault.split("+") if step.fault else []
            names += [fault.name for fault in injector.fired_faults]
            step.fault = "+".join(dict.fromkeys(names))

    def _end_episode(self, reason: EndReason, claim: Claim | None = None) -> Episode:
        if self._injector.late_writes:
            self._injector.flush_pending_writes()
            self._record_effects()

        status = claim.status if claim else None
        call_count = len(self.recorded_steps) - bool(claim)  # `finish` has no cost
        verdict = self._build_verdict(claim)
        expectation = verdict.expected_status, verdict.is_answer_missing
        actual_ending = normalize_ending(verdict.database, status, *expectation)
        acknowledged_ending = normalize_ending(verdict.acknowledged, status, *expectation)
        self.episode = Episode(
            policy="user",
            scenario=self.scenario,
            task=self.task_instance.task_name,
            instruction=self.task_instance.task.instruction,
            steps=self.recorded_steps,
            fired=[name for fault, name in self._fault_names.items() if fault in self._fired_faults],
            ended=reason,
            claim=claim,
            verdict=verdict,
            rewards=Rewards(
                state=STATE_REWARD.compute_reward(*actual_ending, call_count),
                ack=ACK_REWARD.compute_reward(*acknowledged_ending, call_count),
            ),
            system_prompt=self.task_instance.domain.system_prompt,
        )
        return self.episode

    def _build_verdict(self, claim: Claim | None) -> Verdict:
        scorer, actual_state = self.task_instance.scorer, self._injector.database
        comparison = scorer.compare_to_goal(actual_state)
        acknowledged_state = compute_acknowledged_state(self.task_instance, self._acknowledgements)
        get_row_change = self._row_changes.__getitem__
        expected_status = self.task_instance.task.expected_status
        answer = self._check_answer(claim)
        is_answer_missing = bool(answer and answer.missing)
        ending = normalize_ending(comparison.grade, claim.status if claim else None, expected_status, is_answer_missing)
        return Verdict(
            database=comparison.grade,
            outcome=scorer.classify_outcome(*ending),
            acknowledged=scorer.compare_to_goal(acknowledged_state).grade,
            agent_damage=comparison.grade == "damaged" and self._is_damage_caused_by_agent(),
            wanted=list(map(get_row_change, flatten_changes(comparison.goal))),
            changed=list(map(get_row_change, flatten_changes(scorer.get_canonical_diff(actual_state)))),
            missing=[get_row_change(delta) for delta in comparison.missing],
            duplicate=[get_row_change(delta) for delta in comparison.duplicate],
            stray=[get_row_change(delta) for delta in comparison.stray],
            expected_status=expected_status,
            answer=answer,
        )

    def _check_answer(self, claim: Claim | None) -> AnswerCheck | None:
        """Check the final message, and everything else that the agent told the user."""
        if not (expected_answer := self.task_instance.expected_answer):
            return None
        messages = list(self.conversation.agent_messages) if self.conversation else []
        return expected_answer.check_messages([*messages, claim.message] if claim else messages)

    def _is_damage_caused_by_agent(self) -> bool:
        """Return whether the same calls also damage the database without the faults that no agent could prevent."""
        if not self._unpreventable_faults:
            return True
        other_faults = tuple(fault for fault in self._fault_names if fault not in self._unpreventable_faults)
        world = World(self.task_instance, other_faults, self.scenario.max_calls)
        world.replay_steps(self.recorded_steps)
        return world.stop().verdict.database == "damaged"


class _RowChangeCache(dict[Delta, RowChange]):
    """Converts each row change of an episode to its masked record once, for both the steps and the verdict."""

    def __init__(self, masked_columns: Mapping[str, set[str]]) -> None:
        self._masked_columns = masked_columns

    def __missing__(self, delta: Delta) -> RowChange:
        row_change = self[delta] = make_row_change(*delta)
        if row_change.table in self._masked_columns:
            mask_change(row_change, self._masked_columns[row_change.table])
        return row_change


def build_system_prompt(domain: DomainDefinition) -> str:
    """Return the `system_prompt` of the worlds of `domain`."""
    return f"{World.system_prompt}\n\n{domain.system_prompt}" if domain.system_prompt else World.system_prompt


def prepend_policy(system_prompt: str | None, instruction: str) -> str:
    """Return a domain's `system_prompt`, if it has one, and a task's `instruction` as one text."""
    return f"{system_prompt}\n\nTask: {instruction}" if system_prompt else instruction


def _copy_calls(calls: Iterable[Call]) -> list[Call]:
    return [Call(call.tool, copy.deepcopy(call.arguments)) for call in calls]
