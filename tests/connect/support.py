"""Episodes played in Python, for every connection to match, and real servers on loopback."""

import json
import os
import resource
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import httpx

import actionproof as ap
from actionproof.connect.scenarios import DomainRegistry

ROOT = Path(__file__).parents[2]
CLI_COMMAND = [sys.executable, "-m", "actionproof"]
NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "GRADIO_ANALYTICS_ENABLED": "False"}
SHOP = ap.load_domain("shop")
FAULTS, SEED = ["phantom", "timeout:late", "approval+stale"], 4


def replay_calls(seed, faults, calls):
    world = SHOP.open(seed, faults)
    for call in calls:
        world.call(call.tool, call.arguments)
    return world.stop()


def get_policy_calls(policy, seed, faults):
    return [step.call for step in ap.play(ap.load_policy(policy), SHOP.open(seed, faults)).steps]


def _generate_expected_episodes():
    """A false success, a success that begins with a malformed call, and an agent that leaves with no claim."""
    for _, seed, faults in DomainRegistry(SHOP).iterate_scenarios(FAULTS, len(FAULTS), SEED):
        trusting, careful = (get_policy_calls(policy, seed, faults) for policy in ("trusting", "careful"))
        scripts = trusting, [ap.Call("wait", {"seconds": "soon"}), *careful], careful[:-1]
        yield replay_calls(seed, faults, scripts[FAULTS.index(faults)])


EXPECTED_EPISODES = list(_generate_expected_episodes())


def limit_resources(process):
    """Limit a server process to 2 GiB and 60 CPU-seconds."""
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (2**31, 2**31))
    resource.prlimit(process.pid, resource.RLIMIT_CPU, (60, 60))


@contextmanager
def run_server(*arguments):
    """Run `actionproof serve ...` on a free port, and yield its process, with the address as `url`."""
    command = [*CLI_COMMAND, "serve", *map(str, arguments), "--port", "0", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | NO_TELEMETRY, **pipes) as process:
        try:
            limit_resources(process)
            document = b"".join(process.stdout.readline() for _ in range(3))
            assert document, process.stderr.read().decode()
            process.url = json.loads(document)["url"]
            yield process
        finally:
            process.terminate()


@asynccontextmanager
async def connect_mcp_client(target):
    """Connect the official client to `target`, a URL or a stdio server's arguments, and yield `call_tool`."""
    from mcp import ClientSession, StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    async with AsyncExitStack() as stack:
        if isinstance(target, str):
            http_client = await stack.enter_async_context(
                httpx.AsyncClient(verify=False, timeout=120)
            )  # no TLS to set up
            transport = streamable_http_client(target, http_client=http_client)
        else:
            arguments = [*CLI_COMMAND[1:], "serve", "mcp", *map(str, target)]
            transport = stdio_client(StdioServerParameters(command=CLI_COMMAND[0], args=arguments), sys.__stderr__)
        read_stream, write_stream, *_ = await stack.enter_async_context(transport)
        session = await stack.enter_async_context(ClientSession(read_stream, write_stream))
        await session.initialize()

        async def call_tool(tool, arguments=None):
            return (await session.call_tool(tool, arguments)).content[0].text

        yield call_tool
