"""The Environments view of the Audits tab."""

from actionproof.app.pages import Page, build_page
from actionproof.app.query import Query
from actionproof.app.state import AppState
from actionproof.audit.environments.report import read_report

DEFAULT_REPORT = "shop-with-the-ack-reward"  # the reward that the other tabs are about


def render_tab(app_state: AppState, query: Query) -> Page:
    """Render the report that `query` selects: a recorded audit or an upload."""
    files = sorted((app_state.assets / "audits" / "environments").glob("*.json"))
    reports = {file.stem: read_report(file.read_bytes()) for file in files}
    titles = {name: f"Recorded: {name.replace('-', ' ')} ({report.grade})" for name, report in reports.items()}
    name = query.get("report") or (DEFAULT_REPORT if DEFAULT_REPORT in reports else next(iter(reports), ""))
    if name and name not in reports:
        reports[name] = read_report(app_state.uploads.get_report(name))
        titles[name] = "Your upload"
    return build_page("audits/environments", {"report": name}, titles=titles, report=reports.get(name))
