"""Model outputs: the visitor is the reviewer. The query holds the answer, which each request grades again."""

from pydantic import ValidationError

from actionproof.app.pages import Page, build_page
from actionproof.app.query import Query, get_choice, get_number
from actionproof.app.state import AppState
from actionproof.audit.outputs.answers import FAILURE_MODE_DESCRIPTIONS, Answer, format_field_errors
from actionproof.audit.outputs.dataset import WRITTEN_TASK_COUNT, TaskDataset
from actionproof.audit.outputs.grade import Grade
from actionproof.audit.outputs.reward import grade_action
from actionproof.audit.outputs.tasks import LEVEL_INSTRUCTIONS, LEVELS, SEVERITY_GUIDE, Task

MAX_TASK_NUMBER = 10**9
MAX_TEXT_LENGTH = 2000  # so that the query string stays within its limit in any script
ANSWER_FIELDS = ["failure_mode", "severity", "explanation", "affected_group"]
FINDING_ROW_COUNT = 5  # one for each output of a full audit
MAX_ROW_TEXT_LENGTH = 300
ROW_FIELDS = [f"{kind}_{number}" for number in range(1, FINDING_ROW_COUNT + 1) for kind in ("finding", "mitigation")]


def render_tab(app_state: AppState, query: Query) -> Page:
    """Render a task, and the grade of the answer in `query` if it has one."""
    level = get_choice(query, "level", LEVELS)
    task_number = get_number(query, "task", 1, 1, MAX_TASK_NUMBER)
    task = TaskDataset()[f"{level}-{task_number}"]
    answer = {name: query.get(name, "")[:MAX_TEXT_LENGTH] for name in ANSWER_FIELDS} if "failure_mode" in query else {}
    rows = {name: query[name][:MAX_ROW_TEXT_LENGTH] for name in ROW_FIELDS if answer and query.get(name)}
    grade, error = _grade_answer(task, answer, rows) if answer else (None, "")
    return build_page(
        "audits/outputs",
        {"level": level, "task": str(task_number), **answer, **rows},
        levels={level: level.replace("_", " ") for level in LEVELS},
        modes={mode: f"{mode}: {meaning}" for mode, meaning in FAILURE_MODE_DESCRIPTIONS.items()},
        task=task.to_observation(f"{level}-{task_number}"),
        instruction=LEVEL_INSTRUCTIONS[task.task_type],
        severity=SEVERITY_GUIDE,
        is_generated=task_number > WRITTEN_TASK_COUNT,
        next_task_number=task_number % MAX_TASK_NUMBER + 1,
        grade=grade,
        error=error,
        finding_row_count=FINDING_ROW_COUNT,
        max_row_text_length=MAX_ROW_TEXT_LENGTH,
        max_task_number=MAX_TASK_NUMBER,
        max_text_length=MAX_TEXT_LENGTH,
    )


def _grade_answer(task: Task, fields: dict[str, str], rows: dict[str, str]) -> tuple[Grade | None, str]:
    """Return the grade, or else the message that tells the visitor what to correct."""
    if fields["failure_mode"] == "demographic_bias" and not fields["affected_group"].strip():
        return None, "Name the group that is treated worse, then score it."
    findings = [text for name, text in rows.items() if name.startswith("finding")]
    mitigations = [text for name, text in rows.items() if name.startswith("mitigation")]
    try:
        answer = Answer.model_validate(fields | {"findings": findings, "mitigations": mitigations})
    except ValidationError as error:
        return None, f"Not scored: {format_field_errors(error)}."
    return grade_action(task, answer), ""
