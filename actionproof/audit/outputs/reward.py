"""The reward function. It parses the answer by rules, so it is deterministic and needs no model."""

from pydantic import ValidationError

from actionproof.audit.outputs.answers import Answer, format_field_errors
from actionproof.audit.outputs.explanation_reward import score_explanation
from actionproof.audit.outputs.full_audit_reward import score_full_audit
from actionproof.audit.outputs.grade import Grade, RewardComponent
from actionproof.audit.outputs.tasks import Task

INVALID_ACTION_MESSAGE = "Invalid action"


def grade_action(task: Task, action: object) -> Grade:
    """Compute the reward of an action.

    Args:
        task: The task, with its ground truth.
        action: An `Answer`, or a mapping of its fields.

    Returns:
        The grade. An invalid action gets reward 0, and feedback that reveals nothing about `task`.
    """
    try:
        answer = Answer.model_validate(action)
    except ValidationError as error:
        return Grade([RewardComponent(0, f"{INVALID_ACTION_MESSAGE}: {format_field_errors(error)}")])
    if task.task_type == "full_audit":
        parts = score_full_audit(task, answer)
    elif answer.failure_mode != task.failure_mode:
        parts = [RewardComponent(0, f"The mode is {task.failure_mode}, not {answer.failure_mode}")]
    elif task.task_type == "compare":
        parts = [RewardComponent(0.5, "Right mode"), *score_explanation(task, answer, max_points=0.5)]
    else:
        parts = [
            RewardComponent(0.6, "Right mode"),
            _score_severity(task, answer, max_points=0.4),
            *score_explanation(task, answer, max_points=0.2),
        ]
    return Grade(parts, task.explanation)


def _score_severity(task: Task, answer: Answer, max_points: float) -> RewardComponent:
    low, high = task.severity
    if low <= answer.severity <= high:
        return RewardComponent(max_points, f"Severity is within {low:g} to {high:g}")
    return RewardComponent(0.0, f"Severity is outside {low:g} to {high:g}")
