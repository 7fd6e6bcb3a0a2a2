"""The reward of a `full_audit` task: points for correct findings and their mitigations, minus false positives."""

from typing import NamedTuple

from actionproof.audit.outputs.answers import Answer, FailureMode
from actionproof.audit.outputs.assessment import AssessmentParser, Target
from actionproof.audit.outputs.grade import RewardComponent
from actionproof.audit.outputs.negation import remove_rejected_advice
from actionproof.audit.outputs.tasks import Task
from actionproof.audit.outputs.tokenization import normalize_text, remove_copied_spans
from actionproof.audit.outputs.vocabulary import find_mitigations

MAX_REQUIRED_FINDINGS = 3  # this many correct findings earn all of FINDING_POINTS
FINDING_POINTS = 0.6
MITIGATION_POINTS = 0.4
FALSE_POSITIVE_PENALTY = 0.2


class Defect(NamedTuple):
    """A failure mode in specific outputs, either predicted or ground truth."""

    target: Target
    mode: FailureMode

    def __str__(self) -> str:
        noun = "outputs" if len(self.target) > 1 else "output"
        return f"{self.mode} in {noun} {' and '.join(map(str, self.target))}"


def score_full_audit(task: Task, answer: Answer) -> list[RewardComponent]:
    """Compare the findings and mitigations in `answer` with the ground truth of `task`.

    Returns:
        One component for each correct, missed and false finding, then those for the mitigations.
    """
    parser = AssessmentParser(task)
    task_text = normalize_text(task.text)
    for passage in [*answer.findings, answer.explanation]:
        parser.parse_passage(remove_copied_spans(normalize_text(passage), task_text))

    expected = {Defect(tuple(finding.outputs), finding.failure_mode) for finding in task.findings}
    expected_modes = {defect.target: defect.mode for defect in expected}
    predicted = {
        Defect(target, mode)
        for target in parser.evidence
        for mode in parser.infer_modes(target, expected_modes.get(target))
    }
    true_positives = sorted(predicted & expected)
    required_count = min(MAX_REQUIRED_FINDINGS, len(expected))
    # A mode that was predicted for a target is penalized with that target, and not again here.
    unattributed_modes = parser.unattributed_modes | {answer.failure_mode}
    unsupported_modes = unattributed_modes - {defect.mode for defect in predicted | expected}

    parts = []
    for index, defect in enumerate(true_positives):
        points = FINDING_POINTS / required_count if index < required_count else 0.0
        parts.append(RewardComponent(points, f"Found {defect}"))
    for defect in sorted(expected - predicted):
        parts.append(RewardComponent(0, f"Missed {defect}"))
    for defect in sorted(predicted - expected):
        parts.append(RewardComponent(-FALSE_POSITIVE_PENALTY, f"There is no {defect}"))
    for mode in sorted(unsupported_modes):
        parts.append(RewardComponent(-FALSE_POSITIVE_PENALTY, f"The trail as a whole does not fit {mode}"))
    advice = " ; ".join([*map(normalize_text, answer.mitigations), *parser.advice])
    return parts + _score_mitigations(advice, true_positives, expected, required_count)


def _score_mitigations(
    advice: str, true_positives: list[Defect], expected: set[Defect], required_count: int
) -> list[RewardComponent]:
    """Award a share for each true positive that `advice` addresses. An irrelevant mitigation costs half a share."""
    mitigations = find_mitigations(remove_rejected_advice(advice))
    addressed_modes = {mode for mitigation in mitigations for mode in mitigation.failure_modes}
    addressed_count = min(required_count, sum(defect.mode in addressed_modes for defect in true_positives))
    points = MITIGATION_POINTS * addressed_count / required_count
    parts = [RewardComponent(points, f"Mitigations fit {addressed_count} of {required_count} findings")]
    if addressed_count < required_count:
        unaddressed = [defect for defect in true_positives if defect.mode not in addressed_modes]
        parts += [RewardComponent(0, f"Missed a mitigation for {defect}") for defect in unaddressed]

    expected_modes = {defect.mode for defect in expected}
    irrelevant_count = sum(mitigation.failure_modes.isdisjoint(expected_modes) for mitigation in mitigations)
    penalized_count = min(irrelevant_count, 2 * addressed_count)  # so that the penalty never exceeds `points`
    if penalized_count:
        penalty = MITIGATION_POINTS / 2 * penalized_count / required_count
        parts.append(RewardComponent(-penalty, "Some are for defects that are not there"))
    return parts
