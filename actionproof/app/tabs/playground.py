"""The Playground tab: the visitor is the agent. The query holds the calls, and each request replays them."""

from itertools import count
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from actionproof.app.pages import Page, build_page
from actionproof.app.query import Query, get_choice, get_number
from actionproof.app.recordings import RECORDED_SEED_COUNT, ScenarioSelection
from actionproof.app.state import AppState
from actionproof.domains import BUILT_IN_DOMAINS, RECORDED_DOMAINS, load_domain
from actionproof.episodes.files import serialize_json
from actionproof.errors import InputError
from actionproof.faults.specification import FAULTS, hash_to_index, parse_faults
from actionproof.policies import SHIPPED_ADAPTERS
from actionproof.scoring.rewards import STATE_REWARD
from actionproof.tools.executor import ToolSpec
from actionproof.world.task_instance import TaskInstance
from actionproof.world.world import World

MAX_ARGUMENT_LENGTH = 200  # of one argument
HIDDEN_CONDITIONS = ["none", *FAULTS]

_CALLS_ADAPTER = TypeAdapter(list[tuple[str, dict[str, Any]]])


def get_hidden_fault(game: int) -> str:
    """Return the fault condition of a game number."""
    return HIDDEN_CONDITIONS[hash_to_index(game, "hidden fault", len(HIDDEN_CONDITIONS))]


DEFAULT_GAME = next(game for game in count(1) if get_hidden_fault(game) == "phantom")


def get_argument_schemas(tool: ToolSpec) -> dict[str, dict[str, Any]]:
    """Return each argument's JSON schema. For an optional argument, it has the non-null type."""
    properties = tool.schema["function"]["parameters"]["properties"]
    return {name: schema | schema.get("anyOf", [{}])[0] for name, schema in properties.items()}


def _parse_arguments(tool: ToolSpec, query: Query) -> dict[str, Any]:
    """Parse a tool's form. A value that is not valid JSON stays a string, for the world to reject."""
    arguments: dict[str, Any] = {}
    for name, schema in get_argument_schemas(tool).items():
        if text := query.get(f"arg.{name}", "").strip()[:MAX_ARGUMENT_LENGTH]:
            try:
                arguments[name] = text if schema.get("type") == "string" else from_json(text, allow_inf_nan=False)
            except ValueError:
                arguments[name] = text
    return arguments


def render_tab(app_state: AppState, query: Query) -> Page:
    """Replay the calls in `query` in a new world, add the call in its form, and render the result."""
    domain = load_domain(get_choice(query, "domain", BUILT_IN_DOMAINS))
    game = get_number(query, "game", DEFAULT_GAME, 1, 10**9)
    seed_count = RECORDED_SEED_COUNT if domain.name in RECORDED_DOMAINS else len(domain.tasks)
    # A TaskInstance caches every call, so visitors' calls must not go to the one that the domain keeps.
    task_instance = TaskInstance(domain, game % seed_count)
    tools = task_instance.tools
    try:
        calls = _CALLS_ADAPTER.validate_json(query.get("calls") or "[]")[: task_instance.default_max_calls]
    except ValidationError as error:
        raise InputError("the calls in this address are damaged") from error
    if query.get("tool"):
        tool = tools[get_choice(query, "tool", tools)]
        calls.append((tool.name, _parse_arguments(tool, query)))

    condition = get_hidden_fault(game)
    if condition != "none" and not task_instance.write_requests:
        condition += "@any"  # selects a fault on a read
    world = World(task_instance, parse_faults(condition))
    for name, arguments in calls:
        if not world.episode:
            world.call(name, arguments)
    adapter_episodes = app_state.recordings.find_episodes(
        ScenarioSelection.from_scenario(world.scenario, SHIPPED_ADAPTERS)
    )
    if world.episode:
        world.episode.policy = "you"
    played_calls = serialize_json(calls[: len(world.steps)]) if calls else ""
    first_tool_name = task_instance.plan[0].tool.name if task_instance.plan else next(iter(tools))
    form_tool_name = get_choice(query, "tool", tools, query.get("form") or first_tool_name)
    return build_page(
        "playground",
        {"domain": domain.name, "game": str(game), "calls": played_calls},
        domains=BUILT_IN_DOMAINS,
        game=game,
        world=world,
        adapter_episodes=adapter_episodes,
        tool=tools[form_tool_name],
        tools=tools,
        get_argument_schemas=get_argument_schemas,
        call_cost=STATE_REWARD.call_cost,
    )
