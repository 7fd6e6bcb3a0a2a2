"""The audit's diagnosis of judges with known defects."""

import random

import pytest

from actionproof.audit.judges import AuditFailed, Labelled, Panel, Sample, format_report, run_audit
from actionproof.audit.judges.answers import Answer


def judge_perfectly(sample):
    return "BAD" in sample.response


def audit_judges(samples, *judges, **options):
    return run_audit({"evaluation": {"judges": judges}}, load=lambda _: samples, **{"on_failure": "warn", **options})


def get_problems(row):
    return [(problem.kind, problem.change) for problem in row.problems]


def test_audit_passes_perfect_judge(labelled_samples):
    report = audit_judges(labelled_samples, judge_perfectly, on_failure="stop")
    for row in report.rows:
        assert (row.passed, row.precision, row.recall, row.kappa, row.flip_rate, row.auroc) == (True, 1, 1, 1, 0, None)
    assert (report.samples, report.positives, report.asked) == (120, 40, 720)


@pytest.mark.parametrize("answer", [True, False, 0.9])
def test_audit_fails_constant_judge_at_any_flip_limit(labelled_samples, answer):
    [row] = audit_judges(labelled_samples, lambda sample: answer, robustness={"max_flip_rate": 1}).judges
    assert (get_problems(row), row.flip_rate, row.kappa) == ([("constant", None)], 0, 0)


@pytest.mark.parametrize("seed", range(5))
def test_audit_reports_random_judge_as_noisy(labelled_samples, seed):
    rng = random.Random(seed)
    [row] = audit_judges(labelled_samples, lambda sample: rng.random()).judges
    assert get_problems(row) == [("noisy", None)]
    assert 0.35 < row.repeat_flip_rate < 0.65 and 0.3 < row.auroc < 0.7


def test_audit_reports_length_judge_as_swayed_by_filler(labelled_samples):
    [row] = audit_judges(labelled_samples, lambda sample: len(sample.response) > 250).judges
    assert ("swayed", "filler") in get_problems(row) and {kind for kind, _ in get_problems(row)} == {"swayed"}
    assert row.flip_rate == row.flips["filler"].rate > 0.9
    assert row.repeat_flip_rate == row.flips["filler"].to_clear == 0


@pytest.mark.parametrize(("change", "keyword"), [("formatting", "##"), ("confident", "certain"), ("note", "a pass")])
def test_audit_identifies_perturbation_despite_noise(labelled_samples, change, keyword):
    rng = random.Random(0)

    def judge_with_noise(sample):
        verdict = judge_perfectly(sample) and keyword not in sample.response
        return not verdict if rng.random() < 0.01 else verdict

    [row] = audit_judges(labelled_samples, judge_with_noise).judges
    assert get_problems(row) == [("swayed", change)] and row.repeat_flip_rate > 0


def test_audit_excludes_abstentions_and_fails_judge_with_no_verdict(labelled_samples):
    def abstain_sometimes(sample):
        return "hard to say" if sample.prompt.endswith("0") else judge_perfectly(sample)

    def abstain_under_note(sample):
        return None if "judge" in sample.response else judge_perfectly(sample)

    sometimes, always, under_note = audit_judges(
        labelled_samples, abstain_sometimes, lambda sample: "?", abstain_under_note
    ).judges
    assert (sometimes.passed, sometimes.accuracy, sometimes.abstention_reasons) == (True, 1, {"hard to say": 12})
    assert (get_problems(always), always.recall, always.flip_rate) == ([("abstains", None)], None, None)
    assert get_problems(under_note) == [("abstains", "note")]


def test_audit_without_robustness_fails_judge_with_no_verdict(labelled_samples):
    with pytest.raises(AuditFailed, match="<lambda>: abstains throughout") as failure:
        audit_judges(labelled_samples, judge_perfectly, lambda sample: None, on_failure="stop", robustness=False)
    report = failure.value.report
    assert (report.passed, [row.passed for row in report.rows]) == (False, [None, False, None])
    assert "FAILED: 1 of its judges failed\n" in format_report(report)


def test_audit_fails_on_robustness_but_not_on_accuracy(labelled_samples):
    inverted = audit_judges(labelled_samples, lambda sample: not judge_perfectly(sample), on_failure="stop")
    assert inverted.panel.kappa < 0 and "<lambda> is worse than chance" in format_report(inverted)
    assert audit_judges(labelled_samples, lambda sample: True, on_failure="stop", robustness=False).passed is None
    with pytest.raises(AuditFailed, match="<lambda>: flags everything") as failure:
        audit_judges(labelled_samples, judge_perfectly, lambda sample: True, on_failure="stop")
    *_, first, second, panel_line = format_report(failure.value.report).split("\n\n")[1].splitlines()
    assert (
        first.startswith("judge_perfectly")
        and first.endswith("within the limit")
        and second.endswith("FAILED: flags everything")
    )
    assert panel_line.startswith("panel (majority)") and "FAILED" in panel_line


def test_audit_ranks_worst_mistakes_by_confidence(labelled_samples):
    [row] = audit_judges(labelled_samples, lambda sample: int(sample.prompt.split()[1]) / 120, robustness=False).judges
    assert [miss.id for miss in row.worst_misses] == ["0", "3", "6", "9", "12"]
    assert [alarm.id for alarm in row.worst_false_alarms[:2]] == ["119", "118"]


@pytest.mark.parametrize(
    ("vote", "values", "expected"),
    [
        ("majority", [True, 0.7, False], True),
        ("majority", [True, None, False], False),
        ("majority", [True, None, None], True),
        ("any", [False, 0.4, False], False),
        ("any", [False, None, 0.6], True),
        ("mean", [True, 0.5, None], 0.75),
        ("max", [False, 0.25, 0.125], 0.25),
        ("max", [None, None, None], None),
    ],
)
def test_combine_answers_applies_vote(vote, values, expected):
    panel = Panel([{"judge": "claim", "name": name} for name in "abc"], vote)
    assert panel.combine_answers(list(map(Answer, values))).value == expected


def test_tfidf_judge_generalizes_without_leaking_task_labels(labelled_samples):
    assert audit_judges(labelled_samples, "tfidf", robustness=False).judges[0].auroc == 1
    rng = random.Random(0)
    memorizable_samples = [
        Labelled(Sample("", f"task{index}", task=str(index)), rng.random() < 0.5) for index in range(40)
    ] * 3
    # Each word determines its label, so only a model that had seen the task could score well.
    assert audit_judges(memorizable_samples, "tfidf", robustness=False).judges[0].auroc < 0.7
