"""The view of a trace audit: of the recordings, or of a log that the visitor uploaded."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from cachetools import TTLCache, cached

from actionproof.app.pages import Page, build_page
from actionproof.app.query import Query, get_choice, get_number
from actionproof.app.state import AppState
from actionproof.audit.traces.auditor import TraceAuditor
from actionproof.audit.traces.findings import FINDING_KINDS, Finding
from actionproof.audit.traces.report import format_finding_location, render_finding_html
from actionproof.audit.traces.sources import to_transcript
from actionproof.errors import InputError
from actionproof.records.imported import EpisodeRecord

PAGE_SIZE = 10
MAX_PATTERN_CHARS = 1000
_CACHE_SIZE = 8
_CACHE_TTL_SECONDS = 300


class _IndexedFinding(NamedTuple):
    episode_index: int
    finding: Finding


def render_tab(app_state: AppState, query: Query) -> Page:
    """Render the totals, one page of findings, and the selected finding's conversation.

    Raises:
        InputError: If the upload that `source` names has expired, or a parameter is invalid.
    """
    source = query.get("source", "")
    episodes: Sequence[EpisodeRecord] = (
        app_state.uploads.get_episodes(source) if source else app_state.recordings.episodes
    )
    pattern_text = query.get("write_tools", "")
    if len(pattern_text) > MAX_PATTERN_CHARS:
        raise InputError(f"write_tools can have at most {MAX_PATTERN_CHARS} characters, got {len(pattern_text)}")
    write_patterns = tuple(pattern_text.replace(",", " ").split())
    auditor, findings = _audit_episodes((source, id(episodes)), episodes, write_patterns)

    kind = get_choice(query, "kind", ["", *FINDING_KINDS])
    matches = [match for match in findings if kind in ("", match.finding.kind)]
    selected_number = get_number(query, "finding", 1, 1, max(1, len(matches)))
    page_start = (selected_number - 1) // PAGE_SIZE * PAGE_SIZE
    rows = []
    selected_html = None
    for number, (episode_index, finding) in enumerate(matches[page_start : page_start + PAGE_SIZE], page_start + 1):
        transcript = to_transcript(episodes[episode_index], "upload" if source else "recordings", episode_index + 1)
        rows.append({"number": number, "finding": finding, "location": format_finding_location(finding, transcript)})
        if number == selected_number:
            selected_html = render_finding_html(finding, transcript)
    return build_page(
        "audits/traces",
        {"source": source, "write_tools": " ".join(write_patterns), "kind": kind, "finding": query.get("finding", "")},
        source_titles={"": "Recordings", **({source: "Your upload"} if source else {})},
        auditor=auditor,
        kinds=FINDING_KINDS,
        rows=rows,
        match_count=len(matches),
        selected_number=selected_number,
        selected_html=selected_html,
    )


@cached(
    TTLCache(_CACHE_SIZE, _CACHE_TTL_SECONDS),
    key=lambda source_key, episodes, write_patterns: (source_key, write_patterns),
    lock=threading.Lock(),
)
def _audit_episodes(
    source_key: object, episodes: Sequence[EpisodeRecord], write_patterns: tuple[str, ...]
) -> tuple[TraceAuditor, list[_IndexedFinding]]:
    """Return the totals, and the findings with errors first. `source_key` identifies `episodes` in the cache."""
    auditor = TraceAuditor(write_patterns)
    findings = [
        _IndexedFinding(episode_index, finding)
        for episode_index, episode in enumerate(episodes)
        for finding in auditor.audit_transcript(to_transcript(episode, "", episode_index + 1))
    ]
    return auditor, sorted(findings, key=lambda indexed: not FINDING_KINDS[indexed.finding.kind].is_error)
