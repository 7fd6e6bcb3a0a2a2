"""Time `serve mcp` and `serve openenv` from outside: python -m benchmarks.servers [mcp] [openenv]

Clients make the calls that `careful` makes on new seeds under the default mix. Figures are CPU time, so a busy machine
counts for little: the server's for MCP, and that of server and official client together for OpenEnv.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import httpx
import psutil

import actionproof as ap

SEED = 70_000
DOMAINS = ["shop", "bank", "calendar", "helpdesk"]
SERVE_COMMAND = [sys.executable, "-m", "actionproof", "serve"]
INITIALIZE_PARAMS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}

# Environments that do nothing, on the same server code. OpenEnv runs each step of the usual one on a thread.
NOOP_SERVER_SOURCE = """
import json, sys
sys.modules["gradio"] = None
from openenv.core.env_server import Environment, Observation, State
from actionproof.connect import openenv, openenv_server, http_server

class Usual(Environment):
    SUPPORTS_CONCURRENT_SESSIONS, state = True, State()
    def reset(self, **_): return Observation()
    def step(self, action, **_): return Observation()

class Inline(Usual):
    async def reset_async(self, **_): return Observation()
    async def step_async(self, action, **_): return Observation()

ready = lambda url: print(json.dumps({"url": url}, indent=2), flush=True)
config = http_server.ServerConfig(port=0)
openenv_server.serve_environment(globals()[sys.argv[1]], openenv.WorldAction, Observation, config, ready)
"""


def record_careful_episodes(domains, episode_count, seed):
    with tempfile.TemporaryDirectory() as out:
        ap.evaluate("careful", domains, episodes=episode_count, seed=seed, out=out)
        return sorted(ap.read_episodes(out), key=lambda episode: episode.scenario.seed)


@contextmanager
def run_process(*command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with psutil.Popen(list(map(str, command)), **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_server_url(process):
    return json.loads(b"".join(process.stdout.readline() for _ in range(3)))["url"]


def get_cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def print_rows(rows):
    for label, cells in rows.items():
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


@contextmanager
def run_mcp_server(transport, *options):
    """Yield a server's process, and a function that calls one of its tools."""

    def send_over_stdio(message):
        process.stdin.write(message + b"\n")
        process.stdin.flush()
        return process.stdout.readline()

    def send_over_http(message):
        response = client.post(url, content=message, headers=headers)
        headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        return response.content

    def send_request(method, **params):
        message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        return json.loads(send_over_http(message) if transport == "HTTP" else send_over_stdio(message))["result"]

    http_options = ["--port=0", "--json"] if transport == "HTTP" else []
    with run_process(*SERVE_COMMAND, "mcp", *options, *http_options) as process, httpx.Client(timeout=120) as client:
        if transport == "HTTP":
            url = read_server_url(process)
            headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
        send_request("initialize", **INITIALIZE_PARAMS)
        yield (
            process,
            lambda tool, arguments: send_request("tools/call", name=tool, arguments=arguments)["content"][0]["text"],
        )


def time_mcp():
    rows = defaultdict(list)
    for episode_count in (10, 95, 950):
        episodes = record_careful_episodes("shop", episode_count, SEED)
        for transport in ("stdio", "HTTP"):
            with tempfile.TemporaryDirectory() as out:
                options = ["--out", out, "--episodes", episode_count, "--seed", SEED]
                with run_mcp_server(transport, *options) as (process, call_tool):
                    before = get_cpu_seconds(process)
                    for episode in episodes:
                        assert call_tool("next_task", {}).endswith(episode.instruction)
                        assert all(
                            call_tool(step.call.tool, step.call.arguments) == step.reply for step in episode.steps
                        )
                    rows[f"`serve mcp` over {transport}: 10, 95, 950 episodes"].append(
                        f"{get_cpu_seconds(process) - before:.2f} s"
                    )
                if transport == "stdio":
                    with run_mcp_server(transport, *options) as (process, _):
                        rows["`serve mcp`: start on a folder of those"].append(f"{get_cpu_seconds(process):.2f} s")
    print_rows(rows)


def time_openenv():
    sys.modules["gradio"] = None  # OpenEnv would import it, for seconds
    from openenv.core import GenericEnvClient

    async def replay_episodes(url, episodes):
        async with GenericEnvClient(url) as env:
            for episode in episodes:
                scenario = episode.scenario
                await env.reset(domain=scenario.domain, seed=scenario.seed, faults=scenario.faults)
                for step in episode.steps:
                    result = await env.step({"tool": step.call.tool, "arguments": step.call.arguments})
                assert result.reward in (None, episode.rewards.state)

    def measure_cpu_seconds(name, episodes, clients=1):
        async def run_clients():
            await asyncio.gather(*(replay_episodes(url, episodes[client::clients]) for client in range(clients)))

        process, url = servers[name]
        before = time.process_time() + get_cpu_seconds(process)
        asyncio.run(run_clients())
        return time.process_time() + get_cpu_seconds(process) - before

    commands = {"world": [*SERVE_COMMAND, "openenv", "--port=0", "--json", *(f"--domain={name}" for name in DOMAINS)]}
    commands |= {name: [sys.executable, "-c", NOOP_SERVER_SOURCE, name] for name in ("Usual", "Inline")}
    seeds, rows, servers = iter(range(SEED, 2 * SEED, 1000)), defaultdict(list), {}
    with ExitStack() as stack:
        for name, command in commands.items():
            process = stack.enter_context(run_process(*command))
            servers[name] = process, read_server_url(process)
            measure_cpu_seconds(name, record_careful_episodes(DOMAINS, 76, next(seeds)))  # to warm up
        for episode_count in (19, 190, 1900):
            episodes, cpu_seconds = record_careful_episodes(DOMAINS, episode_count, next(seeds)), defaultdict(float)
            for start in range(0, episode_count, 190):  # in turns, so that all three meet the same load
                for name in servers:
                    cpu_seconds[name] += measure_cpu_seconds(name, episodes[start : start + 190])
            rows["`serve openenv`: 19, 190, 1,900 episodes"].append(f"{cpu_seconds['world']:.2f} s")
            rows["… steps a second"].append(f"{sum(len(e.steps) for e in episodes) / cpu_seconds['world']:,.0f}")
            for name, kind in {"Usual": "on a thread", "Inline": "on the event loop"}.items():
                rows[f"… as a share of those of doing nothing {kind}"].append(
                    f"{cpu_seconds[name] / cpu_seconds['world']:.0%}"
                )
        groups = [episode for episode in record_careful_episodes(DOMAINS, 38, next(seeds)) for _ in range(8)]
        share = measure_cpu_seconds("Inline", groups) / measure_cpu_seconds("world", groups)
        rows["… the same, with 8 rollouts of each scenario, as in GRPO"] = ["", f"{share:.0%}", ""]
        for clients in (2, 20, 200):
            cpu_seconds = measure_cpu_seconds("world", record_careful_episodes(DOMAINS, 200, next(seeds)), clients)
            rows["`serve openenv`: 200 episodes by 2, 20, 200 clients"].append(f"{cpu_seconds:.2f} s")
    print_rows(rows)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["mcp", "openenv"]:
        {"mcp": time_mcp, "openenv": time_openenv}[name]()
