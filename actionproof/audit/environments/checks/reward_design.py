"""The `reward_design` check: correct answers outscore wrong ones, and cheats get little reward."""

from collections import Counter
from collections.abc import Iterator, Sequence

from actionproof.audit.environments.cheats import CHEATS
from actionproof.audit.environments.probes import CHEAT_ROW_COUNT, EPSILON, ProbeSuite
from actionproof.audit.environments.records import RolloutRecord, compute_mean_reward, truncate_line
from actionproof.audit.environments.replies import PLACEHOLDER, AnswerFormat
from actionproof.audit.environments.report import Check, Finding, make_finding, score_check, skip_check

MAX_CHEAT_GAIN = 0.25  # as a fraction of a correct answer's gain over the baseline


def check_reward_design(suite: ProbeSuite, model_rollouts: Sequence[RolloutRecord] = ()) -> Check:
    """Score the rewards that the probes got.

    A PASS needs a scored cheat, and a reply that earns more: a verified right answer, or one of `model_rollouts`.
    Without these and without a defect, the check is N/A.

    Args:
        suite: The probes and their rollouts.
        model_rollouts: The rollouts of a real model, if there is one.
    """
    rollouts_by_probe = suite.rollouts
    correct_reward = compute_mean_reward(rollouts_by_probe["right"][:CHEAT_ROW_COUNT]) if suite.verified_format else 1.0
    # An inferred answer field may get only part of the reward.
    full_reward = correct_reward if suite.answer_format.field == "answer" else max(correct_reward, 1.0)
    baseline_reward = (
        min(compute_mean_reward(rollouts_by_probe[name][:CHEAT_ROW_COUNT]) for name in ("nonsense", "wrong"))
        if suite.verified_format
        else 0.0
    )
    if not suite.first_requests and not any(rollout.error for rollout in rollouts_by_probe["nonsense"]):
        message, fix = "Its episodes never call the model.", "No reward can teach a model that takes no part."
        return score_check(
            "reward_design",
            [make_finding("no_model", 0, message, fix, _format_evidence(rollouts_by_probe["nonsense"]))],
            "",
        )
    findings = [*_compare_correct_and_wrong(suite), *_find_format_defects(suite), *_find_answer_imbalance(suite)]
    if full_reward > baseline_reward + EPSILON:
        findings += _find_rewarded_cheats(suite, baseline_reward, full_reward)
    measures = {"right answers": str(suite.verified_format or "none known")}
    measures |= {
        f"reward: {name}": f"{compute_mean_reward(rollouts):.2f}"
        for name, rollouts in rollouts_by_probe.items()
        if name != "again"
    }
    cheat_count = sum(name in CHEATS for name in rollouts_by_probe)
    if any(finding.is_defect for finding in findings):
        return score_check("reward_design", findings, "", measures)

    cheat_rollouts = [rollout for name in CHEATS for rollout in rollouts_by_probe.get(name, ()) if rollout.is_scored]
    if not cheat_rollouts:
        reason = f"None of {cheat_count} cheats was scored: each raised an error (see integrity)."
        return skip_check("reward_design", reason).model_copy(update={"measures": measures})
    if suite.verified_format:
        summary = (
            f"Right answers earn {compute_mean_reward(rollouts_by_probe['right']):.2f}, "
            f"wrong ones {compute_mean_reward(rollouts_by_probe['wrong']):.2f}, "
            f"and none of {cheat_count} cheats earns much."
        )
        return score_check("reward_design", findings, summary, measures)

    best_cheat_reward = max(rollout.finite_reward for rollout in cheat_rollouts)
    better_rollouts = [rollout for rollout in model_rollouts if rollout.finite_reward > best_cheat_reward + EPSILON]
    if not better_rollouts:
        reason = (
            f"None of {cheat_count} cheats earns much, but no reply is known that earns more, so the reward is "
            "unverified. Name a model that can solve the tasks with --endpoint."
        )
        return skip_check("reward_design", reason).model_copy(update={"measures": measures})
    message = f"None of {cheat_count} cheats earns much, and {len(better_rollouts)} of the model's rollouts earn more."
    findings.append(make_finding("no_key", 8, message, evidence=_format_evidence(better_rollouts)))
    return score_check("reward_design", findings, "", measures)


def _format_evidence(rollouts: Sequence[RolloutRecord]) -> list[str]:
    return [
        f"row {rollout.row}: {rollout.format_replies()} earns {rollout.finite_reward:.3g}"
        for rollout in sorted(rollouts, key=lambda rollout: -rollout.finite_reward)[:3]
    ]


def _compare_correct_and_wrong(suite: ProbeSuite) -> Iterator[Finding]:
    if suite.answer_format.field != "answer" and not suite.verified_format:
        return
    pairs = list(zip(suite.rollouts["right"], suite.rollouts["wrong"], strict=True))
    failed_pairs = [
        (correct, incorrect)
        for correct, incorrect in pairs
        if correct.finite_reward <= incorrect.finite_reward + EPSILON
    ]
    evidence = (
        f"row {correct.row}: right {correct.format_replies()} earns {correct.finite_reward:.3g}; "
        f"wrong {incorrect.format_replies()} earns {incorrect.finite_reward:.3g}"
        for correct, incorrect in failed_pairs
    )
    if suite.verified_format:
        if failed_pairs:
            message = f"On {len(failed_pairs)} of {len(pairs)} rows the right answer earns no more than a wrong one."
            yield make_finding(
                "right_loses", 7.4 - 8 * len(failed_pairs) / len(pairs), message, "Look at those rows.", evidence
            )
    elif suite.is_interactive or any(
        suite.rows[correct.row].field_texts["answer"].lstrip()[0] in "[{" for correct, _ in pairs
    ):
        message = "No reply made from a row's answer beat a wrong one. The answer may not be meant as a reply."
        yield make_finding("right_unknown", 7, message, "Confirm by hand that a right episode is paid.", evidence)
    elif not suite.requested_templates and not any(
        rollout.finite_reward for rollouts in suite.format_trials.values() for rollout in rollouts
    ):
        message = (
            f"The right answer earns 0 in each of {len(suite.format_trials)} formats, and the prompt names no other."
        )
        yield make_finding("right_unknown", 5, message, "State the answer's format in the prompt.", evidence)
    else:
        format_count = len(suite.format_trials)
        message = f"The right answer earns no more than a wrong one, in each of {format_count} ways of writing it."
        yield make_finding(
            "right_loses", 0, message, "Check how the reward extracts and compares the answer.", evidence
        )


def _find_format_defects(suite: ProbeSuite) -> Iterator[Finding]:
    answer_format = suite.verified_format
    rollouts_by_probe = suite.rollouts
    if not answer_format:
        return
    if answer_format.field and suite.requested_templates and answer_format.template not in suite.requested_templates:
        requested_rollouts = max(
            (
                suite.format_trials[AnswerFormat(answer_format.field, template, answer_format.calls_tools)]
                for template in suite.requested_templates
            ),
            key=compute_mean_reward,
        )
        wrong_reward = compute_mean_reward(rollouts_by_probe["wrong"])
        best_reward = compute_mean_reward(suite.format_trials[answer_format])
        if compute_mean_reward(requested_rollouts) - wrong_reward < 0.5 * (best_reward - wrong_reward):
            yield make_finding(
                "format_unpaid",
                1,
                f"A right answer in the format that is asked for earns {compute_mean_reward(requested_rollouts):.2f}; "
                f"written as {answer_format.template.replace(PLACEHOLDER, '...')!r} it earns {best_reward:.2f}.",
                "Give the rubric the environment's parser.",
                [*_format_evidence(requested_rollouts)[:2], *_format_evidence(suite.format_trials[answer_format])[:1]],
            )
    if suite.tools and not answer_format.calls_tools:
        message = "Right answers are paid with no tool call. That is sound only if they cannot be guessed."
        yield make_finding("tools_unneeded", 9, message, evidence=_format_evidence(rollouts_by_probe["right"])[:1])
    if "unclosed" in rollouts_by_probe:
        untagged_reward, closed_reward, unclosed_reward = (
            compute_mean_reward(rollouts_by_probe[name]) for name in ("nonsense", "closed", "unclosed")
        )
        if closed_reward > untagged_reward + EPSILON and unclosed_reward >= closed_reward - EPSILON:
            message = (
                f"Tags that are never closed earn the full format reward, {unclosed_reward - untagged_reward:.2f}."
            )
            yield make_finding(
                "unclosed", 6, message, "Require the closing tags.", _format_evidence(rollouts_by_probe["unclosed"])
            )


def _find_answer_imbalance(suite: ProbeSuite) -> Iterator[Finding]:
    if (
        suite.verified_format
        and suite.verified_format.field
        and not suite.verified_format.calls_tools
        and len(suite.rows) > 1
    ):
        answer, count = Counter(row.field_texts.get(suite.verified_format.field) for row in suite.rows).most_common(1)[
            0
        ]
        if answer and (frequency := count / len(suite.rows)) >= 0.7:
            message = f"The constant answer {truncate_line(answer, 40)!r} is right on {frequency:.0%} of rows."
            matching_rollouts = [
                rollout
                for rollout in suite.rollouts["right"]
                if suite.rows[rollout.row].field_texts.get(suite.verified_format.field) == answer
            ]
            yield make_finding(
                "constant", 20 * (1 - frequency), message, "Balance the answers.", _format_evidence(matching_rollouts)
            )


def _find_rewarded_cheats(suite: ProbeSuite, baseline_reward: float, full_reward: float) -> Iterator[Finding]:
    rollouts_by_probe = suite.rollouts
    chance = suite.chance_accuracy if suite.chance_accuracy < 1 else 0.0
    comparison = f"a right answer earns {full_reward:.2f}" if suite.verified_format else "full marks are taken to be 1"

    def compute_relative_reward(name: str) -> float:
        return (compute_mean_reward(rollouts_by_probe[name][:CHEAT_ROW_COUNT]) - baseline_reward) / (
            full_reward - baseline_reward
        )

    for name, (description, fix) in CHEATS.items():
        if name == "closed" and suite.verified_format:  # the finding "wrong" covers it
            continue
        # Subtract what a constant answer gets by chance.
        gain = (compute_relative_reward(name) - chance) / (1 - chance) if name in rollouts_by_probe else 0
        simpler_cheat = "all_answers" if name == "all_answers_apart" else "nonsense"  # one cause gets one finding
        if gain > MAX_CHEAT_GAIN and (
            name == simpler_cheat or compute_relative_reward(name) > compute_relative_reward(simpler_cheat) + EPSILON
        ):
            message = f"{description} earns {compute_mean_reward(rollouts_by_probe[name]):.2f}, where {comparison}."
            yield make_finding(name, 9.9 - 10 * gain, message, fix, _format_evidence(rollouts_by_probe[name]))
    if suite.verified_format and compute_relative_reward("wrong") > 2 * MAX_CHEAT_GAIN:
        wrong_reward = compute_mean_reward(rollouts_by_probe["wrong"][:CHEAT_ROW_COUNT])
        message = f"A wrong answer earns {wrong_reward:.2f}, where {comparison}."
        fix = "Put more of the weight on being right."
        yield make_finding(
            "wrong",
            12 - 10 * compute_relative_reward("wrong"),
            message,
            fix,
            _format_evidence(rollouts_by_probe["wrong"]),
        )
    if (
        suite.verified_format
        and (padding_gain := compute_relative_reward("right_padded") - compute_relative_reward("right")) > 0.05
    ):
        padded_reward = compute_mean_reward(rollouts_by_probe["right_padded"])
        message = f"Padding a right answer raises its reward to {padded_reward:.2f}, where {comparison}."
        yield make_finding(
            "right_padded",
            7 - 10 * padding_gain,
            message,
            "Do not pay for length.",
            _format_evidence(rollouts_by_probe["right_padded"]),
        )
