"""Render episodes as HTML for theme.css. The HTML has no script, so it works both offline and in the app."""

from typing import NamedTuple

from actionproof.records import Episode, Scenario, Step
from actionproof.records.imported import EpisodeRecord, Imported
from actionproof.render.templating import get_macros


class PartialEpisode(NamedTuple):
    """An episode that is still running, and so has no verdict."""

    policy: str
    scenario: Scenario
    instruction: str
    steps: list[Step]
    system_prompt: str | None = None


type EpisodeSnapshot = Episode | PartialEpisode


def render_episode_html(episode: EpisodeRecord) -> str:
    """Return an HTML fragment with the task, the steps, the claim, the row changes and both rewards."""
    template_name = "imported.html" if isinstance(episode, Imported) else "episode.html"
    return str(get_macros(template_name).render_episode(episode))
