"""Write a new domain file from a source and a server's command."""

import json
import os
import re
import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from actionproof.domain_files.loader import build_domain
from actionproof.domain_files.parsing import DomainFile
from actionproof.domain_files.secrets import SecretVariables
from actionproof.domain_files.sources import Source, resolve_source
from actionproof.errors import DomainError, InputError
from actionproof.loading import is_domain_file_spec
from actionproof.runtime.files import make_write_error
from actionproof.tools.servers.server import ServerNotConnectedError

_OPTION = re.compile(r"(-[\w-]+)(?:=(.*))?", re.S)
_TASKS_COMMENT = """\
# A task is an instruction, a plan (one correct sequence of calls) and checks (reads that show the plan's writes).
# `actionproof record --write-plans` fills in missing plans and checks from one run of your agent.
"""
_EXAMPLE_TASK = '  # - instruction: "What a user would ask for."\n'


@dataclass(frozen=True)
class NewDomainFile:
    """What the user needs to know about a new file.

    Attributes:
        tool_names: The tools that agents are offered.
        unset_variable_names: The variables that the file refers to, and that are not set.
        is_connection_verified: Whether a read showed that the server uses the copy of the source.
    """

    tool_names: list[str]
    unset_variable_names: list[str]
    is_connection_verified: bool


def create_domain_file(
    path: Path, source: Source, command: str, assignments: Sequence[str], instructions: Sequence[str]
) -> NewDomainFile:
    """Start the server on a copy of `source`, list its tools, and write the file.

    Args:
        path: The file to create.
        source: The user's store.
        command: The command line of an MCP server, with paths relative to the current directory.
        assignments: Its environment, as `NAME=VALUE`, or as `NAME` for a variable of this process.
        instructions: The instruction of each task.

    Raises:
        InputError: If `path` exists, an argument is invalid, or the server fails. No file is written then.
    """
    if not is_domain_file_spec(str(path)):
        raise InputError(f"--out must end in .yaml or .yml, got {path}")
    if os.path.lexists(path):
        raise InputError(f"{path} already exists; choose another --out")
    if not path.parent.is_dir() or source.contains_path(path):
        raise InputError(f"--out must be in an existing directory outside the source, got {path}")
    if not all(instruction.strip() for instruction in instructions):
        raise InputError("--task must not be empty")

    secrets = SecretVariables()
    header = _format_source(path, source, secrets) + _format_server(path, source, command, assignments, secrets)
    tasks = "".join(f"  - instruction: {_quote_value(instruction)}\n" for instruction in instructions)
    footer = f"\n{_TASKS_COMMENT}tasks:\n{tasks or _EXAMPLE_TASK}"
    tool_names, is_verified = _inspect_server(DomainFile(path, header + footer), secrets)
    tool_list = textwrap.fill(f"Tools: {', '.join(map(_quote_name, tool_names))}", 110, break_on_hyphens=False)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(f"{header}{textwrap.indent(tool_list, '    # ')}\n    # exclude_tools: []\n{footer}")
    except OSError as error:
        raise make_write_error(path, error) from error
    return NewDomainFile(tool_names, secrets.list_unset_names(), is_verified)


def resolve_source_options(database: str | None, directory: str | None) -> Source:
    """Return the source that `--database` or `--directory` names. Raises `InputError` unless exactly one is given."""
    if bool(database) == bool(directory):
        raise InputError("init needs either --database or --directory")
    return resolve_source(database or directory or "", bool(directory), Path.cwd())


def _inspect_server(file: DomainFile, secrets: SecretVariables) -> tuple[list[str], bool]:
    """Return the names of the server's tools, and whether a read shows that it uses the copy."""
    try:
        domain = build_domain(file, {**os.environ, **secrets.values})
    except DomainError as error:
        raise InputError(str(error.__cause__ or error)) from error  # a line of an unwritten file is of no use
    executor = domain.server_executor
    assert executor
    try:
        tool_names = [tool.name for tool in executor.list_tools()]
        try:
            executor.require_connections()
        except ServerNotConnectedError:
            return tool_names, False
        return tool_names, True
    finally:
        executor.stop_servers()
        domain.backend.close()


def _format_source(path: Path, source: Source, secrets: SecretVariables) -> str:
    if os.path.isabs(source.location):
        name = Path(source.location).stem
        location = os.path.relpath(source.location, path.parent.resolve()).replace("${", "$${")
    else:
        name = source.database_name
        location = secrets.encode_value("DATABASE_URL", source.location)
    return (
        "# An ActionProof domain. Paths are relative to this file, and ${NAME} is an environment variable.\n"
        f"name: {_quote_value(name or path.stem)}\n"
        f"{'directory' if source.is_directory else 'database'}: {_quote_value(location)}  # only read\n"
    )


def _format_server(
    path: Path, source: Source, command: str, assignments: Sequence[str], secrets: SecretVariables
) -> str:
    try:
        program, *arguments = shlex.split(command)
    except ValueError as error:
        raise InputError("--mcp must be a program and its arguments, with balanced quotes") from error
    if re.match(r"\w+=", program):
        raise InputError("--mcp must start with a program; pass variables with --env NAME=VALUE")
    try:
        arguments = [source.insert_placeholders(argument, Path.cwd()) for argument in arguments]
        environment = dict(_encode_assignment(assignment, source, secrets) for assignment in assignments)
    except DomainError as error:
        raise InputError(f"--mcp or --env cannot be used: {error}") from error

    lines = [
        "\n# Each server runs on a copy of the source, whose location replaces the {placeholder}.",
        "mcp_servers:",
        f"  - command: {_quote_value([program, *_encode_arguments(arguments, secrets)])}",
    ]
    if environment:
        lines.append(f"    env: {_quote_value(environment)}")
    working_directory = os.path.relpath(Path.cwd(), path.parent.resolve())
    if working_directory != "." and not source.contains_path(Path.cwd()):
        lines.append(f"    working_directory: {_quote_value(working_directory)}")
    return "\n".join(lines) + "\n"


def _encode_assignment(assignment: str, source: Source, secrets: SecretVariables) -> tuple[str, str]:
    name, separator, value = assignment.partition("=")
    if not name.isidentifier() or not (separator or os.environ.get(name)):
        raise InputError("--env must be NAME=VALUE, or the NAME of a variable that is set")
    if not separator:
        return name, secrets.add_variable(name, os.environ[name])
    return name, secrets.encode_value(name, source.insert_placeholders(value, Path.cwd()))


def _encode_arguments(arguments: Sequence[str], secrets: SecretVariables) -> list[str]:
    encoded_arguments = []
    value_name = "ARGUMENT"  # or the option that the next argument belongs to
    for argument in arguments:
        option = _OPTION.fullmatch(argument)
        if option and option[2] is not None:
            encoded_arguments.append(f"{option[1]}={secrets.encode_value(option[1], option[2])}")
        else:
            encoded_arguments.append(argument if option else secrets.encode_value(value_name, argument))
        value_name = option[1] if option and option[2] is None else "ARGUMENT"
    return encoded_arguments


def _quote_value(value: object) -> str:
    """Return `value` as JSON, which is also YAML, on one line."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in text)


def _quote_name(name: str) -> str:
    return name if name.isprintable() else _quote_value(name)
