"""Keep secrets out of a new domain file: each value that holds one becomes a reference to an environment variable."""

import os
import re

from actionproof.runtime.redaction import is_secret_name

_PLACEHOLDER = re.compile(r"\{\w+\}(/|$)")
_EMBEDDED_SECRET = re.compile(
    r"""://[^\s/:@]*:\S+@                                     # the password of a URL
    | (password|passwd|pwd|secret|token|key)["']?\s*[=:]\s*\S  # a pair in a connection string, a query or JSON
    | \b(bearer|authorization:)\s""",
    re.I | re.VERBOSE,
)


class SecretVariables:
    """Collects the secrets of one file.

    Attributes:
        values: The value of each variable that the file refers to.
    """

    def __init__(self) -> None:
        self.values: dict[str, str] = {}

    def encode_value(self, name: str, value: str) -> str:
        """Return the text for `value` in the file: `${VARIABLE}` if it holds a secret, and otherwise itself.

        Args:
            name: The variable or the option that has this value. The new variable is named after it.
            value: What the server must receive.
        """
        has_secret_name = is_secret_name(name) and not _PLACEHOLDER.match(value)
        if not value or not (has_secret_name or _EMBEDDED_SECRET.search(value)):
            return value.replace("${", "$${")
        return self.add_variable(name, value)

    def add_variable(self, name: str, value: str) -> str:
        """Return a reference to a variable for `value`. Its name is not one that has another value now."""
        variable_name = re.sub(r"\W", "_", name.lstrip("-")).upper()
        while self.values.get(variable_name, os.environ.get(variable_name, value)) != value:
            variable_name = f"ACTIONPROOF_{variable_name}"
        self.values[variable_name] = value
        return f"${{{variable_name}}}"

    def list_unset_names(self) -> list[str]:
        """Return the variables that the user must still set."""
        return [name for name in self.values if name not in os.environ]
