"""A panel: judges that are loaded by name, and the vote that combines their answers."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath
from statistics import fmean
from typing import Any

from actionproof.audit.judges.answers import Answer
from actionproof.audit.judges.baselines import ClaimJudge, TfidfJudge
from actionproof.audit.judges.chat import ChatJudge, EndpointModel, ModelBuilder
from actionproof.audit.judges.judge import FunctionJudge, Judge, TrainableJudge
from actionproof.audit.judges.samples import Labelled
from actionproof.audit.judges.spec import Campaign, EvaluationSpec, JudgeSpec
from actionproof.errors import InputError, make_missing_extra_error, make_unknown_name_error
from actionproof.loading import is_file_spec, load_object

JUDGE_NAMES = ["claim", "tfidf", "nli", "nli:MODEL", "openai:MODEL", "file.py:name"]
INHERITED_SETTINGS = {"base_url", "api", "timeout", "retries"}  # a judge takes these from its campaign by default


class Panel:
    """One or more judges that vote on each sample.

    Args:
        judges: Each is a name, a function of a `Sample`, or the mapping that a campaign file would hold.
        vote: `majority`, `any`, `mean` or `max`.
        threshold: The lowest combined score that counts as a flag, for `mean` and `max`.
        build: Creates the chat model of an `openai:` judge from its spec.

    Raises:
        InputError: If there is no judge, a judge cannot be loaded, or two have the same name.
    """

    def __init__(
        self,
        judges: Iterable[str | Callable[..., Any] | dict[str, Any] | JudgeSpec],
        vote: str = "majority",
        threshold: float = 0.5,
        *,
        build: ModelBuilder = EndpointModel,
    ) -> None:
        settings = {"judges": judges if isinstance(judges, str) else list(judges), "vote": vote, "threshold": threshold}
        spec = EvaluationSpec.parse(settings, "the panel")
        if not spec.judges:
            raise InputError("a panel needs at least one judge")
        self.judges = [_load_judge(judge_spec, build) for judge_spec in spec.judges]
        self.vote = spec.vote
        self.threshold = spec.threshold
        name, name_count = Counter(judge.name for judge in self.judges).most_common(1)[0]
        if name_count > 1:
            raise InputError(f"{name_count} of the judges are called {name!r}; give each its own `name`")

    @property
    def has_trainable_judge(self) -> bool:
        """Whether `fit` must be called before the panel can answer."""
        return any(isinstance(judge, TrainableJudge) for judge in self.judges)

    def fit(self, samples: Sequence[Labelled]) -> None:
        """Fit each trainable judge on `samples`."""
        for judge in self.judges:
            if isinstance(judge, TrainableJudge):
                judge.fit(samples)

    def combine_answers(self, answers: Sequence[Answer]) -> Answer:
        """Return the vote of the judges that did not abstain. `answers` is in the order of `judges`.

        `majority` needs more than half. `mean` and `max` count a verdict as a score of 0 or 1.
        """
        scores = [float(answer.value) for answer in answers if answer.value is not None]
        if not scores:
            return Answer(None, "every judge abstained")
        if self.vote == "mean":
            return Answer(fmean(scores))
        if self.vote == "max":
            return Answer(max(scores))
        verdicts = [answer.get_verdict(judge.threshold) for judge, answer in zip(self.judges, answers, strict=True)]
        if self.vote == "any":
            return Answer(True in verdicts)
        return Answer(verdicts.count(True) > verdicts.count(False))


def build_panel(campaign: Campaign, build: ModelBuilder = EndpointModel) -> Panel | None:
    """Load the judges of a campaign.

    Args:
        campaign: Names the judges, and supplies each of `INHERITED_SETTINGS` that a judge does not set.
        build: Creates the chat model of an `openai:` judge from its spec.

    Returns:
        The panel, or None if the campaign names no judge.

    Raises:
        InputError: If a judge cannot be loaded.
    """
    evaluation = campaign.evaluation
    if not evaluation.judges:
        return None
    judge_specs = []
    for spec in evaluation.judges:
        inherited = campaign.model_dump(include=INHERITED_SETTINGS - spec.model_fields_set, exclude_none=True)
        judge_specs.append(spec.model_copy(update=inherited))
    return Panel(judge_specs, evaluation.vote, evaluation.threshold, build=build)


def _load_judge(spec: JudgeSpec, build: ModelBuilder) -> Judge:
    judge = _create_judge(spec, build)
    judge.name = spec.name or judge.name
    judge.threshold = spec.threshold
    return judge


def _create_judge(spec: JudgeSpec, build: ModelBuilder) -> Judge:
    """Create the judge with its default name. That name has no local path, because it goes into the report."""
    if not isinstance(spec.judge, str):
        return FunctionJudge(spec.judge, getattr(spec.judge, "__name__", type(spec.judge).__name__), spec)
    kind, _, model = (part.strip() for part in spec.judge.partition(":"))
    match kind.lower(), model:
        case "claim", "":
            return ClaimJudge()
        case "tfidf" | "tf-idf", "":
            return TfidfJudge()
        case "openai", _ if model:
            model_name = PurePath(model).name if PurePath(model).is_absolute() else model
            return ChatJudge(f"openai:{model_name}", spec, build)
        case "nli", _:
            try:
                from actionproof.audit.judges.nli import NliJudge
            except ImportError as error:
                raise make_missing_extra_error("the judge nli", "model", error) from error
            return NliJudge(model, spec.prompt)
    if is_file_spec(spec.judge):
        return FunctionJudge(load_object(spec.judge), PurePath(spec.judge).name, spec)
    raise make_unknown_name_error("judge", spec.judge, JUDGE_NAMES)
