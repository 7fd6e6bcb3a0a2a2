"""Recognize failures that are not defects of the environment: a missing credential or an unreachable service."""

import os
import re
from collections.abc import Collection

from actionproof.audit.environments.records import truncate_line
from actionproof.errors import InputError

_SECRET_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9_]*(?:KEY|TOKEN|SECRET|PASSWORD)\b")
_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b")
_GATED_ERROR = re.compile(r"GatedRepo|gated (?:dataset|repo)", re.I)
_AUTHENTICATION_ERROR = re.compile(
    r"AuthenticationError|unauthori[sz]ed|(?:code|status|http|error)\W{1,3}401\b|\b401 client", re.I
)
_MISSING_VALUE_ERROR = re.compile(r"KeyError|missing|not set|unset|be set|\bset\b|required|not found|no api key", re.I)
_NETWORK_ERROR = re.compile(r"ConnectionError|ConnectError|URLError|OfflineMode|name resolution|Couldn't reach", re.I)
_VARIABLE_BY_VENDOR = {"huggingface": "HF_TOKEN", "prime": "PRIME_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}


class SetupError(InputError):
    """The audit could not be set up. This does not affect the environment's grade."""


class MissingCredentialError(InputError):
    """A credential is unset or was rejected.

    Args:
        credential: The name of its environment variable, or a description if the name is unknown.
        cause: The error text that indicates it.
    """

    def __init__(self, credential: str, cause: str) -> None:
        self.credential = credential
        super().__init__(
            f"{credential} is missing or was refused ({truncate_line(cause, 300)}). Set it, name it with --pass-env if "
            "the environment's code needs it, and run again, which keeps what is installed; or pass --no-credentials"
        )


class WithheldVariableError(MissingCredentialError):
    """The target needs the variable `credential`, which the user has set but not named with `--pass-env`."""

    def __str__(self) -> str:
        return (
            f"the environment needs {self.credential}, which is set but was not passed to its code. "
            f"If you trust the code with the value, add --pass-env {self.credential}"
        )


def raise_on_credential_error(error: str, passed_names: Collection[str]) -> None:
    """Raise `MissingCredentialError` if the target's `error` text indicates a missing or rejected credential.

    Args:
        error: The text of the target's exception.
        passed_names: The environment variables that the target received.
    """

    def make_error(name: str) -> MissingCredentialError:
        is_withheld = name in os.environ and name not in passed_names
        return WithheldVariableError(name, error) if is_withheld else MissingCredentialError(name, error)

    if _GATED_ERROR.search(error):
        raise make_error("HF_TOKEN")

    first_line = error.partition("\n")[0]  # later lines may be advice that names other variables
    variables = list(dict.fromkeys(_SECRET_VARIABLE.findall(first_line)))
    if _MISSING_VALUE_ERROR.search(error):
        for name in [*variables, *_VARIABLE.findall(first_line)]:
            if name in os.environ and name not in passed_names:
                raise make_error(name)
        if unset_variables := [name for name in variables if not os.environ.get(name)]:
            raise make_error(" or ".join(unset_variables))

    if _AUTHENTICATION_ERROR.search(error):
        variables += [name for vendor, name in _VARIABLE_BY_VENDOR.items() if vendor in error.lower()]
        default = "OPENAI_API_KEY" if "AuthenticationError" in error else "The key of the service that it calls"
        raise make_error(variables[0] if variables else default)


def raise_on_network_error(error: str) -> None:
    """Raise `SetupError` if the target's `error` text indicates an unreachable service."""
    if _NETWORK_ERROR.search(error):
        raise SetupError(f"set-up failed: the environment could not reach a service: {truncate_line(error, 600)}")
