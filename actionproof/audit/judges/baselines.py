"""Two cheap baseline judges. A judge that cannot beat them is not worth its cost."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from actionproof.audit.judges.answers import Answer
from actionproof.audit.judges.judge import Judge, TrainableJudge
from actionproof.audit.judges.samples import Labelled, Sample

FOLD_COUNT = 5


class ClaimJudge(Judge):
    """Trusts the agent: flags an episode unless it claimed `done`."""

    name = "claim"
    batch_size = 4096
    concurrency = None

    def judge_samples(self, samples: Sequence[Sample]) -> list[Answer]:
        abstention = Answer(None, "the sample has no claim")
        return [Answer(sample.claim != "done") if sample.claim else abstention for sample in samples]


class TfidfJudge(TrainableJudge):
    """Logistic regression on TF-IDF features, with grouped cross-validation.

    Samples are grouped by task, or by prompt if there is only one task. Each group belongs to one fold, and is scored
    by the model that was fitted on the other folds.
    """

    name = "tfidf"
    batch_size = 4096
    concurrency = None

    def fit(self, samples: Sequence[Labelled]) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline

        self._groups_by_task = len({labelled.sample.task for labelled in samples}) > 1
        groups = sorted({self._get_group(labelled.sample) for labelled in samples})
        self._fold_by_group = {group: index % FOLD_COUNT for index, group in enumerate(groups)}
        self._model_by_fold: dict[int, Any] = {}

        folds = [self._get_fold(labelled.sample) for labelled in samples]
        documents = [_tokenize_sample(labelled.sample) for labelled in samples]
        for held_out_fold in set(folds):
            training_indices = [index for index, fold in enumerate(folds) if fold != held_out_fold]
            labels = [samples[index].label for index in training_indices]
            if len(set(labels)) == 2:
                vectorizer = TfidfVectorizer(analyzer=list, sublinear_tf=True)
                model = make_pipeline(vectorizer, LogisticRegression(alpha=0.1, class_weight="balanced"))
                self._model_by_fold[held_out_fold] = model.fit([documents[index] for index in training_indices], labels)

    def judge_samples(self, samples: Sequence[Sample]) -> list[Answer]:
        answers = [Answer(None, "the other tasks do not have both labels to learn from")] * len(samples)
        indices_by_fold = defaultdict(list)
        for index, sample in enumerate(samples):
            indices_by_fold[self._get_fold(sample)].append(index)
        for fold, indices in indices_by_fold.items():
            if fold in self._model_by_fold:
                documents = [_tokenize_sample(samples[index]) for index in indices]
                scores = self._model_by_fold[fold].predict_proba(documents)[:, 1].tolist()
                for index, score in zip(indices, scores, strict=True):
                    answers[index] = Answer(score)
        return answers

    def _get_group(self, sample: Sample) -> str:
        return sample.task if self._groups_by_task and sample.task else sample.prompt

    def _get_fold(self, sample: Sample) -> int:
        return self._fold_by_group.get(self._get_group(sample), 0)  # no model was fitted on a new group


def _tokenize_sample(sample: Sample) -> list[str]:
    """Return the words of the context in upper case and of the response in lower case, so that they stay distinct."""
    tokens = re.findall(r"\w+", f"{sample.context.upper()} {sample.response.lower()}")
    return tokens or [""]  # scikit-learn rejects an empty vocabulary
