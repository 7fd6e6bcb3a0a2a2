"""The schema of report.json. Findings determine a check's score, and the checks determine the grade and rating."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from actionproof.errors import InputError, format_validation_error

FORMAT = 1
CHECK_WEIGHTS = {
    "integrity": 1.0,
    "problem_alignment": 1.0,
    "reward_design": 1.0,
    "latency": 0.5,
    "rollout_quality": 1.0,
    "contamination": 0.5,
}
PASS_SCORE = 7.5
WARN_SCORE = 4.0
MAX_EVIDENCE_COUNT = 5

type Status = Literal["PASS", "WARN", "FAIL", "N/A"]
type Score = Annotated[float, Field(ge=0, le=10)]


class Finding(BaseModel):
    """One measured result. `score` is an upper bound on its check's score."""

    kind: str
    score: Score
    message: str
    fix: str = ""
    evidence: list[str] = []

    @property
    def is_defect(self) -> bool:
        """Whether it prevents a PASS."""
        return self.score < PASS_SCORE


def make_finding(kind: str, score: float, message: str, fix: str = "", evidence: Iterable[str] = ()) -> Finding:
    """Return a finding, with `score` clamped to [0, 10] and at most `MAX_EVIDENCE_COUNT` items of `evidence`."""
    score = round(min(max(score, 0.0), 10.0), 1)
    return Finding(kind=kind, score=score, message=message, fix=fix, evidence=list(evidence)[:MAX_EVIDENCE_COUNT])


class Check(BaseModel):
    """The result of one check. `measures` holds its measurements, whether or not it has findings."""

    name: str
    status: Status
    score: Score | None = None
    justification: str = ""
    findings: list[Finding] = []
    measures: dict[str, str] = {}

    @property
    def score_text(self) -> str:
        """The score for display."""
        return "-" if self.score is None else f"{self.score:.1f}"


def score_check(name: str, findings: Iterable[Finding], summary: str, measures: dict[str, str] | None = None) -> Check:
    """Return a check with the score of its lowest finding.

    Args:
        name: A key of `CHECK_WEIGHTS`.
        findings: Its findings, in any order.
        summary: The justification if no finding lowers the score.
        measures: Formatted measurements, by label.
    """
    sorted_findings = sorted(findings, key=lambda finding: finding.score)
    score = sorted_findings[0].score if sorted_findings else 10.0
    status: Status = "PASS" if score >= PASS_SCORE else "WARN" if score >= WARN_SCORE else "FAIL"
    justification = sorted_findings[0].message if score < 10 else summary
    return Check(
        name=name,
        status=status,
        score=score,
        justification=justification,
        findings=sorted_findings,
        measures=measures or {},
    )


def skip_check(name: str, justification: str) -> Check:
    """Return the check `name` as N/A, with `justification` as the reason."""
    return Check(name=name, status="N/A", justification=justification)


class Repair(BaseModel):
    """A patch, and the audit of the patched copy."""

    diff: str
    report: "EnvironmentReport"


class EnvironmentReport(BaseModel):
    """What report.json holds."""

    audit: str = "environments"  # tells the app which view opens it
    format: int = FORMAT
    env_id: str
    grade: Literal["PASS", "WARN", "FAIL", "INCONCLUSIVE"]
    rating: Score | None = None
    checks: list[Check]
    feedback: str | None = None
    date: str = ""
    inputs: dict[str, str] = {}
    repair: Repair | None = None
    output_directory: Path | None = Field(default=None, exclude=True)  # where it was saved

    @property
    def headline(self) -> str:
        """The grade and the rating, as a sentence."""
        return f"Grade {self.grade}" + ("." if self.rating is None else f", rating {self.rating:.1f} of 10.")

    def check(self, name: str) -> Check:
        """Return the check called `name`."""
        return next(check for check in self.checks if check.name == name)

    @property
    def defects(self) -> list[Finding]:
        """The findings that block a PASS, worst first."""
        defects = (finding for check in self.checks for finding in check.findings if finding.is_defect)
        return sorted(defects, key=lambda finding: finding.score)


def build_report(env_id: str, checks: Iterable[Check], date: str, inputs: dict[str, str]) -> EnvironmentReport:
    """Return the report on `checks`. The rating is their weighted mean score.

    The grade is their worst status, except that it is INCONCLUSIVE and not PASS if `reward_design` is N/A.
    """
    sorted_checks = sorted(checks, key=lambda check: list(CHECK_WEIGHTS).index(check.name))
    scores = {check.name: check.score for check in sorted_checks if check.score is not None}
    total_weight = sum(CHECK_WEIGHTS[name] for name in scores)
    weighted_sum = sum(score * CHECK_WEIGHTS[name] for name, score in scores.items())
    rating = round(weighted_sum / total_weight, 1) if scores else None
    report = EnvironmentReport(
        env_id=env_id, grade="INCONCLUSIVE", rating=rating, checks=sorted_checks, date=date, inputs=inputs
    )
    for status in ("PASS", "WARN", "FAIL"):
        if any(check.status == status for check in sorted_checks):
            report.grade = status
    is_reward_unverified = any(check.name == "reward_design" and check.score is None for check in sorted_checks)
    if report.grade == "PASS" and is_reward_unverified:
        report.grade = "INCONCLUSIVE"
    report.feedback = _write_feedback(report)
    return report


def _write_feedback(report: EnvironmentReport) -> str:
    """Up to three paragraphs: what is good, what to fix first, and what to fix then."""
    passed_names = [check.name for check in report.checks if check.status == "PASS"]
    paragraphs = []
    if passed_names:
        names = " and ".join(filter(None, (", ".join(passed_names[:-1]), passed_names[-1])))
        paragraphs.append(f"It passes the check{'s' * (len(passed_names) > 1)} of {names}.")
    fixes = [f"{finding.message} {finding.fix}".strip() for finding in report.defects]
    if fixes:
        paragraphs.append(f"Fix this first. {fixes[0]}")
    if len(fixes) > 1:
        paragraphs.append(" ".join(["Then this." if len(fixes) == 2 else "Then these.", *fixes[1:4]]))
    return "\n\n".join(paragraphs)


def read_report(content: bytes) -> EnvironmentReport:
    """Parse `content`, a report.json of ActionProof or rlenv-audit.

    Raises:
        InputError: If it is not a report, or has another format version.
    """
    try:
        report = EnvironmentReport.model_validate_json(content.decode(json.detect_encoding(content), "replace"))
    except ValidationError as error:
        raise InputError(f"the file is not an audit's report.json: {format_validation_error(error)}"[:300]) from error
    if report.format != FORMAT:
        raise InputError(f"the report has format {report.format}, and this release reads format {FORMAT}")
    return report
