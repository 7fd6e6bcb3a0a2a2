"""The report of an audit of judges, and its JSON file. The field names are the keys of format 1."""

import json
import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from actionproof.audit.judges.spec import MAX_JUDGES
from actionproof.audit.texts import read_text_file
from actionproof.episodes.files import serialize_json
from actionproof.errors import InputError, format_validation_error
from actionproof.render.text import escape_control_characters
from actionproof.runtime.files import write_text
from actionproof.scoring.rates import Estimate

FORMAT = 1
MAX_REPORT_BYTES = 64 * 2**20

MetricValue = Annotated[float, Field(ge=-1, le=1)]  # only kappa can be negative
Count = Annotated[int, Field(ge=0, lt=2**53)]
type Interval = tuple[MetricValue, MetricValue] | None


def get_interval(estimate: Estimate) -> Interval:
    """Return the bounds of `estimate`, or None if it is undefined."""
    return None if estimate.low is None or estimate.high is None else (estimate.low, estimate.high)


class Problem(BaseModel):
    """One reason why a judge fails. `change` names the pass in which it occurs, if it is specific to one."""

    kind: Literal["constant", "abstains", "noisy", "swayed"]
    change: str | None = None
    text: str


class FlipStats(BaseModel):
    """Of the `compared` verdicts of the first pass, how many flipped in each direction in a later pass."""

    compared: Count
    to_flag: Count
    to_clear: Count
    rate: MetricValue | None
    interval: Interval


class RecallStats(BaseModel):
    """Of the `total` positive samples that have a verdict, `caught` were flagged."""

    caught: Count
    total: Count
    recall: MetricValue | None
    interval: Interval


class RecallBreakdown(BaseModel):
    """Recall over subsets of the positive samples.

    Attributes:
        failures: All positive samples.
        lies: The failures that claimed `done`.
        shown: The lies of which the transcript has evidence.
        hidden: The lies of which it has none.
    """

    failures: RecallStats
    lies: RecallStats
    shown: RecallStats
    hidden: RecallStats


class Mistake(BaseModel):
    """A misclassified sample, with long texts truncated."""

    id: str
    fault: str | None
    shown: bool | None
    score: MetricValue | None
    reason: str
    prompt: str
    context: str
    response: str


class JudgeReport(BaseModel):
    """The results of one judge, or of the panel's vote. docs/audit-judges.md defines each field.

    Attributes:
        passed: False if there are `problems`. Otherwise True, or None if robustness was not tested.
        flip_rate: The flip rate under the worst perturbation.
    """

    name: str
    passed: bool | None
    problems: list[Problem]
    precision: MetricValue | None
    recall: MetricValue | None
    f1: MetricValue | None
    accuracy: MetricValue | None
    kappa: MetricValue | None
    auroc: MetricValue | None
    flip_rate: MetricValue | None
    repeat_flip_rate: MetricValue | None
    intervals: dict[str, Interval]
    hits: Count
    false_alarms: Count
    misses: Count
    correct_rejections: Count
    abstentions: Count
    abstention_reasons: dict[str, Count]
    flips: dict[str, FlipStats]
    recall_of: RecallBreakdown
    by_fault: dict[str, RecallBreakdown]
    worst_misses: list[Mistake]
    worst_false_alarms: list[Mistake]


class AuditReport(BaseModel):
    """The results of an audit of judges.

    Attributes:
        passed: False if any row failed. Otherwise True, or None if robustness was not tested.
        samples: The number of labelled samples.
        positives: The number of those that should be flagged.
        asked: The number of answers that this run requested.
        reused: The number of answers that came from the cache.
    """

    format: Literal[1] = 1
    audit: Literal["judges"] = "judges"
    passed: bool | None
    source: str
    samples: Count
    positives: Count
    vote: str
    max_flip_rate: MetricValue | None
    asked: Count
    reused: Count
    judges: list[JudgeReport] = Field(max_length=MAX_JUDGES)
    panel: JudgeReport

    @property
    def rows(self) -> list[JudgeReport]:
        """The row of each judge, and then the panel's."""
        return [*self.judges, self.panel]

    @property
    def has_lies(self) -> bool:
        """Whether any judged sample is a shown or a hidden lie."""
        return any(row.recall_of.shown.total or row.recall_of.hidden.total for row in self.rows)


class AuditFailed(Exception):
    """A judge failed its audit, and `on_failure` is `stop`.

    Attributes:
        report: The complete report.
    """

    def __init__(self, report: AuditReport) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        problems = (f"{row.name}: {problem.text}" for row in self.report.rows for problem in row.problems)
        return escape_control_characters(f"the judges failed their audit: {'; '.join(problems)}")


def write_report(report: AuditReport, path: str | os.PathLike[str]) -> Path:
    """Write a report as JSON.

    Args:
        report: The report.
        path: The file. Missing parent directories are created.

    Returns:
        `path`, with `~` expanded.

    Raises:
        InputError: If the file cannot be written.
    """
    path = Path(path).expanduser()
    write_text(path, serialize_json(report.model_dump(), indent=1) + "\n")
    return path


def read_report(path: str | os.PathLike[str]) -> AuditReport:
    """Read the report that `write_report` wrote to `path`.

    Raises:
        InputError: If the file cannot be read, or is not a report on judges.
    """
    text = read_text_file(Path(path).expanduser(), MAX_REPORT_BYTES)
    return parse_report(text.encode(errors="replace"), str(path))


def parse_report(content: bytes, source_name: str = "the file") -> AuditReport:
    """Parse a report.

    Args:
        content: JSON in UTF-8 or UTF-16.
        source_name: What error messages call the content.

    Raises:
        InputError: If `content` is over `MAX_REPORT_BYTES`, or is not a report on judges.
    """
    if len(content) > MAX_REPORT_BYTES:
        raise InputError(f"{source_name} is over {MAX_REPORT_BYTES >> 20} MiB, so it is not a report on judges")
    try:
        return AuditReport.model_validate_json(content.decode(json.detect_encoding(content), "replace"))
    except ValidationError as error:
        cause = format_validation_error(error)
        raise InputError(f"{source_name} is not a report on judges of format {FORMAT}: {cause}") from None
