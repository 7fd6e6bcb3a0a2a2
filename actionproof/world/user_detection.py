"""Find the user simulators of a domain, for code that must know of them before any episode starts."""

import gc
from collections.abc import Iterator
from types import FunctionType, ModuleType

from actionproof.errors import USER_CODE_EXCEPTIONS
from actionproof.runtime.watchdog import LimitExceededError
from actionproof.tools.purity import iterate_code
from actionproof.world.conversation import ModelUser, UserFunction
from actionproof.world.task_instance import DomainDefinition, run_task_function

MIN_SAMPLED_SEEDS = 50
_MAX_REFERENCE_DEPTH = 6


def has_user(domain: DomainDefinition) -> bool:
    """Return whether a sampled task of `domain` has a `user_simulator`."""
    return any(True for _ in _iterate_simulators(domain))


def has_model_user(domain: DomainDefinition) -> bool:
    """Return whether a model plays the user in a sampled task of `domain`."""
    return any(map(is_model_user, _iterate_simulators(domain)))


def is_model_user(simulator: UserFunction | None) -> bool:
    """Return whether `simulator` is a `ModelUser`, or refers to one, as a function that wraps it does."""
    visited: dict[int, object] = {}
    values: list[object] = [simulator]
    for _ in range(_MAX_REFERENCE_DEPTH):
        if any(issubclass(value if isinstance(value, type) else type(value), ModelUser) for value in values):
            return True
        visited |= {id(value): value for value in values}
        referents = {id(referent): referent for value in values for referent in _list_referents(value)}
        values = [referent for referent_id, referent in referents.items() if referent_id not in visited]
    return False


def _list_referents(value: object) -> list[object]:
    """Return the objects that `value` holds. Of a function's globals and their modules, only the names that it uses."""
    if isinstance(value, ModuleType):
        return []
    if not isinstance(value, FunctionType):
        return gc.get_referents(value)
    names = {name for code in iterate_code(value.__code__) for name in code.co_names}
    referents = [value.__globals__[name] for name in names & value.__globals__.keys()]
    referents += [*gc.get_referents(*value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
    modules = [referent for referent in referents if isinstance(referent, ModuleType)]
    return referents + [getattr(module, name, None) for module in modules for name in names & set(dir(module))]


def _iterate_simulators(domain: DomainDefinition) -> Iterator[UserFunction]:
    failed_task_names = set()  # a task function that hangs would take as long for each further seed
    for seed in range(max(MIN_SAMPLED_SEEDS, len(domain.tasks)) if domain.tasks else 0):
        if domain.get_task_name(seed) in failed_task_names:
            continue
        try:
            simulator = run_task_function(domain, seed)[0].user_simulator
        except (LimitExceededError, *USER_CODE_EXCEPTIONS):  # opening that seed reports the error
            failed_task_names.add(domain.get_task_name(seed))
            continue
        if simulator is not None:
            yield simulator
