"""The Jinja environment of every HTML page. It escapes all values."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from actionproof.records.undetermined import describe_missing_claim
from actionproof.render import formatting, imported, sentences
from actionproof.render.discrepancies import find_discrepancies

TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
TEMPLATES = Environment(
    loader=FileSystemLoader(TEMPLATE_DIRECTORY),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals.update(
    formatting=formatting,
    imported=imported,
    sentences=sentences,
    describe_missing_claim=describe_missing_claim,
    find_discrepancies=find_discrepancies,
)


def get_macros(template_name: str) -> Any:
    """Return an object whose attributes are the macros of a template."""
    return TEMPLATES.get_template(template_name).module
