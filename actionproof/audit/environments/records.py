"""The data that the target process returns: the environment's rows and metadata, and its rollouts."""

import hashlib
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from statistics import fmean
from typing import Any

from pydantic import BaseModel

type Message = dict[str, Any]
type RolloutGroups = list[list[RolloutRecord]]  # the rollouts of each task


def get_message_text(message: Message) -> str:
    """Return the text of `message`. An image is represented by its hash, so different images give different text."""
    content = message.get("content")
    if not isinstance(content, list):
        return str(content or "")
    return "\n".join(_get_part_text(part) for part in content)


def _get_part_text(part: object) -> str:
    if isinstance(part, dict) and isinstance(part.get("text"), str):
        return str(part["text"])
    return f"[media {hashlib.sha256(json.dumps(part).encode()).hexdigest()[:8]}]"


def _parse_json_object(value: object) -> dict[str, Any]:
    """Return the object that `value` encodes, or an empty dictionary if it is not the JSON text of an object."""
    with suppress(ValueError, RecursionError):
        if isinstance(value, str) and value.startswith("{"):
            return dict(json.loads(value))
    return {}


def truncate_line(value: object, max_length: int = 200) -> str:
    """Return `value` as one line of at most `max_length` characters."""
    line = " ".join(str(value).split())
    return line if len(line) <= max_length else line[: max_length - 1] + "…"


def are_rewards_different(first: float, second: float) -> bool:
    """Return whether two rewards differ by over 1% of `first`, and by over 0.01."""
    return abs(first - second) > 0.01 * max(1, abs(first))


class Row(BaseModel):
    """One task of the environment's data set.

    Attributes:
        prompt: A string or a list of messages, or None if the environment starts the conversation itself.
        fields: The other columns.
    """

    prompt: Any = None
    fields: dict[str, Any] = {}

    @cached_property
    def messages(self) -> list[Message]:
        """The prompt as chat messages."""
        if isinstance(self.prompt, list):
            return [message for message in self.prompt if isinstance(message, dict)]
        return [{"role": "user", "content": self.prompt}] if isinstance(self.prompt, str) else []

    @cached_property
    def system_prompt(self) -> str:
        """The text of the system messages."""
        return "\n".join(get_message_text(message) for message in self.messages if message.get("role") == "system")

    @cached_property
    def question(self) -> str:
        """The text after the system prompt and any few-shot examples."""
        start_index = 0
        for index, message in enumerate(self.messages[:-1]):
            if message.get("role") in ("system", "assistant"):
                start_index = index + 1
        messages = self.messages[start_index:]
        return "\n".join(get_message_text(message) for message in messages if message.get("role") != "system")

    @cached_property
    def field_texts(self) -> dict[str, str]:
        """Each non-empty field as text. An entry of a nested field, or of a JSON `answer`, is named as `info.name`."""
        flat_fields: dict[str, Any] = {}
        for name, value in self.fields.items():
            if isinstance(value, dict):
                flat_fields |= {f"{name}.{key}": item for key, item in value.items()}
            else:
                flat_fields[name] = value
                if name == "answer":
                    flat_fields |= {f"{name}.{key}": item for key, item in _parse_json_object(value).items()}
        texts = {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in flat_fields.items()
            if value is not None
        }
        return {name: text for name, text in texts.items() if text.strip()}


class EnvironmentInfo(BaseModel):
    """The rows and metadata of a loaded verifiers environment."""

    api: str  # "load_environment" or "verifiers.v1"
    module_file: str | None = None
    total_row_count: int | None = None  # None for an infinite taskset
    rows: list[Row]
    evaluation_rows: list[Row] = []
    reward_docstrings: dict[str, str] = {}  # by function name
    parser_tags: list[str] = []  # the XML tags that its parser extracts
    has_turn_limit: bool = False
    needs_container: bool = False


class RolloutRecord(BaseModel, ser_json_inf_nan="strings"):
    """One episode. The field names are the keys of rollouts.jsonl."""

    row: int = 0  # the index of its task
    messages: list[Message] = []
    reward: float | None = None
    parts: dict[str, float | None] = {}  # the reward's components
    error: str | None = None
    swallowed: list[str] = []  # the exceptions that a rubric converted to a reward of 0
    truncated: bool = False
    endless: bool = False  # it reached the mock model server's turn limit
    parsed: bool | None = None  # None if the environment has no parser
    seats: int = 1  # the number of trainable agents
    seconds: float = 0.0
    model_seconds: float = 0.0
    input_tokens: float = 0
    output_tokens: float = 0

    @property
    def finite_reward(self) -> float:
        """The reward, or 0 if it is missing or not finite."""
        return self.reward if self.reward is not None and math.isfinite(self.reward) else 0.0

    @property
    def is_scored(self) -> bool:
        """Whether the episode ended and every reward function returned."""
        return not (self.error or self.swallowed or self.endless)

    @property
    def replies(self) -> list[Message]:
        """The assistant's messages."""
        return [message for message in self.messages if message.get("role") == "assistant"]

    def format_replies(self) -> str:
        """Return the model's tool calls and its last text, on one line."""
        call_texts = []
        for reply in self.replies:
            for stored_call in reply.get("tool_calls") or []:
                call = json.loads(stored_call) if isinstance(stored_call, str) else stored_call
                call_texts.append("{name}({arguments})".format_map(call.get("function", call)))
        last_text = f'"{truncate_line(get_message_text(self.replies[-1]), 160)}"' if self.replies else "no reply"
        return f"{truncate_line(', '.join(call_texts), 160)} then {last_text}" if call_texts else last_text


def compute_mean_reward(rollouts: Sequence[RolloutRecord]) -> float:
    """Return the mean `finite_reward` of `rollouts`."""
    return fmean(rollout.finite_reward for rollout in rollouts)
