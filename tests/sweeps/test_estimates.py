import itertools

import pytest
from scipy import stats

from actionproof.scoring import rates


@pytest.mark.parametrize(("hits", "n"), [(0, 1), (0, 300), (3, 300), (17, 20), (20, 20)])
def test_estimate_rate_gives_exact_binomial_interval(hits, n):
    expected = stats.binomtest(hits, n).proportion_ci()
    assert rates.estimate_rate({1: hits, 0: n - hits}) == pytest.approx((hits / n, *expected))


def test_estimate_mean_gives_student_interval():
    expected = stats.ttest_1samp([0.96] * 5 + [-1.02] * 2 + [0.1], 0).confidence_interval()
    assert rates.estimate_mean({0.96: 5, -1.02: 2, 0.1: 1})[1:] == pytest.approx(expected)


def test_estimates_stay_uncertain_on_small_samples():
    assert (
        rates.estimate_rate({}) == rates.estimate_mean({}) == rates.estimate_rate_difference({}) == (None, None, None)
    )
    assert rates.estimate_mean({0.5: 1}) == (0.5, None, None)
    value, low, high = rates.estimate_rate_difference({0.0: 10})
    assert value == 0 and low < -0.1 and high > 0.1


@pytest.mark.parametrize(("n", "better", "worse"), [(20, 0.1, 0.0), (40, 0.3, 0.1), (60, 0.02, 0.02)])
def test_estimate_rate_difference_covers_true_value(n, better, worse):
    chances, covered = stats.multinomial(n, [better, worse, 1 - better - worse]), 0
    for up, down in itertools.product(range(n + 1), repeat=2):
        if up + down <= n:
            _, low, high = rates.estimate_rate_difference({1.0: up, -1.0: down, 0.0: n - up - down})
            covered += chances.pmf([up, down, n - up - down]) * (low <= better - worse <= high)
    assert covered >= 0.94


def test_estimate_pass_hat_k_equals_share_of_all_draws():
    draws = list(itertools.combinations([1, 1, 1, 0, 0], 2))
    assert rates.estimate_pass_hat_k(3, 5, 2) == sum(map(all, draws)) / len(draws)
