"""One run of a panel: its audit, any further judging, and the state of its output directory throughout."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from actionproof.audit.judges.assessment import assess_judge
from actionproof.audit.judges.directory import AuditDirectory
from actionproof.audit.judges.panel import Panel
from actionproof.audit.judges.perturbations import FIRST_PASS, REPEAT_PASS, make_pass_sample
from actionproof.audit.judges.report import AuditFailed, AuditReport
from actionproof.audit.judges.runner import JudgeRunner, PanelAnswers, ProgressCallback
from actionproof.audit.judges.samples import Labelled
from actionproof.audit.judges.spec import AuditSpec
from actionproof.errors import InputError
from actionproof.runtime.run_directory import RerunOptions

logger = logging.getLogger(__name__)


class PanelRun:
    """A run starts when this object is created. It is unfinished, and so resumes without a flag, until `finish`.

    Args:
        panel: The judges.
        spec: The audit's settings. With no `spec.out`, nothing is stored.
        rerun: What to do with the answers that `spec.out` already holds.
        concurrency: The number of concurrent calls to a judge, or None for each judge's default.
        progress: Called after each batch of answers.

    Raises:
        InputError: If `spec.out` is locked, or holds a finished run that `rerun` does not allow to be reused.
    """

    def __init__(
        self,
        panel: Panel,
        spec: AuditSpec,
        rerun: RerunOptions,
        concurrency: int | None = None,
        progress: ProgressCallback | None = None,
    ) -> None:
        self.panel = panel
        self._spec = spec
        self._concurrency = concurrency
        self._progress = progress
        self._lost_count = 0
        self._directory = AuditDirectory(spec.out) if spec.out else None
        if self._directory:
            with self._directory:
                self._directory.begin_run(panel.judges, rerun)

    @contextmanager
    def open_runner(self, sample_count: int) -> Iterator[JudgeRunner]:
        """Lock the output directory, and yield a runner for `sample_count` samples that caches its answers there."""
        with self._directory or nullcontext():
            cache_path = self._directory.answers_path if self._directory else None
            runner = JudgeRunner(self.panel, sample_count, cache_path, self._concurrency, self._progress)
            yield runner
            self._lost_count += runner.lost_count

    def audit_panel(self, samples: Sequence[Labelled]) -> AuditReport:
        """Fit the panel, run every pass over `samples`, and save and return the report."""
        pass_names = [FIRST_PASS]
        if self._spec.robustness.enabled:
            pass_names += [REPEAT_PASS, *dict.fromkeys(self._spec.robustness.changes)]
        with self.open_runner(len(samples) * len(pass_names)) as runner:
            self.panel.fit(samples)
            passes = {
                name: runner.run_pass([make_pass_sample(labelled, name) for labelled in samples], name)
                for name in pass_names
            }
            report = self._build_report(samples, passes, runner)
            if self._directory:
                self._directory.save_report(report)
        return report

    def finish(self) -> None:
        """Mark the run as finished, unless it lost an answer."""
        if self._directory and not self._lost_count:
            with self._directory:
                self._directory.finish_run(self.panel.judges)

    def _build_report(
        self, samples: Sequence[Labelled], passes: dict[str, PanelAnswers], runner: JudgeRunner
    ) -> AuditReport:
        robustness = self._spec.robustness
        max_flip_rate = robustness.max_flip_rate if robustness.enabled else None
        judge_rows = []
        for judge in self.panel.judges:
            judge_answers = {name: answers.by_judge[judge.name] for name, answers in passes.items()}
            judge_rows.append(assess_judge(judge.name, judge.threshold, samples, judge_answers, max_flip_rate))
        panel_answers = {name: answers.combined for name, answers in passes.items()}
        panel_row = assess_judge("panel", self.panel.threshold, samples, panel_answers, max_flip_rate)
        has_failed_row = any(row.passed is False for row in (*judge_rows, panel_row))
        return AuditReport(
            passed=False if has_failed_row else panel_row.passed,
            source=Path(self._spec.calibration.source).resolve().name,  # a report holds no local path
            samples=len(samples),
            positives=sum(labelled.label for labelled in samples),
            vote=self.panel.vote,
            max_flip_rate=max_flip_rate,
            asked=runner.requested_count,
            reused=runner.reused_count,
            judges=judge_rows,
            panel=panel_row,
        )


def enforce_gate(report: AuditReport, spec: AuditSpec) -> None:
    """If the audit failed, raise `AuditFailed` or log a warning, as `spec.on_failure` says."""
    if report.passed is False:
        if spec.on_failure == "stop":
            raise AuditFailed(report)
        logger.warning("warning: %s", AuditFailed(report))


def require_panel(panel: Panel | None) -> Panel:
    """Return the panel of an enabled audit.

    Raises:
        InputError: If there is none.
    """
    if panel is None:
        raise InputError("the audit is enabled, but evaluation.judges names no judge")
    return panel
