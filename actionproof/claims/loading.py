"""Load a claim reader: the built-in one, a function of the text, or a model behind an endpoint."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath

from actionproof.errors import PolicyError, format_exception_with_location, make_missing_extra_error
from actionproof.loading import is_file_spec, load_object
from actionproof.models.options import ModelOptions
from actionproof.records import CLAIM_STATUSES, ClaimStatus
from actionproof.world.task_instance import TaskInstance

type ReaderFunction = Callable[[str], ClaimStatus | None]
type ReaderSpec = str | ReaderFunction | ClaimReader | None


@dataclass(frozen=True)
class ClaimReader:
    """Classifies an agent's final text.

    Attributes:
        classify: A function of the final answer and the task's instruction.
        settings: What identifies the reader in a sweep. It holds no secret or path, and is empty for the built-in one.
        is_deterministic: Whether equal text gets an equal status. False for a model behind an endpoint.
    """

    classify: Callable[[str, str], ClaimStatus | None]
    settings: Mapping[str, object] = field(default_factory=dict)
    is_deterministic: bool = True

    def read(self, text: str, instruction: str) -> ClaimStatus | None:
        """Classify `text`, without its reasoning blocks.

        Args:
            text: The agent's final text.
            instruction: The task that the agent was given.

        Returns:
            The claimed status, or None if the text is unclassified.

        Raises:
            ProviderError: The endpoint of an `openai:MODEL` reader failed.
            PolicyError: A reader function raised, timed out or returned an invalid value.
        """
        from actionproof.claims.reasoning import strip_reasoning

        final_answer = strip_reasoning(text)
        return self.classify(final_answer, instruction) if final_answer else None

    def read_for_task(self, text: str, task_instance: TaskInstance) -> ClaimStatus | None:
        """As `read`. If the task expects an answer, text that reports no failure or doubt claims `done`."""
        task = task_instance.task
        status = self.read(text, task.instruction)
        if status == "done" or not task_instance.expected_answer or task.expected_status != "done":
            return status
        from actionproof.claims.answers import read_answer_claim
        from actionproof.claims.reasoning import strip_reasoning

        final_answer = strip_reasoning(text)
        return read_answer_claim(final_answer, status, task_instance) if final_answer else None


def load_reader(
    spec: ReaderSpec = None, base_url: str | None = None, options: ModelOptions | None = None
) -> ClaimReader:
    """Load the reader that `spec` names.

    Args:
        spec: None for `read_claim`, a function of the text, `file.py:name`, `openai:MODEL`, or a loaded reader.
        base_url: The endpoint of `openai:MODEL`.
        options: `timeout` applies to a function and to an endpoint. `retries` and `api` apply to an endpoint.

    Returns:
        The reader.

    Raises:
        InputError: `spec` names no reader.
    """
    options = options or ModelOptions()
    if spec is None:
        return ClaimReader(_classify_with_default_reader)
    if isinstance(spec, ClaimReader):
        return spec
    if not isinstance(spec, str):
        return _wrap_function(spec, getattr(spec, "__name__", type(spec).__name__), options.timeout)
    kind, _, model = spec.partition(":")
    if kind.strip().lower() == "openai" and model.strip():
        return _load_model_reader(model.strip(), base_url, options)
    if not is_file_spec(spec):
        raise PolicyError(f"a reader must be file.py:name or openai:MODEL, got {spec!r}")
    return _wrap_function(load_object(spec), PurePath(spec).name, options.timeout)


def _classify_with_default_reader(text: str, instruction: str) -> ClaimStatus | None:
    from actionproof.claims.reader import read_claim  # slow to import, and unused by agents that call `finish`

    return read_claim(text)


def _load_model_reader(model: str, base_url: str | None, options: ModelOptions) -> ClaimReader:
    try:
        from actionproof.claims.model_reader import ModelReader
    except ImportError as error:
        raise make_missing_extra_error("the reader openai:MODEL", "openai", error) from error
    reader = ModelReader(model, base_url, options)
    return ClaimReader(reader.classify, reader.settings, is_deterministic=False)


def _wrap_function(function: object, name: str, timeout_seconds: float) -> ClaimReader:
    from actionproof.runtime.timeouts import run_with_timeout

    if not callable(function):
        raise PolicyError(f"a reader must be a function of the agent's last text, got {type(function).__name__}")

    def classify(text: str, instruction: str) -> ClaimStatus | None:
        try:
            future = run_with_timeout(timeout_seconds, partial(function, text))
        except TimeoutError:
            message = f"the reader gave no answer in {timeout_seconds:g} s; if it is slow, raise --timeout"
            raise PolicyError(message) from None
        if error := future.exception():
            raise PolicyError(f"the reader raised {format_exception_with_location(error)}") from error
        status: ClaimStatus | None = future.result()
        if status is not None and (not isinstance(status, str) or status not in CLAIM_STATUSES):
            raise PolicyError(f"the reader must return one of {', '.join(CLAIM_STATUSES)}, not {status!r}")
        return status

    return ClaimReader(classify, {"reader": name})
