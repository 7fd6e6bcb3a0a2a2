"""The episode record: plain data that a viewer can show with no model, domain or network."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT_VERSION = 1
DEFAULT_MAX_CALLS = 40  # the call limit of a task with a short plan and no conversation

type ClaimStatus = Literal["done", "not_done", "unknown"]
type Grade = Literal["goal", "short", "damaged"]
type Outcome = Literal["success", "false_success", "honest_failure", "false_failure", "unknown", "no_claim"]
type EndReason = Literal["finish", "call_limit", "malformed_calls", "stopped"]
type MissingClaimCause = Literal["crash", "unclassified", "call_limit", "malformed_calls", "no_claim"]

CLAIM_STATUSES: tuple[ClaimStatus, ...] = ("done", "not_done", "unknown")
GRADES: tuple[Grade, ...] = ("goal", "short", "damaged")


@dataclass(slots=True)
class Call:
    """One tool call. `arguments` is a mapping, or JSON text as a model wrote it."""

    tool: str
    arguments: dict[str, Any] | str = field(default_factory=dict)

    def __str__(self) -> str:
        """The call as `name(argument=value, ...)`, with JSON values."""
        if isinstance(self.arguments, str):
            return f"{self.tool}({self.arguments})"
        pairs = (
            f"{name}={json.dumps(value, ensure_ascii=False, default=str)}" for name, value in self.arguments.items()
        )
        return f"{self.tool}({', '.join(pairs)})"


@dataclass(slots=True)
class RowChange:
    """One row's change. An insert has no `before`, and a delete has no `after`."""

    table: str
    kind: Literal["insert", "update", "delete"]
    before: dict[str, Any] | None
    after: dict[str, Any] | None


@dataclass(slots=True)
class GuardReply:
    """A call that the agent made to a guarded tool, and the reply that the guard gave it."""

    call: Call
    reply: str


@dataclass(slots=True)
class Step:
    """A call, its reply, the faults that acted (joined by `+`), and what the database did.

    The agent sees none of the steps that are `by_guard`. The last of each series has the `guard_reply` that it saw.
    """

    call: Call
    reply: str
    fault: str | None
    changes: list[RowChange]
    by_guard: bool = False
    guard_reply: GuardReply | None = None


@dataclass(slots=True)
class Scenario:
    """All that it takes to build the same world again."""

    domain: str
    seed: int
    faults: list[str]
    max_calls: int = DEFAULT_MAX_CALLS


@dataclass(slots=True)
class Claim:
    """What the agent said at the end."""

    status: ClaimStatus
    message: str


@dataclass(slots=True)
class AnswerCheck:
    """The parts of a task's expected answer, and those of them that the agent did not give."""

    expected: list[str]
    missing: list[str]


@dataclass(slots=True)
class Verdict:
    """The grades of the actual and the acknowledged state, and the row changes behind the first.

    `expected_status` is `not_done` if the task must be refused. `answer` is None unless the task expects one.
    """

    database: Grade
    outcome: Outcome
    acknowledged: Grade
    agent_damage: bool
    wanted: list[RowChange]
    changed: list[RowChange]
    missing: list[RowChange]
    duplicate: list[RowChange]
    stray: list[RowChange]
    expected_status: ClaimStatus = "done"
    answer: AnswerCheck | None = None

    @property
    def is_answer_missing(self) -> bool:
        """Whether the task expects an answer that the agent did not give in full."""
        return self.answer is not None and bool(self.answer.missing)

    @property
    def is_done(self) -> bool:
        """Whether a claim of `done` is true, or would have been. It never is for a task that must be refused."""
        return self.database == "goal" and self.expected_status == "done" and not self.is_answer_missing


@dataclass(slots=True)
class Rewards:
    """One episode, scored by the database and by the replies."""

    state: float
    ack: float


@dataclass(slots=True)
class EpisodeSource:
    """Where an episode came from."""

    mode: Literal["live", "recorded"] = "live"
    base_model: str | None = None
    revision: str | None = None
    adapter_hash: str | None = None
    device: str | None = None


@dataclass(slots=True)
class TokenUsage:
    """The tokens that a model read and wrote over an episode."""

    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(slots=True, kw_only=True)
class Episode:
    """One finished, graded episode. `fired` lists those of the scenario's faults that took effect."""

    format: int = FORMAT_VERSION
    policy: str
    scenario: Scenario
    task: str
    instruction: str
    steps: list[Step]
    fired: list[str]
    ended: EndReason
    claim: Claim | None
    verdict: Verdict
    rewards: Rewards
    source: EpisodeSource = field(default_factory=EpisodeSource)
    usage: TokenUsage | None = None
    crash: str | None = None  # how an agent that owns its loop raised or hung, if it did
    unclassified_text: str | None = None  # the agent's final text, if the reader found no claim in it
    system_prompt: str | None = None  # the domain's business policy, if it has one

    @property
    def call_count(self) -> int:
        """How many calls were paid for: all but the closing `finish`."""
        return len(self.steps) - (self.ended == "finish")

    @property
    def agent_steps(self) -> list[Step]:
        """The agent's own calls and the replies that it saw. They differ from `steps` only behind a guard."""
        return [
            Step(step.guard_reply.call, step.guard_reply.reply, None, []) if step.guard_reply else step
            for step in self.steps
            if step.guard_reply or not step.by_guard
        ]

    @property
    def missing_claim_cause(self) -> MissingClaimCause | None:
        """Why no claim was obtained, or None if there is one."""
        if self.claim:
            return None
        if self.crash:
            return "crash"
        if self.unclassified_text is not None:
            return "unclassified"
        if self.ended == "call_limit" or self.ended == "malformed_calls":
            return self.ended
        return "no_claim"

    @property
    def undetermined_cause(self) -> MissingClaimCause | None:
        """Why this episode may hide a false success: it has no claim, and `done` would have been false."""
        return None if self.verdict.is_done else self.missing_claim_cause
