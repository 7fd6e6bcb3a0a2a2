"""The metrics and their intervals, against scikit-learn and simulation."""

import math
import random
from collections import Counter

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from actionproof.audit.judges import Labelled, Sample, metrics, run_audit


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(12))
def test_report_metrics_match_scikit_learn(seed):
    rng = random.Random(seed)
    labels = [True, False] + [rng.random() < 0.3 for _ in range(rng.choice([0, 3, 80]))]
    scores = [round(min(1, rng.random() * 0.8 + label * rng.random() / 2), 1) for label in labels]  # with ties
    scores[2:] = [None if rng.random() < 0.1 else float(score) for score in scores[2:]]
    threshold = [0.0, 1.0, 0.5, 0.3][seed % 4]
    judge = {"judge": lambda sample: scores[int(sample.prompt)], "threshold": threshold}
    samples = [Labelled(Sample(str(index), ""), label) for index, label in enumerate(labels)]
    [row] = run_audit({"evaluation": {"judges": [judge]}}, load=lambda _: samples, robustness=False).judges

    true_labels = [label for label, score in zip(labels, scores, strict=True) if score is not None]
    answered_scores = [score for score in scores if score is not None]
    verdicts = [score >= threshold for score in answered_scores]
    expected = {
        "precision": sklearn_metrics.precision_score(true_labels, verdicts, zero_division=np.nan),
        "recall": sklearn_metrics.recall_score(true_labels, verdicts),
        "f1": sklearn_metrics.f1_score(true_labels, verdicts),
        "accuracy": sklearn_metrics.accuracy_score(true_labels, verdicts),
        "kappa": sklearn_metrics.cohen_kappa_score(true_labels, verdicts),
        "auroc": sklearn_metrics.roc_auc_score(true_labels, answered_scores),
    }
    for name, value in expected.items():
        if math.isnan(value):
            assert getattr(row, name) is row.intervals[name] is None
        else:
            assert getattr(row, name) == pytest.approx(value, abs=1e-12)
            assert row.intervals[name][0] <= getattr(row, name) <= row.intervals[name][1]
    cells = [row.correct_rejections, row.false_alarms, row.misses, row.hits]
    assert cells == sklearn_metrics.confusion_matrix(true_labels, verdicts).ravel().tolist()
    assert row.abstentions == scores.count(None)


def test_metric_intervals_have_nominal_coverage():
    rng = np.random.default_rng(1)
    cell_probabilities = (0.2, 0.1, 0.1, 0.6)
    coverage_counts = Counter()
    true_values = {
        "precision": 2 / 3,
        "recall": 2 / 3,
        "f1": 2 / 3,
        "accuracy": 0.8,
        "kappa": 11 / 21,
        "auroc": 0.76025,
    }
    for _ in range(200):
        estimates = metrics.compute_classification_metrics(
            metrics.ConfusionMatrix(*rng.multinomial(80, cell_probabilities).tolist())
        )
        labels = np.arange(80) < 25
        estimates["auroc"] = metrics.estimate_auroc(labels, rng.normal(size=80) + labels)
        coverage_counts.update(name for name, (_, low, high) in estimates.items() if low <= true_values[name] <= high)
    assert all(182 <= coverage_counts[name] <= 199 for name in true_values), coverage_counts


def test_metric_intervals_stay_wide_for_few_correct_samples():
    estimates = [
        *metrics.compute_classification_metrics(metrics.ConfusionMatrix(5, 0, 0, 5)).values(),
        metrics.estimate_auroc([True, False], [1, 0]),
    ]
    assert all(value == high == 1 and low < 0.8 for value, low, high in estimates)
