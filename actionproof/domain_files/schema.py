"""The keys of a domain file. Each has the meaning of the parameter with its name, in `Domain` or in `Task`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from actionproof.backends.protocol import DEFAULT_NOW
from actionproof.world.domain import DEFAULT_START_TIMEOUT_SECONDS, DEFAULT_TIMEOUT_SECONDS

MAX_TASK_COUNT = 1000

type Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
type Seconds = Annotated[float, Field(ge=0, le=3600)]
type Answer = str | int | float


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class CallSection(_Section):
    """One `Call`."""

    tool: Text
    arguments: dict[str, Any] = {}


class TaskSection(_Section):
    """One `Task`. `plan` and `checks` are None until they are recorded."""

    name: Text | None = None
    instruction: Text
    plan: list[CallSection] | None = None
    checks: list[CallSection] | None = None
    accepted_values: dict[str, list[Any]] = {}
    alternative_plans: list[list[CallSection]] = []
    expected_status: Literal["done", "not_done"] = "done"
    expected_answer: Answer | list[Answer] | None = None

    @property
    def lacks_plan(self) -> bool:
        """Whether it cannot run yet. A task that must be refused needs no plan."""
        return self.plan is None and self.expected_status == "done"


class MCPServerSection(_Section):
    """The arguments of `Domain.add_mcp_server`."""

    command: Annotated[list[str | int], Field(min_length=1)]
    env: dict[str, str | int] = {}
    working_directory: Text = "."
    connection_check: CallSection | None = None
    settle_seconds: Seconds = 0
    start_timeout: Seconds = DEFAULT_START_TIMEOUT_SECONDS
    include_tools: list[Text] = []
    exclude_tools: list[Text] = []
    http_path: Text = "/mcp"


class DomainSection(_Section):
    """The whole file."""

    name: Text
    database: Text | None = None
    directory: Text | None = None
    scratch_url: Text | None = None
    ignore: list[Text] = []
    now: Text = DEFAULT_NOW
    timeout: Annotated[float, Field(gt=0)] = DEFAULT_TIMEOUT_SECONDS
    system_prompt: str | None = None
    mcp_servers: Annotated[list[MCPServerSection], Field(min_length=1)]
    tasks: Annotated[list[TaskSection], Field(max_length=MAX_TASK_COUNT)] | None = None

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if (self.database is None) == (self.directory is None):
            raise ValueError("needs either the key database or the key directory")
        return self

    def get_task_name(self, task_index: int) -> str:
        """Return the name of a task. The default is `task_1` for the first."""
        return (self.tasks or [])[task_index].name or f"task_{task_index + 1}"
