"""Find the defects of a domain without running a model. Each module of this package finds one group of them."""

import time
from collections.abc import Callable

from actionproof.domains import load_domain
from actionproof.errors import DomainError
from actionproof.search.check.blind_checks import find_blind_checks
from actionproof.search.check.determinism import find_differences, record_replies
from actionproof.search.check.goal import find_undeclared_references, find_ungraded_writes, run_predicates
from actionproof.search.check.hidden_values import find_hidden_values
from actionproof.search.check.problems import DomainProblem, ProblemCollector
from actionproof.search.check.reads import find_reads_that_write
from actionproof.search.check.servers import find_server_problems
from actionproof.search.seeds import select_seeds
from actionproof.world.domain import Domain
from actionproof.world.task_instance import TaskInstance

SEEDS_PER_TASK = 20


def check(
    domain: str | Domain, tasks: int | None = None, progress: Callable[[int, int], None] | None = None
) -> list[DomainProblem]:
    """Run the tasks of a domain twice, a second apart, and return its problems.

    Args:
        domain: A domain, the name of a built-in one, or `file.py:name`.
        tasks: The number of seeds, from 0. The default is `SEEDS_PER_TASK` for each task function.
        progress: Receives the completed and the total number of runs, which is two for each seed.

    Returns:
        Each problem of each task function once, at the first seed that has it.

    Raises:
        InputError: If `domain` cannot be loaded, or `tasks` is out of range.
    """
    domain = load_domain(domain)
    seeds = select_seeds(tasks, SEEDS_PER_TASK * len(domain.tasks))
    if domain.server_executor and domain.tasks and (problems := find_server_problems(domain, domain.server_executor)):
        return problems
    if problems := _find_definition_problems(domain):
        return problems

    report_progress = progress or (lambda completed_count, total_count: None)
    total_count = 2 * len(seeds)
    collector = ProblemCollector(domain)
    first_runs = []
    for seed in seeds:
        if not collector.is_broken(seed):  # if the task hangs, each further seed would wait for the timeout
            with collector.catch_errors("broken", seed):
                task_instance = TaskInstance(domain, seed)
                _examine_task(task_instance, collector)
                first_runs.append((task_instance, record_replies(task_instance)))
        report_progress(seed + 1, total_count)

    time.sleep(1)  # so that a clock with a resolution of one second advances
    for task_instance, first_replies in first_runs:
        with collector.catch_errors("unrepeatable", task_instance.seed):
            task_instance.scorer.require_deterministic_plan()
            collector.add_defects("unrepeatable", task_instance, find_differences(task_instance, first_replies))
        report_progress(len(seeds) + task_instance.seed + 1, total_count)
    return collector.list_problems()


def _find_definition_problems(domain: Domain) -> list[DomainProblem]:
    problems = []
    if not domain.tasks:
        problems.append(DomainProblem("broken", f"domain {domain.name} has no task; add one with @domain.task"))
    for tool in domain.tools.values():
        try:
            _ = tool.schema
        except DomainError as error:
            problems.append(DomainProblem("broken", str(error)))
    return problems


def _examine_task(task_instance: TaskInstance, collector: ProblemCollector) -> None:
    run_predicates(task_instance)
    collector.add_defects("read_writes", task_instance, find_reads_that_write(task_instance))
    collector.add_defects("blind_checks", task_instance, find_blind_checks(task_instance))
    collector.add_defects("hidden_value", task_instance, find_hidden_values(task_instance))
    for instance in (task_instance, *task_instance.alternatives):
        collector.add_defects("undeclared_reference", instance, find_undeclared_references(instance))
        collector.add_defects("ungraded_write", instance, find_ungraded_writes(instance))
