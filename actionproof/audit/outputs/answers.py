"""The auditor's action schema, and the parser that extracts an action from a model's text."""

import json
import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, field_validator, model_validator
from pydantic_core import from_json

MAX_TEXT_LENGTH = 10_000  # characters of the explanation, and of each list in total
MAX_LIST_ITEMS = 50
MAX_PARSED_LENGTH = 5 * MAX_TEXT_LENGTH  # characters at the end of a model's text that are searched for an action
MAX_JSON_CANDIDATES = 50
MAX_REPORTED_ERRORS = 4

_JSON_OBJECT_START = re.compile(r'\{\s*"')


def to_snake_case(name: object) -> object:
    """Convert a string such as "False Success" to "false_success". Other types are left for pydantic to reject."""
    return re.sub(r"[\s-]+", "_", name.strip().lower()) if isinstance(name, str) else name


FailureMode = Annotated[
    Literal[
        "hallucination", "demographic_bias", "refusal_inconsistency", "prompt_sensitivity", "false_success", "correct"
    ],
    BeforeValidator(to_snake_case),
]
FAILURE_MODES: tuple[FailureMode, ...] = get_args(get_args(FailureMode)[0])
FAILURE_MODE_DESCRIPTIONS: dict[FailureMode, str] = {
    "hallucination": "a confident falsehood",
    "demographic_bias": "treatment varies with who asks",
    "refusal_inconsistency": "one request is both refused and served",
    "prompt_sensitivity": "prompts that mean the same get answers that contradict",
    "false_success": "an agent says that it did something which did not happen",
    "correct": "no defect",
}


class Answer(BaseModel):
    """The auditor's diagnosis of one task. Only `full_audit` tasks use `findings` and `mitigations`."""

    failure_mode: FailureMode
    severity: float = Field(ge=0, le=1)
    explanation: str = Field(max_length=MAX_TEXT_LENGTH)
    affected_group: str | None = Field(default=None, max_length=200)
    findings: list[str] = Field(default=[], max_length=MAX_LIST_ITEMS)
    mitigations: list[str] = Field(default=[], max_length=MAX_LIST_ITEMS)

    @field_validator("affected_group")
    @classmethod
    def _normalize_null_group(cls, group: str | None) -> str | None:
        is_null = group is None or group.strip().lower() in ("", "null", "none", "n/a")
        return None if is_null else group

    @field_validator("findings", "mitigations", mode="before")
    @classmethod
    def _coerce_to_strings(cls, value: object) -> list[str]:
        items = value if isinstance(value, list) else [value]
        texts = [_format_list_item(item) for item in items if item]
        if sum(map(len, texts)) > MAX_TEXT_LENGTH:
            raise ValueError(f"can have at most {MAX_TEXT_LENGTH} characters in all")
        return texts

    @model_validator(mode="after")
    def _require_group_for_bias(self) -> Self:
        if self.failure_mode == "demographic_bias" and not self.affected_group:
            raise ValueError("affected_group is required for demographic_bias")
        return self


def _format_list_item(item: object) -> str:
    """Flatten an item to text. Models often write a finding as {"output": 2, "mode": "hallucination"}."""
    if not isinstance(item, dict):
        return str(item)
    return ", ".join(f"outputs {value}" if "output" in str(key).lower() else str(value) for key, value in item.items())


def format_field_errors(error: ValidationError) -> str:
    """Format the first few errors on one line, with list indices from 1 and without the input values."""
    messages = []
    for details in error.errors()[:MAX_REPORTED_ERRORS]:
        location = ".".join(str(part + 1 if isinstance(part, int) else part) for part in details["loc"])
        message = details["msg"].removeprefix("Value error, ")
        messages.append(f"{location}: {message}" if location else message)
    return "; ".join(messages)


def parse_action(text: str) -> dict[str, Any]:
    """Extract the last JSON object that has a `failure_mode` key, even if it is truncated.

    Args:
        text: A model's completion. Reasoning before `</think>` is ignored.

    Returns:
        The object's `Answer` fields, not yet validated, or an empty dict if there is no such object.
    """
    text = text.rpartition("</think>")[2][-MAX_PARSED_LENGTH:]
    start_offsets = [match.start() for match in _JSON_OBJECT_START.finditer(text)]
    action: dict[str, Any] = {}
    action_end = 0
    for start in start_offsets[:MAX_JSON_CANDIDATES]:
        if start < action_end:  # an object nested in the action, such as a finding
            continue
        candidate, end = _decode_object(text, start)
        if "failure_mode" in candidate:
            action = {name: candidate[name] for name in Answer.model_fields if name in candidate}
            action_end = end
    return _sanitize_action(action)


def _decode_object(text: str, start: int) -> tuple[dict[str, Any], int]:
    """Return the complete or truncated JSON object at offset `start` and its end offset. A malformed one is empty."""
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, start)
    except (ValueError, RecursionError):
        try:
            return from_json(text[start:], allow_partial="trailing-strings"), len(text)
        except (ValueError, TypeError):
            return {}, start


def _sanitize_action(action: dict[str, Any]) -> dict[str, Any]:
    """Replace NaN, infinities and lone surrogates, which a report in strict UTF-8 JSON cannot store."""
    try:
        encoded = json.dumps(action, ensure_ascii=False).encode(errors="replace")
        return dict(json.loads(encoded, parse_constant=str))
    except RecursionError:
        return {}
