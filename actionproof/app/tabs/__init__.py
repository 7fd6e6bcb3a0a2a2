"""A tab is `NAME.py` with a function `render_tab(app_state, query)`, a template `NAME.html`, and a name in `TABS`."""

TABS = ["compare", "replays", "results", "playground", "prove", "audits", "about"]
