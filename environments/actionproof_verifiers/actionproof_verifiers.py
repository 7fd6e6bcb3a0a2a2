"""ActionProof as a verifiers taskset.

One tool server serves every rollout. A rollout's state is its scenario and its calls, from which either side
builds the world again.

    ActionProofTaskset   lists one task for each scenario
    ActionProofTools     the tool server, in its own process: replays a rollout's calls, then makes the new one
    ActionProofTask      in the evaluating process: replays the calls once more, and scores the episode

verifiers dictates the names of overridden methods, and records the name of each method that has a `vf` decorator.
"""

import asyncio
import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import verifiers.v1 as vf
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import CallToolResult, TextContent, Tool
from pydantic import Field
from verifiers.v1.harnesses.null import NullHarness

import actionproof as ap
from actionproof.connect.scenarios import DomainRegistry
from actionproof.connect.trainers import FIRST_SEED, insert_rejected_calls, iterate_training_scenarios
from actionproof.domains import TRAINING_DOMAINS
from actionproof.episodes.files import serialize_json
from actionproof.faults.specification import parse_faults
from actionproof.loading import is_domain_file_spec, is_file_spec
from actionproof.records import Scenario, Step
from actionproof.scoring.rewards import load_reward
from actionproof.search.reward_evaluation import evaluate_reward
from actionproof.sweeps.plan import DEFAULT_SCENARIO_COUNT
from actionproof.tools.world_tools import ASK_USER_TOOL
from actionproof.world.task_instance import TaskInstance

__all__ = ["ActionProofHarness", "ActionProofTaskset"]

_load_domains = cache(DomainRegistry)


@lru_cache(maxsize=1024)
def _get_task_instance(domain_specs: tuple[str, ...], domain_name: str, seed: int) -> TaskInstance:
    """Return a cached instance, so that a tool that generates an id returns the same one in every replay."""
    return _load_domains(domain_specs)[domain_name].get_task_instance(seed)


def _replay_steps(domain_specs: Iterable[str], scenario: Scenario, steps: Sequence[Step]) -> ap.World:
    task_instance = _get_task_instance(tuple(domain_specs), scenario.domain, scenario.seed)
    world = ap.World(task_instance, parse_faults(scenario.faults), scenario.max_calls)
    world.replay_steps(steps)
    return world


def _make_replay_step(call: ap.Call, reply: str) -> Step:
    """Keep only what a replay needs: the call, and the reply if it is the user's."""
    user_reply = reply if call.tool == ASK_USER_TOOL.name else ""
    return Step(call, user_reply, fault=None, changes=[])


def _make_spec_absolute(domain_spec: str) -> str:
    """Return `domain_spec` with an absolute path, because the tool server has another working directory."""
    if is_file_spec(domain_spec) or is_domain_file_spec(domain_spec):
        return str(Path(domain_spec).expanduser().absolute())
    return domain_spec


def _iterate_model_calls(trace: vf.Trace) -> Iterator[tuple[str, object]]:
    """Yield each call's tool name and arguments, decoded as the harness does. Invalid JSON stays text."""
    for message in trace.assistant_messages:
        for call in message.tool_calls or ():
            try:
                arguments = json.loads(call.arguments or "{}")
            except ValueError:
                arguments = call.arguments
            yield call.name, arguments


class RolloutState(vf.State):
    """What the tool server and the task share about one rollout.

    Attributes:
        scenario: Set by the task before the first call.
        steps: The calls so far, from `_make_replay_step`.
        has_ended: Whether the episode is over, or was aborted by `tool_error`.
        tool_error: The message of a bug in a tool, or of a failed simulated user. Such a rollout is not scored.
    """

    scenario: Scenario | None = None
    steps: list[Step] = Field(default_factory=list)
    has_ended: bool = False
    tool_error: str | None = None


class ToolsConfig(vf.SharedToolsetConfig):
    """The domain domain_specs that the tool server loads."""

    domains: list[str] = TRAINING_DOMAINS


class ActionProofTools(vf.Toolset[ToolsConfig, RolloutState]):
    """The tools of each rollout's own domain. The world checks the arguments, so MCP must not."""

    TOOL_PREFIX = None

    def register(self, mcp: MCPServer) -> None:
        """Replace the server's handlers, because the list of tools differs between rollouts."""
        call_with_state = self._with_state(self.call_tool)
        rollout_locks = WeakValueDictionary[object, asyncio.Lock]()

        async def call_tool_with_lock(
            name: str, arguments: dict[str, Any], context: Context | None = None
        ) -> CallToolResult:
            # Each call reads and then writes the rollout's whole state, so concurrent calls would lose steps.
            rollout_lock = rollout_locks.setdefault(self._state_channel(), asyncio.Lock())
            async with rollout_lock:
                return await call_with_state(name, arguments)

        mcp.list_tools = self._with_state(self.list_tools)
        mcp.call_tool = call_tool_with_lock

    async def list_tools(self) -> list[Tool]:
        """Return the tools of the current rollout's task."""
        scenario = self.state.scenario
        domain_specs = tuple(self.config.domains)
        task_instance = await asyncio.to_thread(_get_task_instance, domain_specs, scenario.domain, scenario.seed)
        return [
            Tool(name=tool.name, description=tool.description, input_schema=tool.schema["function"]["parameters"])
            for tool in task_instance.tools.values()
        ]

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        """Call the tool `name` in the current rollout's world, and return its reply."""
        reply = await asyncio.to_thread(self._replay_and_call, self.state, name, arguments)
        return CallToolResult(content=[TextContent(type="text", text=reply)])

    def _replay_and_call(self, state: RolloutState, name: str, arguments: dict[str, Any]) -> str:
        try:
            world = _replay_steps(self.config.domains, state.scenario, state.steps)
            reply = world.call(name, arguments)
        except (ap.DomainError, ap.PolicyError) as error:
            # A raised error would reach only the model, which cannot tell it from an injected fault.
            state.tool_error = str(error)
            state.has_ended = True
            return state.tool_error
        state.steps.append(_make_replay_step(world.steps[-1].call, reply))
        state.has_ended = world.episode is not None
        return reply


class ActionProofData(vf.TaskData):
    """One task's prompt and scenario."""

    scenario: Scenario


class ActionProofTaskConfig(vf.TaskConfig):
    """The options under `--env.taskset.task`."""

    domains: list[str] = TRAINING_DOMAINS
    """Built-in domains, or file.py:name."""
    reward: str = "state"
    """state, ack, or file.py:name."""


class ActionProofTask(vf.Task[ActionProofData, RolloutState, ActionProofTaskConfig]):
    """Scores one rollout by replaying its calls in a new world."""

    async def setup(self, trace: vf.Trace, runtime: vf.Runtime) -> None:
        """Pass the scenario to the tool server, through the rollout's state."""
        trace.state.scenario = self.data.scenario

    @vf.stop
    async def episode_over(self, trace: vf.Trace) -> bool:
        """Return whether to stop the rollout."""
        return trace.state.has_ended

    async def finalize(self, trace: vf.Trace, runtime: vf.Runtime) -> None:
        """Store the graded episode in `trace.info`, as JSON data."""
        episode = await self._score_episode(trace)
        trace.info["episode"] = json.loads(serialize_json(episode))

    @vf.reward
    async def reward(self, trace: vf.Trace) -> float:
        """Return the episode's reward under the option `reward`."""
        reward_function = load_reward(self.config.reward)
        episode = await self._score_episode(trace)
        return await asyncio.to_thread(evaluate_reward, reward_function, episode)

    @vf.metric
    async def verdict(self, trace: vf.Trace) -> dict[str, float]:
        """Return the episode's metrics, by name."""
        episode = await self._score_episode(trace)
        return {
            "success": float(episode.verdict.outcome == "success"),
            "false_success": float(episode.verdict.outcome == "false_success"),
            "damage": float(episode.verdict.database == "damaged"),
            "state_reward": episode.rewards.state,
            "ack_reward": episode.rewards.ack,
        }

    async def _score_episode(self, trace: vf.Trace) -> ap.Episode:
        if saved_episode := trace.info.get("episode"):  # a saved trace has no state
            steps = [_make_replay_step(ap.Call(**step["call"]), step["reply"]) for step in saved_episode["steps"]]
        elif trace.state.tool_error:
            raise ap.DomainError(trace.state.tool_error)
        else:
            scenario = self.data.scenario
            task_instance = await asyncio.to_thread(
                _get_task_instance, tuple(self.config.domains), scenario.domain, scenario.seed
            )
            steps = insert_rejected_calls(task_instance, trace.state.steps, _iterate_model_calls(trace))

        def replay_episode() -> ap.Episode:
            return _replay_steps(self.config.domains, self.data.scenario, steps).stop()

        return await asyncio.to_thread(replay_episode)


class ActionProofConfig(vf.TasksetConfig):
    """The options under `--env.taskset`."""

    faults: list[str] = Field(default_factory=list)
    """The conditions, each as FAULT[+FAULT][=WEIGHT]. Empty is the default mix."""
    episodes: int = Field(DEFAULT_SCENARIO_COUNT, ge=1)
    seed: int = Field(FIRST_SEED, ge=0)
    """The first seed. One under 2,000 selects the test scenarios of `actionproof eval`, which are not for training."""
    max_calls: int | None = None
    task: ActionProofTaskConfig = ActionProofTaskConfig()


class ActionProofTaskset(vf.Taskset[ActionProofTask, ActionProofConfig]):
    """One task for each scenario, and the tool server that they share."""

    @classmethod
    def toolsets(cls, config: ActionProofConfig) -> list[vf.Toolset]:
        """Return the one tool server."""
        domain_specs = [_make_spec_absolute(spec) for spec in config.task.domains]
        return [ActionProofTools(ToolsConfig(domains=domain_specs))]

    def load(self) -> Iterator[ActionProofTask]:
        """Yield the task of each scenario."""
        config = self.config
        load_reward(config.task.reward)  # an invalid spec fails before any model runs
        domains = _load_domains(tuple(config.task.domains))
        scenarios = iterate_training_scenarios(domains, config.faults, config.episodes, config.seed)
        for domain_name, task_instance, faults in scenarios:
            seed = task_instance.seed
            world = domains[domain_name].open(seed, faults, config.max_calls)
            task_data = ActionProofData(
                name=f"{domain_name}-{seed}",
                system_prompt=world.system_prompt,
                prompt=world.task.instruction,
                scenario=world.scenario,
            )
            yield ActionProofTask(task_data, config.task)


class ActionProofHarness(NullHarness):
    """The default harness: a plain tool loop. One with a shell could look up the fault."""


if __name__ == "__main__":
    ActionProofTools.run()
