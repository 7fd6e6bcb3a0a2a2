"""`serve mcp` and `report`, with the official client over stdio and HTTP."""

import asyncio
import json
import resource
import signal
import subprocess
from contextlib import contextmanager

import httpx
import pytest

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.connect.scenario_queue import ScenarioQueue
from actionproof.connect.scenarios import DomainRegistry
from actionproof.faults.mix import parse_mix
from actionproof.sweeps.sweep_run import SweepConfig
from tests.connect.support import (
    CLI_COMMAND,
    SHOP,
    connect_mcp_client,
    get_policy_calls,
    limit_resources,
    replay_calls,
    run_server,
)

pytest.importorskip("mcp")
from actionproof.connect.mcp_session import NO_TASK_LEFT_REPLY, Session

INITIALIZE_PARAMS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}
ACCEPT_HEADERS = {"Accept": "application/json, text/event-stream"}
PRINTING_DOMAIN_SOURCE = '''
import os
import actionproof as ap
print("loading", flush=True)
lamps = ap.Domain("lamps", sql="CREATE TABLE lamps (level); INSERT INTO lamps VALUES (0)")

@lamps.write
def set_level(db, level: int):
    """Set it."""
    os.write(1, b"setting\\n")
    db.execute("UPDATE lamps SET level = ?", (100 // level,))

@lamps.task
def brighten(db, rng):
    return ap.Task("Set it to 5.", [ap.Call("set_level", {"level": 5})])
'''


def make_request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def open_queue(output_directory, episodes=3, domain="shop", faults="phantom"):
    return ScenarioQueue(domain, SweepConfig(parse_mix(faults), episodes, 1, 0, None), "agent", output_directory)


def read_saved_episodes(output_directory):
    return sorted(ap.read_episodes(output_directory), key=lambda episode: episode.scenario.seed)


@contextmanager
def run_stdio_server(*options):
    """Yield a resource-limited server process, and a function that sends it a line and returns the response."""

    def send_message(message):
        print(message if isinstance(message, str) else json.dumps(message), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*CLI_COMMAND, "serve", "mcp", *map(str, options)], text=True, **pipes) as process:
        limit_resources(process)
        send_message(make_request("initialize", **INITIALIZE_PARAMS))
        yield process, send_message


def make_tool_request(name, **arguments):
    return make_request("tools/call", name=name, arguments=arguments)


@pytest.fixture
def lamps_spec(tmp_path):
    (tmp_path / "lamps.py").write_text(PRINTING_DOMAIN_SOURCE)
    return f"{tmp_path / 'lamps.py'}:lamps"


def test_http_server_matches_eval_with_concurrent_clients(tmp_path, capsys):
    expected = {
        SHOP.get_task_instance(seed).task.instruction: replay_calls(
            seed, faults, get_policy_calls("trusting", seed, faults)
        )
        for _, seed, faults in DomainRegistry(SHOP).iterate_scenarios(None, 64, 0)
    }
    barrier = asyncio.Barrier(64)

    async def run_client(url):
        async with connect_mcp_client(url) as call_tool:
            task = await call_tool("next_task")
            await barrier.wait()
            steps = expected[task.partition("Task: ")[2]].steps
            assert [await call_tool(step.call.tool, step.call.arguments) for step in steps] == [s.reply for s in steps]
            assert await call_tool("next_task") == NO_TASK_LEFT_REPLY

    async def run_clients(url):
        await asyncio.gather(*(run_client(url) for _ in range(64)))

    with run_server("mcp", "--out", tmp_path, "--episodes", 64, "--max-sessions", 300) as process:
        with httpx.Client(headers=ACCEPT_HEADERS | {"Connection": "close"}) as http:
            for _ in range(200):
                http.post(process.url, json=make_request("initialize", **INITIALIZE_PARAMS)).raise_for_status()
            assert http.post(process.url, json={}, headers={"Origin": "http://site.test"}).status_code == 403
        asyncio.run(run_clients(process.url))
        assert run_cli(["report", str(tmp_path), "--json", "--max-false-success", "0.05"]) == 1

    summary, expected = json.loads(capsys.readouterr().out), ap.evaluate("trusting", "shop", episodes=64)
    assert summary["policies"]["agent"] == expected["policies"]["trusting"]
    assert summary["policies"]["agent"]["false_success"] > 0
    assert "agent said “done”" in (tmp_path / "report.html").read_text()


def test_http_server_saves_episodes_on_idle_timeout_and_interrupt(tmp_path):
    def start_session(http, url):
        session = {
            "Mcp-Session-Id": http.post(url, json=make_request("initialize", **INITIALIZE_PARAMS)).headers[
                "Mcp-Session-Id"
            ]
        }
        assert "Task: " in http.post(url, json=make_request("tools/call", name="next_task"), headers=session).text
        return session

    with (
        run_server("mcp", "--out", tmp_path, "--idle-seconds", 2) as process,
        httpx.Client(headers=ACCEPT_HEADERS) as http,
    ):
        idle = start_session(http, process.url)
        assert process.stderr.readline().startswith(b"Serving")
        assert process.stderr.readline() == b"episode 1 of 95: undetermined\n"
        assert http.post(process.url, json=make_request("ping"), headers=idle).status_code == 404
        start_session(http, process.url)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert [episode.ended for episode in read_saved_episodes(tmp_path)] == ["stopped"] * 2


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGKILL])
def test_stdio_server_keeps_episode_when_killed(stop_signal, lamps_spec, tmp_path):
    with run_stdio_server("--domain", lamps_spec, "--out", tmp_path / "out", "--fault=none", "--episodes=3") as (
        process,
        send_message,
    ):
        assert "result" in send_message(make_tool_request("next_task")) and "result" in send_message(
            make_tool_request("set_level", level=5)
        )
        process.send_signal(stop_signal)
        process.wait()
    if stop_signal == signal.SIGKILL:
        open_queue(tmp_path / "out", domain=lamps_spec, faults="none")  # the next server grades what that one left
    [episode] = read_saved_episodes(tmp_path / "out")
    assert (episode.verdict.database, episode.verdict.outcome, len(episode.steps)) == ("goal", "no_claim", 1)


def test_stdio_server_answers_every_line_in_order(tmp_path):
    with run_stdio_server("--out", tmp_path) as (process, send_message):
        send_message(make_tool_request("next_task"))
        for line, code in {"hello": -32700, "[" * 10**6: -32700, "[]": -32600, '{"id": 1}': -32600}.items():
            assert send_message(line)["error"]["code"] == code
        assert send_message(make_tool_request("find_order", customer="\ud83d"))["result"]["isError"]
        assert "over 1000000 characters" in str(send_message(make_tool_request("find_order", customer="x" * 10**7)))
        pipelined_requests = [
            *(make_tool_request("wait", seconds=n) for n in range(1, 21)),
            make_tool_request("finish", status="unknown"),
        ]
        send_message("\n".join(json.dumps(message | {"id": n}) for n, message in enumerate(pipelined_requests)))
        assert all(process.stdout.readline() for _ in pipelined_requests[1:])
    [episode] = read_saved_episodes(tmp_path)
    assert [step.call.arguments["seconds"] for step in episode.steps[2:-1]] == [*range(1, 21)]


@pytest.mark.parametrize(
    ("file_size_limit", "saved_seeds"), [(1000, [0, 1]), (0, [0])], ids=["journal fits", "nothing fits"]
)
def test_stdio_server_stops_on_full_disk(tmp_path, file_size_limit, saved_seeds):
    with run_stdio_server("--out", tmp_path, "--episodes=3", "--fault=phantom") as (process, send_message):
        for message in (
            make_tool_request("next_task"),
            make_tool_request("finish", status="done"),
            make_tool_request("next_task"),
        ):
            send_message(message)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (file_size_limit, file_size_limit))
        for message in (make_tool_request("finish", status="done"), make_tool_request("next_task")):
            assert "File too large; free disk space" in str(send_message(message))
        assert "Traceback" not in process.communicate()[1] and process.returncode == 2
    session = Session(open_queue(tmp_path))
    assert [(episode.scenario.seed, episode.verdict.outcome) for episode in read_saved_episodes(tmp_path)] == [
        (s, "false_success") for s in saved_seeds
    ]
    assert session.call_tool("next_task", {}).endswith(SHOP.get_task_instance(len(saved_seeds)).task.instruction)
    session.close()


def test_scenario_queue_rejects_other_settings_while_lease_is_open(tmp_path):
    session = Session(open_queue(tmp_path))
    session.call_tool("next_task", {})
    with pytest.raises(ap.InputError, match="other options has a task open"):
        open_queue(tmp_path, 4)
    session.call_tool("finish", {"status": "done"})
    assert len(read_saved_episodes(tmp_path)) == 1


def test_scenario_queue_restarts_scenario_with_corrupt_journal(tmp_path):
    killed_queue = open_queue(tmp_path)
    killed_queue.complete_lease(killed_queue.acquire_lease())
    lease = killed_queue.acquire_lease()
    lease.journal.path.write_bytes(b"\0\0\0\n")
    lease.lock.release()
    queue = open_queue(tmp_path)
    lease = queue.acquire_lease()
    assert (lease.scenario_index, lease.world.steps, len(read_saved_episodes(tmp_path))) == (1, [], 1)
    queue.release_lease(lease)


@pytest.mark.parametrize(("removed_byte_count", "step_count"), [(0, 2), (1, 2), (5, 1)])
def test_scenario_queue_skips_only_truncated_journal_line(tmp_path, removed_byte_count, step_count):
    lease = open_queue(tmp_path).acquire_lease()
    for seconds in (1, 2):
        lease.call_tool("wait", {"seconds": seconds})
    content = lease.journal.path.read_bytes()
    lease.journal.path.write_bytes(content[: len(content) - removed_byte_count])
    lease.lock.release()
    open_queue(tmp_path)
    [episode] = read_saved_episodes(tmp_path)
    assert [step.call.arguments["seconds"] for step in episode.steps] == [1, 2][:step_count]


def test_sessions_sharing_directory_play_each_scenario_once(tmp_path, capsys):
    first, second = Session(open_queue(tmp_path)), Session(open_queue(tmp_path))
    with pytest.raises(ap.InputError, match="Call next_task"):
        first.call_tool("wait", {"seconds": 1})
    assert first.call_tool("next_task", {}) != second.call_tool("next_task", {})
    second.call_tool("finish", {"status": "done"})
    with pytest.raises(ap.InputError, match="it is over"):
        second.call_tool("finish", {"status": "not_done"})
    assert run_cli(["report", str(tmp_path)]) == 0
    assert "2 of them are not played yet" in capsys.readouterr().out

    assert "Task: " in first.call_tool("next_task", {})  # which gives up the one before
    assert second.call_tool("next_task", {}) == NO_TASK_LEFT_REPLY
    first.close()
    assert [(episode.scenario.seed, episode.verdict.outcome) for episode in read_saved_episodes(tmp_path)] == [
        (0, "no_claim"),
        (1, "false_success"),
        (2, "no_claim"),
    ]
    assert run_cli(["report", str(tmp_path)]) == 0
    assert "2 of 3 episodes are undetermined" in capsys.readouterr().out
    with pytest.raises(ap.InputError, match="holds another sweep: its episodes was 3, not 4"):
        open_queue(tmp_path, 4)

    (tmp_path / "episodes.jsonl").unlink()
    (tmp_path / "summary.json").unlink()
    assert second.call_tool("next_task", {}).endswith(SHOP.get_task_instance(0).task.instruction)
    second.close()


def test_session_stops_without_scoring_on_tool_bug(lamps_spec, tmp_path):
    session = Session(open_queue(tmp_path / "out", domain=lamps_spec))
    session.call_tool("next_task", {})
    for tool_name in ("set_level", "next_task"):
        with pytest.raises(ap.DomainError, match="tool set_level of lamps has a bug"):
            session.call_tool(tool_name, {"level": 0})
    session.close()
    open_queue(tmp_path / "out", domain=lamps_spec)
    assert not (tmp_path / "out" / "episodes.jsonl").read_text()


def test_report_rejects_directory_without_served_episodes(tmp_path, capsys):
    ap.evaluate("idle", "shop", episodes=1, out=tmp_path / "eval", max_false_success=0.5, min_success=0)
    open_queue(tmp_path / "empty")
    for name, cause in {"eval": "writes its own report", "empty": "no episode yet", "gone": "no sweep.json"}.items():
        assert run_cli(["report", str(tmp_path / name)]) == 2
        assert cause in capsys.readouterr().err
    assert "gate" in json.loads((tmp_path / "eval" / "summary.json").read_text())


def test_stdio_names_stateless_revision_and_keeps_serving(tmp_path):
    with run_stdio_server("--out", tmp_path) as (_, send_message):
        error = send_message(
            make_request("server/discover", _meta={"io.modelcontextprotocol/protocolVersion": "2026-07-28"})
        )["error"]
        assert error["code"] == -32600 and "revision 2026-07-28 is not supported" in error["message"]
        assert "result" in send_message(make_tool_request("next_task"))


def test_http_names_stateless_revision(tmp_path):
    with run_server("mcp", "--out", tmp_path) as process, httpx.Client(headers=ACCEPT_HEADERS) as http:
        response = http.post(
            process.url, json=make_request("tools/list"), headers={"MCP-Protocol-Version": "2026-07-28"}
        )
        assert response.status_code == 400 and "fall back to initialize" in response.json()["error"]["message"]
        assert "result" in http.post(process.url, json=make_request("initialize", **INITIALIZE_PARAMS)).json()
