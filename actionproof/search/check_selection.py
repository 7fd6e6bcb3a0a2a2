"""Select the checks for a plan: a few reads whose replies show whether each of its writes was committed.

An agent that never verifies its writes makes no such read, so more candidates are derived from the plan itself.
"""

import posixpath
import time
from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from typing import Any

from actionproof.backends.masking import is_secret_column
from actionproof.backends.state import RowEdit
from actionproof.records import Call
from actionproof.tools.executor import ToolRequest
from actionproof.tools.reply_comparison import are_equal_unordered
from actionproof.tools.results import ToolResult
from actionproof.tools.servers.mcp_tool import MCPTool
from actionproof.tools.transition_cache import DatabaseState
from actionproof.world.task_instance import TaskInstance

MAX_CANDIDATE_COUNT = 100
MAX_EDITS_PER_WRITE = 10  # from which candidates are derived
_CLOCK_TICK_SECONDS = 1.0

type StatePair = tuple[DatabaseState, DatabaseState]


def select_checks(task_instance: TaskInstance, agent_reads: Sequence[Call]) -> list[Call]:
    """Return repeatable reads that distinguish a complete write from a missing, a partial and a repeated one.

    Args:
        task_instance: The task, with its plan.
        agent_reads: The reads that an agent made in this task. They are preferred to derived ones.

    Returns:
        Each candidate that distinguishes two states which no earlier one does. Some states may remain alike.
    """
    pairs = _list_state_pairs(task_instance)
    states = list(dict.fromkeys(state for pair in pairs for state in pair))
    candidates = {str(call): call for call in (*agent_reads, *_derive_reads(task_instance))}
    checks = []
    for call in list(candidates.values())[:MAX_CANDIDATE_COUNT]:
        if not pairs:
            break
        _, request = task_instance.parse_call(call.tool, call.arguments)
        if isinstance(request, str) or (results := _run_read(task_instance, request, states)) is None:
            continue
        remaining_pairs = [pair for pair in pairs if _are_alike(results[pair[0]], results[pair[1]])]
        if len(remaining_pairs) < len(pairs) and _is_repeatable(task_instance, request, results):
            checks.append(call)
            pairs = remaining_pairs
    return checks


def _list_state_pairs(task_instance: TaskInstance) -> list[StatePair]:
    pairs: list[StatePair] = []
    for request, before in zip(task_instance.plan, task_instance.plan_states, strict=False):
        _, edits, after = task_instance.run_request(before, request)
        if edits:
            partial = task_instance.apply_edits(before, task_instance.truncate_edits(before, edits))
            repeated = task_instance.run_request(after, request).next_state
            pairs += combinations(dict.fromkeys([before, partial, after, repeated]), 2)
    return pairs


def _run_read(
    task_instance: TaskInstance, request: ToolRequest, states: Sequence[DatabaseState]
) -> dict[DatabaseState, ToolResult] | None:
    """Return the result of `request` in each state, or None if it writes in one or fails in all."""
    transitions = {state: task_instance.run_request(state, request) for state in states}
    if any(transition.edits for transition in transitions.values()):
        return None
    results = {state: transition.result for state, transition in transitions.items()}
    return results if any(result.status == "ok" for result in results.values()) else None


def _is_repeatable(task_instance: TaskInstance, request: ToolRequest, results: dict[DatabaseState, ToolResult]) -> bool:
    time.sleep(_CLOCK_TICK_SECONDS)  # so that a timestamp in the reply differs
    return all(
        _are_alike(task_instance.execute_uncached(state.diff, request).result, result)
        for state, result in results.items()
    )


def _are_alike(first: ToolResult, second: ToolResult) -> bool:
    return are_equal_unordered(first.text, second.text)


def _derive_reads(task_instance: TaskInstance) -> Iterator[Call]:
    """Yield reads with the arguments of each write, or with the keys of the rows that it changes."""
    tools = [tool for tool in task_instance.domain.tools.values() if isinstance(tool, MCPTool)]
    read_tools = sorted(filter(_is_read_tool, tools), key=lambda tool: "deprecated" in tool.description.lower())
    sql_tools = [tool for tool in tools if _is_sql_tool(tool)]
    for request, before in zip(task_instance.plan, task_instance.plan_states, strict=False):
        edits = task_instance.run_request(before, request).edits[:MAX_EDITS_PER_WRITE]
        for query in chain.from_iterable(map(_iterate_queries, edits)):
            yield from (Call(tool.name, {tool.required_names[0]: query}) for tool in sql_tools)
        for values in _list_known_values(request, edits):
            for tool in read_tools:
                if tool.required_names and values.keys() >= set(tool.required_names):
                    yield Call(tool.name, {name: values[name] for name in tool.required_names})
    yield from (Call(tool.name) for tool in read_tools if not tool.required_names)


def _list_known_values(request: ToolRequest, edits: Sequence[RowEdit]) -> list[dict[str, Any]]:
    """Return sets of values by name: a write's arguments, each row that it changes, and each parent of a path."""
    if not edits:
        return []
    rows = [_get_public_values(edit) for edit in edits]
    parents = [{"path": posixpath.dirname(row["path"]) or "."} for row in rows if isinstance(row.get("path"), str)]
    return [request.parsed_arguments, *rows, *parents]


def _get_public_values(edit: RowEdit) -> dict[str, Any]:
    columns = zip(edit.table.columns, edit.new_row or edit.old_row or (), strict=True)
    return {
        name: value
        for name, value in columns
        if isinstance(value, str | int) and not is_secret_column(edit.table.name, name)
    }


def _is_read_tool(tool: MCPTool) -> bool:
    return bool(tool.annotations.get("readOnlyHint", tool.name.startswith(("get_", "list_", "read_"))))


def _is_sql_tool(tool: MCPTool) -> bool:
    has_query_parameter = tool.required_names in (["sql"], ["query"])
    return has_query_parameter and "sql" in f"{tool.name} {tool.description} {tool.required_names}".lower()


def _iterate_queries(edit: RowEdit) -> Iterator[str]:
    """Yield queries that can show `edit`: one for each changed column of its row, and a count of the table's rows."""
    table, old_row, new_row = edit.table, edit.old_row, edit.new_row
    table_name = ".".join(map(_quote_identifier, table.name.split(".", 1)))
    if old_row and new_row and table.primary_key:
        condition = " AND ".join(
            f"{_quote_identifier(table.columns[index])} = {_quote_literal(old_row[index])}"
            for index in table.primary_key
        )
        for name, old_value, new_value in zip(table.columns, old_row, new_row, strict=True):
            if old_value != new_value and not is_secret_column(table.name, name):
                yield f"SELECT {_quote_identifier(name)} FROM {table_name} WHERE {condition}"
    yield f"SELECT count(*) AS row_count FROM {table_name}"


def _quote_identifier(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _quote_literal(value: object) -> str:
    return str(value) if isinstance(value, int) else "'{}'".format(str(value).replace("'", "''"))
