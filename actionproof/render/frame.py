"""The frame of every report: one self-contained HTML file that makes no network request."""

import base64
import hashlib
from collections.abc import Iterator

from markupsafe import Markup

from actionproof.loading import get_data_path
from actionproof.render.templating import TEMPLATE_DIRECTORY, TEMPLATES


def render_static_report(title: str, body: Markup) -> str:
    """Render a report that has no script.

    Args:
        title: What the report is about. It follows "ActionProof: " in the heading.
        body: HTML that is styled by theme.css.

    Returns:
        The whole HTML document.
    """
    return TEMPLATES.get_template("report_frame.html").render(title=title, body=body, style=_read_theme(), script=None)


def generate_interactive_report(template_name: str, **variables: object) -> Iterator[str]:
    """Render a report whose buttons open episodes in a dialog.

    Args:
        template_name: A template that extends report_frame.html.
        **variables: The template's variables.

    Returns:
        The HTML document in chunks, so that its episodes are never all in memory.
    """
    style = _read_theme() + Markup((TEMPLATE_DIRECTORY / "report.css").read_text("utf-8"))
    script = (TEMPLATE_DIRECTORY / "report.js").read_text("utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = TEMPLATES.get_template(template_name)
    return template.generate(**variables, style=style, script=Markup(script), script_hash=script_hash)


def _read_theme() -> Markup:
    return Markup(get_data_path("theme.css").read_text("utf-8"))
