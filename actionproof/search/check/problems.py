"""The problems that `check` reports."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

from actionproof.errors import DomainError
from actionproof.world.domain import Domain
from actionproof.world.task_instance import TaskInstance

type ProblemKind = Literal[
    "broken",
    "read_writes",
    "unrepeatable",
    "blind_checks",
    "hidden_value",
    "undeclared_reference",
    "ungraded_write",
    "not_connected",
    "outside_state",
    "late_write",
    "open_transaction",
]


@dataclass(frozen=True)
class DomainProblem:
    """One defect of a domain. If it is in a task, `task` and `seed` identify its first occurrence."""

    kind: ProblemKind
    message: str
    task: str | None = None
    seed: int | None = None


class Defect(NamedTuple):
    """A defect of one task instance. If `message` varies by seed, `subject` identifies the defect across seeds."""

    message: str
    subject: str | None = None


class ProblemCollector:
    """Keeps the first occurrence of each problem of each task function."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._problems: dict[tuple[str, ProblemKind, str | None], DomainProblem] = {}

    def list_problems(self) -> list[DomainProblem]:
        """Return the problems in the order in which they were found."""
        return list(self._problems.values())

    def is_broken(self, seed: int) -> bool:
        """Return whether the task function of `seed` has a problem of the kind `broken`."""
        return (self._domain.get_task_name(seed), "broken", None) in self._problems

    def add_defects(self, kind: ProblemKind, task_instance: TaskInstance, defects: Iterable[Defect]) -> None:
        """Record each of `defects` as a problem of `kind`."""
        task_name = task_instance.task_name
        for defect in defects:
            problem = DomainProblem(kind, str(task_instance.make_error(defect.message)), task_name, task_instance.seed)
            self._problems.setdefault((task_name, kind, defect.subject or defect.message), problem)

    @contextmanager
    def catch_errors(self, kind: ProblemKind, seed: int) -> Iterator[None]:
        """Record a `DomainError` that the block raises as a problem of `kind` in the task of `seed`."""
        try:
            yield
        except DomainError as error:
            task_name = self._domain.get_task_name(seed)
            self._problems.setdefault((task_name, kind, None), DomainProblem(kind, str(error), task_name, seed))
