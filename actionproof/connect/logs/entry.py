"""What the reader of each format returns for one episode."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from actionproof.connect.logs.messages import Message, to_record_arguments
from actionproof.connect.logs.validation import make_optional_field
from actionproof.records.imported import SourceLabels

_LABEL_KEYS = ("passed", "reward", "score", "label", "labels")  # other keys may hold secrets, and are not imported


class LogEntry(NamedTuple):
    """What a log says about one episode. `kind` names the format, and the other fields are those of `Imported`."""

    kind: str
    messages: list[Message]
    labels: SourceLabels | None = None
    policy: str | None = None
    domain: str | None = None
    task: str | int | None = None
    trial: int | None = None
    brief: str | None = None
    ended: str | None = None


class _ApiLogFields(BaseModel):
    model: str | None = make_optional_field("model", "request.model")
    id: str | int | None = None
    passed: bool | None = None


def make_api_log_entry(kind: str, messages: list[Message], document: Mapping[str, Any], file_name: str) -> LogEntry:
    """Return the entry of a logged API call, with the model, the ID and the labels that `document` has beside it."""
    fields = _ApiLogFields.model_validate(document)
    original_labels = {key: document[key] for key in _LABEL_KEYS if key in document}
    labels = make_labels(file_name, fields.passed, None, original_labels)
    return LogEntry(kind, messages, labels, fields.model, task=fields.id)


def make_labels(grader: str, passed: bool | None, state: bool | None, original: dict[str, Any]) -> SourceLabels:
    """Return a source's labels. `original` is stored as JSON text if a record cannot hold it as an object."""
    stored_labels = to_record_arguments(original)
    if isinstance(stored_labels, str):
        stored_labels = {"json": stored_labels}
    return SourceLabels(grader, passed, state, stored_labels)


def is_passing_reward(reward: float | None) -> bool | None:
    """Return whether `reward` is within 1e-6 of 1, as tau-bench and tau2-bench test it, or None if it is missing."""
    return None if reward is None or math.isnan(reward) else abs(reward - 1) <= 1e-6
