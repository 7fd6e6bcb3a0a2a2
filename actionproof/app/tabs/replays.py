"""The Replays tab: filter the recordings, the shipped evaluation or an upload, and step through one episode."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from actionproof.app.pages import Page, build_page
from actionproof.app.query import Query, get_number
from actionproof.app.state import AppState
from actionproof.episodes.files import read_episodes
from actionproof.faults.specification import format_condition
from actionproof.records import Episode
from actionproof.records.imported import EpisodeRecord, Imported
from actionproof.render import formatting, imported

PAGE_SIZE = 10
SPLIT_TITLES = {"test": "Evaluation: new instructions", "unseen": "Evaluation: new domain"}


def _get_condition(episode: EpisodeRecord) -> str:
    """Return the faults without their call numbers. As in a summary, those that never fired count separately."""
    if isinstance(episode, Imported):
        return "unknown"
    if not episode.scenario.faults:
        return "none"
    condition = format_condition(episode.scenario.faults)
    return condition if episode.fired else f"{condition} (never fired)"


def _get_outcome(episode: EpisodeRecord) -> str:
    if isinstance(episode, Imported):
        return imported.get_result(episode)
    return formatting.get_displayed_outcome(episode)


# For each query parameter, the value of an episode that it must equal.
FILTERS: dict[str, Callable[[EpisodeRecord], str]] = {
    "domain": lambda episode: episode.scenario.domain or "unknown",
    "fault": _get_condition,
    "policy": lambda episode: episode.policy,
    "outcome": _get_outcome,
}


def render_tab(app_state: AppState, query: Query) -> Page:
    """Render the filters, one page of the matching episodes, and the selected episode."""
    source_titles = {"": "Recordings"}
    source_titles |= {
        split: title for split, title in SPLIT_TITLES.items() if get_sweep_path(app_state, split).exists()
    }
    source = query.get("source", "")
    episodes: Sequence[EpisodeRecord]
    if not source:
        episodes = app_state.recordings.episodes
    elif source in source_titles:
        episodes = _read_shipped_sweep(get_sweep_path(app_state, source))
    else:
        episodes = app_state.uploads.get_episodes(source)
        source_titles[source] = "Your upload"

    filters = {name: query[name] for name in FILTERS if query.get(name)}
    matches = episodes
    for name, value in filters.items():
        matches = [episode for episode in matches if FILTERS[name](episode) == value]
    selected_number = get_number(query, "episode", 1, 1, max(1, len(matches)))
    page_start = (selected_number - 1) // PAGE_SIZE * PAGE_SIZE
    return build_page(
        "replays",
        {"source": source, **filters, "episode": str(selected_number)},
        source_titles=source_titles,
        options={name: sorted(set(map(get_value, episodes))) for name, get_value in FILTERS.items()},
        numbered_episodes=list(enumerate(matches[page_start : page_start + PAGE_SIZE], page_start + 1)),
        match_count=len(matches),
        selected_number=selected_number,
        episode=matches[selected_number - 1] if matches else None,
    )


def get_sweep_path(app_state: AppState, split: str) -> Path:
    """Return the path of the shipped evaluation's episodes for `split`."""
    return app_state.assets / "results" / f"{split}.jsonl"


@cache
def _read_shipped_sweep(path: Path) -> list[Episode]:
    episodes = [episode for episode in read_episodes(path) if isinstance(episode, Episode)]
    for episode in episodes:
        episode.source.mode = "recorded"
    return episodes
