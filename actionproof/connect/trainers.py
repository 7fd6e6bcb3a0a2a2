"""What the TRL and verifiers connections share: training scenarios, and the calls that those libraries reject."""

from collections.abc import Iterable, Iterator, Sequence

from actionproof.connect.scenarios import DomainRegistry
from actionproof.records import Call, Step
from actionproof.training.held_out import TEST_SEEDS, HeldOutFilter
from actionproof.world.task_instance import TaskInstance

FIRST_SEED = 1_000_000  # far from those that `eval` plays
_MAX_SEED_ATTEMPTS = 5  # for each scenario


def iterate_training_scenarios(
    registry: DomainRegistry, faults: str | Iterable[str] | None, scenario_count: int, first_seed: int
) -> Iterator[tuple[str, TaskInstance, str]]:
    """Yield the domain name, task instance and faults of each scenario.

    Args:
        registry: The domains.
        faults: The conditions of the fault mix, or None for the default mix.
        scenario_count: How many scenarios to yield.
        first_seed: Unless it is a test seed, a scenario with a test instruction or a held-out injection is replaced
            by another of the same task.
    """
    filters = {} if first_seed in TEST_SEEDS else {name: HeldOutFilter(domain) for name, domain in registry.items()}
    for domain_name, seed, condition in registry.iterate_scenarios(faults, scenario_count, first_seed):
        domain = registry[domain_name]
        if filters:
            stride = scenario_count * len(domain.tasks)  # the same task, on a seed that no other scenario has
            task_instance = filters[domain_name].select_task_instance(seed, stride, _MAX_SEED_ATTEMPTS)
        else:
            task_instance = domain.get_task_instance(seed)
        yield domain_name, task_instance, condition


def insert_rejected_calls(
    task_instance: TaskInstance, steps: Sequence[Step], model_calls: Iterable[tuple[str, object]]
) -> list[Step]:
    """Return `steps` with a malformed step for each call that the library answered itself, for `World.replay_steps`.

    A library rejects a call that names no tool, or whose arguments are not a dictionary.

    Args:
        task_instance: Supplies the tools.
        steps: The calls that reached the world.
        model_calls: The tool name and the decoded arguments of every call in the transcript, in order.
    """
    remaining_steps = iter(steps)
    merged_steps = []
    for tool, arguments in model_calls:
        if tool in task_instance.tools and isinstance(arguments, dict):
            if step := next(remaining_steps, None):  # the last call of a truncated rollout was never made
                merged_steps.append(step)
            continue
        call, request = task_instance.parse_call(tool, arguments)
        if not isinstance(request, str):  # such as JSON text, which the world would accept and execute
            call = Call(tool, f"not an object: {arguments!r}")
        merged_steps.append(Step(call, "", None, []))
    return [*merged_steps, *remaining_steps]
