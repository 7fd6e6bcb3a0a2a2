"""Render the offline report of a trace audit, in which each finding opens its conversation at its step."""

from collections.abc import Iterator
from typing import NamedTuple

from markupsafe import Markup

from actionproof.audit.traces.auditor import TraceAuditor
from actionproof.audit.traces.findings import FINDING_KINDS, Finding, FindingKind
from actionproof.records.imported import Imported
from actionproof.render.frame import generate_interactive_report
from actionproof.render.imported import format_location
from actionproof.render.report import MAX_EPISODE_BYTES
from actionproof.render.templating import get_macros

MAX_EXAMPLE_COUNT = 200  # for each kind


class Example(NamedTuple):
    """A finding, with its location as text and its conversation as HTML if the report has room for that."""

    finding: Finding
    location: str
    html: Markup | None


class ExampleCollector:
    """Keeps the first findings of each kind. The kinds have equal shares of `MAX_EPISODE_BYTES`."""

    def __init__(self, renders_html: bool) -> None:
        self.examples: dict[FindingKind, list[Example]] = {kind: [] for kind in FINDING_KINDS}
        self._remaining_bytes = dict.fromkeys(FINDING_KINDS, MAX_EPISODE_BYTES // len(FINDING_KINDS) * renders_html)

    def add_finding(self, finding: Finding, transcript: Imported) -> None:
        """Keep `finding`, unless its kind has `MAX_EXAMPLE_COUNT` examples."""
        if len(self.examples[finding.kind]) >= MAX_EXAMPLE_COUNT:
            return
        html = None
        if self._remaining_bytes[finding.kind] > 0:
            rendered = render_finding_html(finding, transcript)
            byte_count = len(rendered.encode(errors="replace"))
            if byte_count <= MAX_EPISODE_BYTES // len(FINDING_KINDS):
                html = rendered
                self._remaining_bytes[finding.kind] -= byte_count
        self.examples[finding.kind].append(Example(finding, format_finding_location(finding, transcript), html))


def format_finding_location(finding: Finding, transcript: Imported) -> str:
    """Return the file, the episode and the step of a finding, numbered from 1 as the pages show them."""
    if finding.tool is not None:
        return f"{format_location(transcript)} · step {finding.step_index + 1}"
    position = f"after step {finding.step_index}" if finding.step_index else "before any step"
    return f"{format_location(transcript)} · {position}"


def render_finding_html(finding: Finding, transcript: Imported) -> Markup:
    """Return the conversation as an HTML fragment, with the finding marked at its turn."""
    description = FINDING_KINDS[finding.kind]
    annotation = {
        "turn_index": finding.turn_index,
        "tone": "bad" if description.is_error else "warn",
        "text": f"{description.title}: {finding.message}",
    }
    return Markup(get_macros("imported.html").render_transcript(transcript, annotation))


def render_report_html(auditor: TraceAuditor, collector: ExampleCollector) -> Iterator[str]:
    """Return report.html in chunks."""
    return generate_interactive_report(
        "trace_report.html", auditor=auditor, kinds=FINDING_KINDS, examples=collector.examples
    )
