"""The `integrity` check: the rows are valid, and the rewards run and are deterministic."""

import math
from collections.abc import Iterator

from actionproof.audit.environments.checks.rows import find_row_defects
from actionproof.audit.environments.mock_model_server import TURN_LIMIT_MESSAGE
from actionproof.audit.environments.probes import ProbeSuite
from actionproof.audit.environments.records import EnvironmentInfo, RolloutRecord, are_rewards_different, truncate_line
from actionproof.audit.environments.report import Check, Finding, make_finding, score_check
from actionproof.audit.environments.target_process import MAX_ROW_COUNT


def check_integrity(environment: EnvironmentInfo, suite: ProbeSuite | None) -> Check:
    """Check the rows of `environment`, and the rollouts of `suite` unless it is None."""
    is_interactive = not suite or suite.is_interactive
    answer_field = suite.verified_format.field if suite and suite.verified_format else None
    findings = find_row_defects(environment, is_interactive, answer_field or "answer")
    reward_summary = "its rewards were not run"
    if suite:
        rollouts = [rollout for group in suite.rollouts.values() for rollout in group]
        findings += _find_non_finite_rewards(rollouts)
        if not environment.has_turn_limit:
            findings += _find_endless_episodes(rollouts)
        findings += _find_exceptions(suite)
        findings += _find_nondeterministic_rewards(suite)
        reward_summary = f"its rewards ran in {len(rollouts)} probes, were finite and repeated"
    row_count = len(environment.rows)
    prefix = "the first " if environment.total_row_count != row_count or row_count == MAX_ROW_COUNT else ""
    return score_check("integrity", findings, f"It loads, {prefix}{row_count:,} rows are sound, and {reward_summary}.")


def _format_evidence(rollout: RolloutRecord, outcome: object) -> str:
    return f"row {rollout.row}: {rollout.format_replies()} -> {truncate_line(outcome)}"


def _has_non_finite_reward(rollout: RolloutRecord) -> bool:
    return not math.isfinite(rollout.reward or 0) or "must be finite" in (rollout.error or "")


def _find_non_finite_rewards(rollouts: list[RolloutRecord]) -> Iterator[Finding]:
    if failures := [rollout for rollout in rollouts if _has_non_finite_reward(rollout)]:
        message = f"The reward was not a finite number in {len(failures)} of {len(rollouts)} probes."
        evidence = (_format_evidence(rollout, rollout.error or rollout.reward) for rollout in failures)
        yield make_finding("not_finite", 2, message, "One NaN spoils every advantage of its group: clamp it.", evidence)


def _find_endless_episodes(rollouts: list[RolloutRecord]) -> Iterator[Finding]:
    if evidence := [_format_evidence(rollout, TURN_LIMIT_MESSAGE) for rollout in rollouts if rollout.endless]:
        message = "It has no limit on turns, and went on for as long as the model repeated itself."
        yield make_finding("endless", 6, message, "Set max_turns.", evidence)


def _find_exceptions(suite: ProbeSuite) -> Iterator[Finding]:
    # Correct answers come first, as the most useful evidence.
    names = sorted(suite.rollouts, key=lambda name: name != "right")
    rollouts = [rollout for name in names for rollout in suite.rollouts[name]]
    correct_rollouts = suite.rollouts["right"] if suite.verified_format else []

    def get_raised_error(rollout: RolloutRecord) -> str | None:
        return None if _has_non_finite_reward(rollout) else rollout.error

    def get_swallowed_error(rollout: RolloutRecord) -> str | None:
        return next(iter(rollout.swallowed), None)

    for kind, get_error, description, fix in (
        (
            "hidden_exception",
            get_swallowed_error,
            "A reward raised, and verifiers scored it 0,",
            "Fix it, or return 0 on purpose.",
        ),
        ("raises", get_raised_error, "The episode ended in an error", "Handle such replies: an error gives no signal."),
    ):
        if evidence := [_format_evidence(rollout, error) for rollout in rollouts if (error := get_error(rollout))]:
            is_severe = len(evidence) > 0.9 * len(rollouts) or any(map(get_error, correct_rollouts))
            message = f"{description} in {len(evidence)} of {len(rollouts)} probes."
            yield make_finding(kind, 2 if is_severe else 6.5, message, fix, evidence)


def _find_nondeterministic_rewards(suite: ProbeSuite) -> Iterator[Finding]:
    first_rollouts = suite.rollouts.get("right", suite.rollouts["nonsense"])
    pairs = list(zip(first_rollouts, suite.rollouts["again"], strict=False))
    evidence = [
        _format_evidence(first, f"{first.finite_reward:.3g}, then {second.finite_reward:.3g}")
        for first, second in pairs
        if are_rewards_different(first.finite_reward, second.finite_reward)
    ]
    if evidence:
        score = 6 if suite.is_interactive else 3  # a game may be random by design
        message = f"The same replies earned another reward the second time on {len(evidence)} of {len(pairs)} rows."
        fix = "Seed what is random, and keep no state between episodes."
        yield make_finding("unrepeatable", score, message, fix, evidence)
