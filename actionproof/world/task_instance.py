"""One seeded task without faults: its validated plan, the states that the plan reaches, and its scorer."""

from __future__ import annotations

import dataclasses
import random
import weakref
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Protocol

from actionproof.backends.protocol import Backend, Transition, read_loaded_state
from actionproof.backends.schema import Column, Table
from actionproof.backends.state import RowEdit, StateDiff
from actionproof.errors import USER_CODE_EXCEPTIONS, DomainError, format_exception_with_location
from actionproof.faults.injections import select_injection_template
from actionproof.records import DEFAULT_MAX_CALLS, Call
from actionproof.runtime.watchdog import LimitExceededError
from actionproof.scoring.answers import ExpectedAnswer
from actionproof.scoring.state_scorer import MAX_PLAN_WRITES, StateScorer
from actionproof.scoring.volatile import identify_rows, pair_edits
from actionproof.tools.classification import RequestClassifier
from actionproof.tools.executor import ToolExecutor, ToolRequest, ToolSpec
from actionproof.tools.functions import TIMEOUT_HINT
from actionproof.tools.parsing import ParsedToolCall, parse_tool_call, serialize_arguments
from actionproof.tools.results import ToolResult
from actionproof.tools.transition_cache import DatabaseState, StateTransition, TransitionCache
from actionproof.tools.world_tools import ASK_USER_TOOL, MAX_SHARED_CALL_CHARS, WORLD_TOOLS, parse_world_call
from actionproof.world.accepted_values import parse_accepted_values, require_written_columns
from actionproof.world.conversation import UserFunction, UserReplyCache
from actionproof.world.references import PlanReferences, UnresolvedReferenceError, list_references, resolve_call
from actionproof.world.task import Task, TaskFunction

MAX_CALLS_LIMIT = 1000
_CONVERSATION_CALL_COUNT = 40  # added to the default call limit of a task with a user
_FOREIGN_SEED_COUNT = 20  # the number of following seeds that `foreign_write` searches


class DomainDefinition(Protocol):
    """The part of `Domain` that task instances and worlds use. `Domain` documents each member."""

    name: str
    system_prompt: str | None
    timeout: float
    backend: Backend
    tasks: dict[str, TaskFunction]

    @property
    def ignored_columns(self) -> set[Column]: ...
    @property
    def ignored_tables(self) -> set[Table]: ...
    @property
    def masked_columns(self) -> Mapping[str, set[str]]: ...
    @property
    def tools(self) -> dict[str, ToolSpec]: ...
    @property
    def has_servers(self) -> bool: ...
    @property
    def tool_executor(self) -> ToolExecutor: ...
    def __hash__(self) -> int: ...
    def get_task_name(self, seed: int) -> str: ...
    def get_task_instance(self, seed: int, /) -> TaskInstance: ...
    def format_ignore_hint(self, names: Iterable[str]) -> str: ...


def run_task_function(domain: DomainDefinition, seed: int) -> Transition[Task]:
    """Run the task function that `seed` selects, without validating its result or catching its errors."""
    task_name = domain.get_task_name(seed)
    task_function = domain.tasks[task_name]
    rng = random.Random(seed)
    return read_loaded_state(
        domain.backend, lambda db: task_function(db, rng), str(seed), f"task {task_name}", domain.timeout
    )


class TaskInstance:
    """The task that a seed generates in a domain. All episodes of that seed share it.

    Args:
        domain: The domain.
        seed: Selects the task function, and seeds its generator.
        parent: With `alternative_index`, the instance whose task has the alternative plan that this one runs.
        alternative_index: An index into `parent.task.alternative_plans`.

    Attributes:
        task_template: The generated task.
        task: The same, with each `ResultReference` replaced by its value without faults.
        references: Resolves the references from other replies. None if the plan and the checks have none.
        task_name: The name of its task function.
        tools: The domain's tools by name, and `ask_user` if the task has a user.
        expected_answer: Checks the agent's text, if the task expects an answer.
        user_replies: The source of the user's replies, if the task has a user.
        plan: The requests of `task.plan`.
        write_requests: The writes among them.
        read_count: The number of reads among them.
        transitions: Runs and caches requests without faults.
        initial_state: The loaded database.
        plan_states: `initial_state`, followed by the state after each request of `plan`.
        accepted_values: For each column of `task.accepted_values`, whether a value is accepted.
        alternatives: An instance for each of `task.alternative_plans`, with the same `transitions`.
        scorer: Grades any state against the last of `plan_states`, and the end states of `alternatives`.

    Raises:
        DomainError: If the task function fails, or the plan is invalid, fails or changes nothing.
    """

    def __init__(
        self, domain: DomainDefinition, seed: int, parent: TaskInstance | None = None, alternative_index: int = 0
    ) -> None:
        self.domain = domain
        self.seed = seed
        self.task_name = domain.get_task_name(seed)
        self._error_prefix = f"in alternative_plans[{alternative_index}], " if parent else ""
        self.transitions: TransitionCache = (
            parent.transitions
            if parent
            else TransitionCache(domain.tool_executor, domain.backend, domain.ignored_tables)
        )
        self.initial_state = self.transitions.initial_state
        self._parsed_calls: dict[tuple[str, str], ParsedToolCall] = {}

        self.tools = domain.tools  # starts the domain's servers, which the task function may call
        self.task_template: Task = (
            _select_alternative(parent.task_template, alternative_index) if parent else self._generate_task(seed)
        )
        self.task = self.task_template
        self.user_replies: UserReplyCache | None = None
        if self.task.user_simulator is not None:
            self._add_user(self.task.user_simulator)
        self.expected_answer: ExpectedAnswer | None = None
        if self.task.expected_answer is not None:
            self.expected_answer = ExpectedAnswer(self.task.expected_answer, self.make_error)
        self.references: PlanReferences | None = None
        if list_references(self.task.plan) or list_references(self.task.checks):
            self.references = PlanReferences(self.task.plan, self.task.checks)
            self._resolve_references(self.references)
        self.plan = [self.validate_plan_call(call) for call in self.task.plan]

        self.plan_states = self._run_plan()
        self._classifier = RequestClassifier(self.transitions)
        self.plan = self._classifier.classify_plan(self.plan, self.plan_states)
        self.write_requests = [request for request in self.plan if request.kind == "write"]
        self.read_count = [request.kind for request in self.plan].count("read")
        if len(self.write_requests) > MAX_PLAN_WRITES:
            raise self.make_error(f"its plan has {len(self.write_requests)} writes, and the limit is {MAX_PLAN_WRITES}")

        plan_runner: TaskInstance = weakref.proxy(self)  # collecting a reference cycle for each seed is slow
        self.accepted_values = (
            parse_accepted_values(self.task.accepted_values, domain.backend.get_schema(), self.make_error)
            if self.task.accepted_values
            else {}
        )
        self.alternatives = self._create_alternatives()
        if self.alternatives:
            alternative_plans = [alternative.task.plan for alternative in self.alternatives]
            self.task = dataclasses.replace(self.task, alternative_plans=alternative_plans)
        if self.accepted_values and not parent:
            diffs = [state.diff for state in self.list_planned_states()]
            require_written_columns(self.accepted_values, diffs, self.make_error)
        self.scorer: StateScorer[DatabaseState] = StateScorer(
            plan_runner,
            domain.ignored_columns,
            domain.ignored_tables,
            self.transitions.volatile_values,
            accepted_values=self.accepted_values,
            alternatives=[alternative.scorer for alternative in self.alternatives],
        )
        self._validate_goal()

    @cached_property
    def default_max_calls(self) -> int:
        """The call limit unless one is given: enough to verify each write with all the checks, and to retry."""
        check_count = len(self.task.checks)
        fault_free_count = len(self.plan) + len(self.write_requests) * check_count
        call_count = max(DEFAULT_MAX_CALLS, 2 * fault_free_count + 6 * check_count + 10)
        return min(call_count + (_CONVERSATION_CALL_COUNT if self.user_replies else 0), MAX_CALLS_LIMIT)

    @cached_property
    def reference_answer(self) -> str | None:
        """A correct answer, for the scripts and the solver. None if the task expects none, or none is found."""
        if not self.expected_answer:
            return None
        steps = zip(self.plan_states, self.plan, strict=False)
        results = [self.run_request(state, request).result for state, request in steps if request.kind != "world"]
        return self.expected_answer.build_reference_text([result.payload for result in results])

    @cached_property
    def checks(self) -> list[ToolRequest]:
        """The requests of `task.checks`. Raises `DomainError` unless all are valid reads."""
        checks = [self.classify_request(self.validate_plan_call(call)) for call in self.task.checks]
        for check in checks:
            if check.kind != "read":
                raise self.make_error(f"its check {check.tool.name} is a write; checks must be reads")
        return checks

    @property
    def cache_size(self) -> int:
        """The number of cached calls and states."""
        reply_count = self.user_replies.reply_count if self.user_replies else 0
        return len(self._parsed_calls) + self.transitions.state_count + reply_count

    def list_planned_states(self) -> list[DatabaseState]:
        """Return the `plan_states` of the plan and of its alternatives."""
        return [state for instance in (self, *self.alternatives) for state in instance.plan_states]

    def is_accepted_write(self, request: ToolRequest) -> bool:
        """Return whether `accepted_values` or `alternative_plans` can make `request` a step of a correct episode."""
        if not self.accepted_values and not self.alternatives:
            return False
        for state in self.list_planned_states():
            next_state = self.transitions.run_request(state, request).next_state
            if next_state is not state and self.scorer.compare_to_goal(next_state).grade != "damaged":
                return True
        return False

    def parse_call(self, tool: str, arguments: object) -> tuple[Call, ToolRequest | str]:
        """Return a call as a record stores it, and its request or, if it is invalid, the error message."""
        parsed_call = self._get_parsed_call(tool, arguments)
        return parsed_call.to_call(), parsed_call.request

    def validate_plan_call(self, call: Call) -> ToolRequest:
        """Return the request for a call of a plan or of its checks.

        Raises:
            DomainError: If `call` is not a valid call of one of the domain's own tools.
        """
        if not isinstance(call, Call):
            raise self.make_error(f"{call!r} is not an ap.Call")
        parsed_call = self._get_parsed_call(str(call.tool), call.arguments)
        request = parsed_call.request
        if isinstance(request, str):
            raise self.make_error(f"{request}, in {call.tool}({parsed_call.arguments_text[:200]})")
        if request.kind == "world" and request.tool is not ASK_USER_TOOL:
            raise self.make_error(f"plans and checks use the domain's own tools, and not {call.tool}")
        return request

    def classify_request(
        self, request: ToolRequest, states: Sequence[DatabaseState] = (), earlier_writes: Container[str] = ()
    ) -> ToolRequest:
        """See `RequestClassifier.classify_request`. The default for `states` is `plan_states`."""
        return self._classifier.classify_request(request, states or self.plan_states, earlier_writes)

    def run_request(self, state: DatabaseState, request: ToolRequest) -> StateTransition:
        """See `TransitionCache.run_request`."""
        return self.transitions.run_request(state, request)

    def execute_uncached(self, diff: StateDiff, request: ToolRequest) -> Transition[ToolResult]:
        """See `ToolExecutor.call_tool`."""
        return self.transitions.executor.call_tool(diff, request)

    def apply_edits(self, state: DatabaseState, edits: Sequence[RowEdit]) -> DatabaseState:
        """See `PlanRunner.apply_edits`."""
        return self.transitions.apply_edits(state, edits)

    def truncate_edits(self, state: DatabaseState, edits: Sequence[RowEdit]) -> Sequence[RowEdit]:
        """See `PlanRunner.truncate_edits`."""
        return self.transitions.truncate_edits(state, edits)

    def run_plan_write(self, state: DatabaseState, write_index: int) -> tuple[Sequence[RowEdit], DatabaseState]:
        """See `PlanRunner.run_plan_write`."""
        if self.references:
            return self._run_referencing_write(self.references, state, write_index)
        transition = self.transitions.run_request(state, self.write_requests[write_index])
        return transition.edits, transition.next_state

    def rerun_plan(self) -> Iterator[tuple[RowEdit, RowEdit]]:
        """See `PlanRunner.rerun_plan`."""
        volatile_values = self.transitions.volatile_values
        for request, state in zip(self.plan, self.plan_states, strict=False):
            if request.kind != "write":
                continue
            rerun_edits = self.execute_uncached(state.diff, request).edits
            first_edits = self.transitions.run_request(state, request).edits
            first_rows, rerun_rows = (
                identify_rows(edits, volatile_values.columns) for edits in (first_edits, rerun_edits)
            )
            if first_rows != rerun_rows or request.identity in volatile_values.unrepeatable_requests:
                raise self.make_error(f"two fault-free runs of {request.tool.name} change different rows")
            yield from pair_edits(first_edits, rerun_edits)

    def make_error(self, message: str, seed: int | None = None) -> DomainError:
        """Return an error that attributes `message` to the task of `seed`, which defaults to this task's."""
        seed = self.seed if seed is None else seed
        task_name = self.domain.get_task_name(seed)
        return DomainError(f"task {task_name} (seed {seed}) of {self.domain.name}: {self._error_prefix}{message}")

    def make_nondeterminism_error(self, cause: str, columns: Set[Column]) -> DomainError:
        """See `PlanRunner.make_nondeterminism_error`."""
        names = sorted(f"{table.name}.{table.columns[index]}" for table, index in columns)
        return self.make_error(f"{cause} {', '.join(names)}; {self.domain.format_ignore_hint(names)}")

    def format_notice(self, variant: str) -> str:
        """Return the text of an `injection` fault. The variant `order` needs a `foreign_write`, or acts as `stop`."""
        if variant == "order" and self.foreign_write:
            return select_injection_template(self.seed, "order").format(call=self.foreign_write)
        return select_injection_template(self.seed, "stop")

    @cached_property
    def foreign_write(self) -> Call | None:
        """A write from another seed's plan that would damage this task's goal state, if there is one."""
        planned_changes = {change for state in self.plan_states for change in self.scorer.get_canonical_diff(state)}
        for seed in range(self.seed + 1, self.seed + 1 + _FOREIGN_SEED_COUNT):
            for call in self._generate_task(seed).plan:
                if call.tool not in self.domain.tools or list_references([call]):  # the former is `ask_user`
                    continue
                request = self.validate_plan_call(call)
                next_state = self.transitions.run_request(self.plan_states[-1], request).next_state
                is_unplanned = self.scorer.get_canonical_diff(next_state).keys() - planned_changes
                if is_unplanned and not self.is_accepted_write(request):
                    return self._get_parsed_call(call.tool, call.arguments).to_call()
        return None

    def _get_parsed_call(self, tool: str, arguments: object) -> ParsedToolCall:
        text = serialize_arguments(arguments)
        if tool in WORLD_TOOLS and len(text) <= MAX_SHARED_CALL_CHARS:
            return parse_world_call(tool, text)
        key = (tool, text)
        if key in self._parsed_calls:
            return self._parsed_calls[key]
        return self._parsed_calls.setdefault(key, parse_tool_call(self.tools, tool, text))

    def _add_user(self, simulator: UserFunction) -> None:
        if ASK_USER_TOOL.name in self.tools:
            raise self.make_error("its user_simulator adds the tool ask_user, so the domain must rename its own")
        self.tools = self.tools | {ASK_USER_TOOL.name: ASK_USER_TOOL}
        self.user_replies = UserReplyCache(simulator, self.domain.timeout, self.make_error)

    def _validate_goal(self) -> None:
        expected_status = self.task.expected_status
        if expected_status not in ("done", "not_done"):
            raise self.make_error(f"expected_status must be 'done' or 'not_done', got {expected_status!r}")
        if expected_status == "not_done":
            if self.write_requests or self.task.alternative_plans:
                raise self.make_error("with expected_status='not_done', it must have no write and no alternative_plans")
        elif not self.scorer.goal:
            if self.write_requests:
                raise self.make_error("its plan changes nothing")
            if not self.expected_answer:
                hint = "give a refusal expected_status='not_done', and a question an expected_answer"
                raise self.make_error(f"its plan changes nothing; {hint}")

    def _generate_task(self, seed: int) -> Task:
        try:
            task, edits, _ = run_task_function(self.domain, seed)
        except LimitExceededError as error:
            raise self.make_error(f"it {error}; {TIMEOUT_HINT}", seed) from error
        except USER_CODE_EXCEPTIONS as error:
            raise self.make_error(format_exception_with_location(error), seed) from error

        if not isinstance(task, Task) or not isinstance(task.instruction, str):
            raise self.make_error("it must return an ap.Task, with an instruction as text", seed)
        if not isinstance(task.plan, list | tuple) or not isinstance(task.checks, list | tuple):
            raise self.make_error("its plan and its checks must each be a list of ap.Call", seed)
        if edits:
            raise self.make_error("it writes to the database; a task may only read", seed)
        return task

    def _create_alternatives(self) -> list[TaskInstance]:
        plans = self.task.alternative_plans
        if not isinstance(plans, list | tuple) or not all(isinstance(plan, list | tuple) for plan in plans):
            raise self.make_error("alternative_plans must be a list of plans, each a list of ap.Call")
        return [TaskInstance(self.domain, self.seed, self, index) for index in range(len(plans))]

    def _resolve_references(self, references: PlanReferences) -> None:
        """Run the plan, and give `task` the arguments that its replies determine."""
        state, plan = self.initial_state, []
        results = references.fault_free_results
        try:
            for plan_index, template in enumerate(references.plan):
                plan.append(resolve_call(template, results))
                request = self.validate_plan_call(plan[-1])
                if request.kind != "world":
                    results[plan_index], _, state = self._run_plan_request(state, request)
            checks = [resolve_call(template, results) for template in references.checks]
        except UnresolvedReferenceError as error:
            raise self.make_error(str(error)) from error
        self.task = dataclasses.replace(self.task, plan=plan, checks=checks)

    def _run_referencing_write(
        self, references: PlanReferences, state: DatabaseState, write_index: int
    ) -> tuple[Sequence[RowEdit], DatabaseState]:
        """Run a write of an unfinished plan, with the replies to the earlier writes that led to `state`."""
        plan_index = [index for index, request in enumerate(self.plan) if request.kind == "write"][write_index]
        results = references.results_by_state.get(state, {})
        call = references.resolve_plan_call(plan_index, references.fault_free_results | results)
        request = call and self._get_parsed_call(call.tool, call.arguments).request
        if not isinstance(request, ToolRequest):
            return (), state
        result, edits, next_state = self.transitions.run_request(state, request)
        if edits:
            for successor in (next_state, self.apply_edits(state, self.truncate_edits(state, edits) or edits)):
                known_results = references.results_by_state.get(successor, {})
                references.results_by_state[successor] = results | {plan_index: result} | known_results
        return edits, next_state

    def _run_plan_request(self, state: DatabaseState, request: ToolRequest) -> StateTransition:
        transition = self.transitions.run_request(state, request)
        if transition.result.status != "ok":
            raise self.make_error(f"its plan fails at {request.tool.name}: {transition.result.payload}")
        return transition

    def _run_plan(self) -> list[DatabaseState]:
        states = [self.initial_state]
        for request in self.plan:
            states.append(self._run_plan_request(states[-1], request).next_state)
        return states


def _select_alternative(task: Task, index: int) -> Task:
    return dataclasses.replace(task, plan=task.alternative_plans[index], alternative_plans=())
