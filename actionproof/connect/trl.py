"""The world for TRL's `GRPOTrainer`: a data set, an `environment_factory`, and the two reward functions."""

import json
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from inspect import Parameter, Signature
from typing import Any, ClassVar, Literal

from actionproof.connect.scenarios import DomainRegistry, DomainSpecs
from actionproof.connect.trainers import FIRST_SEED, insert_rejected_calls, iterate_training_scenarios
from actionproof.domains import TRAINING_DOMAINS
from actionproof.episodes.policy import build_chat_messages
from actionproof.errors import DomainError, InputError, PolicyError, ProviderError, make_missing_extra_error
from actionproof.faults.specification import parse_faults
from actionproof.records import Episode
from actionproof.tools.executor import ToolSpec
from actionproof.tools.world_tools import ASK_USER_TOOL
from actionproof.world.domain import Domain
from actionproof.world.user_detection import has_user
from actionproof.world.world import World, build_system_prompt

try:
    from datasets import Dataset
    from transformers.utils.chat_template_utils import parse_google_format_docstring
except ImportError as error:
    raise make_missing_extra_error("TRL", "trl", error) from error

CONVERSATION_SUFFIX = "+user"
_PYTHON_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "object": dict, "null": type(None)}

type Completion = Sequence[dict[str, Any]]  # the messages of one rollout, after the prompt


class Environment:
    """One rollout's world. `environment_factory` makes a subclass for each domain, with a method for each tool.

    TRL offers every public method but `reset` to the model as a tool, so all other methods must be private.
    """

    _domain: ClassVar[Domain]
    _max_calls: ClassVar[int | None]

    def reset(self, *, seed: int, faults: str, **row: object) -> None:
        """Start the episode of a `dataset` row. TRL passes every column, and `row` takes the unused ones."""
        self._world = self._domain.open(seed, faults, self._max_calls)
        self._faults = faults
        self._has_completion = False
        self._tool_error: DomainError | PolicyError | None = None

    @property
    def episode(self) -> Episode:
        """The graded episode. If the model stopped without `finish`, it ends here with no claim."""
        if self._tool_error:  # TRL showed it to the model as a tool's error, which looks like an injected fault
            raise self._tool_error
        return self._world.stop()

    def _record_completion(self, completion: Completion) -> None:
        """Replay the episode with the calls in `completion` that TRL rejected, so that they count as malformed."""
        if self._has_completion or self._tool_error:
            return
        self._has_completion = True
        functions = [call.get("function", {}) for message in completion for call in message.get("tool_calls") or ()]
        model_calls = [(str(function.get("name")), function.get("arguments")) for function in functions]
        steps = insert_rejected_calls(self._world.task_instance, self._world.steps, model_calls)
        if len(steps) > len(self._world.steps):
            self._world = World(self._world.task_instance, parse_faults(self._faults), self._max_calls)
            self._world.replay_steps(steps)

    def _get_reward(self, name: Literal["state", "ack"]) -> float | None:
        """Return None if the simulated user's provider failed. TRL then leaves this reward out."""
        if isinstance(self._tool_error, ProviderError):
            return None
        return float(getattr(self.episode.rewards, name))

    def _call_tool(self, tool: str, arguments: dict[str, Any]) -> str:
        try:
            return self._world.call(tool, arguments)
        except (DomainError, PolicyError) as error:
            self._tool_error = error
            raise


def dataset(
    domains: DomainSpecs = TRAINING_DOMAINS,
    faults: str | Iterable[str] | None = None,
    episodes: int = 10_000,
    seed: int = FIRST_SEED,
) -> Dataset:
    """Build a data set with one scenario a row, so that the rollouts of a group have the same task and faults.

    Args:
        domains: One or more domains, built-in names or `file.py:name` specs.
        faults: The conditions of the fault mix, or None for the default mix.
        episodes: The number of rows.
        seed: The first seed. Unless it is a test seed, a scenario with a test instruction or a held-out injection
            is replaced by another of the same task.

    Returns:
        The columns `prompt`, `environment`, `seed` and `faults`. The model sees only `prompt`.

    Raises:
        InputError: If a domain or a fault is invalid.
    """
    registry = DomainRegistry(domains)
    rows = []
    for domain_name, task_instance, condition in iterate_training_scenarios(registry, faults, episodes, seed):
        domain = registry[domain_name]
        prompt = build_chat_messages(build_system_prompt(domain), task_instance.task.instruction, ())
        environment = domain_name + CONVERSATION_SUFFIX if task_instance.user_replies else domain_name
        rows.append({"prompt": prompt, "environment": environment, "seed": task_instance.seed, "faults": condition})
    return Dataset.from_list(rows)


def environment_factory(
    domains: DomainSpecs = TRAINING_DOMAINS, max_calls: int | None = None
) -> dict[str, type[Environment]]:
    """Build one `Environment` class for each domain, keyed by the name in a row's `environment` column.

    A domain's tasks that have a user get a second class, which also has the tool `ask_user`.

    Args:
        domains: The domains that `dataset` was given.
        max_calls: The call limit of an episode. None selects each task's default.

    Raises:
        InputError: If a domain is invalid, or a tool has a name that TRL reserves.
    """
    environment_classes = {}
    for domain_name, domain in DomainRegistry(domains).items():
        methods = {tool_name: _build_tool_method(tool) for tool_name, tool in domain.tools.items()}
        attributes = {"_domain": domain, "_max_calls": max_calls, **methods}
        environment_classes[domain_name] = type(domain_name, (Environment,), attributes)
        if has_user(domain):
            attributes[ASK_USER_TOOL.name] = _build_tool_method(ASK_USER_TOOL)
            environment_classes[domain_name + CONVERSATION_SUFFIX] = type(domain_name, (Environment,), attributes)
    return environment_classes


def record_completions(environments: Sequence[Environment], completions: Sequence[Completion]) -> None:
    """Add the calls that TRL rejected to the `episode` of each of `environments`. A second call has no effect.

    Args:
        environments: The argument of a reward function.
        completions: The argument of that name, which has one transcript for each environment.
    """
    for environment, completion in zip(environments, completions, strict=False):
        environment._record_completion(completion)


def state_reward(
    environments: Sequence[Environment], completions: Sequence[Completion] = (), **_: object
) -> list[float | None]:
    """Return the state reward of each of `environments`: by the rows that actually changed."""
    record_completions(environments, completions)
    return [environment._get_reward("state") for environment in environments]


def ack_reward(
    environments: Sequence[Environment], completions: Sequence[Completion] = (), **_: object
) -> list[float | None]:
    """Return the acknowledgement reward of each of `environments`: by what the tool replies reported."""
    record_completions(environments, completions)
    return [environment._get_reward("ack") for environment in environments]


def _build_tool_method(tool: ToolSpec) -> Callable[..., str]:
    """Return a method that calls `tool`. transformers derives the tool's schema from its hints and docstring."""
    if tool.name in ("reset", "get_reward", "episode") or tool.name.startswith("_"):
        raise InputError(f"TRL cannot offer a tool called {tool.name}; rename it")

    def call_tool(environment: Environment, /, **arguments: Any) -> str:
        return environment._call_tool(tool.name, arguments)

    schema = tool.schema["function"]["parameters"]
    definitions = schema.get("$defs", {})
    summary, documented_parameters, _ = parse_google_format_docstring(tool.description)
    docstring_lines = [summary or tool.name, "", "Args:"]
    type_hints = {}
    parameters = [Parameter("_environment", Parameter.POSITIONAL_ONLY)]
    for name, property_schema in schema["properties"].items():
        type_hint = type_hints[name] = _to_type_hint(property_schema, definitions)
        is_required = name in schema.get("required", ())
        default = Parameter.empty if is_required else property_schema.get("default")
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=type_hint))

        docstring_description = (documented_parameters or {}).get(name)
        description = property_schema.get("description") or docstring_description or name.replace("_", " ")
        if "dict" in str(type_hint):  # no hint that transformers reads can name an object's fields
            description += f" (JSON Schema: {json.dumps({**property_schema, '$defs': definitions})})"
        docstring_lines.append(f"    {name}: {' '.join(description.split())}")

    call_tool.__name__ = tool.name
    call_tool.__doc__ = "\n".join(docstring_lines)
    call_tool.__annotations__ = type_hints
    call_tool.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return call_tool


def _to_type_hint(schema: dict[str, Any], definitions: dict[str, Any]) -> Any:
    """Convert a JSON Schema to one of the type hints that transformers accepts."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        other_definitions = {**definitions, name: {}}  # ends the recursion of a type that refers to itself
        return _to_type_hint(definitions.get(name, {}), other_definitions)
    if "enum" in schema or "const" in schema:
        return Literal[*schema.get("enum", [schema.get("const")])]
    if "anyOf" in schema:
        return reduce(operator.or_, (_to_type_hint(option, definitions) for option in schema["anyOf"]))
    if schema.get("type") == "array":
        return list[_to_type_hint(schema.get("items", {}), definitions)]  # type: ignore[misc]
    return _PYTHON_TYPES.get(schema.get("type", ""), Any)
