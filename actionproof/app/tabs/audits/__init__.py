"""The Audits tab: one view for each audit, under a row of links.

A view is `NAME.py` with a `render_tab(app_state, query)` that returns `build_page("audits/NAME", ...)`, its template
`NAME.html`, and an entry in `VIEWS`. It is imported when first opened, and needs only the `app` extra.
"""

import importlib

from markupsafe import Markup

from actionproof.app.pages import Page, render_template
from actionproof.app.query import Query, get_choice
from actionproof.app.state import AppState

VIEWS = {  # a title, and the question that the view answers. The first one opens by default
    "environments": ("Environments", "Can an RL environment's reward be earned without doing the task?"),
    "judges": ("Judges", "Can a judge tell from the transcript alone that an agent failed?"),
    "outputs": ("Model outputs", "Can a reviewer name what is wrong with a model's output?"),
    "traces": ("Traces", "Do an agent's own calls support what it told the user?"),
}


def render_tab(app_state: AppState, query: Query) -> Page:
    """Render the view that the parameter `view` names."""
    view = get_choice(query, "view", VIEWS)
    page: Page = importlib.import_module(f"{__name__}.{view}").render_tab(app_state, query)
    return page._replace(html=render_template("audits/views.html", views=VIEWS, view=view, body=Markup(page.html)))
