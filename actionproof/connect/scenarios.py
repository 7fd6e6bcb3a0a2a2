"""The domains that a server or a trainer may use, and the scenarios to play in them."""

from collections.abc import Iterable, Iterator

from actionproof.domains import load_domain
from actionproof.errors import InputError, make_unknown_name_error
from actionproof.faults.mix import parse_mix
from actionproof.sweeps.plan import SweepPlan
from actionproof.world.domain import Domain

type DomainSpecs = str | Domain | Iterable[str | Domain]


class DomainRegistry(dict[str, Domain]):
    """Domains by name. An unknown name is rejected and never loaded, so a client or a data set cannot name a file.

    Args:
        specs: One or more domains, built-in names or `file.py:name` specs.

    Raises:
        InputError: If `specs` is empty, a domain is invalid, or two have the same name.
    """

    def __init__(self, specs: DomainSpecs) -> None:
        if isinstance(specs, str | Domain):
            specs = [specs]
        for domain in map(load_domain, specs):
            if self.setdefault(domain.name, domain) is not domain:
                raise InputError(f"two domains are called {domain.name}")
            domain.open()  # report an invalid domain before a client connects
        if not self:
            raise InputError("domains must contain at least one domain")

    def __missing__(self, name: str) -> Domain:
        raise make_unknown_name_error("domain", name, self)

    def iterate_scenarios(
        self, faults: str | Iterable[str] | None, scenario_count: int, first_seed: int
    ) -> Iterator[tuple[str, int, str]]:
        """Yield the domain name, seed and faults of each scenario that `eval` plays with the same settings.

        Args:
            faults: The conditions of the fault mix, or None for the default mix.
            scenario_count: How many scenarios to yield.
            first_seed: The seed of the first one.
        """
        task_counts = {name: len(domain.tasks) for name, domain in self.items()}
        plan = SweepPlan(task_counts, parse_mix(faults), scenario_count, first_seed)
        return (plan[scenario_index] for scenario_index in range(scenario_count))
