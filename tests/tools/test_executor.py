"""The `ToolExecutor` interface is sufficient for tools that are not Python functions."""

import inspect
from dataclasses import replace

import pytest

from actionproof.faults.injector import FaultInjector
from actionproof.faults.specification import parse_faults
from actionproof.records import CLAIM_STATUSES
from actionproof.tools.executor import InvalidArgumentsError, ToolRequest, ToolSpec
from actionproof.tools.parsing import parse_tool_call
from actionproof.tools.results import ToolResult
from actionproof.tools.serialization import serialize_return_value
from actionproof.tools.transition_cache import TransitionCache
from actionproof.tools.world_tools import WORLD_TOOLS

PARAMETERS = {"type": "object", "properties": {"sql": {"type": "string"}}, "required": ["sql"]}


class SqlTool(ToolSpec):
    """One tool for both reads and writes, defined by a JSON schema."""

    name = "execute_sql"
    description = "Execute a statement."
    kind = "write"
    accepts_idempotency_key = False
    parameter_names = ("sql",)

    @property
    def schema(self):
        return {"type": "function", "function": {"name": self.name, "parameters": PARAMETERS}}

    def build_signature(self):
        return inspect.Signature([inspect.Parameter("sql", inspect.Parameter.KEYWORD_ONLY, annotation=str)])

    def make_request(self, arguments_json, arguments):
        if "sql" not in arguments:
            raise InvalidArgumentsError("sql is required")
        return ToolRequest(self, self.kind, arguments_json, arguments, None, arguments["sql"], arguments["sql"])


class SqlExecutor:
    def __init__(self, backend):
        self.backend = backend
        self.call_count = 0

    def list_tools(self):
        return [SqlTool()]

    def call_tool(self, diff, request, salt=0):
        def execute_statement(db):
            rows = [list(row) for row in db.execute(request.parsed_arguments["sql"])]
            return ToolResult("ok", serialize_return_value(rows))

        self.call_count += 1
        return self.backend.execute_function(diff, execute_statement)


@pytest.mark.parametrize(
    ("faults", "expected_reply"),
    [
        ("none", '{"ok":[[303]]}'),
        ("phantom", '{"ok":[[300]]}'),
        ("partial", '{"ok":[[301]]}'),
        ("redelivery", '{"ok":[[306]]}'),
        ("stale", '{"ok":[[300]],"stale":true}'),
    ],
)
def test_faults_apply_to_schema_only_tool_by_request_kind(bank, faults, expected_reply):
    executor = SqlExecutor(bank.backend)
    tools = {tool.name: tool for tool in executor.list_tools()}
    write = parse_tool_call(tools, "execute_sql", '{"sql": "UPDATE accounts SET balance = balance + 1"}').request
    query = parse_tool_call(tools, "execute_sql", '{"sql": "SELECT sum(balance) FROM accounts"}').request
    read = replace(query, kind="read")

    injector = FaultInjector(TransitionCache(executor, bank.backend), format_notice=str)
    injector.handle_request(write, parse_faults(faults))
    assert injector.handle_request(read).text == expected_reply

    call_count = executor.call_count
    assert injector.handle_request(read).text == expected_reply
    assert executor.call_count == call_count


def test_parse_tool_call_reports_invalid_arguments_error():
    parsed_call = parse_tool_call({"execute_sql": SqlTool()}, "execute_sql", "{}")
    assert parsed_call.request == "bad arguments for execute_sql: sql is required"


def test_finish_schema_lists_claim_statuses_under_released_name():
    definitions = WORLD_TOOLS["finish"].schema["function"]["parameters"]["$defs"]
    assert definitions == {"Status": {"enum": list(CLAIM_STATUSES), "type": "string"}}
