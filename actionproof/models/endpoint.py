"""Where a request goes, and which credentials go with it. Nothing here opens a connection."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from actionproof.errors import PolicyError
from actionproof.runtime.redaction import MIN_CREDENTIAL_LENGTH, find_secrets

OPENAI_BASE_URL = "https://api.openai.com/v1"
OPENAI_KEY_VARIABLE = "OPENAI_API_KEY"
MIN_SECRET_LENGTH = 4


class MissingKeyError(PolicyError):
    """The endpoint is OpenAI's own, and no key is set."""


@dataclass(frozen=True)
class Endpoint:
    """A resolved OpenAI-compatible endpoint.

    Attributes:
        base_url: The root of the API, without credentials or query.
        host: The host and port, which is all of the URL that a message shows.
        headers: The headers to send. None marks one that the `openai` package would add from the environment.
        query: The query parameters to send.
        secrets: The values that must not appear in an error message.
        placeholders: Those of `secrets` that are short words, such as the key `none`, which a model may also write.
    """

    base_url: str
    host: str
    headers: Mapping[str, str | None] = field(repr=False)
    query: Mapping[str, str] = field(repr=False)
    secrets: frozenset[str] = field(repr=False)
    placeholders: frozenset[str] = field(repr=False)


def is_openai_host(url: str) -> bool:
    """Whether `url` is on api.openai.com or on one of its regional hosts, such as eu.api.openai.com."""
    return f".{urlsplit(url).hostname}".removesuffix(".").endswith(".api.openai.com")


def select_api(url: str, api: str | None) -> str:
    """Select `api` if it is set, else `responses` on OpenAI's own hosts and `chat` on all others."""
    return api or ("responses" if is_openai_host(url) else "chat")


def resolve_endpoint(base_url: str | None, key_variable: str | None, environment: Mapping[str, str]) -> Endpoint:
    """Resolve the URL and the credentials of an endpoint.

    The headers of `OPENAI_CUSTOM_HEADERS`, `OPENAI_ORG_ID` and `OPENAI_PROJECT_ID` are sent only to the endpoint that
    the environment itself selects, and never replace the key.

    Args:
        base_url: The URL. None selects `OPENAI_BASE_URL`, else OpenAI's own.
        key_variable: The name of the variable that holds the key, or None to send no credential of the environment.
        environment: The environment variables.

    Returns:
        The endpoint.

    Raises:
        PolicyError: The URL, the key or a header is malformed, or OpenAI's own host has no key.
    """
    environment_url = environment.get("OPENAI_BASE_URL", "").strip()
    url = _parse_url(base_url or environment_url or OPENAI_BASE_URL)
    host = url.netloc.rpartition("@")[2]
    path = url.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")
    root_url = f"{url.scheme}://{host}{path}"
    key = environment.get(key_variable, "").strip() if key_variable else ""
    if is_openai_host(root_url) and not key:
        variable = key_variable or OPENAI_KEY_VARIABLE
        raise MissingKeyError(f"openai:MODEL needs a key in {variable}, or another endpoint's --base-url")
    if not _is_header_text(key):
        raise PolicyError(f"{key_variable} holds a character that no key has")

    environment_headers = _read_environment_headers(environment)
    headers: dict[str, str | None] = dict.fromkeys(["authorization", *environment_headers])
    is_environment_endpoint = _has_origin(environment_url, url) if environment_url else is_openai_host(root_url)
    if is_environment_endpoint and key_variable == OPENAI_KEY_VARIABLE:
        if not all(map(_is_header_text, [*environment_headers, *environment_headers.values()])):
            raise PolicyError("OPENAI_CUSTOM_HEADERS, OPENAI_ORG_ID or OPENAI_PROJECT_ID is not printable ASCII")
        headers |= environment_headers

    username, password = unquote(url.username or ""), unquote(url.password or "")
    query = dict(parse_qsl(url.query))
    secrets = {key, username, password, *query.values()}
    if username or password:
        login = f"{username}:{password}"
        secrets.add(login)
        headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    elif key:
        headers["authorization"] = f"Bearer {key}"
    for name, value in headers.items():
        if value:  # in `Bearer TOKEN`, the token is also a secret by itself
            token = value.rpartition(" ")[2]
            secrets |= {token} if name == "authorization" else {value, token}
    secrets = {secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH}
    placeholders = {
        secret for secret in secrets - {password} if len(secret) < MIN_CREDENTIAL_LENGTH and secret.isalpha()
    }
    return Endpoint(root_url, host, headers, query, frozenset(secrets), frozenset(placeholders))


def find_provider_credentials(environment: Mapping[str, str]) -> set[str]:
    """Find the values in `environment` that an agent's own client may send to a model provider."""
    variables = {
        name: value
        for name, value in environment.items()
        if name.endswith(("API_KEY", "AUTH_TOKEN", "HF_TOKEN", "BASE_URL"))
    }
    header_values = _read_environment_headers(environment).values()
    tokens = [value.rpartition(" ")[2] for value in header_values]
    return {*find_secrets(variables), *(token for token in tokens if len(token) >= MIN_CREDENTIAL_LENGTH)}


def _read_environment_headers(environment: Mapping[str, str]) -> dict[str, str]:
    """Read the headers that the `openai` package takes from the environment, with names in lower case."""
    variables = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
    headers = {name: environment[variable].strip() for name, variable in variables.items() if variable in environment}
    for line in environment.get("OPENAI_CUSTOM_HEADERS", "").split("\n"):
        name, colon, value = line.partition(":")
        if colon:
            headers[name.strip().lower()] = value.strip()
    return headers


def _is_header_text(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _has_origin(text: str, url: SplitResult) -> bool:
    try:
        other = urlsplit(text)
        return (other.scheme, other.hostname, other.port) == (url.scheme, url.hostname, url.port)
    except ValueError:
        return False


def _parse_url(text: str) -> SplitResult:
    try:
        url = urlsplit(text.strip())
        # An @ after the host ends a password that contains an unescaped / or ?.
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and "@" not in "".join(url[2:]):
            return url
    except ValueError:
        pass
    raise PolicyError("--base-url must be a URL such as http://localhost:8000/v1")
