"""Keep the headers that the openai package reads from environment variables away from other endpoints."""

import os
from urllib.parse import urlsplit

HEADER_VARIABLES = ("OPENAI_CUSTOM_HEADERS", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID")


def list_withheld_variables(url: str) -> list[str]:
    """Return the `HEADER_VARIABLES` that are set, unless `url` has the origin of `OPENAI_BASE_URL` or its default."""
    environment_url = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com"
    if urlsplit(url)[:2] == urlsplit(environment_url)[:2]:
        return []
    return [name for name in HEADER_VARIABLES if name in os.environ]
