"""An episode from another tool's log. It has the keys of a played one, with None for what a log cannot tell."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from actionproof.records import FORMAT_VERSION, Call, Claim, Episode, TokenUsage

type Role = Literal["system", "user", "assistant", "reasoning", "tool"]


@dataclass(slots=True)
class LoggedStep:
    """A call, and its reply if the log has one. `is_error` is true if the log flags the reply, and else None."""

    call: Call
    reply: str | None = None
    fault: None = None
    changes: None = None
    is_error: bool | None = None


@dataclass(slots=True)
class LoggedTurn:
    """A message, or a `step` that the user took. It comes after `after_steps` of the agent's steps."""

    role: Role
    after_steps: int
    text: str = ""
    step: LoggedStep | None = None


@dataclass(slots=True)
class SourceLabels:
    """The source's own judgement: whether the episode `passed`, and whether the final `state` was the wanted one."""

    by: str
    passed: bool | None = None
    state: bool | None = None
    original: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class ImportSource:
    """The kind of log, the file's name, and the episode's number in it, from 1. `trial` counts a task's repeats."""

    mode: Literal["imported"] = "imported"
    kind: str
    file: str
    number: int
    trial: int | None = None


@dataclass(slots=True)
class LoggedScenario:
    domain: str | None = None
    seed: None = None
    faults: None = None


@dataclass(slots=True)
class NoVerdict:
    database: None = None
    outcome: None = None


@dataclass(slots=True)
class NoRewards:
    state: None = None
    ack: None = None


@dataclass(slots=True, kw_only=True)
class Imported:
    """`instruction` is the user's first message. `brief` is what a simulated user was told, unseen by the agent.

    `claim_inferred` is true if `claim` is the default reader's classification of the agent's final text, and not the
    arguments of a `finish` call.
    """

    format: int = FORMAT_VERSION
    policy: str
    scenario: LoggedScenario = field(default_factory=LoggedScenario)
    task: str | None = None
    instruction: str | None
    brief: str | None = None
    steps: list[LoggedStep]
    turns: list[LoggedTurn]
    ended: str | None = None
    claim: Claim | None = None
    claim_inferred: bool = False
    verdict: NoVerdict = field(default_factory=NoVerdict)
    rewards: NoRewards = field(default_factory=NoRewards)
    labels: SourceLabels
    source: ImportSource
    usage: TokenUsage | None = None

    def conversation(self) -> Iterator[LoggedTurn]:
        """Everything in order, with each of the agent's steps as a turn of the assistant."""
        steps = (LoggedTurn("assistant", number, step=step) for number, step in enumerate(self.steps))
        return heapq.merge(self.turns, steps, key=lambda turn: turn.after_steps)


type EpisodeRecord = Episode | Imported
