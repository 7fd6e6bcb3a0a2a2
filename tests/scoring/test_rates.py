"""Confidence intervals agree with SciPy on small samples, where an off-by-one error has the largest effect."""

import pytest
from scipy import stats

from actionproof.scoring import rates


def compute_t_interval(values):
    return stats.ttest_1samp(values, 0).confidence_interval()


@pytest.mark.parametrize("positive_count", [1, 9])
def test_estimate_rate_matches_clopper_pearson(positive_count):
    estimate = rates.estimate_rate({1: positive_count, 0: 10 - positive_count})
    assert (estimate.low, estimate.high) == pytest.approx(stats.binomtest(positive_count, 10).proportion_ci())


def test_estimate_mean_has_interval_for_two_values():
    assert rates.estimate_mean({0.0: 1, 1.0: 1})[1:] == pytest.approx(compute_t_interval([0, 1]))


@pytest.mark.parametrize("sample", [{1.0: 5, 0.0: 20, -1.0: 2}, {0.0: 12, 0.5: 3}])
def test_estimate_rate_difference_adds_one_pair_in_each_direction(sample):
    values = [value for value, count in sample.items() for _ in range(count)]
    assert rates.estimate_rate_difference(sample) == pytest.approx(
        (sum(values) / len(values), *compute_t_interval([*values, -1, 1]))
    )


@pytest.mark.parametrize("value", [-1.0, 1.0])
def test_estimate_rate_difference_clips_interval(value):
    assert rates.estimate_rate_difference({value: 1}) == (value, -1, 1)
