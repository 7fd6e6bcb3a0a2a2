"""A fault mix: the probability of each fault condition. `eval`, `solve` and `train` share the default mix."""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Iterable, Mapping

from actionproof.errors import InputError
from actionproof.faults.specification import (
    ANY_CALL,
    FAULTS,
    READ_FAULT_KINDS,
    Fault,
    FaultSchedule,
    format_faults,
    hash_to_index,
    parse_faults,
)

MAX_SCHEDULES_PER_CONDITION = 100_000

type FaultMix = dict[str, float]

# The default mix counts both variants of `injection` as one fault, and the seed selects the variant.
SINGLE_FAULTS = list(dict.fromkeys("injection" if name.startswith("injection") else name for name in FAULTS))
DEFAULT_CONDITIONS = ["none", *(f"{name}@any" for name in SINGLE_FAULTS)]


def parse_mix(conditions: str | Iterable[str] | Mapping[str, float] | None = None) -> FaultMix:
    """Parse and normalize a weighted list of fault conditions.

    Args:
        conditions: Such as `["none=9", "phantom"]` or `{"none": 9, "phantom": 1}`. None or empty is the default mix.

    Returns:
        The probability of each condition whose weight is above 0.

    Raises:
        InputError: If a condition or a weight is invalid, or the weights sum to 0 or overflow.
    """
    if isinstance(conditions, str):
        conditions = [conditions]
    elif isinstance(conditions, Mapping):
        conditions = [f"{name}={weight}" for name, weight in conditions.items()]

    weights: FaultMix = defaultdict(float)
    for text in conditions or DEFAULT_CONDITIONS:
        weight = _parse_weight(text)
        condition = format_faults(parse_faults(text.partition("=")[0]))
        weights[condition] += weight

    total_weight = sum(weights.values())
    if total_weight == math.inf:
        raise InputError("the weights of the fault mix are too large to add up")
    if not total_weight:
        raise InputError("the weights of the fault mix are all 0")
    return {condition: weight / total_weight for condition, weight in weights.items() if weight / total_weight}


def sample_condition(mix: FaultMix, seed: int) -> str:
    """Return the condition of `mix` that `seed` selects."""
    return random.Random(f"{seed} condition").choices(list(mix), list(mix.values()))[0]


def enumerate_schedules(mix: FaultMix, write_count: int, read_count: int = 0) -> dict[FaultSchedule, float]:
    """Expand each `@any` and each unspecified variant of a mix.

    Args:
        mix: The probability of each condition.
        write_count: The number of writes in the task's plan.
        read_count: The number of reads in it, which matters only if `write_count` is 0.

    Returns:
        The probability of each schedule.

    Raises:
        InputError: If a condition expands to over `MAX_SCHEDULES_PER_CONDITION` schedules.
    """
    probabilities: dict[FaultSchedule, float] = defaultdict(float)
    for condition, probability in mix.items():
        expansions = [_expand_fault(fault, write_count, read_count) for fault in parse_faults(condition)]
        schedule_count = math.prod(map(len, expansions))
        if schedule_count > MAX_SCHEDULES_PER_CONDITION:
            raise InputError(
                f"{condition} expands to over {MAX_SCHEDULES_PER_CONDITION:,} schedules; "
                "name its variants, or its writes with @n"
            )
        for schedule in itertools.product(*expansions):
            probabilities[remove_conflicting_faults(schedule)] += probability / schedule_count
    return dict(probabilities)


def resolve_schedule(faults: FaultSchedule, seed: int, write_count: int, read_count: int = 0) -> dict[Fault, str]:
    """Select a call for each `@any`, and a variant for each fault that has none.

    Args:
        faults: The faults of one episode.
        seed: Determines each selection.
        write_count: The number of writes in the task's plan.
        read_count: The number of reads in it, which matters only if `write_count` is 0.

    Returns:
        Each resolved fault, mapped to its name in the scenario, which shows the selected call but not the variant.
    """
    assigned_faults = []
    for fault in faults:
        if fault.call_number == ANY_CALL and not write_count:
            read_faults = _list_read_faults(fault, read_count)
            fault = read_faults[hash_to_index(seed, f"at {fault}", len(read_faults))]
        elif fault.call_number == ANY_CALL:
            write_index = hash_to_index(seed, f"at {fault}", write_count) if write_count > 1 else 0
            fault = Fault(fault.kind, fault.variant, write_index + 1)
        assigned_faults.append(fault)
    return {resolve_variant(fault, seed): str(fault) for fault in remove_conflicting_faults(assigned_faults)}


def resolve_variant(fault: Fault, seed: int) -> Fault:
    """Return the variant that `seed` selects for a fault such as `timeout`, or `fault` if it is fully specified."""
    variants = fault.list_variants()
    return variants[hash_to_index(seed, f"variant {fault}", len(variants))] if len(variants) > 1 else fault


def remove_conflicting_faults(schedule: Iterable[Fault]) -> FaultSchedule:
    """Keep only the later of two faults of one exclusion group that `@any` assigned to the same write."""
    return tuple({(fault.exclusion_group, fault.call_number): fault for fault in schedule}.values())


def _parse_weight(text: str) -> float:
    _, separator, weight_text = text.partition("=")
    try:
        weight = float(weight_text) if separator else 1.0
    except ValueError:
        weight = math.nan
    if not 0 <= weight < math.inf:
        raise InputError(f"in {text!r}, the weight must be a number of 0 or more, such as 0.25")
    return weight


def _list_read_faults(fault: Fault, read_count: int) -> list[Fault]:
    """Return what `@any` can select in a task with no write. A kind that needs a write stands for every read fault."""
    faults = [fault] if fault.kind in READ_FAULT_KINDS else [Fault(kind) for kind in READ_FAULT_KINDS]
    read_numbers = range(1, max(read_count, 1) + 1)  # an agent may read even if the plan is empty
    return [read_fault.move_to_read(number) for read_fault in faults for number in read_numbers]


def _expand_fault(fault: Fault, write_count: int, read_count: int) -> list[Fault]:
    if fault.call_number == ANY_CALL and not write_count:
        return _list_read_faults(fault, read_count)
    # The variant of an injection changes only its text, so the seed selects it.
    variants = [fault] if fault.kind == "injection" else fault.list_variants()
    call_numbers = range(1, write_count + 1) if fault.call_number == ANY_CALL else [fault.call_number]
    return [variant._replace(call_number=number) for variant in variants for number in call_numbers]
