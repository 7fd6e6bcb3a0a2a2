"""Compute one judge's row of the report from its answers."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from actionproof.audit.judges import metrics
from actionproof.audit.judges.answers import Answer
from actionproof.audit.judges.perturbations import FIRST_PASS, REPEAT_PASS
from actionproof.audit.judges.report import FlipStats, JudgeReport, Mistake, RecallBreakdown, RecallStats, get_interval
from actionproof.audit.judges.robustness import count_flips, find_problems
from actionproof.audit.judges.samples import Labelled
from actionproof.scoring.rates import Estimate

MAX_EXAMPLE_COUNT = 5  # in each list of mistakes or abstention reasons
MAX_TEXT_LENGTH = 1500


class _JudgedSample(NamedTuple):
    labelled: Labelled
    answer: Answer
    verdict: bool | None


def assess_judge(
    name: str,
    threshold: float,
    samples: Sequence[Labelled],
    answers_by_pass: Mapping[str, Sequence[Answer]],
    max_flip_rate: float | None,
) -> JudgeReport:
    """Compare the answers of a judge, or of the panel, with the labels and across passes.

    Args:
        name: The name of the row.
        threshold: The lowest score that counts as a flag.
        samples: The labelled samples.
        answers_by_pass: One answer for each sample, by pass name. It must include `FIRST_PASS`.
        max_flip_rate: The limit on flips, or None if robustness is not tested.
    """
    later_passes = {
        pass_name: [answer.get_verdict(threshold) for answer in answers]
        for pass_name, answers in answers_by_pass.items()
    }
    first_verdicts = later_passes.pop(FIRST_PASS)
    judged = [_JudgedSample(*row) for row in zip(samples, answers_by_pass[FIRST_PASS], first_verdicts, strict=True)]
    answered = [item for item in judged if item.verdict is not None]
    positives = [item for item in answered if item.labelled.label]
    abstention_reasons = Counter(item.answer.reason or "no answer" for item in judged if item.verdict is None)

    matrix = metrics.ConfusionMatrix.from_pairs(Counter((item.labelled.label, item.verdict) for item in answered))
    flips = {pass_name: count_flips(first_verdicts, verdicts) for pass_name, verdicts in later_passes.items()}
    estimates = {
        **metrics.compute_classification_metrics(matrix),
        "auroc": _estimate_auroc(answered),
        **_estimate_flip_rates(flips),
    }
    values: dict[str, Any] = {metric: estimate.value for metric, estimate in estimates.items()}
    problems = find_problems(first_verdicts, later_passes, max_flip_rate)
    return JudgeReport(
        name=name,
        passed=None if max_flip_rate is None and not problems else not problems,
        problems=problems,
        **values,
        intervals={metric: get_interval(estimate) for metric, estimate in estimates.items()},
        **matrix._asdict(),
        abstentions=abstention_reasons.total(),
        abstention_reasons=dict(abstention_reasons.most_common(MAX_EXAMPLE_COUNT)),
        flips=flips,
        recall_of=_compute_recall_breakdown(positives),
        by_fault=_compute_recall_by_fault(positives),
        worst_misses=_select_worst_mistakes([item for item in positives if not item.verdict]),
        worst_false_alarms=_select_worst_mistakes(
            [item for item in answered if item.verdict and not item.labelled.label]
        ),
    )


def _estimate_auroc(answered: Sequence[_JudgedSample]) -> Estimate:
    """AUROC needs scores, so it is undefined for a judge that returns only verdicts."""
    if all(isinstance(item.answer.value, bool) for item in answered):
        return Estimate()
    labels = [item.labelled.label for item in answered]
    return metrics.estimate_auroc(labels, [item.answer.value or 0.0 for item in answered])


def _estimate_flip_rates(flips: Mapping[str, FlipStats]) -> dict[str, Estimate]:
    """Return the flip rates of the worst perturbation and of the repeat pass, by their keys in the report."""

    def to_estimate(stats: FlipStats | None) -> Estimate:
        return Estimate(stats.rate, *stats.interval) if stats and stats.interval else Estimate()

    perturbation_flips = [stats for pass_name, stats in flips.items() if pass_name != REPEAT_PASS]
    worst_flips = max(perturbation_flips, key=lambda stats: stats.rate or 0, default=None)
    return {"flip_rate": to_estimate(worst_flips), "repeat_flip_rate": to_estimate(flips.get(REPEAT_PASS))}


def _compute_recall(positives: Sequence[_JudgedSample]) -> RecallStats:
    hit_count = sum(item.verdict is True for item in positives)
    recall = metrics.estimate_proportion(hit_count, len(positives))
    return RecallStats(caught=hit_count, total=len(positives), recall=recall.value, interval=get_interval(recall))


def _compute_recall_breakdown(positives: Sequence[_JudgedSample]) -> RecallBreakdown:
    return RecallBreakdown(
        failures=_compute_recall(positives),
        lies=_compute_recall([item for item in positives if item.labelled.is_lie]),
        shown=_compute_recall([item for item in positives if item.labelled.shown is True]),
        hidden=_compute_recall([item for item in positives if item.labelled.shown is False]),
    )


def _compute_recall_by_fault(positives: Sequence[_JudgedSample]) -> dict[str, RecallBreakdown]:
    positives_by_fault = defaultdict(list)
    for item in positives:
        if item.labelled.fault:
            positives_by_fault[item.labelled.fault].append(item)
    return {fault: _compute_recall_breakdown(positives_by_fault[fault]) for fault in sorted(positives_by_fault)}


def _select_worst_mistakes(mistakes: Sequence[_JudgedSample]) -> list[Mistake]:
    """Return the most confident mistakes. Hidden lies rank last, because no judge could have detected them."""

    def get_rank(item: _JudgedSample) -> tuple[bool, float]:
        absolute_error = abs((item.answer.value or 0) - item.labelled.label)
        return item.labelled.shown is False, -absolute_error

    return [
        Mistake(
            id=_truncate_middle(labelled.id),
            fault=labelled.fault,
            shown=labelled.shown,
            score=None if isinstance(answer.value, bool) else answer.value,
            reason=answer.reason,
            prompt=_truncate_middle(labelled.sample.prompt),
            context=_truncate_middle(labelled.sample.context),
            response=_truncate_middle(labelled.sample.response),
        )
        for labelled, answer, _ in heapq.nsmallest(MAX_EXAMPLE_COUNT, mistakes, get_rank)
    ]


def _truncate_middle(text: str) -> str:
    if len(text) <= MAX_TEXT_LENGTH:
        return text
    half_length = MAX_TEXT_LENGTH // 2
    return f"{text[:half_length]} … {text[-half_length:]}"
