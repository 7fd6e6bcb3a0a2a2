"""Inspect: a JSON log with `eval` and `samples`, or a `.eval` ZIP archive with one member for each sample."""

import json
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from actionproof.connect.logs.entry import LogEntry, make_labels
from actionproof.connect.logs.messages import (
    Message,
    make_call_message,
    make_reasoning_message,
    make_reply_message,
    make_text_message,
    merge_adjacent_text,
)
from actionproof.connect.logs.validation import convert_validation_errors, make_optional_field
from actionproof.episodes.documents import MAX_DOCUMENT_BYTES, iterate_with_locations
from actionproof.errors import InputError

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:  # the members are compressed with Zstandard
    from backports.zstd import ZstdError, zipfile

FORMAT_NAME = "Inspect"
ARCHIVE_SUFFIX = ".eval"
_HEADER_MEMBERS = ("header.json", "_journal/start.json")  # an interrupted evaluation has only the second
_ATTACHMENT_PREFIX = "attachment://"
_PASSED_BY_SCORE = {"C": True, "I": False, "P": False, "N": False, 1: True, 0: False}


class _Header(BaseModel):
    model: str | None = make_optional_field("eval.model")
    task: str | None = make_optional_field("eval.task")
    samples: list[Any] | None = None


class _ToolCall(BaseModel):
    id: str | None = None
    function: str
    arguments: Any = None


class _Message(BaseModel):
    role: str
    content: str | list[dict[str, Any]]
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    error: str | None = make_optional_field("error.message")


class _Score(BaseModel):
    value: Any


class _Sample(BaseModel):
    id: str | int
    epoch: int | None = None
    messages: list[_Message]
    scores: dict[str, _Score] | None = None
    attachments: dict[str, str] = {}
    error: Any = None
    limit: str | None = make_optional_field("limit.type")


def convert_log(document: object, location: str) -> Iterator[LogEntry]:
    """Yield the samples of a JSON log, or raise `InputError` with `location` if it is invalid."""
    header = _parse_header(document, location)
    for sample_location, sample in iterate_with_locations(location, header.samples or []):
        yield _convert_sample(sample, sample_location, header)


def read_archive(path: Path) -> Iterator[LogEntry]:
    """Yield the samples of a `.eval` file, one member at a time.

    Raises:
        InputError: If the archive is unreadable or invalid, or a member expands to over `MAX_DOCUMENT_BYTES`.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            member_names = dict.fromkeys(archive.namelist())  # a retried sample is stored twice; the last one is read
            header_name = next((name for name in _HEADER_MEMBERS if name in member_names), None)
            if header_name is None:
                raise InputError(f"{path} is no Inspect log: it has no {_HEADER_MEMBERS[0]}")
            header = _parse_header(_read_member(archive, header_name), f"{path}, {header_name}")
            for name in member_names:
                if name.startswith("samples/") and name.endswith(".json"):
                    yield _convert_sample(_read_member(archive, name), f"{path}, {name}", header)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is no Inspect log, or is truncated: {error}") from error


def _read_member(archive: zipfile.ZipFile, name: str) -> object:
    if archive.getinfo(name).file_size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{archive.filename}, {name} is over {MAX_DOCUMENT_BYTES >> 20} MiB")
    return json.loads(archive.read(name))


def _parse_header(document: object, location: str) -> _Header:
    with convert_validation_errors(location, "Inspect log"):
        return _Header.model_validate(document)


def _convert_sample(document: object, location: str, header: _Header) -> LogEntry:
    with convert_validation_errors(location, "Inspect sample"):
        sample = _Sample.model_validate(document)
        messages = [converted for message in sample.messages for converted in _convert_message(message, sample)]
    scores = {scorer: score.value for scorer, score in (sample.scores or {}).items()}
    results = [
        _PASSED_BY_SCORE.get(value) if isinstance(value, str | int | float) else None for value in scores.values()
    ]
    passed = all(results) if results and None not in results else None
    return LogEntry(
        FORMAT_NAME,
        messages,
        make_labels(f"Inspect's scorer {', '.join(scores)}", passed, None, scores),
        policy=header.model,
        domain=header.task,
        task=sample.id,
        trial=sample.epoch,
        ended="error" if sample.error else sample.limit and f"{sample.limit} limit",
    )


def _convert_message(message: _Message, sample: _Sample) -> list[Message]:
    content = message.content
    if isinstance(content, str) and content.startswith(_ATTACHMENT_PREFIX):
        content = sample.attachments.get(content.removeprefix(_ATTACHMENT_PREFIX), content)
    if message.role == "tool":
        return [make_reply_message(message.tool_call_id, message.error or content, message.error is not None)]
    if isinstance(content, str):
        messages = [make_text_message(message.role, content)] if content else []
    else:
        messages = merge_adjacent_text(converted for part in content for converted in _convert_part(message.role, part))
    return messages + [make_call_message(call.id, call.function, call.arguments) for call in message.tool_calls or ()]


def _convert_part(role: str, part: dict[str, Any]) -> list[Message]:
    if part.get("type") == "reasoning":
        text = part.get("summary") if part.get("redacted") else part.get("reasoning")
        return [make_reasoning_message(text or "(redacted)")]
    if part.get("type") == "tool_use":  # a tool that the provider ran
        return [
            make_call_message(part.get("id"), part.get("name"), part.get("arguments")),
            make_reply_message(part.get("id"), part.get("error") or part.get("result"), bool(part.get("error"))),
        ]
    return [make_text_message(role, [part])]
