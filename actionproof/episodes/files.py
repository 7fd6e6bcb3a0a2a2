"""Episodes as JSON. A replay file holds one episode or a list; a sweep holds one on each line."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json

from actionproof.episodes.documents import iterate_with_locations, read_documents
from actionproof.errors import InputError, format_validation_error
from actionproof.records import FORMAT_VERSION, Episode
from actionproof.records.imported import EpisodeRecord, Imported
from actionproof.runtime.files import write_text

NON_EPISODE_FILES = {"summary.json", "sweep.json", "audit.json", "answers.jsonl"}  # of `eval` and the audits

_type_adapters: dict[type, TypeAdapter[Any]] = {}


def get_type_adapter[R](record_type: type[R]) -> TypeAdapter[R]:
    """Return the validator of a record type. Building one is slow, so each is built on first use."""
    if record_type not in _type_adapters:
        _type_adapters[record_type] = TypeAdapter(record_type)
    return _type_adapters[record_type]


def serialize_json(value: object, indent: int | None = None) -> str:
    """Return an episode, or any value that holds some, as JSON text."""
    try:
        return to_json(value, indent=indent).decode()
    except PydanticSerializationError:  # a lone surrogate in a model's text has no UTF-8 form
        text = json.dumps(value, indent=indent, ensure_ascii=False, default=_get_dataclass_fields)
        return text.encode(errors="replace").decode()


def write_episodes(path: str | os.PathLike[str], episodes: Iterable[EpisodeRecord]) -> None:
    """Write a replay file atomically: a JSON list, with one episode on each line.

    Raises:
        InputError: `path` cannot be written.
    """
    write_text(Path(path).expanduser(), "[\n" + ",\n".join(map(serialize_json, episodes)) + "\n]\n")


def read_episodes(path: str | os.PathLike[str]) -> Iterator[EpisodeRecord]:
    """Yield the episodes of a replay file, a sweep, an import, or a directory of them.

    Raises:
        InputError: A file is unreadable, or holds something other than episodes.
    """
    for file in list_episode_files(Path(path).expanduser()):
        for document_location, document in read_documents(file, partial(from_json, allow_inf_nan=False)):
            for location, value in iterate_with_locations(document_location, _unwrap_command_output(document)):
                yield _validate_episode(value, location)


def list_episode_files(path: Path, suffixes: tuple[str, ...] = (".json", ".jsonl")) -> list[Path]:
    """Return `path` if it is a file, or else the files of that directory that have one of `suffixes`.

    Raises:
        InputError: There is no such file.
    """
    if path.name in NON_EPISODE_FILES and (path.parent / "sweep.json").exists():
        raise InputError(f"{path} holds no episodes; give its directory")
    if not path.is_dir():
        return [path]
    json_files = (file for file in path.iterdir() if file.suffix.lower() in suffixes)
    files = sorted(file for file in json_files if file.name not in NON_EPISODE_FILES and not file.name.startswith("."))
    if not files:
        raise InputError(f"{path} holds no {' or '.join(suffixes)} file")
    return files


def _get_dataclass_fields(value: Any) -> dict[str, Any]:
    assert is_dataclass(value)
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _unwrap_command_output(document: object) -> object:
    """Return the episodes inside what `compare`, `solve` or `prove` prints with `--json`, or else `document`."""
    if not isinstance(document, dict):
        return document
    if isinstance(document.get("episodes"), list):
        return document["episodes"]
    return document.get("counterexample") or document


def _validate_episode(value: object, location: str) -> EpisodeRecord:
    if not isinstance(value, dict) or "format" not in value:
        hint = "`actionproof import` converts the logs of other tools"
        raise InputError(f"{location} is not an episode: it has no 'format'; {hint}")
    if value["format"] != FORMAT_VERSION:
        raise InputError(f"{location} has format {value['format']!r}, and this release reads format {FORMAT_VERSION}")
    source = value.get("source")
    try:
        if isinstance(source, dict) and source.get("mode") == "imported":
            return get_type_adapter(Imported).validate_python(value)
        return get_type_adapter(Episode).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{location} is not an episode: {format_validation_error(error)}") from error
