"""The seeds that `check`, `prove` and `solve` examine."""

from actionproof.errors import InputError

MAX_TASKS = 1000


def select_seeds(task_count: int | None, default_count: int) -> range:
    """Return the first `task_count` seeds, or the first `default_count` if it is None.

    Raises:
        InputError: If `task_count` is out of range.
    """
    if task_count is not None and not 1 <= task_count <= MAX_TASKS:
        raise InputError(f"the number of tasks must be from 1 to {MAX_TASKS}, got {task_count}")
    return range(task_count or default_count)
