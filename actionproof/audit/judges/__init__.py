"""Measure judges against known labels before trusting them."""

from actionproof.audit.judges.campaign_file import load_campaign
from actionproof.audit.judges.panel import Panel, build_panel
from actionproof.audit.judges.readers import load_samples
from actionproof.audit.judges.render import format_report
from actionproof.audit.judges.report import AuditFailed, AuditReport, read_report, write_report
from actionproof.audit.judges.run import aaudit_configured_panel, audit_configured_panel, run_audit
from actionproof.audit.judges.samples import Labelled, Sample
from actionproof.audit.judges.spec import AuditSpec, CalibrationSpec, Campaign, JudgeSpec, RobustnessSpec

__all__ = [
    "AuditFailed",
    "AuditReport",
    "AuditSpec",
    "CalibrationSpec",
    "Campaign",
    "JudgeSpec",
    "Labelled",
    "Panel",
    "RobustnessSpec",
    "Sample",
    "aaudit_configured_panel",
    "audit_configured_panel",
    "build_panel",
    "format_report",
    "load_campaign",
    "load_samples",
    "read_report",
    "run_audit",
    "write_report",
]
