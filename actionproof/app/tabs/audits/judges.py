"""The view of an audit of judges: a recorded report, or one that the visitor uploaded."""

from actionproof.app.pages import Page, build_page
from actionproof.app.query import Query
from actionproof.app.state import AppState
from actionproof.audit.judges.render import render_report_html
from actionproof.audit.judges.report import parse_report
from actionproof.errors import InputError

RECORDED_REPORT_TITLES = {"nli": "Recorded: an NLI model", "baselines": "Recorded: the two baselines"}
DEFAULT_REPORT = "nli"


def render_tab(app_state: AppState, query: Query) -> Page:
    """Render the report that the query's `report` names: a recorded one, or an upload by its ID.

    Raises:
        InputError: If there is no such report, or it is not a report on judges.
    """
    name = query.get("report") or DEFAULT_REPORT
    titles = dict(RECORDED_REPORT_TITLES)
    if name in RECORDED_REPORT_TITLES:
        path = app_state.assets / "audits" / "judges" / f"{name}.json"
        if not path.exists():
            raise InputError(f"this copy has no recorded audit: assets/audits/judges/{name}.json is missing")
        content = path.read_bytes()
    else:
        content = app_state.uploads.get_report(name)
        titles[name] = "Your upload"
    return build_page("audits/judges", {"report": name}, titles=titles, body=render_report_html(parse_report(content)))
