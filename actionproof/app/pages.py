"""Render the app's templates."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from jinja2 import FileSystemLoader

from actionproof.app.query import Query, build_url
from actionproof.episodes.files import serialize_json
from actionproof.records.imported import EpisodeRecord
from actionproof.render.templating import TEMPLATE_DIRECTORY, TEMPLATES

_APP_DIRECTORY = Path(__file__).parent
_APP_TEMPLATES = TEMPLATES.overlay(
    loader=FileSystemLoader([_APP_DIRECTORY / "tabs", _APP_DIRECTORY / "templates", TEMPLATE_DIRECTORY])
)


class Page(NamedTuple):
    """A tab's HTML, and the canonical query that reproduces it."""

    html: str
    query: Query


def build_page(template_name: str, query: Query, **variables: object) -> Page:
    """Render a tab.

    Args:
        template_name: `TAB` or `TAB/VIEW`, without ".html".
        query: The validated parameters. `tab` and `view` are added, and empty ones are dropped.
        **variables: The template's variables. It also gets `query`, and `update_url(**changes)`, which returns
            this page's URL with some parameters changed.
    """
    tab, _, view = template_name.partition("/")
    query = {name: value for name, value in {"tab": tab, "view": view, **query}.items() if value}

    def update_url(**changes: object) -> str:
        return build_url(**query | changes)

    return Page(render_template(f"{template_name}.html", query=query, update_url=update_url, **variables), query)


def render_template(file_name: str, **variables: object) -> str:
    """Render a template of the app or of `actionproof.render`."""
    template = _APP_TEMPLATES.get_template(file_name)
    return template.render(build_url=build_url, build_download_url=build_download_url, **variables)


def build_download_url(episodes: Iterable[EpisodeRecord]) -> str:
    """Return a replay file as a data URL, so that the server stores no file."""
    return "data:application/json;charset=utf-8," + quote(serialize_json(list(episodes)), safe=":,[]{}")
