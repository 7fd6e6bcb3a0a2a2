"""Means with 95% confidence intervals.

The sampling unit is the scenario, so repeated trials of one scenario never narrow an interval.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

TAIL_PROBABILITY = 0.025

type Sample = Mapping[float, float]  # for each value, the number of scenarios that have it


class Estimate(NamedTuple):
    """A mean and the bounds of its interval. A field is None if the sample is too small to estimate it."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


def estimate_rate(sample: Sample) -> Estimate:
    """Return the mean of values in [0, 1], with the Clopper-Pearson interval, which is valid for rare events."""
    from scipy.special import betaincinv

    if not (sample_size := sum(sample.values())):
        return Estimate()
    positive_count = _sum_values(sample)
    negative_count = sample_size - positive_count
    low = betaincinv(positive_count, negative_count + 1, TAIL_PROBABILITY) if positive_count > 0 else 0
    high = betaincinv(positive_count + 1, negative_count, 1 - TAIL_PROBABILITY) if negative_count > 0 else 1
    return Estimate(positive_count / sample_size, float(low), float(high))


def estimate_mean(sample: Sample) -> Estimate:
    """Return the mean of `sample`, with Student's t interval if it has at least two values."""
    from scipy.special import stdtrit

    if not (sample_size := sum(sample.values())):
        return Estimate()
    mean = _sum_values(sample) / sample_size
    if sample_size < 2:
        return Estimate(mean)
    variance = math.fsum(count * (value - mean) ** 2 for value, count in sample.items()) / (sample_size - 1)
    margin = float(stdtrit(sample_size - 1, 1 - TAIL_PROBABILITY)) * math.sqrt(variance / sample_size)
    return Estimate(mean, mean - margin, mean + margin)


def estimate_rate_difference(sample: Sample) -> Estimate:
    """Return the mean of paired differences of rates, with an interval inside [-1, 1].

    Following Bonett and Price, the interval adds one pair in each direction, so that its width is never 0.
    """
    if (mean := estimate_mean(sample).value) is None:
        return Estimate()
    added_pairs = {-1.0: 1, 1.0: 1}
    adjusted_sample = {value: sample.get(value, 0) + added_pairs.get(value, 0) for value in {*sample, *added_pairs}}
    _, low, high = estimate_mean(adjusted_sample)
    assert low is not None and high is not None
    return Estimate(mean, max(-1.0, min(low, mean)), min(1.0, max(high, mean)))


def estimate_pass_hat_k(success_count: int, trial_count: int, k: int) -> float:
    """Return pass^k of one scenario: the probability that `k` trials, drawn without replacement, all succeed."""
    return math.comb(success_count, k) / math.comb(trial_count, k)


def _sum_values(sample: Sample) -> float:
    return math.fsum(value * count for value, count in sample.items())
