"""tau-bench: a list of results, each with its messages under `traj`."""

from typing import Any

from pydantic import BaseModel

from actionproof.connect.logs.entry import LogEntry, is_passing_reward, make_labels
from actionproof.connect.logs.messages import Message
from actionproof.connect.logs.validation import convert_validation_errors, make_optional_field


class _Result(BaseModel):
    traj: list[Message]
    task_id: str | int
    trial: int | None = None
    reward: float
    brief: str | None = make_optional_field("info.task.instruction")
    error: Any = make_optional_field("info.error")
    reward_info: Any = make_optional_field("info.reward_info")
    r_actions: float | None = make_optional_field("info.reward_info.info.r_actions")


def convert_result(document: object, location: str) -> LogEntry:
    """Convert one result, or raise `InputError` with `location` if it is invalid."""
    with convert_validation_errors(location, "tau-bench episode"):
        result = _Result.model_validate(document)
    labels = make_labels(
        "tau-bench's grader",
        passed=is_passing_reward(result.reward),
        state=is_passing_reward(result.r_actions),
        original={"reward": result.reward, "reward_info": result.reward_info},
    )
    ended = "error" if result.error else None
    return LogEntry(
        "tau-bench", result.traj, labels, task=result.task_id, trial=result.trial, brief=result.brief, ended=ended
    )
