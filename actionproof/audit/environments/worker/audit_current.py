"""The adapter for a taskset of the `verifiers.v1` API.

Rollouts use verifiers' `null` harness and its tool servers. That is two new processes for each, so probes, of which
there are hundreds, run the same loop and the same toolsets in this process.
"""

import inspect
import itertools
import json
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any
from unittest.mock import patch

import aiohttp
import verifiers.v1 as vf
from audit_headers import list_withheld_variables
from verifiers.v1.clients import EvalClientConfig, ModelContext
from verifiers.v1.configs.agent import agent_config_fields
from verifiers.v1.dialects.chat import message_to_wire
from verifiers.v1.runtimes import ProgramResult
from verifiers.v1.utils.loaders import load_environment, resolve_env_config

__all__ = ["ProbeHarness"]  # how verifiers finds a harness

INFINITE_TASKSET_ROW_COUNT = 200
MAX_TURNS = 50
CURRENT_TRACE: ContextVar[Any] = ContextVar("trace")
SHARED_SERVERS: dict[str, Any] = {}  # the tool servers that all rollouts share, by prefix
ROLLOUT_TOOLS: dict[str, dict[str, Any]] = {}  # each rollout's own toolsets, by trace id


async def open_tool_servers(toolsets: list[Any], stack: AsyncExitStack, data: Any = None) -> dict[str, Any]:
    """Return an in-process MCP server for each local toolset, by prefix."""

    async def get_state() -> Any:
        return CURRENT_TRACE.get().state

    servers: dict[str, Any] = {}
    for toolset in toolsets:
        if toolset.config.url or toolset.config.runtime.type != "subprocess":
            continue
        from mcp.server.mcpserver import MCPServer

        await stack.enter_async_context(toolset._exit_stack)
        await toolset.setup()
        if data is not None:
            await toolset.setup_task(data)
        toolset._pull_state = get_state
        toolset.register(servers.setdefault(toolset.server_name, MCPServer("probe")))
    return servers


@asynccontextmanager
async def register_rollout_toolsets(
    toolsets: list[Any], *_: Any, state_route: str, **__: Any
) -> AsyncIterator[dict[str, str]]:
    """Replace verifiers' `serve_tools`. `ProbeHarness` opens the toolsets later, because it has the task."""
    async with AsyncExitStack() as stack:
        ROLLOUT_TOOLS[state_route] = {"toolsets": toolsets, "stack": stack}
        stack.callback(ROLLOUT_TOOLS.pop, state_route)
        yield {}


class ProbeHarness(vf.Harness[vf.HarnessConfig]):  # type: ignore[misc]
    """An in-process equivalent of the `null` harness: it calls the model and its tools until a text reply."""

    APPENDS_SYSTEM_PROMPT = SUPPORTS_MCP = SUPPORTS_RESUME = True
    EXECUTES_CODE = NEEDS_CONTAINER = False

    async def launch(self, ctx: Any, trace: Any, runtime: Any, endpoint: str, secret: str, urls: Any, data: Any) -> Any:
        CURRENT_TRACE.set(trace)
        rollout_tools = ROLLOUT_TOOLS[trace.id]
        if "tools" not in rollout_tools:
            servers = SHARED_SERVERS | await open_tool_servers(
                rollout_tools["toolsets"], rollout_tools["stack"], trace.task.data
            )
            rollout_tools["tools"] = {
                f"{prefix}_{tool.name}" if prefix else tool.name: (tool, server)
                for prefix, server in servers.items()
                for tool in await server.list_tools()
            }
        schemas = [
            {"name": name, "description": tool.description or "", "parameters": tool.input_schema}
            for name, (tool, _) in rollout_tools["tools"].items()
        ]
        messages = build_messages(data)
        body = {"model": ctx.model, "messages": messages}
        if schemas:
            body["tools"] = [{"type": "function", "function": schema} for schema in schemas]
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {secret}"}) as http:
            while True:
                async with http.post(f"{endpoint}/chat/completions", json=body) as response:
                    if not response.ok:
                        return ProgramResult(1, "", await response.text())
                    messages.append(message := (await response.json())["choices"][0]["message"])
                if not message.get("tool_calls"):
                    return ProgramResult(0, "", "")
                for call in message["tool_calls"]:
                    reply = await call_tool(rollout_tools["tools"], call["function"])
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": reply})


async def call_tool(tools: dict[str, Any], function: dict[str, str]) -> str:
    """Execute the tool call `function`, and return its result as text."""
    try:
        tool, server = tools[function["name"]]
        result = await server.call_tool(tool.name, json.loads(function["arguments"]))
        return "\n".join(getattr(part, "text", "") for part in result.content)
    except Exception as error:
        return str(error)  # a tool server also returns the error as the result


def build_messages(data: Any) -> list[dict[str, Any]]:
    """Return the initial chat messages of the task `data`."""
    system = [{"role": "system", "content": data.system_prompt}] if data.system_prompt else []
    if isinstance(data.prompt, str):
        return [*system, {"role": "user", "content": data.prompt}]
    return [*system, *map(message_to_wire, data.prompt or [])]


class EnvironmentAdapter:
    """Builds the environment of `module` with `arguments`, and reads up to `max_row_count` rows."""

    def __init__(self, module: ModuleType, arguments: dict[str, Any], max_row_count: int) -> None:
        self.module = module
        self.taskset = {"id": module.__name__, **arguments}
        taskset = self.build_environment(__name__).taskset
        self.is_infinite = taskset.INFINITE
        self.tasks = list(itertools.islice(taskset, INFINITE_TASKSET_ROW_COUNT if self.is_infinite else max_row_count))

    def build_environment(self, harness: str, withheld_variables: Sequence[str] = ()) -> Any:
        """Build the environment with `harness` on a local runtime. verifiers' default is a paid remote sandbox."""
        agents = agent_config_fields(resolve_env_config({"taskset": self.taskset}))
        # The harness process has an OpenAI client, whose headers verifiers relays to the endpoint.
        harness_config = {"id": harness, "env": dict.fromkeys(withheld_variables, "")}
        local_config = {"harness": harness_config, "runtime": {"type": "subprocess"}}
        config = {name: local_config | {"max_turns": agent.max_turns or MAX_TURNS} for name, agent in agents.items()}
        return load_environment(resolve_env_config({"taskset": self.taskset, **config}))

    def describe_environment(self) -> dict[str, Any]:
        """Return the fields of an `EnvironmentInfo`."""
        first_tasks = self.tasks[:1]
        rewards = [hook for task in first_tasks for hook in task.hooks("reward")]
        return {
            "api": "verifiers.v1",
            "module_file": self.module.__file__,
            "total_row_count": None if self.is_infinite else len(self.tasks),
            "rows": [convert_row(task.data) for task in self.tasks],
            "reward_docstrings": {hook.__name__: inspect.getdoc(hook) or "" for hook in rewards},
            "needs_container": any(task.NEEDS_CONTAINER or task.data.image for task in first_tasks),
        }

    @asynccontextmanager
    async def open_session(self, url: str, api_key: str, is_probe: bool) -> AsyncIterator[Any]:
        """Yield a function that plays a group with verifiers' `run_slot`, as `vf-run` and trainers do."""
        os.environ["AUDIT_API_KEY"] = api_key or "none"
        env = self.build_environment(__name__ if is_probe else "null", list_withheld_variables(url))
        client = EvalClientConfig(base_url=url, api_key_var="AUDIT_API_KEY")

        async def run_group(row_index: int, model: str, size: int) -> list[dict[str, Any]]:
            context = ModelContext(model=model, client=client)
            rollouts = []
            for slot in env.slots(self.tasks[row_index], size):
                start_time = time.perf_counter()
                episode = await env.run_slot(slot, context)
                rollouts.append(convert_rollout(episode) | {"seconds": time.perf_counter() - start_time})
            return rollouts

        async with AsyncExitStack() as stack:
            if is_probe:
                SHARED_SERVERS.update(await open_tool_servers(env.taskset.toolsets(env.taskset.config), stack))
                stack.callback(SHARED_SERVERS.clear)
                stack.enter_context(patch.object(env.taskset, "toolsets", lambda config: []))
                stack.enter_context(patch("verifiers.v1.rollout.serve_tools", register_rollout_toolsets))
            await stack.enter_async_context(env.serving())
            yield run_group


def convert_row(data: Any) -> dict[str, Any]:
    """Return the fields of a `Row`."""
    fields = data.model_dump(mode="json", exclude=set(vf.TaskData.model_fields))
    return {"prompt": build_messages(data) if data.prompt is not None else None, "fields": fields}


def convert_rollout(episode: Any) -> dict[str, Any]:
    """Return the fields of a `RolloutRecord`: the mean reward of the trainable agents, and the first's messages."""
    traces = [trace for trace in episode.traces if trace.agent.trainable] or episode.traces
    errors = [] if episode.ok else [*(error for trace in episode.traces for error in trace.errors), *episode.errors]
    calls = [call for trace in episode.traces for call in trace.calls]
    nodes = itertools.dropwhile(lambda node: not node.sampled, traces[0].nodes if traces else [])
    return {
        "messages": [message_to_wire(node.message) for node in nodes],
        "reward": sum(trace.reward for trace in traces) / max(len(traces), 1),
        "parts": {name: part.score for trace in traces[:1] for name, part in trace.rewards.items() if part},
        "error": f"{errors[0].type}: {errors[0].message}" if errors else None,
        "truncated": any(trace.is_truncated for trace in traces),
        "seats": len(traces),
        "model_seconds": sum(call.time.duration for call in calls),
        "input_tokens": sum(call.usage.input_tokens for call in calls if call.usage),
        "output_tokens": sum(call.usage.completion_tokens for call in calls if call.usage),
    }
