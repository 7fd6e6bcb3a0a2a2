"""Look up tasks by id and by seed."""

import os
import re
from functools import cache
from pathlib import Path

from actionproof.audit.outputs.generate import generate_task
from actionproof.audit.outputs.tasks import LEVELS, Level, Task, read_tasks
from actionproof.errors import InputError, make_unknown_name_error

WRITTEN_TASK_COUNT = 10  # per level; tasks with higher numbers are generated
MAX_SEED = 2**64 - 1

_WRITTEN_DIRECTORY = Path(__file__).with_name("written")
_TASK_ID_PATTERN = re.compile(r"(?P<level>\w+)-(?P<number>[1-9][0-9]{0,19})")


class TaskDataset:
    """The built-in tasks, written and generated, or the tasks of the user's file.

    Args:
        file: A task file, or None for the built-in tasks.

    Attributes:
        tasks: The listed tasks by id: the written ones, or those of `file`. Generated tasks are built on lookup.

    Raises:
        InputError: If `file` is invalid, or two of its tasks have the same text.
    """

    def __init__(self, file: str | os.PathLike[str] | None = None) -> None:
        self._is_built_in = file is None
        self.tasks = _load_written_tasks() if file is None else _load_user_tasks(file)
        self._task_ids = list(self.tasks)
        self._task_ids_by_level = {
            level: [task_id for task_id, task in self.tasks.items() if task.task_type == level] for level in LEVELS
        }

    def __getitem__(self, task_id: str) -> Task:
        """Return a listed task, or generate one.

        Raises:
            InputError: If `task_id` is unknown.
        """
        if task_id in self.tasks:
            return self.tasks[task_id]
        if not self._is_built_in:
            raise InputError(f"no task has the id {task_id[:80]!r}; a valid id is {self._task_ids[0]}")
        match = _TASK_ID_PATTERN.fullmatch(task_id)
        for level in LEVELS:
            if match and match["level"] == level:
                return generate_task(level, seed=int(match["number"]) - WRITTEN_TASK_COUNT - 1)
        raise InputError(f"no task has the id {task_id[:80]!r}; ids are like classify-1, compare-7 and full_audit-250")

    def select_task_id(self, seed: int, level: Level | None = None) -> str:
        """Map a seed to a task id.

        Args:
            seed: Seeds from 0 enumerate the listed tasks. Higher seeds select generated tasks, or wrap around a file.
            level: Restricts the selection to one level.

        Raises:
            InputError: If no task has `level`.
        """
        if not self._is_built_in:
            task_ids = self.list_task_ids(level)
            return task_ids[seed % len(task_ids)]
        if level:
            return f"{level}-{seed + 1}"
        task_index, level_index = divmod(seed, len(LEVELS))
        return f"{LEVELS[level_index]}-{task_index + 1}"

    def list_task_ids(self, level: Level | None = None) -> list[str]:
        """Return the ids of the listed tasks, or of those with `level`.

        Raises:
            InputError: If no task has `level`.
        """
        if not level:
            return self._task_ids
        if not self._task_ids_by_level[level]:
            available_levels = (name for name in LEVELS if self._task_ids_by_level[name])
            raise make_unknown_name_error("task_type", level, available_levels)
        return self._task_ids_by_level[level]


def list_generated_task_ids(count: int) -> list[str]:
    """Return the ids of the first `count` generated tasks of each level."""
    return [f"{level}-{WRITTEN_TASK_COUNT + number}" for number in range(1, count + 1) for level in LEVELS]


@cache
def _load_written_tasks() -> dict[str, Task]:
    """Interleave the levels, so that the order is that of the seeds."""
    tasks_per_level = [read_tasks(_WRITTEN_DIRECTORY / f"{level}.toml") for level in LEVELS]
    return {
        f"{task.task_type}-{number}": task
        for number, tasks in enumerate(zip(*tasks_per_level, strict=True), 1)
        for task in tasks
    }


def _load_user_tasks(file: str | os.PathLike[str]) -> dict[str, Task]:
    """Key and sort the tasks by digest, because an author's ids and order often leak the labels."""
    tasks = read_tasks(file)
    indices_by_id: dict[str, int] = {}
    for index, task in enumerate(tasks):
        task_id = f"{task.task_type}-{task.digest}"
        if task_id in indices_by_id:
            raise InputError(f"{file}: tasks {indices_by_id[task_id] + 1} and {index + 1} show the same text")
        indices_by_id[task_id] = index
    return {task_id: tasks[index] for task_id, index in sorted(indices_by_id.items())}
