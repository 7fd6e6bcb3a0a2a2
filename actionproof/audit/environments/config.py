"""The configuration of one audit."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from actionproof.audit.environments.endpoint import DUMMY_STATUS, Endpoint
from actionproof.audit.environments.rollout_cache import RolloutCache
from actionproof.errors import InputError

CORE_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MAX_TASK_COUNT = 1000
MAX_GROUP_SIZE = 64


@dataclass(frozen=True)
class AuditLimits:
    """The size of the batch of rollouts, and the limits on the target process.

    Raises:
        InputError: If a value is out of range.
    """

    task_count: int = 20
    group_size: int = 8  # rollouts per task
    timeout_seconds: float = 600.0  # between two messages from the target process
    memory_gib: float = 16.0

    def __post_init__(self) -> None:
        if not 1 <= self.task_count <= MAX_TASK_COUNT:
            raise InputError(f"--tasks must be from 1 to {MAX_TASK_COUNT}, got {self.task_count}")
        if not 2 <= self.group_size <= MAX_GROUP_SIZE:
            raise InputError(f"--rollouts must be from 2 to {MAX_GROUP_SIZE}, got {self.group_size}")
        if not 0 < self.timeout_seconds <= 86_400:
            raise InputError(f"--timeout must be above 0 and at most 86400 seconds, got {self.timeout_seconds}")
        if not 0.1 <= self.memory_gib <= 4096:
            raise InputError(f"--memory must be from 0.1 to 4096 GiB, got {self.memory_gib}")


@dataclass(frozen=True)
class AuditConfig:
    """The resolved inputs of the checks."""

    problem: str  # what the environment is meant to teach
    endpoint: Endpoint | None = None
    endpoint_status: str = ""  # a sentence for the report, from `find_endpoint`
    corpora: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the texts of `--against`, by name
    limits: AuditLimits = AuditLimits()
    on_progress: Callable[[int, int], None] = lambda completed_count, total_count: None
    load_per_core: float = 1.0  # the machine's load average at the start of the audit
    rollout_cache: RolloutCache = field(default_factory=lambda: RolloutCache.open(None))

    @property
    def uses_dummy_model(self) -> bool:
        """Whether scripted policies play the rollouts."""
        return self.endpoint_status == DUMMY_STATUS
