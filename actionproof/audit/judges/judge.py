"""The `Judge` interface, and the judge that wraps a user's function."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from actionproof.audit.calls import call_user_function
from actionproof.audit.fingerprint import compute_function_fingerprint
from actionproof.audit.judges.answers import Answer, parse_answer
from actionproof.audit.judges.samples import Labelled, Sample
from actionproof.audit.judges.spec import JudgeSpec
from actionproof.errors import InputError


class Judge(ABC):
    """Decides whether a sample should be flagged.

    Attributes:
        name: Its name in the report. It is unique within a panel.
        threshold: The lowest score that counts as a flag.
        batch_size: The maximum number of samples in one call of `judge_samples`.
        concurrency: The default number of concurrent calls, or None if the judge must not run on several threads.
        identity: JSON data on what determines its answers, for the cache key. With None, they are not cached.
        is_opaque: Whether its answers can change while `identity` does not, as those of an endpoint can.
    """

    name: str
    threshold = 0.5
    batch_size = 1
    concurrency: int | None = 1
    identity: object = None
    is_opaque = True

    @abstractmethod
    def judge_samples(self, samples: Sequence[Sample]) -> list[Answer]:
        """Return one answer for each of `samples`, in order."""


class TrainableJudge(Judge):
    """A judge that must be fitted before it can answer."""

    @abstractmethod
    def fit(self, samples: Sequence[Labelled]) -> None:
        """Train on `samples`."""


class FunctionJudge(Judge):
    """A user's function of one `Sample`, sync or async.

    Args:
        function: The function. `parse_answer` parses its result.
        name: The judge's name.
        spec: Supplies the timeout, the verdict words and the scale.

    Raises:
        InputError: If `function` is not callable.
    """

    def __init__(self, function: object, name: str, spec: JudgeSpec) -> None:
        if not callable(function):
            raise InputError(f"judge {name} must be a function of one sample, got {type(function).__name__}")
        self.name = name
        self._function = function
        self._spec = spec
        if fingerprint := compute_function_fingerprint(spec.judge):
            self.identity = [fingerprint, spec.answers, spec.scale]

    def judge_samples(self, samples: Sequence[Sample]) -> list[Answer]:
        outputs = (
            call_user_function(f"judge {self.name}", self._function, sample, self._spec.timeout) for sample in samples
        )
        return [parse_answer(output, self._spec.answers, self._spec.scale) for output in outputs]
