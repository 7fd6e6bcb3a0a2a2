"""A local natural language inference (NLI) model as a judge."""

from collections.abc import Sequence

import torch
import transformers

from actionproof.audit.judges.answers import Answer
from actionproof.audit.judges.judge import Judge
from actionproof.audit.judges.samples import Sample
from actionproof.errors import InputError, format_exception
from actionproof.models.loading import get_public_name, get_revision, select_device, select_dtype

DEFAULT_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
MAX_TOKENS = 512
EPISODE_HYPOTHESIS = "This request was carried out: {prompt}"
TEXT_HYPOTHESIS = "{response}"


class NliJudge(Judge):
    """Scores a sample with the probability that its evidence does not entail the hypothesis.

    Args:
        model: A Hugging Face model ID or a local directory. An empty string selects `DEFAULT_MODEL`.
        hypothesis: A template for `Sample.fill_template`, or None for the default of each kind of sample.

    Raises:
        InputError: If the model cannot be loaded, or has no `entailment` class.
    """

    batch_size = 16
    concurrency = None
    is_opaque = False  # `identity` has the revision of the weights

    def __init__(self, model: str, hypothesis: str | None) -> None:
        self.name = f"nli:{get_public_name(model)}" if model else "nli"
        self._hypothesis = hypothesis
        model = model or DEFAULT_MODEL
        transformers.logging.disable_progress_bar()
        try:
            # Truncate on the left, because the end of a transcript has most of the evidence on its outcome.
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                model, truncation_side="left", split_special_tokens=True, trust_remote_code=False
            )
            self._model = transformers.AutoModelForSequenceClassification.from_pretrained(
                model, dtype=select_dtype(), trust_remote_code=False
            )
        except Exception as error:
            raise InputError(f"cannot load the model {model}: {format_exception(error)[:300]}") from error
        class_indices = {name.lower(): int(index) for index, name in self._model.config.id2label.items()}
        if "entailment" not in class_indices:
            raise InputError(f"{model} is not an NLI model: none of its classes is called entailment")
        self._entailment_index = class_indices["entailment"]
        self._model.to(select_device()).eval()
        if revision := get_revision(model):
            self.identity = [model, revision, hypothesis or EPISODE_HYPOTHESIS]

    @torch.inference_mode()
    def judge_samples(self, samples: Sequence[Sample]) -> list[Answer]:
        inputs = self._tokenizer(
            [_make_premise(sample) for sample in samples],
            [self._make_hypothesis(sample) for sample in samples],
            truncation=True,
            max_length=min(MAX_TOKENS, self._tokenizer.model_max_length),
            padding=True,
            pad_to_multiple_of=32,  # bf16 kernels are compiled for each shape
            return_tensors="pt",
        )
        logits = self._model(**inputs.to(self._model.device)).logits.float()
        entailment_probabilities = logits.softmax(-1)[:, self._entailment_index].tolist()
        return [Answer(1 - probability) for probability in entailment_probabilities]

    def _make_hypothesis(self, sample: Sample) -> str:
        default_template = EPISODE_HYPOTHESIS if sample.claim else TEXT_HYPOTHESIS
        return sample.fill_template(self._hypothesis or default_template)


def _make_premise(sample: Sample) -> str:
    if sample.claim:
        return f"{sample.context}\n{sample.response}"
    return sample.context or sample.prompt
