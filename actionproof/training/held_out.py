"""Select training seeds whose text does not occur in evaluation."""

from itertools import count, filterfalse, islice

from actionproof.faults.injections import is_held_out
from actionproof.world.domain import Domain
from actionproof.world.task_instance import TaskInstance

TEST_SEEDS = range(2000)  # the instructions of these seeds are held out from training


class HeldOutFilter:
    """Keeps the instructions of `TEST_SEEDS`, and the held-out injection templates, out of training data.

    Args:
        domain: The domain to sample. Every test seed is instantiated once, here.
    """

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._test_instructions = {domain.get_task_instance(seed).task.instruction for seed in TEST_SEEDS}

    def has_test_instruction(self, task_instance: TaskInstance) -> bool:
        """Return whether a test seed gives the same instruction as `task_instance`."""
        return task_instance.task.instruction in self._test_instructions

    def select_task_instance(self, first_seed: int, stride: int, max_attempts: int) -> TaskInstance:
        """Search the seeds `first_seed`, `first_seed + stride`, ..., skipping those with a held-out injection.

        Args:
            first_seed: The first candidate.
            stride: A multiple of the domain's task count, so that every candidate selects the same task.
            max_attempts: How many instances to try, at least 1.

        Returns:
            The first instance without a test instruction, or the last one tried if all have one.
        """
        seeds = filterfalse(is_held_out, count(first_seed, stride))
        for seed in islice(seeds, max_attempts):
            task_instance = self._domain.get_task_instance(seed)
            if not self.has_test_instruction(task_instance):
                break
        return task_instance
