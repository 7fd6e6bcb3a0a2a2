"""Look up an environment's package on Prime Intellect's Environments Hub."""

import os
from typing import NamedTuple

from actionproof.audit.environments.access import MissingCredentialError, SetupError
from actionproof.audit.environments.records import truncate_line
from actionproof.audit.environments.targets import Target, make_not_found_error
from actionproof.errors import InputError


class HubPackage(NamedTuple):
    """A pip requirement, and the index that serves it unless it is a direct URL."""

    requirement: str
    index_url: str | None


def fetch_hub_package(target: Target) -> HubPackage:
    """Return the package of `target`, which must have a `hub_url`.

    Raises:
        MissingCredentialError: If the Hub requires a valid `PRIME_API_KEY`.
        InputError: If the Hub has no such environment.
        SetupError: If the Hub is unreachable, or has no package for it.
    """
    import httpx2

    assert target.hub_url
    headers = {"User-Agent": "actionproof"}
    if api_key := os.environ.get("PRIME_API_KEY", "").strip():
        if not (api_key.isascii() and api_key.isprintable()):  # the client's error would quote it
            raise InputError("PRIME_API_KEY is not printable ASCII")
        headers["Authorization"] = f"Bearer {api_key}"  # dropped on a redirect to another origin
    try:
        response = httpx2.get(target.hub_url, headers=headers, timeout=30, follow_redirects=True)
        if not response.is_success:
            raise _make_status_error(target, response.status_code, response.text)
        body = response.json()
        entry = body.get("data", body)
    except InputError:
        raise
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, AttributeError) as error:
        raise SetupError(f"set-up failed: the Hub could not be reached: {error}") from None
    if index_url := entry.get("simple_index_url"):
        return HubPackage(f"{target.name}=={target.version}" if target.version else target.name, index_url)
    if wheel_url := entry.get("wheel_url"):
        return HubPackage(f"{target.name} @ {wheel_url}", None)
    raise SetupError(
        f"set-up failed: the Hub has no package of {target.id}; run `prime env pull` and audit the directory"
    )


def _make_status_error(target: Target, status_code: int, body: str) -> InputError:
    cause = f"the Hub answered {status_code}: {truncate_line(body)}"
    if status_code in (401, 403):
        return MissingCredentialError("PRIME_API_KEY", cause)
    if status_code == 404:
        return make_not_found_error(target.id, f"there is no such directory, and {cause}")
    return SetupError(f"set-up failed: {cause}")
