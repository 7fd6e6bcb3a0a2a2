"""The public functions that run an audit of judges."""

import asyncio
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actionproof.audit.calls import LOOP
from actionproof.audit.judges.campaign_file import CampaignSource, load_campaign
from actionproof.audit.judges.chat import EndpointModel, ModelBuilder
from actionproof.audit.judges.panel import Panel, build_panel
from actionproof.audit.judges.panel_run import PanelRun, enforce_gate, require_panel
from actionproof.audit.judges.readers import SampleLoader, load_calibration_samples, load_samples
from actionproof.audit.judges.report import AuditReport, read_report, write_report
from actionproof.audit.judges.runner import ProgressCallback
from actionproof.audit.judges.spec import AuditSpec, CalibrationSpec, Campaign, RobustnessSpec
from actionproof.errors import InputError
from actionproof.runtime.run_directory import RerunOptions

type StrPath = str | os.PathLike[str]


def run_audit(
    source: CampaignSource = None,
    *,
    calibration: CalibrationSpec | Mapping[str, Any] | StrPath | None = None,
    robustness: RobustnessSpec | Mapping[str, Any] | bool | None = None,
    on_failure: str | None = None,
    report_path: StrPath | None = None,
    out: StrPath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    build: ModelBuilder = EndpointModel,
    load: SampleLoader = load_samples,
    progress: ProgressCallback | None = None,
) -> AuditReport:
    """Audit the judges of a campaign, even if its audit is not enabled. With no judges, audit the baselines.

    Args:
        source: A campaign file, a mapping or a `Campaign`.
        calibration: Overrides the campaign's choice of labelled samples. A path sets their source.
        robustness: Overrides the campaign's robustness test. False disables it.
        on_failure: `stop` or `warn`. Overrides the campaign's.
        report_path: A file to write the JSON report to, also when the audit fails.
        out: A directory for the report and the cached answers. Overrides the campaign's.
        resume: Reuse the answers of a finished run in `out`.
        overwrite: Discard the answers in `out`.
        build: Creates the chat model of an `openai:` judge from its spec.
        load: Loads the labelled samples.
        progress: Called with the counts of obtained and of all answers.

    Returns:
        The report.

    Raises:
        AuditFailed: If a judge fails, and `on_failure` is `stop`.
        InputError: If a setting is invalid, a judge raises, or `out` holds a finished run of an endpoint or a function
            and neither `resume` nor `overwrite` is set.
    """
    rerun = RerunOptions(resume, overwrite)
    campaign = load_campaign(source)
    overrides = {
        "calibration": campaign.audit.calibration.with_overrides(calibration),
        "robustness": campaign.audit.robustness.with_overrides(robustness),
        "on_failure": on_failure,
        "out": out,
    }
    spec = campaign.audit.with_overrides(overrides)
    if report_path is not None:
        _validate_report_path(Path(report_path).expanduser())
    samples = load_calibration_samples(spec.calibration, load)
    panel = build_panel(campaign, build)
    if panel is None:
        has_claims = any(labelled.sample.claim for labelled in samples)
        panel = Panel(["claim", "tfidf"] if has_claims else ["tfidf"], campaign.evaluation.vote)

    run = PanelRun(panel, spec, rerun, campaign.concurrency, progress)
    report = run.audit_panel(samples)
    if report_path is not None:
        write_report(report, report_path)
    run.finish()
    enforce_gate(report, spec)
    return report


def audit_configured_panel(
    panel: Panel | None,
    spec: AuditSpec | Campaign | Mapping[str, Any] | None,
    *,
    concurrency: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    load: SampleLoader = load_samples,
    progress: ProgressCallback | None = None,
) -> AuditReport | None:
    """Audit a panel, if `spec` enables the audit. It can be called inside a running event loop.

    Args:
        panel: The judges.
        spec: The audit's settings, or a campaign that has them.
        concurrency: The number of concurrent calls to a judge, or None for each judge's default.
        resume: Reuse the answers of a finished run in `spec.out`.
        overwrite: Discard the answers in `spec.out`.
        load: Loads the labelled samples.
        progress: Called with the counts of obtained and of all answers.

    Returns:
        The report, or None if the audit is not enabled.

    Raises:
        AuditFailed: If a judge fails, and `spec.on_failure` is `stop`.
        InputError: If `panel` is None, and as for `run_audit`.
    """
    rerun = RerunOptions(resume, overwrite)
    spec = spec.audit if isinstance(spec, Campaign) else AuditSpec.parse(spec or {}, "the audit")
    if not spec.enabled:
        return None
    panel = require_panel(panel)
    samples = load_calibration_samples(spec.calibration, load)
    run = PanelRun(panel, spec, rerun, concurrency, progress)
    report = run.audit_panel(samples)
    run.finish()
    enforce_gate(report, spec)
    return report


async def aaudit_configured_panel(
    panel: Panel | None,
    spec: AuditSpec | Campaign | Mapping[str, Any] | None,
    *,
    concurrency: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    load: SampleLoader = load_samples,
) -> AuditReport | None:
    """Await `audit_configured_panel`, which documents the arguments, the result and the errors.

    Async judges run on the caller's event loop. After cancellation, no new call to a judge starts.
    """
    has_exited = threading.Event()

    def raise_if_cancelled(done_count: int, total_count: int) -> None:
        if has_exited.is_set():
            raise asyncio.CancelledError

    token = LOOP.set(asyncio.get_running_loop())
    try:
        return await asyncio.to_thread(
            audit_configured_panel,
            panel,
            spec,
            concurrency=concurrency,
            resume=resume,
            overwrite=overwrite,
            load=load,
            progress=raise_if_cancelled,
        )
    finally:
        has_exited.set()
        LOOP.reset(token)


def _validate_report_path(path: Path) -> None:
    """Before any judge is called, create the parent directory, and check that only an older report can be replaced."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    elif path.is_dir() or path.stat().st_size:
        try:
            read_report(path)
        except InputError:
            raise InputError(f"{path} exists and is not a report on judges; choose another path") from None
