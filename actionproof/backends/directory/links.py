"""Keep symbolic links from leaving the copy.

A link is *contained* if its target ascends no higher than the root, and after that only descends. If all links are
contained, no chain of them resolves outside the root. Every other link is disabled in the copy: its target gets a
prefix through which no path resolves. Its row keeps the original target.
"""

import os
from pathlib import Path

from actionproof.backends.directory.paths import VIRTUAL_ROOT

_DISABLED_PREFIX = "/dev/null/"  # not a directory, so opening or creating anything below it fails


def is_contained(link_path: str, target: str) -> bool:
    """Return whether a link at the relative path `link_path`, with the `target` of its row, is contained."""
    if target == VIRTUAL_ROOT or target.startswith(f"{VIRTUAL_ROOT}/"):
        return ".." not in target.split("/")
    components = [component for component in target.split("/") if component not in ("", ".")]
    ascent_count = components.count("..")
    only_ascends_first = ".." not in components[ascent_count:]
    return not os.path.isabs(target) and only_ascends_first and ascent_count <= link_path.count("/")


def read_source_target(source: Path, link_path: str) -> str:
    """Return the target for the row of a link in `source`. One that resolves inside `source` becomes contained."""
    link = source / link_path
    target = os.readlink(link)
    if is_contained(link_path, target):
        return target
    resolved_path = Path(os.path.realpath(link))
    return os.path.relpath(resolved_path, link.parent) if resolved_path.is_relative_to(source) else target


def encode_target(link_path: str, target: str, root: str) -> str:
    """Return the target that a link has in the copy at `root`, given the `target` of its row."""
    if not is_contained(link_path, target):
        return _DISABLED_PREFIX + target
    return root + target.removeprefix(VIRTUAL_ROOT) if os.path.isabs(target) else target


def decode_target(stored_target: str, root: str) -> str:
    """Return the target for the row of a link, given the one that it has in the copy at `root`."""
    return stored_target.removeprefix(_DISABLED_PREFIX).replace(root, VIRTUAL_ROOT)
