"""Parse, validate and build query strings."""

from collections.abc import Iterable
from urllib.parse import parse_qsl, urlencode

from actionproof.errors import InputError, make_unknown_name_error

MAX_QUERY_LENGTH = 30_000

type Query = dict[str, str]


def parse_query(query_string: object) -> Query:
    """Parse a query string from the browser, with or without its "?".

    Raises:
        InputError: `query_string` is not a string of at most `MAX_QUERY_LENGTH` characters.
    """
    if not isinstance(query_string, str) or len(query_string) > MAX_QUERY_LENGTH:
        raise InputError(f"an address can have at most {MAX_QUERY_LENGTH} characters")
    return dict(parse_qsl(query_string.removeprefix("?")))


def build_url(**parameters: object) -> str:
    """Return a relative URL with the parameters that are neither None nor empty."""
    present = {name: value for name, value in parameters.items() if value not in ("", None)}
    return "?" + urlencode(present, safe=":@")


def get_choice(query: Query, name: str, choices: Iterable[str], default: str | None = None) -> str:
    """Return the parameter `name`, restricted to `choices` so that a visitor cannot name a file or a model.

    Args:
        query: The request's parameters.
        name: The parameter to read. Its value is stripped and lowercased.
        choices: The valid values.
        default: The value if the parameter is absent. If None, it is the first choice.

    Raises:
        InputError: The value is not one of `choices`.
    """
    valid_values = list(choices)
    if default is None:
        default = valid_values[0]
    value = query.get(name, "").strip().lower() or default
    if value not in valid_values:
        raise make_unknown_name_error(name, value[:80], filter(None, valid_values))
    return value


def get_number[N: (int, float)](query: Query, name: str, default: N, minimum: N, maximum: N) -> N:
    """Return the parameter `name` as a number of the same type as `default`.

    Raises:
        InputError: The value is not such a number from `minimum` to `maximum`, inclusive.
    """
    kind = "whole number" if isinstance(default, int) else "number"
    message = f"{name} must be a {kind} from {minimum} to {maximum}"
    try:
        value = type(default)(query.get(name) or default)
    except ValueError as error:
        raise InputError(message) from error
    if not minimum <= value <= maximum:
        raise InputError(message)
    return value
