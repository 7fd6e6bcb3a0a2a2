"""The world as an OpenEnv environment. Until the episode ends, a client reads only the task, the tools and replies."""

import asyncio
import secrets
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from openenv.core.env_server import Action, Environment, Observation, State
from openenv.core.env_server.types import EnvironmentMetadata
from pydantic import BaseModel, ConfigDict, Field, ValidationError

import actionproof
from actionproof.connect import openenv_server
from actionproof.connect.http_server import ServerConfig
from actionproof.connect.scenarios import DomainRegistry, DomainSpecs
from actionproof.domains import BUILT_IN_DOMAINS, load_domain
from actionproof.errors import DomainError, InputError, PolicyError, format_validation_error
from actionproof.faults.mix import parse_mix, sample_condition
from actionproof.faults.specification import hash_to_index
from actionproof.records import Episode
from actionproof.scoring.rewards import RewardFunction, RewardTable, load_reward
from actionproof.search.reward_evaluation import evaluate_reward
from actionproof.world.domain import MAX_SEED
from actionproof.world.world import World


class WorldAction(Action):  # type: ignore[misc]
    """One tool call."""

    tool: str | None = Field(description="The tool's name. Null ends the episode with no claim.")
    arguments: Any = Field(
        {}, description="An object, or JSON text as the model wrote it. Else it is a malformed call."
    )


class WorldObservation(Observation):  # type: ignore[misc]
    """After a reset, the task and the tools. After a step, the reply. At the end, also the graded episode."""

    system_prompt: str | None = None
    instruction: str | None = None
    tools: list[Any] | None = Field(None, description="In OpenAI chat form.")
    reply: str | None = None
    episode: Episode | None = None


class ResetOptions(BaseModel):
    """The arguments of `reset`. An omitted seed is random, and determines an omitted domain and faults."""

    model_config = ConfigDict(extra="forbid", strict=True)

    seed: int | None = None
    episode_id: str | None = Field(None, max_length=255)
    faults: list[str] | str | None = None
    domain: str | None = None


class EnvironmentConfig:
    """The settings that all sessions of one server share.

    Args:
        domains: The domains that a client may select.
        faults: The conditions of the fault mix, or None for the default mix.
        reward: A reward function, or its spec.
        max_calls: The call limit of an episode. None selects each task's default.

    Raises:
        InputError: If an argument is invalid.
    """

    def __init__(
        self, domains: DomainSpecs, faults: Iterable[str] | None, reward: str | RewardFunction, max_calls: int | None
    ) -> None:
        self.domains = DomainRegistry(domains)
        self.mix = parse_mix(faults)
        self.reward = load_reward(reward)
        self.max_calls = max_calls
        # Built-in code takes less time than a thread switch. User code may block, or run its own event loop.
        all_built_in = all(
            name in BUILT_IN_DOMAINS and load_domain(name) is domain for name, domain in self.domains.items()
        )
        self.runs_on_event_loop = all_built_in and isinstance(self.reward, RewardTable)
        self.tool_schemas = {}  # without `ask_user`
        for name, domain in self.domains.items():
            domain.open(max_calls=max_calls)  # reports an invalid limit or task before a client connects
            self.tool_schemas[name] = [tool.schema for tool in domain.tools.values()]

    def open_world(self, reset_options: ResetOptions) -> World:
        """Start the episode that `reset_options` selects.

        Raises:
            InputError: If the domain, the seed or a fault is invalid.
        """
        seed = secrets.randbelow(MAX_SEED) if reset_options.seed is None else reset_options.seed
        domain_name = reset_options.domain
        if domain_name is None:
            domain_names = list(self.domains)
            domain_name = domain_names[hash_to_index(seed, "domain", len(domain_names))]
        faults = sample_condition(self.mix, seed) if reset_options.faults is None else reset_options.faults
        return self.domains[domain_name].open(seed, faults, self.max_calls)


class WorldEnvironment(Environment[WorldAction, WorldObservation, State]):  # type: ignore[misc]
    """One client's episodes, played one at a time."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, config: EnvironmentConfig) -> None:
        super().__init__()
        self._config = config
        self._world: World | None = None
        self._episode_id: str | None = None

    def reset(self, seed: int | None = None, episode_id: str | None = None, **options: Any) -> WorldObservation:
        """Start an episode, and return its task and tools. `ResetOptions` lists the arguments.

        Raises:
            InputError: If an option is unknown or invalid.
        """
        try:
            reset_options = ResetOptions(seed=seed, episode_id=episode_id, **options)
        except ValidationError as error:
            option_names = ", ".join(ResetOptions.model_fields)
            raise InputError(f"reset takes {option_names}; {format_validation_error(error)}") from error
        world = self._world = self._config.open_world(reset_options)
        self._episode_id = episode_id
        instruction = world.task_instance.task.instruction
        tools = world.tools if world.conversation else self._config.tool_schemas[world.scenario.domain]
        return WorldObservation(system_prompt=world.system_prompt, instruction=instruction, tools=tools)

    def step(self, action: WorldAction, timeout_s: float | None = None, **_: Any) -> WorldObservation:
        """Run one tool call, and return its reply. The last observation also has the reward and the episode.

        Raises:
            InputError: If no episode is open, or it has ended.
            DomainError: If the tool has a bug. The episode is then discarded.
            PolicyError: If the simulated user's model failed. The episode is discarded too.
        """
        if not (world := self._world):
            raise InputError("no episode is open; reset first, on the same connection to /ws")
        reply = None
        try:
            if action.tool is None and not world.episode:
                world.stop()
            else:
                reply = world.call(action.tool or "", action.arguments)  # refused once the episode is over
        except (DomainError, PolicyError):
            self._world = None  # a bug in a tool, or a failed simulated user, must not be graded as the agent's failure
            raise
        if not (episode := world.episode):
            return WorldObservation(reply=reply, reward=0.0)
        reward = evaluate_reward(self._config.reward, episode)
        return WorldObservation(reply=reply, reward=reward, done=True, episode=episode)

    async def reset_async(
        self, seed: int | None = None, episode_id: str | None = None, **options: Any
    ) -> WorldObservation:
        """Run `reset`, on a worker thread if it may block."""
        if self._config.runs_on_event_loop:
            return self.reset(seed, episode_id, **options)
        return await asyncio.to_thread(partial(self.reset, seed, episode_id, **options))

    async def step_async(self, action: WorldAction, timeout_s: float | None = None, **_: Any) -> WorldObservation:
        """Run `step`, on a worker thread if it may block."""
        if self._config.runs_on_event_loop:
            return self.step(action)
        return await asyncio.to_thread(self.step, action)

    @property
    def state(self) -> State:
        """The state that the client may read. It omits the seed and the faults, which would reveal the scenario."""
        return State(episode_id=self._episode_id, step_count=len(self._world.steps) if self._world else 0)

    def get_metadata(self) -> EnvironmentMetadata:
        """Return the name, description and version that clients see."""
        description = f"Tool-calling tasks in {', '.join(self._config.domains)}, with tools that can mislead."
        return EnvironmentMetadata(name="actionproof", description=description, version=actionproof.__version__)


def serve_world(
    config: EnvironmentConfig, server_config: ServerConfig, on_ready: Callable[[str], object] = print
) -> None:
    """Serve `WorldEnvironment` until interrupted.

    Args:
        config: The domains, faults, reward and call limit.
        server_config: The address and the session limits.
        on_ready: Called with the URL once clients can connect.

    Raises:
        InputError: If the address cannot be bound.
    """
    openenv_server.serve_environment(
        partial(WorldEnvironment, config), WorldAction, WorldObservation, server_config, on_ready
    )
