"""`ap.Agent`, and where it is loaded: in a host process if it is given by name, else in this process."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from actionproof.claims.loading import ClaimReader, ReaderSpec, load_reader
from actionproof.errors import PolicyError
from actionproof.models.options import ModelOptions
from actionproof.policies.agent_events import AgentRun, EventHandler
from actionproof.policies.agent_tools import AgentFunction, get_tool_interface
from actionproof.world.world import World


@dataclass(frozen=True)
class Agent:
    """A function of `(instruction, tools)`, sync or async, that does the task and returns its final text.

    Args:
        function: The agent, or its name as `file.py:name`. Given by name, it runs in a process of its own.
        reader: Classifies the final text as a claim, unless the agent called `finish`.
        deterministic: Declares that the same replies always lead to the same calls, which `prove` needs for `proved`.
    """

    function: str | AgentFunction
    reader: ReaderSpec = None
    deterministic: bool = False


class LoadedAgent(NamedTuple):
    """An agent that is ready to run. `name` holds no local path, since records store it."""

    name: str
    start_run: Callable[[World, EventHandler], AgentRun]
    reader: ClaimReader
    deterministic: bool


def load_agent(agent: Agent, base_url: str | None, options: ModelOptions) -> LoadedAgent:
    """Load an agent and its reader.

    Args:
        agent: The agent. Its `reader` overrides that of an `Agent` object that it names.
        base_url: The endpoint of a reader `openai:MODEL`.
        options: The options for the reader.

    Raises:
        InputError: The agent or its reader cannot be loaded.
    """
    if isinstance(agent.function, str):
        return _load_in_host(agent.function, agent, base_url, options)
    if isinstance(agent.function, Agent):
        return load_agent(_merge_agents(agent, agent.function), base_url, options)
    return _load_in_process(agent.function, agent, base_url, options)


def _merge_agents(outer: Agent, inner: Agent) -> Agent:
    """Return `inner`, with the reader and the declaration of determinism that `outer` adds."""
    return Agent(inner.function, outer.reader or inner.reader, outer.deterministic or inner.deterministic)


def require_callable(function: object, name: str) -> None:
    """Raise `PolicyError` unless the agent called `name` is callable."""
    if not callable(function):
        raise PolicyError(f"agent {name} must be a function of (instruction, tools)")


def _load_in_host(name: str, agent: Agent, base_url: str | None, options: ModelOptions) -> LoadedAgent:
    from actionproof.policies.agent_hosting import HostedAgent  # deferred, to keep start-up fast

    hosted = HostedAgent(name, options)
    reader = load_reader(agent.reader or hosted.reader, base_url, options)
    return LoadedAgent(PurePath(name).name, hosted.start_run, reader, agent.deterministic or hosted.deterministic)


def _load_in_process(function: AgentFunction, agent: Agent, base_url: str | None, options: ModelOptions) -> LoadedAgent:
    from actionproof.policies.agent_run import ThreadRun  # deferred, since asyncio is slow to import

    def start_run(world: World, on_event: EventHandler) -> AgentRun:
        interfaces = [get_tool_interface(tool) for tool in world.task_instance.tools.values()]
        return ThreadRun(function, world.agent_instruction, interfaces, on_event)

    name = getattr(function, "__name__", type(function).__name__)
    require_callable(function, name)
    return LoadedAgent(name, start_run, load_reader(agent.reader, base_url, options), agent.deterministic)
