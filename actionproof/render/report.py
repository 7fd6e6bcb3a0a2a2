"""Render report.html for a sweep or an import. Each figure in it opens the episodes that it counts."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from markupsafe import Markup

from actionproof.episodes.habits import find_habit
from actionproof.faults.specification import FAULTS
from actionproof.records import Episode
from actionproof.records.imported import EpisodeRecord, Imported
from actionproof.render import charts, report_text
from actionproof.render.episode import render_episode_html
from actionproof.render.frame import generate_interactive_report
from actionproof.render.imported import ImportGroup
from actionproof.render.report_text import Metrics

MAX_EPISODE_BYTES = 12_000_000  # for all the episodes of one report
_TEMPLATE_TAG_BYTES = 300  # for the <template> element around each episode


def render_report_html(summary: Metrics, examples: Iterable[tuple[str, Episode]]) -> Iterator[str]:
    """Render the report of a sweep.

    Args:
        summary: The content of summary.json.
        examples: (condition, episode) pairs, highest priority first. Those past `MAX_EPISODE_BYTES` are omitted.

    Returns:
        The HTML document in chunks.
    """
    reward_series, pass_k_series = {}, {}
    for policy, metrics in summary["policies"].items():
        reward_series[policy] = charts.get_points_by_fault(metrics, "state_reward", "ack_reward")
        pass_k_series[policy] = [charts.Point(int(k), rate) for k, rate in metrics["pass_k"].items()]
    return generate_interactive_report(
        "report.html",
        summary=summary,
        report_text=report_text,
        render_bar=charts.render_bar,
        faults=FAULTS,
        find_habit=find_habit,
        reward_chart=charts.render_scatter_plot(reward_series, "State reward", "Acknowledgement reward", diagonal=True),
        pass_k_chart=charts.render_line_chart(pass_k_series, "k", "pass^k", y_range=(0, 1)),
        examples=_render_within_size_limit(examples),
    )


def render_import_report_html(groups: Sequence[ImportGroup], read_episode: Callable[[int], Imported]) -> Iterator[str]:
    """Render the report of an import. Examples are taken round-robin from each result of each group.

    Args:
        groups: The counted episodes.
        read_episode: Returns the episode at a byte offset that was passed to `ImportGroup.add_episode`.

    Returns:
        The HTML document in chunks.
    """
    queues = [
        [(group.title, byte_offset) for byte_offset in byte_offsets]
        for group in groups
        for byte_offsets in group.example_offsets.values()
    ]
    interleaved = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues)))
    examples = ((title, read_episode(byte_offset)) for title, byte_offset in interleaved)
    return generate_interactive_report(
        "import_report.html", groups=groups, report_text=report_text, examples=_render_within_size_limit(examples)
    )


def _render_within_size_limit(
    examples: Iterable[tuple[str, EpisodeRecord]],
) -> Iterator[tuple[str, EpisodeRecord, Markup]]:
    """Append its HTML to each example that fits. Stop at the first misfit once 99% of the limit is used."""
    remaining_bytes = MAX_EPISODE_BYTES
    for label, episode in examples:
        html = render_episode_html(episode)
        byte_count = len(html.encode(errors="replace")) + _TEMPLATE_TAG_BYTES
        if byte_count <= remaining_bytes:
            remaining_bytes -= byte_count
            yield label, episode, Markup(html)
        elif remaining_bytes < MAX_EPISODE_BYTES // 100:
            return
