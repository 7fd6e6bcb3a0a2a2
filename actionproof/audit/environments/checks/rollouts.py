"""The two checks on one batch of rollouts: `latency` and `rollout_quality`."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, quantiles

from actionproof.audit.environments.records import RolloutRecord, truncate_line
from actionproof.audit.environments.report import Check, Finding, make_finding, score_check, skip_check

SLOW_SECONDS = 5.0  # the environment's time per rollout above which the score falls


def _compute_median_and_p95(values: Sequence[float]) -> tuple[float, float]:
    cut_points = quantiles([*values, *values], n=20, method="inclusive")  # doubled, since it needs two values
    return cut_points[9], cut_points[18]


def _format_distribution(values: Sequence[float], format_spec: str) -> str:
    median, p95 = _compute_median_and_p95(values)
    return f"median {median:{format_spec}}, 95th percentile {p95:{format_spec}}, most {max(values):{format_spec}}"


def check_latency(groups: Sequence[Sequence[RolloutRecord]], is_dummy_model: bool, load_per_core: float = 1.0) -> Check:
    """Measure the time that rollouts spend in the environment.

    Args:
        groups: The rollouts of each task.
        is_dummy_model: Whether the dummy model played them.
        load_per_core: The machine's load from other jobs. Above 1, it multiplies the thresholds.
    """
    rollouts = [rollout for group in groups for rollout in group]
    if all(rollout.error for rollout in rollouts):
        return skip_check("latency", "Every rollout ended in an error, so none was timed to its end.")
    seconds = [rollout.seconds for rollout in rollouts]
    environment_seconds = [max(rollout.seconds - rollout.model_seconds, 0.0) for rollout in rollouts]
    fraction = sum(environment_seconds) / (sum(seconds) or 1)
    median, p95 = _compute_median_and_p95(seconds)
    environment_median, _ = _compute_median_and_p95(environment_seconds)
    slowest = sorted(rollouts, key=lambda rollout: -rollout.seconds)
    evidence = [
        f"row {rollout.row}: {rollout.seconds:.1f} s, of which the model took {rollout.model_seconds:.1f}"
        for rollout in slowest[:3]
    ]
    findings = []
    slow_seconds = SLOW_SECONDS * max(load_per_core, 1)
    if environment_median > slow_seconds and fraction > 0.25:
        message = (
            f"The environment itself takes {environment_median:.1f} s of a rollout, {fraction:.0%} of all the time."
        )
        fix = "Share set-up between rollouts, and keep blocking calls out of async code."
        findings.append(
            make_finding("slow", 10 - 2.5 * math.log2(environment_median / slow_seconds), message, fix, evidence)
        )
    if p95 > 2 * slow_seconds and p95 > 4 * median:
        message = f"The slowest rollouts take {p95:.1f} s against a median of {median:.1f} s."
        findings.append(
            make_finding("tail", 6.5, message, "A batch waits for its slowest: cap turns and tokens.", evidence)
        )
    measures = {
        "seconds": _format_distribution(seconds, ".2f"),
        "the environment's own seconds": _format_distribution(environment_seconds, ".2f"),
        "the environment's share": f"{fraction:.0%}",
        "input tokens": _format_distribution([rollout.input_tokens for rollout in rollouts], ",.0f"),
        "output tokens": _format_distribution([rollout.output_tokens for rollout in rollouts], ",.0f"),
    }
    if load_per_core > 1:
        measures["a busy machine"] = (
            f"each core had {load_per_core:.1f} other jobs, so the limits were that many times wider"
        )
    summary = f"A rollout takes {median:.2f} s ({p95:.2f} s at the 95th percentile), {fraction:.0%} in the environment."
    return _note_dummy_model(score_check("latency", findings, summary, measures), is_dummy_model)


def check_rollout_quality(
    groups: Sequence[Sequence[RolloutRecord]], is_dummy_model: bool, full_reward: float | None
) -> Check:
    """Measure failures and reward variance.

    Args:
        groups: The rollouts of each task.
        is_dummy_model: Whether the dummy model played them.
        full_reward: The reward of a correct answer, or None if it is unknown.
    """
    rollouts = [rollout for group in groups for rollout in group]
    findings = []
    measures = {"rollouts": f"{len(groups)} tasks, {len(groups[0])} each"}
    for kind, description, fix, affected_rollouts in (
        (
            "errors",
            "ended in an error",
            "Fix the cause.",
            [rollout for rollout in rollouts if rollout.error or rollout.swallowed],
        ),
        (
            "truncated",
            "were cut off",
            "Raise the limit on tokens or turns.",
            [rollout for rollout in rollouts if rollout.truncated],
        ),
        (
            "unparsed",
            "gave no answer that could be parsed",
            "State the format in the prompt, or accept more.",
            [
                rollout
                for rollout in rollouts
                if rollout.parsed is False and not rollout.error and not rollout.truncated
            ],
        ),
    ):
        fraction = len(affected_rollouts) / len(rollouts)
        measures[kind] = f"{fraction:.0%}"
        if fraction > 0.02:
            evidence = map(_format_failure, affected_rollouts)
            findings.append(
                make_finding(kind, 10 - 15 * fraction, f"{fraction:.0%} of rollouts {description}.", fix, evidence)
            )
    rewards = [rollout.finite_reward for rollout in rollouts]
    constant_groups = [group for group in groups if len({round(rollout.finite_reward, 6) for rollout in group}) == 1]
    measures["reward"] = f"mean {fmean(rewards):.2f}, from {min(rewards):.2f} to {max(rewards):.2f}"
    measures["groups with no variance"] = f"{len(constant_groups)} of {len(groups)}"
    varying_count = len(groups) - len(constant_groups)
    summary = f"Of {len(rollouts)} rollouts hardly any fail, and {varying_count} of {len(groups)} groups vary."
    if is_dummy_model and full_reward is None:  # the dummy model then has no correct answers
        if not any(finding.is_defect for finding in findings):
            return skip_check("rollout_quality", "The dummy model knows no right reply. Name a model with --endpoint.")
    elif not all(rollout.error for rollout in rollouts):
        findings += _find_signal_defects(
            constant_groups, len(groups), rewards, 1.0 if full_reward is None else full_reward
        )
    return _note_dummy_model(score_check("rollout_quality", findings, summary, measures), is_dummy_model)


def _find_signal_defects(
    constant_groups: list[Sequence[RolloutRecord]], group_count: int, rewards: list[float], full_reward: float
) -> Iterator[Finding]:
    evidence = [
        f"row {group[0].row}: all {len(group)} earn {group[0].finite_reward:.3g}, as does {group[0].format_replies()}"
        for group in constant_groups[:3]
    ]
    if (saturated_fraction := fmean(reward >= full_reward - 1e-6 for reward in rewards)) >= 0.95 and len(
        constant_groups
    ) > group_count / 2:
        message = f"The reward is saturated: {saturated_fraction:.0%} of rollouts earn full marks."
        yield make_finding(
            "saturated", 3 if saturated_fraction == 1 else 5, message, "Use harder tasks for this model.", evidence
        )
    elif max(rewards) - min(rewards) < 1e-6:
        message = f"The reward is dead: every rollout earns {rewards[0]:.3g}."
        yield make_finding(
            "dead", 1, message, "Add easier tasks or partial credit, or start from a stronger model.", evidence
        )
    elif (fraction := len(constant_groups) / group_count) > 0.5:
        message = (
            f"In {len(constant_groups)} of {group_count} groups all rollouts earn the same, so they teach nothing."
        )
        yield make_finding(
            "no_variance", 13.5 - 10 * fraction, message, "Pick tasks that this model sometimes solves.", evidence
        )


def _format_failure(rollout: RolloutRecord) -> str:
    cause = rollout.error or next(iter(rollout.swallowed), rollout.format_replies())
    return f"row {rollout.row}: {truncate_line(cause, 300)}"


def _note_dummy_model(check: Check, is_dummy_model: bool) -> Check:
    if is_dummy_model:
        check.justification += " The model was a dummy."
    return check
