"""Find the reads that an agent can make in a task, and those among them that change rows."""

import json
from collections.abc import Iterator
from typing import Any

from actionproof.search.check.problems import Defect
from actionproof.tools.executor import ToolRequest
from actionproof.tools.servers.mcp_tool import is_declared_read
from actionproof.world.task_instance import TaskInstance


def list_reads(task_instance: TaskInstance) -> list[ToolRequest]:
    """Return the reads of the plan and the checks, and each other read that their arguments suffice to call."""
    requests = [*task_instance.plan, *task_instance.checks]
    known_arguments: dict[str, Any] = {}
    for request in requests:
        known_arguments |= json.loads(request.arguments_json)
    for tool in task_instance.domain.tools.values():
        arguments = {name: known_arguments[name] for name in tool.parameter_names if name in known_arguments}
        _, request_or_error = task_instance.parse_call(tool.name, arguments)
        if not isinstance(request_or_error, str) and is_declared_read(tool, arguments):
            requests.append(task_instance.classify_request(request_or_error))
    return list({request.cache_key: request for request in requests if request.kind == "read"}.values())


def find_reads_that_write(task_instance: TaskInstance) -> Iterator[Defect]:
    """Yield a defect for each read that changes a graded table, before or after the plan."""
    for request in list_reads(task_instance):
        for state in (task_instance.initial_state, task_instance.plan_states[-1]):
            _, edits, _ = task_instance.execute_uncached(state.diff, request)
            if tables := {edit.table for edit in edits} - task_instance.domain.ignored_tables:
                table_names = ", ".join(sorted(table.name for table in tables))
                yield Defect(
                    f"the read {request.tool.name} writes to {table_names}; declare it with @domain.write, "
                    "or, if that is a side effect such as a login, put the whole table in ignore="
                )
