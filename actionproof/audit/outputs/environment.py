"""The model audit as an OpenEnv environment. An episode is one task and one step."""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

from openenv.core.env_server import Action, Environment, Observation, State
from openenv.core.env_server.types import EnvironmentMetadata
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.types import ASGIApp

import actionproof
from actionproof.audit.outputs.answers import Answer, format_field_errors
from actionproof.audit.outputs.dataset import MAX_SEED, TaskDataset
from actionproof.audit.outputs.reward import grade_action
from actionproof.audit.outputs.tasks import Level, Task
from actionproof.connect import openenv_server
from actionproof.connect.http_server import ServerConfig, add_request_limits
from actionproof.errors import InputError


class AuditAction(Action):  # type: ignore[misc]
    """The fields of an `Answer`. `step` validates them, so an invalid action gets feedback and not a protocol error."""

    model_config = ConfigDict(extra="allow")

    @classmethod
    def model_json_schema(cls, *args: Any, **options: Any) -> dict[str, Any]:
        return Answer.model_json_schema(*args, **options)


class AuditObservation(Observation):  # type: ignore[misc]
    """The task and, after the step, the feedback that explains the reward."""

    task_id: str
    task_type: Level
    prompt: str
    outputs: list[str]
    context: str
    instruction: str
    feedback: str = ""


class ResetOptions(BaseModel, extra="forbid"):
    """The arguments of `reset`. With neither `task_id` nor `seed`, a listed task is chosen at random."""

    seed: int | None = Field(None, ge=0, le=MAX_SEED)
    episode_id: str | None = Field(None, max_length=255)
    task_id: str | None = None
    task_type: Level | None = None


class AuditEnvironment(Environment[AuditAction, AuditObservation, State]):  # type: ignore[misc]
    """The environment of one client session.

    Args:
        dataset: The tasks, by default the built-in ones.
    """

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, dataset: TaskDataset | None = None) -> None:
        super().__init__()
        self._dataset = dataset or TaskDataset()
        self._task: Task | None = None
        self._task_id = ""
        self._episode_id: str | None = None
        self._step_count = 0

    def reset(self, seed: int | None = None, episode_id: str | None = None, **options: Any) -> AuditObservation:
        """Start an episode. The arguments are the fields of `ResetOptions`.

        Raises:
            InputError: If an argument is invalid, or selects no task.
        """
        try:
            reset_options = ResetOptions(seed=seed, episode_id=episode_id, **options)
        except ValidationError as error:
            field_names = ", ".join(ResetOptions.model_fields)
            raise InputError(f"reset takes {field_names}; {format_field_errors(error)}") from error
        task_id = self._select_task_id(reset_options)
        self._task = self._dataset[task_id]
        self._task_id = task_id
        self._episode_id = episode_id
        self._step_count = 0
        return AuditObservation(**self._task.to_observation(task_id))

    def step(self, action: AuditAction, timeout_s: float | None = None, **_: Any) -> AuditObservation:
        """Grade `action` and end the episode. A second step gets reward 0, since the feedback revealed the answer.

        Raises:
            InputError: If there was no `reset`, and `action` has no `task_id`.
        """
        fields = action.model_extra or {}
        if self._task is None and "task_id" in fields:  # plain HTTP creates a new environment for each request
            self.reset(task_id=fields["task_id"])
        if self._task is None:
            raise InputError("no episode is open; reset first on the same connection, or put task_id in the action")
        observation = self._task.to_observation(self._task_id)
        if self._step_count > 0:
            return AuditObservation(**observation, reward=0.0, done=True, feedback="This episode is over.")
        grade = grade_action(self._task, fields)
        self._step_count = 1
        return AuditObservation(**observation, reward=grade.reward, done=True, feedback=grade.feedback)

    @property
    def state(self) -> State:
        """The client can read this, so it has no ground truth. Seeds in `range(tasks)` enumerate the listed tasks."""
        return State(episode_id=self._episode_id, step_count=self._step_count, tasks=len(self._dataset.tasks))

    def get_metadata(self) -> EnvironmentMetadata:
        description = "Read what a model wrote, name the defect, and earn a reward for a sound diagnosis."
        return EnvironmentMetadata(name="model_audit", description=description, version=actionproof.__version__)

    def _select_task_id(self, options: ResetOptions) -> str:
        if options.task_id is not None:
            return options.task_id
        if options.seed is not None:
            return self._dataset.select_task_id(options.seed, options.task_type)
        return secrets.choice(self._dataset.list_task_ids(options.task_type))


def create_app(dataset: TaskDataset | None = None) -> ASGIApp:
    """Return an ASGI app that serves `dataset`, by default the built-in tasks, with the default request limits."""
    config = ServerConfig()
    app = openenv_server.build_app(partial(AuditEnvironment, dataset), AuditAction, AuditObservation, config)
    return add_request_limits(app, config)


def serve_model_audit(dataset: TaskDataset, config: ServerConfig, on_ready: Callable[[str], object] = print) -> None:
    """Serve the environment until interrupted.

    Args:
        dataset: The tasks.
        config: The server's address and limits.
        on_ready: Called with the server's URL once it listens.
    """
    environment_factory = partial(AuditEnvironment, dataset)
    openenv_server.serve_environment(environment_factory, AuditAction, AuditObservation, config, on_ready)
