"""Remove secrets and local paths from text that goes into a report."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from actionproof.runtime.redaction import MIN_CREDENTIAL_LENGTH, Redactor, find_secrets

_ARGUMENT_SECRETS: ContextVar[tuple[str, ...]] = ContextVar("argument_secrets", default=())


@contextmanager
def register_argument_secrets(arguments: Mapping[str, object], variable_names: Iterable[str]) -> Iterator[None]:
    """Within this context, also redact the secrets in `arguments` (`--env-args`) and the values of `variable_names`."""
    values = [os.environ[name] for name in variable_names if len(os.environ[name]) >= MIN_CREDENTIAL_LENGTH]
    token = _ARGUMENT_SECRETS.set((*find_secrets(arguments), *values))
    try:
        yield
    finally:
        _ARGUMENT_SECRETS.reset(token)


def redact_text(text: str) -> str:
    """Return `text` without secret values, the scratch directory or the home directory."""
    return _make_redact_function()(text)


def redact_document(document: object) -> Any:
    """Return a copy of the JSON value `document`, with `redact_text` applied to each string value."""
    redact_string = _make_redact_function()

    def redact_value(value: object) -> object:
        if isinstance(value, dict):
            return {key: redact_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [redact_value(item) for item in value]
        return redact_string(value) if isinstance(value, str) else value

    return redact_value(document)


def _make_redact_function() -> Callable[[str], str]:
    redactor = Redactor([*find_secrets(os.environ), *_ARGUMENT_SECRETS.get()])
    home_directory = str(Path.home())
    scratch_path = re.compile(rf"{re.escape(tempfile.gettempdir())}/actionproof-audit-\w+/(?:work|site|source)/?")

    def redact_string(text: str) -> str:
        text = scratch_path.sub("", redactor.redact_text(text))
        text = text.encode(errors="replace").decode()  # a lone surrogate has no UTF-8 encoding
        return text.replace(f"{home_directory}/", "~/") if len(home_directory) > 1 else text

    return redact_string
