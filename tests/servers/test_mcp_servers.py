"""`Domain.add_mcp_server`: tools, classification, faults, and the lifetime of the process."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from pydantic import TypeAdapter

import actionproof as ap
from actionproof.policies.agent_pickling import decode_interface, encode_interface
from actionproof.policies.agent_tools import get_tool_interface, make_tool_function
from actionproof.runtime.server_process import INHERITED_VARIABLES
from actionproof.tools.results import parse_reply
from actionproof.tools.servers.mcp_tool import MCPTool, unwrap_mcp_result, wrap_mcp_result
from tests.servers.support import (
    COUNT_SQL,
    DIRECTORY,
    INSERT_SQL,
    SQL,
    SQL_SERVER_COMMAND,
    describe_process,
    execute_sql,
    make_sdk_domain,
    make_sql_domain,
    sql_domain,
)

ROOT = DIRECTORY.parents[1]


def wait_until(predicate):
    deadline = time.monotonic() + 30
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("arguments", [(), ("wal",)])
def test_prove_and_verify_work_on_server(arguments):
    domain = make_sql_domain(*arguments)
    proof = ap.prove("careful", domain, max_faults=1)
    assert (proof.status, proof.solved) == ("proved", 1)
    counterexample = ap.prove("trusting", domain, max_faults=1).counterexample
    assert counterexample.verdict.database != "goal"
    assert ap.verify(counterexample, make_sql_domain(*arguments)) == []


def test_solve_separates_rewards_on_server():
    rates = {reward: ap.solve(reward, sql_domain, faults={"none": 1, "phantom": 1}) for reward in ("state", "ack")}
    outcomes = {
        name: ap.play(rate.policy, sql_domain.open(0, "phantom")).verdict.outcome for name, rate in rates.items()
    }
    assert outcomes == {"state": "success", "ack": "false_success"}


def test_only_writes_of_one_tool_are_held_for_approval():
    world = sql_domain.open(0, "approval")
    assert execute_sql(world, COUNT_SQL) == {"ok": "[[0]]"}
    assert execute_sql(world, INSERT_SQL)["accepted"]
    assert execute_sql(world, COUNT_SQL) == {"ok": "[[0]]"}
    world.call("request_approval", {"request_id": "req-1"})
    assert execute_sql(world, COUNT_SQL) == {"ok": "[[1]]"}
    assert (world.write_count, world.read_count) == (1, 3)


def test_repeated_write_is_write_although_it_changes_nothing():
    world = sql_domain.open(0)
    for sql in ("DELETE FROM tickets WHERE id = 1", "DELETE FROM tickets WHERE id = 1", "DELETE FROM tickets WHERE 0"):
        execute_sql(world, sql)
    assert (world.write_count, world.read_count) == (2, 1)


def test_write_that_builds_on_lost_write_is_acknowledged():
    world = sql_domain.open(0, "phantom")
    execute_sql(world, "INSERT INTO tickets (title) VALUES ('Draft')")
    execute_sql(world, "UPDATE tickets SET title = 'Phone' WHERE title = 'Draft'")
    verdict = world.finish("done").verdict
    assert (verdict.database, verdict.acknowledged) == ("short", "goal")


def test_call_that_changes_only_ignored_tables_is_read():
    world = sql_domain.open(0)
    execute_sql(world, "INSERT INTO query_log VALUES ('x')")
    assert (world.write_count, world.steps[0].changes) == (0, [])


def test_write_committed_before_error_is_graded():
    world = sql_domain.open(0)
    assert execute_sql(world, "DELETE FROM tickets;SELECT * FROM missing") == {"error": "no such table: missing"}
    assert world.finish("not_done").verdict.database == "damaged"


def test_uncommitted_write_is_false_success_without_fault():
    world = make_sql_domain("lost_commit").open(0)
    assert "ok" in execute_sql(world, "REPLACE INTO tickets (title) VALUES ('Phone')")
    assert world.finish("done").verdict.outcome == "false_success"


def test_schema_change_is_rejected_and_undone():
    world = sql_domain.open(0)
    assert execute_sql(world, "DROP TABLE tickets") == {"error": "schema changes are not permitted"}
    assert execute_sql(world, "SELECT count(*) FROM tickets") == {"ok": "[[2]]"}


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        ({}, ["execute_sql", "describe_process"]),
        ({"include_tools": ["send_email"], "exclude_tools": "describe_process"}, ["execute_sql", "send_email"]),
    ],
)
def test_open_world_tools_are_hidden_unless_included(options, expected_names):
    assert list(make_sql_domain(**options).tools)[:-3] == expected_names


def test_unknown_excluded_tool_is_reported():
    with pytest.raises(ap.DomainError, match=r"exclude_tools= names 'sql'.*execute_sql"):
        make_sql_domain(exclude_tools=["sql"]).open()


def test_server_and_python_tools_share_store():
    domain = make_sql_domain()

    @domain.write
    async def close_tickets(db):
        await asyncio.sleep(0)
        return db.execute("UPDATE tickets SET status = 'closed'").rowcount

    world = domain.open()
    execute_sql(world, INSERT_SQL)
    assert world.call("close_tickets") == '{"ok":3}'
    assert execute_sql(world, "SELECT count(*) FROM tickets WHERE status = 'closed'") == {"ok": "[[3]]"}


def test_server_starts_lazily_with_only_given_variables(monkeypatch):
    monkeypatch.setenv("PRODUCTION_URL", "secret")
    children = set(psutil.Process().children())
    domain = make_sql_domain(env={"URL": "{database_url}", "JSON": "{}"})
    assert set(psutil.Process().children()) <= children
    description = describe_process(domain)
    given_variables = {
        name: value for name, value in description["environment"].items() if name not in INHERITED_VARIABLES
    }
    assert given_variables == {"URL": f"sqlite:///{description['path']}", "JSON": "{}"}


def test_server_restarts_after_crash(caplog):
    domain = make_sql_domain()
    os.kill(describe_process(domain)["pid"], signal.SIGKILL)
    world = domain.open()
    assert execute_sql(world, "SELECT 1") == {"ok": "[[1]]"}
    assert execute_sql(world, "EXIT") == {"error": "the server exited during the call"}
    assert "fatal: told to exit" in caplog.text
    assert execute_sql(world, "SELECT 2") == {"ok": "[[2]]"}


def test_hung_server_is_reported_with_stderr_and_replaced():
    domain = make_sql_domain()
    world = domain.open()
    domain.timeout = 1
    with pytest.raises(ap.DomainError, match=r"(?s)did not respond within 1 s in tool execute_sql.*waiting for a lock"):
        execute_sql(world, "HANG")
    domain.timeout = 30
    assert execute_sql(world, "SELECT 1") == {"ok": "[[1]]"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["no-such-program", "{database_path}"], "cannot be started.*No such file"),
        (
            [sys.executable, "-c", "import sys; sys.exit(sys.argv[1])", "{database_url}"],
            "code 1 at start-up.*\n{database",
        ),
        ([sys.executable, "-c", "pass", "{directory}"], "uses {directory}, but this domain has only"),
        ([*SQL_SERVER_COMMAND, ":memory:"], "not connected to the copy"),
    ],
)
def test_failed_start_is_reported(command, message):
    domain = ap.Domain("tickets", sql=SQL)
    domain.add_mcp_server(command)
    with pytest.raises(ap.DomainError, match=message):
        _ = domain.tools


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL, None])
def test_server_and_copy_do_not_outlive_parent(signal_number):
    code = (
        "import json, signal; from tests.servers.support import *; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); "
        "print(json.dumps(describe_process(sql_domain)), flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, **pipes) as parent:
        description = json.loads(parent.stdout.readline())
        assert not has_exited(description["pid"]) and Path(description["path"]).exists()
        if signal_number:
            parent.send_signal(signal_number)
    wait_until(lambda: has_exited(description["pid"]) and not Path(description["path"]).parent.exists())


@pytest.mark.parametrize("arguments", [(), ("{port}",)], ids=["stdio", "http"])
def test_sdk_server_keeps_results_and_idempotency_key(arguments):
    pytest.importorskip("mcp")
    domain = make_sdk_domain(*arguments)
    assert [tool.accepts_idempotency_key for tool in domain.tools.values()][:2] == [False, True]
    assert ap.prove("careful", domain, max_faults=1).status == "proved"

    world = domain.open(0, "timeout:after")
    interfaces = [decode_interface(encode_interface(get_tool_interface(tool))) for tool in domain.tools.values()]
    count_tickets, create_ticket = (make_tool_function(interface, world.call) for interface in interfaces[:2])
    assert '"enum": ["open", "closed"]' in json.dumps(TypeAdapter(create_ticket).json_schema())
    replies = [json.loads(create_ticket({"title": "Phone"}, idempotency_key="k")) for _ in range(2)]
    assert [list(reply) for reply in replies] == [["error"], ["ok"]]
    expected_result = {"content": [{"type": "text", "text": "1"}], "structuredContent": {"result": 1}}
    assert json.loads(count_tickets("Phone")) == {"ok": expected_result}


def test_signature_maps_names_and_drops_omitted_arguments():
    properties = {"max-rows": {"type": "integer"}, "from": {"type": "string"}, "note": {"type": ["string", "null"]}}
    tool = MCPTool({"name": "find", "inputSchema": {"type": "object", "properties": properties, "required": ["from"]}})
    assert str(tool.build_signature()) == "(from_: str, max_rows: int | None = None, note: str | None = None) -> str"
    request = tool.make_request("", {"from_": "a", "max_rows": None, "note": None})
    assert request.parsed_arguments == {"from": "a", "note": None}


@pytest.mark.parametrize(
    "mcp_result",
    [
        {"content": [{"type": "text", "text": '{"content": "é"}'}], "isError": True},
        {"content": [], "isError": False},
        {"content": [{"type": "image", "data": "AA==", "mimeType": "image/png"}], "_meta": {"a": 1}, "isError": False},
    ],
)
def test_unwrap_inverts_wrap_and_appends_fault_metadata(mcp_result):
    result = wrap_mcp_result(mcp_result)
    assert unwrap_mcp_result(parse_reply(result.text)) == mcp_result
    content = unwrap_mcp_result(result._replace(is_stale=True))["content"]
    assert content == [*mcp_result["content"], {"type": "text", "text": '{"stale":true}'}]


def test_serve_mcp_offers_server_tools_unwrapped(tmp_path):
    mcp = pytest.importorskip("mcp")
    arguments = ["-m", "actionproof", "serve", "mcp", "--domain", f"{DIRECTORY / 'support.py'}:sql_domain"]
    arguments += ["--fault", "phantom", "--out", str(tmp_path / "run")]
    parameters = mcp.StdioServerParameters(command=sys.executable, args=arguments, cwd=ROOT)

    async def run_client():
        async with mcp.stdio_client(parameters) as streams, mcp.ClientSession(*streams) as session:
            await session.initialize()
            tool = (await session.list_tools()).tools[1]
            assert (tool.name, tool.description, tool.inputSchema["required"]) == ("execute_sql", "Run SQL.", ["sql"])
            await session.call_tool("next_task")
            results = [await session.call_tool(tool.name, {"sql": sql}) for sql in (INSERT_SQL, COUNT_SQL, "SELECT x")]
            await session.call_tool("finish", {"status": "done"})
            return [(result.content[0].text, result.isError) for result in results]

    assert asyncio.run(run_client()) == [("[]", False), ("[[0]]", False), ("no such column: x", True)]
    (episode,) = ap.read_episodes(tmp_path / "run" / "episodes.jsonl")
    assert episode.verdict.outcome == "false_success"
