"""The constant path under which agents and records see the copy, whose real path differs in each process."""

from typing import Any

VIRTUAL_ROOT = "/actionproof-directory"


def replace_root(document: Any, old_root: str, new_root: str) -> Any:
    """Return a copy of JSON-like data in which every string has `new_root` in place of `old_root`."""
    if isinstance(document, str):
        return document.replace(old_root, new_root)
    if isinstance(document, list):
        return [replace_root(item, old_root, new_root) for item in document]
    if isinstance(document, dict):
        return {
            key.replace(old_root, new_root): replace_root(item, old_root, new_root) for key, item in document.items()
        }
    return document
