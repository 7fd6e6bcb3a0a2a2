"""Count the findings of many transcripts, in memory that does not grow with their number."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from actionproof.audit.traces.detector import detect_findings
from actionproof.audit.traces.findings import FINDING_KINDS, Finding, FindingKind
from actionproof.audit.traces.tools import ToolEffect, classify_call
from actionproof.records.imported import Imported

MAX_LISTED_TOOLS = 1000  # for each effect; further tools are audited, but not named in the summary


class TraceAuditor:
    """Audits transcripts one at a time, and keeps their totals.

    Attributes:
        write_patterns: Globs of the write tools' names. If there are none, the write tools are inferred.
        episode_count: The number of audited transcripts.
        error_episode_count: How many of them have a finding that is an error.
        finding_counts: The number of findings of each kind.
    """

    def __init__(self, write_patterns: Sequence[str] = ()) -> None:
        self.write_patterns = list(write_patterns)
        self.episode_count = 0
        self.error_episode_count = 0
        self.finding_counts: Counter[FindingKind] = Counter()
        self._tool_names: defaultdict[ToolEffect, set[str]] = defaultdict(set)

    def audit_transcript(self, transcript: Imported) -> list[Finding]:
        """Return the findings of one transcript, and add them to the totals."""
        effects = [classify_call(step.call, self.write_patterns) for step in transcript.steps]
        for step, effect in zip(transcript.steps, effects, strict=True):
            if len(self._tool_names[effect]) < MAX_LISTED_TOOLS:
                self._tool_names[effect].add(step.call.tool)
        findings = detect_findings(transcript, effects)
        self.episode_count += 1
        self.error_episode_count += any(FINDING_KINDS[finding.kind].is_error for finding in findings)
        self.finding_counts.update(finding.kind for finding in findings)
        return findings

    def list_tools(self, effect: ToolEffect) -> list[str]:
        """Return the sorted names of the tools that had a call with `effect`."""
        return sorted(self._tool_names[effect])

    def format_headline(self) -> str:
        """Return one sentence with the number of conversations that have an error."""
        noun = "conversation" if self.episode_count == 1 else "conversations"
        verb = "has" if self.error_episode_count == 1 else "have"
        return f"{self.error_episode_count:,} of {self.episode_count:,} {noun} {verb} an error."

    def list_tool_groups(self) -> list[tuple[str, str]]:
        """Return (title, names) pairs that say how the tools were classified."""
        origin = "from --write-tools" if self.write_patterns else "inferred"
        groups = [(f"Write tools ({origin})", ", ".join(self.list_tools("write")) or "none was called")]
        other_titles: dict[ToolEffect, str] = {"read": "Read tools", "mixed": "Tools that may read or write"}
        return groups + [
            (title, ", ".join(names)) for effect, title in other_titles.items() if (names := self.list_tools(effect))
        ]

    def build_summary(self) -> dict[str, Any]:
        """Return every key of the JSON output but `findings`."""
        return {
            "audit": "traces",
            "format": 1,
            "episode_count": self.episode_count,
            "error_episode_count": self.error_episode_count,
            "finding_counts": {kind: self.finding_counts[kind] for kind in FINDING_KINDS},
            "write_tools": self.list_tools("write"),
            "write_tools_inferred": not self.write_patterns,
            "read_tools": self.list_tools("read"),
        }
