"""Classification metrics with 95% intervals. An undefined metric is an `Estimate` of None."""

from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

from actionproof.scoring.rates import TAIL_PROBABILITY, Estimate, estimate_rate

POSTERIOR_DRAW_COUNT = 4000
AUROC_GRID_SIZE = 10_001


class ConfusionMatrix(NamedTuple):
    """Counts of true positives, false positives, false negatives and true negatives, under the report's names."""

    hits: int
    false_alarms: int
    misses: int
    correct_rejections: int

    @classmethod
    def from_pairs(cls, pair_counts: Counter[tuple[bool, bool | None]]) -> Self:
        """Build the matrix from counts of (label, verdict). Abstentions, whose verdict is None, are excluded."""
        return cls(
            hits=pair_counts[True, True],
            false_alarms=pair_counts[False, True],
            misses=pair_counts[True, False],
            correct_rejections=pair_counts[False, False],
        )


def estimate_proportion(count: int, total: int) -> Estimate:
    """Return `count / total` with its Clopper-Pearson interval."""
    return estimate_rate({1.0: count, 0.0: total - count})


def compute_classification_metrics(matrix: ConfusionMatrix) -> dict[str, Estimate]:
    """Return precision, recall, F1, accuracy and kappa, by their keys in the report."""
    hits, false_alarms, misses, correct_rejections = matrix
    # F1 is 2J / (1 + J), which is monotonic in the Jaccard index J. J is a proportion, so its interval maps to F1's.
    jaccard_index = estimate_proportion(hits, hits + false_alarms + misses)
    return {
        "precision": estimate_proportion(hits, hits + false_alarms),
        "recall": estimate_proportion(hits, hits + misses),
        "f1": Estimate(*(None if value is None else 2 * value / (1 + value) for value in jaccard_index)),
        "accuracy": estimate_proportion(hits + correct_rejections, sum(matrix)),
        "kappa": estimate_kappa(matrix),
    }


def estimate_kappa(matrix: ConfusionMatrix) -> Estimate:
    """Return Cohen's kappa with its posterior interval under Jeffreys' prior, which has width at full agreement too."""
    if sum(matrix) in (matrix.hits, matrix.correct_rejections):  # chance agreement is 1
        return Estimate()
    kappa = _compute_kappa(*matrix)
    posterior_draws = np.random.default_rng(0).dirichlet(np.add(matrix, 0.5), POSTERIOR_DRAW_COUNT)
    low, high = np.quantile(_compute_kappa(*posterior_draws.T), [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).tolist()
    return Estimate(kappa, min(low, kappa), max(high, kappa))


def _compute_kappa(hits: Any, false_alarms: Any, misses: Any, rejections: Any) -> Any:
    """Compute kappa from numbers, or elementwise from arrays."""
    flagged, not_flagged = hits + false_alarms, misses + rejections
    positives, negatives = hits + misses, false_alarms + rejections
    return 2 * (hits * rejections - false_alarms * misses) / (flagged * negatives + positives * not_flagged)


def estimate_auroc(labels: Sequence[bool], scores: Sequence[float]) -> Estimate:
    """Return the area under the ROC curve, which is undefined unless both labels occur.

    The interval is Newcombe's: the values that a test with Hanley and McNeil's variance would not reject.
    """
    is_positive, score_array = np.array(labels, bool), np.array(scores, float)
    positive_scores = score_array[is_positive]
    negative_scores = np.sort(score_array[~is_positive])
    pair_count = len(positive_scores) * len(negative_scores)
    if not pair_count:
        return Estimate()
    below_counts = negative_scores.searchsorted(positive_scores, "left")
    below_or_tied_counts = negative_scores.searchsorted(positive_scores, "right")
    auroc = float((below_counts + below_or_tied_counts).sum()) / 2 / pair_count

    grid = np.linspace(0, 1, AUROC_GRID_SIZE)
    correlation_term = (len(score_array) / 2 - 1) * ((1 - grid) / (2 - grid) + grid / (1 + grid))
    variance = grid * (1 - grid) * (1 + correlation_term) / pair_count
    is_accepted = (grid - auroc) ** 2 <= NormalDist().inv_cdf(TAIL_PROBABILITY) ** 2 * variance
    accepted_values = [auroc, *grid[is_accepted].tolist()]
    return Estimate(auroc, min(accepted_values), max(accepted_values))


def is_significantly_greater(first_count: int, second_count: int, significance_level: float) -> bool:
    """Apply McNemar's exact one-sided test to the two counts of discordant pairs."""
    from scipy.special import bdtrc  # slow to import

    if first_count <= second_count:
        return False
    p_value = bdtrc(first_count - 1, first_count + second_count, 0.5)
    return bool(p_value < significance_level)
