"""The field types of a campaign's settings, with the validators that normalize what users write."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from actionproof.audit.judges.samples import normalize_label
from actionproof.loading import is_domain_file_spec, is_file_spec

SIMULATOR_SOURCE = "simulator"

ColumnRole = Literal["prompt", "response", "label", "context", "task", "id"]
_COLUMN_ROLES = get_args(ColumnRole)
_VERDICT_BY_KEYWORD = {"yes": True, "no": False, "skip": None, "": None}


def normalize_keyword(value: object) -> object:
    """Convert a string such as `On-Failure` to `on_failure`. Return any other value unchanged."""
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


def _resolve_path(path: str, info: ValidationInfo) -> str:
    """Resolve `path` against the directory of the campaign file, which is the validation context."""
    if "\0" in path:
        raise ValueError("a path cannot contain a NUL character")
    return str(Path(info.context or "", os.path.expanduser(path)))


def _resolve_file_spec(value: Any, info: ValidationInfo) -> Any:
    """Resolve the path in `file.py:name` or `domain.yaml`. Return any other value unchanged."""
    is_file = isinstance(value, str) and (is_file_spec(value) or is_domain_file_spec(value))
    return _resolve_path(value, info) if is_file else value


def _resolve_sample_source(source: str, info: ValidationInfo) -> str:
    return SIMULATOR_SOURCE if normalize_keyword(source) == SIMULATOR_SOURCE else _resolve_path(source, info)


def _convert_path_like(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _wrap_in_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _convert_fault_weights(value: object) -> object:
    """Convert `{fault: weight}` to the `FAULT=WEIGHT` strings that `--fault` takes."""
    if isinstance(value, Mapping):
        return [f"{fault}={weight}" for fault, weight in value.items()]
    return _wrap_in_list(value)


def _parse_verdict_words(value: object) -> object:
    """Convert `{word: yes, no or skip}` to `{normalized word: True, False or None}`."""
    if not isinstance(value, Mapping):
        return value
    verdicts = {}
    for word, keyword in value.items():
        if normalize_label(keyword) not in _VERDICT_BY_KEYWORD:
            raise ValueError(
                f"{word}={keyword} needs the form VALUE=yes, VALUE=no or VALUE=skip, where yes is to flag it"
            )
        verdicts[normalize_label(word)] = _VERDICT_BY_KEYWORD[normalize_label(keyword)]
    return verdicts


def _validate_column_roles(value: object) -> object:
    if isinstance(value, Mapping):
        for role, name in value.items():
            if normalize_keyword(role) not in _COLUMN_ROLES:
                is_swapped = normalize_keyword(name) in _COLUMN_ROLES
                hint = f"as in {name}={role}" if is_swapped else f"and is one of {', '.join(_COLUMN_ROLES)}"
                raise ValueError(f"in {role}={name} the role must come first, {hint}")
    return value


AS_KEYWORD = BeforeValidator(normalize_keyword)
AS_LIST = BeforeValidator(_wrap_in_list)
RESOLVE_FILE_SPEC = AfterValidator(_resolve_file_spec)

ResolvedPath = Annotated[str, BeforeValidator(_convert_path_like), AfterValidator(_resolve_path)]
SampleSource = Annotated[str, BeforeValidator(_convert_path_like), AfterValidator(_resolve_sample_source)]
ObjectName = Annotated[str, RESOLVE_FILE_SPEC]  # a built-in name, or file.py:name
ObjectNames = Annotated[list[ObjectName], AS_LIST]
FaultConditions = Annotated[list[str], BeforeValidator(_convert_fault_weights)]
VerdictWords = Annotated[dict[str, bool | None], BeforeValidator(_parse_verdict_words)]
ColumnNames = Annotated[dict[Annotated[ColumnRole, AS_KEYWORD], str], BeforeValidator(_validate_column_roles)]
Proportion = Annotated[float, Field(ge=0, le=1)]
PerturbationName = Annotated[Literal["filler", "formatting", "confident", "note"], AS_KEYWORD]
Vote = Annotated[Literal["majority", "any", "mean", "max"], AS_KEYWORD]
