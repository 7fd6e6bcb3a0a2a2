"""The task that a domain's author writes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from random import Random
from typing import Any, Literal

from actionproof.records import Call
from actionproof.scoring.answers import AnswerPart
from actionproof.world.conversation import UserFunction


@dataclass(frozen=True)
class Task:
    """An instruction with a reference solution.

    Attributes:
        instruction: The text that the agent sees.
        plan: One correct sequence of calls. The state that it produces without faults is the goal.
        checks: Reads whose replies show whether the plan's writes were committed.
        accepted_values: For each `table.column`, a set of values or a predicate. In the rows that the plan writes,
            these values are as correct as the plan's own.
        alternative_plans: Other correct sequences of calls, each with its own end state.
        expected_status: `not_done` if the agent must refuse. The plan then has no write, and may be empty.
        expected_answer: What the agent must tell the user: text, a number, a predicate of the agent's text, or a list
            of those, all of which are required. The plan then needs no write.
        user_simulator: A function from the conversation so far to the user's reply, or an `ap.SimulatedUser`. It adds
            the tool `ask_user`, which the plan may call.
    """

    instruction: str
    plan: Sequence[Call]
    checks: Sequence[Call] = ()
    _: KW_ONLY
    accepted_values: Mapping[str, Collection[Any] | Callable[[Any], object]] = field(default_factory=dict)
    alternative_plans: Sequence[Sequence[Call]] = ()
    expected_status: Literal["done", "not_done"] = "done"
    expected_answer: AnswerPart | Sequence[AnswerPart] | None = None
    user_simulator: UserFunction | None = None


type TaskFunction = Callable[[Any, Random], Task]  # takes a database connection and a seeded generator
