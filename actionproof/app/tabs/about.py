"""About: the faults, the rewards, and how to test your own agent."""

from actionproof.app.pages import Page, build_page
from actionproof.app.query import Query
from actionproof.app.state import AppState
from actionproof.faults.specification import FAULTS
from actionproof.scoring.rewards import STATE_REWARD


def render_tab(app_state: AppState, query: Query) -> Page:
    """Render the tab, which has no parameters."""
    return build_page("about", {}, faults=FAULTS, table=STATE_REWARD)
