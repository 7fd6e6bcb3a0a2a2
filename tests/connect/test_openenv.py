"""`serve openenv`, with the official client and validator."""

import asyncio
import json
import runpy
import socket
import sys
from collections import Counter

import httpx
import pytest
import uvicorn

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.connect.http_server import ServerConfig
from actionproof.faults.mix import DEFAULT_CONDITIONS
from tests.connect.support import ROOT, SHOP, get_policy_calls, replay_calls

pytest.importorskip("openenv")
from openenv.core import GenericEnvClient
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from actionproof.connect.openenv import EnvironmentConfig, ResetOptions, WorldAction, WorldEnvironment, serve_world

FINISH = {"tool": "finish", "arguments": {"status": "done"}}


def make_action(call):
    return {"tool": call.tool, "arguments": call.arguments}


def get_websocket_url(url):
    return url.replace("http", "ws") + "/ws"


def test_client_example_reports_false_success(openenv_url, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", openenv_url])
    runpy.run_path(str(ROOT / "examples" / "openenv_client.py"))
    assert capsys.readouterr().out.endswith("false_success -1.02\n")


def test_openenv_validator_accepts_manifest_and_server(openenv_url):
    from openenv.cli._validation import validate_running_environment
    from openenv.validation import Level, run_validation

    assert validate_running_environment(openenv_url, timeout_s=60)["passed"]
    report = run_validation(ROOT / "environments" / "openenv", max_level=Level.STATIC, skip_build=True)
    assert report.verdict.value == "pass"


def test_server_hides_fault_and_rejects_steps_after_end(openenv_url):
    observations, rewards = [], []
    with GenericEnvClient(openenv_url).sync() as env:
        for faults in ("none", "phantom"):
            first = env.reset(domain="shop", seed=4, faults=faults)
            observations.append(
                (first, env.state(), env.step(make_action(SHOP.get_task_instance(4).task.plan[0])), env.state())
            )
            rewards.append(env.step(FINISH).reward)
            for late_action in (FINISH, {"tool": None}):
                with pytest.raises(RuntimeError, match="the episode is over"):
                    env.step(late_action)
    assert observations[0] == observations[1]
    assert rewards == [0.98, -1.02]


def test_server_rejects_invalid_requests_without_loading_files(openenv_url, tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'loaded')!r}, 'w')")
    with GenericEnvClient(openenv_url).sync() as env:
        with pytest.raises(RuntimeError, match="reset first"):
            env.step(FINISH)
        for options, cause in [
            ({"domain": f"{tmp_path / 'mine.py'}:mine"}, "choose from: shop, bank"),
            ({"fault": "phantom"}, "reset takes seed, episode_id, faults, domain; fault"),
            ({"faults": ["ghost"]}, "unknown fault 'ghost'"),
            ({"seed": -1}, "seed must be an integer"),
        ]:
            with pytest.raises(RuntimeError, match=cause):
                env.reset(**options)
        assert env.reset().observation["instruction"]
    assert not (tmp_path / "loaded").exists()
    with httpx.Client(base_url=openenv_url) as http:
        assert "/ws" in http.post("/step", json={"action": FINISH}).json()["detail"]
        assert http.get("/health", headers={"Host": "site.test"}).status_code == 400
        assert http.post("/reset", content=b" " * 5 * 2**20).status_code == 413


def test_step_treats_invalid_arguments_as_malformed_call(openenv_url):
    with GenericEnvClient(openenv_url).sync() as env:
        env.reset()
        for arguments in ([1], None, "{", {"seconds": "x" * 4_000_000}):
            assert env.step({"tool": "wait", "arguments": arguments}).observation["reply"].startswith('{"error"')
        with pytest.raises(ConnectionClosedError, match="exceeds limit"):
            env.step({"tool": "wait", "arguments": "x" * 4 * 2**20})


@pytest.mark.parametrize(
    ("reward", "cause"), [(lambda _: float("nan"), "must be finite"), (lambda _: {}["key"], r"test_openenv.py, line")]
)
def test_step_reports_invalid_reward(reward, cause):
    env = WorldEnvironment(EnvironmentConfig("shop", None, reward, 40))
    env.reset()
    with pytest.raises(ap.InputError, match=cause):
        env.step(WorldAction(**FINISH))


def test_server_isolates_concurrent_clients(openenv_url):
    barrier = asyncio.Barrier(64)

    async def drop_connection():
        connection = await connect(get_websocket_url(openenv_url), proxy=None)
        await connection.send(json.dumps({"type": "reset", "data": {}}))
        connection.transport.abort()

    async def run_client(client_index):
        seed, faults = client_index % 8, DEFAULT_CONDITIONS[client_index % 19]  # many share a task, and so its rows
        expected = replay_calls(seed, faults, get_policy_calls("careful", seed, faults))
        async with GenericEnvClient(openenv_url, connect_timeout_s=120) as env:
            await env.reset(domain="shop", seed=seed, faults=faults)
            await barrier.wait()
            for step in expected.steps:
                result = await env.step(make_action(step.call))
                assert result.observation["reply"] == step.reply
        assert (result.done, result.reward) == (True, expected.rewards.state)

    async def run_clients():
        for _ in range(200):
            await drop_connection()
        with pytest.raises(InvalidStatus, match="403"):
            await connect(get_websocket_url(openenv_url), origin="http://site.test", proxy=None)
        await asyncio.gather(*map(run_client, range(64)))

    asyncio.run(run_clients())


def test_server_frees_idle_session_and_runs_user_tools_on_thread(monkeypatch):
    lamps = ap.Domain("lamps", sql="CREATE TABLE lamps (level); INSERT INTO lamps VALUES (0)")

    @lamps.write
    def set_level(db, level: int):
        db.execute("UPDATE lamps SET level = ?", (100 // asyncio.run(asyncio.sleep(0, level)),))

    @lamps.task
    def brighten(db, rng):
        return ap.Task("Set it to 5.", [ap.Call("set_level", {"level": 5})])

    async def run_clients(server, sockets):
        server_task = asyncio.create_task(server.serve(sockets))
        idle = await connect(get_websocket_url(urls[0]), proxy=None)
        await idle.wait_closed()
        assert (idle.close_code, idle.close_reason) == (1001, "idle for 1 s")
        while await asyncio.sleep(0.01, server.server_state.tasks):
            pass
        async with GenericEnvClient(urls[0]) as env:
            await env.reset()
            assert "CAPACITY_REACHED" in await (await connect(get_websocket_url(urls[0]), proxy=None)).recv()
            await env.step({"tool": "set_level", "arguments": '{"level": 5}'})
            assert (await env.step(FINISH)).reward == 0.98  # the acknowledgement reward, of a phantom
            await env.reset()
            with pytest.raises(RuntimeError, match="tool set_level of lamps has a bug"):
                await env.step({"tool": "set_level", "arguments": {"level": 0}})
            with pytest.raises(RuntimeError, match="reset first"):
                await env.step(FINISH)
        server.should_exit = True
        await server_task

    urls = []
    monkeypatch.setattr(uvicorn.Server, "run", lambda server, sockets: asyncio.run(run_clients(server, sockets)))
    serve_world(
        EnvironmentConfig(lamps, ["phantom"], "ack", 40),
        ServerConfig(port=0, idle_timeout_seconds=1, max_sessions=1),
        urls.append,
    )


def test_open_world_derives_omitted_options_from_seed():
    config = EnvironmentConfig(["shop", "bank"], ["none=3", "phantom"], "state", 40)
    scenarios = [config.open_world(ResetOptions(seed=seed)).scenario for seed in range(200)]
    assert scenarios[:9] == [config.open_world(ResetOptions(seed=seed)).scenario for seed in range(9)]
    counts = Counter((scenario.domain, *scenario.faults) for scenario in scenarios)
    assert counts == pytest.approx(
        {("shop",): 75, ("bank",): 75, ("shop", "phantom"): 25, ("bank", "phantom"): 25}, 0.4
    )


def test_serve_reports_port_in_use(capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert run_cli(["serve", "openenv", "--port", str(port := listener.getsockname()[1])]) == 2
    assert capsys.readouterr().err == f"error: cannot listen on 127.0.0.1, port {port}: Address already in use\n"
