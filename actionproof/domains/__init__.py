"""The built-in domains, one file each, and `load_domain`."""

import importlib
import os
from pathlib import Path

from actionproof.backends.factory import reject_connection_string
from actionproof.errors import InputError, make_unknown_name_error
from actionproof.loading import is_domain_file_spec, is_file_spec, load_object
from actionproof.world.domain import Domain

TRAINING_DOMAINS = ["shop", "bank", "calendar", "helpdesk"]
UNSEEN_DOMAINS = ["deploy"]
RECORDED_DOMAINS = TRAINING_DOMAINS + UNSEEN_DOMAINS  # these have shipped recordings, and every task in them writes
BUILT_IN_DOMAINS = [*RECORDED_DOMAINS, "support"]


def load_domain(spec: str | os.PathLike[str] | Domain) -> Domain:
    """Load a domain.

    Args:
        spec: A built-in domain's name, `path/to/domain.yaml`, `path/to/file.py:name`, or a `Domain`, which is
            returned unchanged.

    Raises:
        InputError: If `spec` is unknown, its file cannot be loaded, or the object is not a `Domain`.
    """
    if isinstance(spec, Domain):
        return spec
    spec = os.fspath(spec)
    if is_domain_file_spec(spec):
        from actionproof.domain_files.loader import load_domain_file

        return load_domain_file(Path(spec))
    if (name := spec.strip().lower()) in BUILT_IN_DOMAINS:
        domain = getattr(importlib.import_module(f"{__name__}.{name}"), name)
    elif is_file_spec(spec):
        domain = load_object(spec)
    else:
        reject_connection_string("domain", spec)
        raise make_unknown_name_error("domain", spec, [*BUILT_IN_DOMAINS, "file.py:name", "domain.yaml"])
    if not isinstance(domain, Domain):
        raise InputError(f"{spec} is a {type(domain).__name__}, not an ap.Domain")
    return domain
