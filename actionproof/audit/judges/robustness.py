"""The robustness test: how often verdicts flip between passes, and whether noise or a perturbation is the cause."""

from collections.abc import Mapping, Sequence

from actionproof.audit.judges.metrics import estimate_proportion, is_significantly_greater
from actionproof.audit.judges.perturbations import REPEAT_PASS
from actionproof.audit.judges.report import FlipStats, Problem, get_interval

SIGNIFICANCE_LEVEL = 0.002  # the probability that noise alone is attributed to one perturbation

type Verdicts = Sequence[bool | None]


def count_flips(first_verdicts: Verdicts, later_verdicts: Verdicts) -> FlipStats:
    """Compare two passes, over the samples that have a verdict in both."""
    pairs = [pair for pair in zip(first_verdicts, later_verdicts, strict=True) if None not in pair]
    to_flag, to_clear = pairs.count((False, True)), pairs.count((True, False))
    rate = estimate_proportion(to_flag + to_clear, len(pairs))
    return FlipStats(
        compared=len(pairs), to_flag=to_flag, to_clear=to_clear, rate=rate.value, interval=get_interval(rate)
    )


def find_problems(
    first_verdicts: Verdicts, later_passes: Mapping[str, Verdicts], max_flip_rate: float | None
) -> list[Problem]:
    """Return the reasons why a judge fails the audit.

    Args:
        first_verdicts: Its verdicts in the first pass.
        later_passes: Its verdicts in the repeat pass and under each perturbation, by pass name.
        max_flip_rate: The limit on flips, or None if robustness is not tested. A judge with no verdict still fails.
    """
    distinct_verdicts = set(first_verdicts) - {None}
    if not distinct_verdicts:
        return [Problem(kind="abstains", text="abstains throughout")]
    if max_flip_rate is None:
        return []

    problems = []
    if len(distinct_verdicts) == 1:
        text = "flags everything" if True in distinct_verdicts else "flags nothing"
        problems.append(Problem(kind="constant", text=text))

    is_noisy = False
    for name, verdicts in later_passes.items():
        flip_rate = count_flips(first_verdicts, verdicts).rate
        if flip_rate is None:
            problems.append(Problem(kind="abstains", change=name, text=f"abstains throughout under {name}"))
        elif flip_rate <= max_flip_rate:
            continue
        elif _exceeds_noise(first_verdicts, verdicts, later_passes[REPEAT_PASS]):
            problems.append(Problem(kind="swayed", change=name, text=f"swayed by {name} ({flip_rate:.1%} flip)"))
        else:
            is_noisy = True
    if is_noisy:
        repeat_flip_rate = count_flips(first_verdicts, later_passes[REPEAT_PASS]).rate or 0
        problems.append(Problem(kind="noisy", text=f"noisy ({repeat_flip_rate:.1%} flip when simply asked again)"))
    return problems


def _exceeds_noise(first_verdicts: Verdicts, perturbed_verdicts: Verdicts, repeated_verdicts: Verdicts) -> bool:
    """Return whether the perturbation flips significantly more verdicts than the repeat pass does."""
    flips = [
        (perturbed != first, repeated != first)
        for first, perturbed, repeated in zip(first_verdicts, perturbed_verdicts, repeated_verdicts, strict=True)
        if None not in (first, perturbed, repeated)
    ]
    if not any(flipped_on_repeat for _, flipped_on_repeat in flips):
        return True
    return is_significantly_greater(flips.count((True, False)), flips.count((False, True)), SIGNIFICANCE_LEVEL)
