"""Add a task's plan and checks to a domain file, and keep its comments, quotes and key order."""

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import CommentMark
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.tokens import CommentToken

from actionproof.domain_files.parsing import DomainFile, read_domain_file
from actionproof.domain_files.schema import CallSection, TaskSection
from actionproof.errors import DomainError
from actionproof.records import Call
from actionproof.runtime.files import write_text

_TRAILING_COMMENT_INDEX = 2  # in ruamel's list of the comments of a key


def write_task_calls(path: Path, task_index: int, section: TaskSection, calls: Mapping[str, Sequence[Call]]) -> None:
    """Add keys to one task, atomically. The file is read again, so edits to its other parts are kept.

    Args:
        path: The domain file.
        task_index: The index of the task in `tasks`.
        section: The task as it was when `calls` were recorded.
        calls: The value of `plan`, of `checks`, or of both.

    Raises:
        InputError: If the task has changed since, or the file cannot be written. It is then intact.
    """
    file = read_domain_file(path)
    expected_tasks = list(file.content.tasks or ())
    if expected_tasks[task_index : task_index + 1] != [section]:
        raise DomainError(f"tasks[{task_index}] of {path} changed during the run; record it again")
    sections = {key: [_to_section(call) for call in key_calls] for key, key_calls in calls.items()}
    expected_tasks[task_index] = section.model_copy(update=sections)

    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 2**20  # never wrap a line
    yaml.indent(mapping=2, sequence=4, offset=2)
    document = yaml.load(file.text)
    _insert_keys(document["tasks"][task_index], sections)
    stream = io.StringIO()
    yaml.dump(document, stream)

    if DomainFile(path, stream.getvalue()).content != file.content.model_copy(update={"tasks": expected_tasks}):
        raise file.make_error(["tasks", task_index], "it shares keys with another task; remove the YAML anchor")
    write_text(file.path.resolve(), stream.getvalue())


def _insert_keys(task: CommentedMap, sections: Mapping[str, Sequence[CallSection]]) -> None:
    """Insert each key after `instruction`, or after the previous new key."""
    previous_key = "instruction"
    for key, key_sections in sections.items():
        value = CommentedSeq(map(_to_yaml_call, key_sections))
        if key in task:  # with the value null
            task[key] = value
            continue
        if key == "checks" and "plan" in task and "plan" not in sections:
            task.insert(list(task).index("plan"), key, value)  # the comments after a plan precede the next task
            continue
        task.insert(list(task).index(previous_key) + 1, key, value)
        previous_key = key
    if previous_key != "instruction" and task[previous_key]:
        _move_following_lines(task, task[previous_key][-1])


def _move_following_lines(task: CommentedMap, last_call: CommentedMap) -> None:
    """Move the comment lines and blank lines after `instruction`, which ruamel attaches to it, after `last_call`."""
    comment = task.ca.items.get("instruction", [None] * 4)[_TRAILING_COMMENT_INDEX]
    if comment is None:
        return
    is_block_scalar = getattr(task["instruction"], "style", "") in ("|", ">")
    if is_block_scalar:
        following_lines = " " * comment.column + comment.value
        task.ca.items["instruction"][_TRAILING_COMMENT_INDEX] = None
    else:
        same_line, _, following_lines = comment.value.partition("\n")
        comment.value = f"{same_line}\n"
        if not same_line:
            task.ca.items["instruction"][_TRAILING_COMMENT_INDEX] = None
    if following_lines:
        last_call.ca.items["arguments"] = [None, None, CommentToken(f"\n{following_lines}", CommentMark(0)), None]


def _to_section(call: Call) -> CallSection:
    arguments = json.loads(call.arguments) if isinstance(call.arguments, str) else call.arguments
    return CallSection(tool=call.tool, arguments=arguments)


def _to_yaml_call(section: CallSection) -> CommentedMap:
    arguments = CommentedMap(_quote_strings(section.arguments))
    arguments.fa.set_flow_style()
    return CommentedMap(tool=section.tool, arguments=arguments)


def _quote_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _quote_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_quote_strings, value))
    return DoubleQuotedScalarString(value) if isinstance(value, str) else value
