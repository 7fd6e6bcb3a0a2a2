"""Build the `Domain` that a domain file defines."""

import copy
import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from actionproof.backends.factory import reject_connection_string
from actionproof.domain_files.parsing import DomainFile, KeyPath, read_domain_file
from actionproof.domain_files.schema import CallSection, MCPServerSection, TaskSection
from actionproof.domain_files.sources import Source, resolve_source
from actionproof.errors import DomainError
from actionproof.records import Call
from actionproof.world.domain import Domain
from actionproof.world.references import ResultReference
from actionproof.world.task import Task

_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)\}")  # `$${` is a literal `${`


def load_domain_file(path: Path) -> Domain:
    """Load a domain file, with its tasks. Its servers start when they are first needed.

    Raises:
        DomainError: If the file is invalid, has no task or one without a plan, or its source cannot be loaded.
    """
    file = read_domain_file(path)
    if not file.content.tasks:
        raise file.make_error(["tasks"], "the domain has no task; add one with an instruction")
    for index, section in enumerate(file.content.tasks):
        if section.lacks_plan:
            command = f"actionproof record --agent FILE.py:NAME --domain {file.path} --write-plans"
            raise file.make_error(["tasks", index], f"it has no plan; write one, or run: {command}")
    domain = build_domain(file)
    for index, section in enumerate(file.content.tasks):
        set_task(domain, file.content.get_task_name(index), build_task(section))
    return domain


def build_domain(file: DomainFile, variables: Mapping[str, str] = os.environ) -> Domain:
    """Return the domain of `file` with its servers, and without tasks.

    Args:
        file: The domain file.
        variables: The values of `${NAME}`.

    Raises:
        DomainError: If a variable is not set, a server could reach the source, or the source cannot be loaded.
    """
    content = file.content
    source_key = "directory" if content.directory else "database"
    location = _expand_variables(file, [source_key], content.directory or content.database or "", variables)
    source = resolve_source(location, bool(content.directory), file.path.parent)
    if source.contains_path(file.path):
        raise file.make_error([source_key], "it contains the domain file, so an agent could read the plans")
    scratch_url = content.scratch_url and _expand_variables(file, ["scratch_url"], content.scratch_url, variables)
    try:
        if source.is_directory:
            reject_connection_string("directory", source.location)
        domain = Domain(
            content.name,
            None if source.is_directory else source.location,
            directory=source.location if source.is_directory else None,
            ignore=content.ignore,
            now=content.now,
            timeout=content.timeout,
            system_prompt=content.system_prompt,
            scratch_url=scratch_url,
        )
    except DomainError as error:
        blamed_key = next((key for key in ("ignore", "now", "scratch_url") if str(error).startswith(f"{key}=")), None)
        raise file.make_error([blamed_key or source_key], str(error)) from error
    domain.file_hash = hashlib.sha256(content.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:16]
    for index, section in enumerate(content.mcp_servers):
        _add_server(domain, file, ["mcp_servers", index], section, source, variables)
    return domain


def build_task(section: TaskSection) -> Task:
    """Return the task that `section` defines. A missing plan is empty."""
    return Task(
        section.instruction,
        _build_calls(section.plan or ()),
        _build_calls(section.checks or ()),
        accepted_values=section.accepted_values,
        alternative_plans=[_build_calls(plan) for plan in section.alternative_plans],
        expected_status=section.expected_status,
        expected_answer=section.expected_answer,
    )


def set_task(domain: Domain, name: str, task: Task) -> None:
    """Add `task` to `domain` as `name`. It replaces a task with that name, and takes over its seeds."""
    domain.tasks[name] = lambda db, rng: copy.deepcopy(task)
    domain.get_task_instance.cache_clear()


def _add_server(
    domain: Domain,
    file: DomainFile,
    keys: KeyPath,
    section: MCPServerSection,
    source: Source,
    variables: Mapping[str, str],
) -> None:
    working_directory = file.path.parent / os.path.expanduser(section.working_directory)
    if not os.path.isdir(working_directory) or source.contains_path(working_directory):
        raise file.make_error([*keys, "working_directory"], "must be an existing directory outside the source")

    def resolve_value(value: str | int, *value_keys: str | int) -> str:
        text = _expand_variables(file, [*keys, *value_keys], str(value), variables)
        if value_keys == ("command", 0):  # the program
            return text
        try:
            return source.insert_placeholders(text, working_directory)
        except DomainError as error:
            raise file.make_error([*keys, *value_keys], str(error)) from None

    domain.add_mcp_server(
        [resolve_value(part, "command", index) for index, part in enumerate(section.command)],
        {name: resolve_value(value, "env", name) for name, value in section.env.items()},
        include_tools=section.include_tools,
        exclude_tools=section.exclude_tools,
        http_path=section.http_path,
        working_directory=working_directory,
        connection_check=_build_calls([section.connection_check])[0] if section.connection_check else None,
        settle_seconds=section.settle_seconds,
        start_timeout=section.start_timeout,
    )


def _expand_variables(file: DomainFile, keys: KeyPath, text: str, variables: Mapping[str, str]) -> str:
    def get_value(match: re.Match[str]) -> str:
        if match[1] and not variables.get(match[1]):
            raise file.make_error(keys, f"the environment variable {match[1]} is not set")
        return variables[match[1]] if match[1] else "${"

    if "\0" in text:
        raise file.make_error(keys, "it has a NUL character")
    return _VARIABLE.sub(get_value, text)


def _build_calls(sections: Iterable[CallSection]) -> list[Call]:
    return [Call(section.tool, _decode_references(section.arguments)) for section in sections]


def _decode_references(value: Any) -> Any:
    """Return `value` with a `ResultReference` for each `{$result: [STEP_INDEX, PATH]}` in it."""
    match value:
        case {"$result": [int(step_index), str(path)], **other_keys} if not other_keys:
            return ResultReference(step_index, path)
        case dict():
            return {key: _decode_references(item) for key, item in value.items()}
        case list():
            return list(map(_decode_references, value))
    return value
