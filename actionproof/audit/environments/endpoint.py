"""Find the endpoint and the model that play an audit's rollouts."""

import os
import re
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING

from actionproof.audit.environments.access import MissingCredentialError
from actionproof.errors import InputError, PolicyError
from actionproof.models.endpoint import OPENAI_KEY_VARIABLE, MissingKeyError, resolve_endpoint
from actionproof.models.options import ModelOptions

if TYPE_CHECKING:
    from actionproof.models.client import ChatClient

DEFAULT_URL = "http://localhost:8000/v1"  # vLLM's
DUMMY_STATUS = "A dummy stood in for the model."


@dataclass(frozen=True)
class Endpoint:
    """A reachable model, its base URL, and its API key, which may be empty."""

    url: str
    model: str
    api_key: str = field(repr=False)

    def create_client(self, options: ModelOptions, prefers_greedy: bool = False) -> "ChatClient":
        """Create a client of the model. The arguments are those of `ChatClient`."""
        from actionproof.models.client import ChatClient

        return ChatClient(self.model, self.url, options, OPENAI_KEY_VARIABLE if self.api_key else None, prefers_greedy)

    def ask(self, question: str) -> str:
        """Return the model's answer to `question`, or the reason that the request failed."""
        client = self.create_client(ModelOptions(timeout=300, retries=0), prefers_greedy=True)
        try:
            return client.generate_text([{"role": "user", "content": question}])
        except PolicyError as error:
            return str(error)


def find_endpoint(spec: str | None, model: str | None) -> tuple[Endpoint | None, str]:
    """Check that an endpoint serves a model.

    Args:
        spec: The value of `--endpoint`: a URL, `dummy` or `none`. None tries the default address, with no key.
        model: The value of `--model`. None selects the first model that the endpoint lists.

    Returns:
        The endpoint, or None if there is none, and a sentence for the report that says what answered.

    Raises:
        InputError: `spec` is malformed or does not answer, or the endpoint lacks `model`.
    """
    from actionproof.models.listing import is_model_listed, list_models
    from actionproof.models.transport import HttpStatusError, Transport

    url_or_keyword = (spec or os.environ.get("ACTIONPROOF_DEFAULT_ENDPOINT") or DEFAULT_URL).strip()
    if url_or_keyword.lower() == "none":
        return None, "No endpoint was asked for."
    if url_or_keyword.lower() == "dummy":
        return None, DUMMY_STATUS
    if not re.fullmatch(r"https?://[^\s/@?#]+[^\s@?#]*", url_or_keyword):
        raise InputError(
            f"--endpoint must be dummy, none, or a URL such as {DEFAULT_URL}; a key goes in OPENAI_API_KEY"
        )
    # An unknown process may listen at the default address, so it gets no credential.
    api_key = os.environ.get(OPENAI_KEY_VARIABLE, "").strip() if spec else ""
    try:
        resolved = resolve_endpoint(url_or_keyword, OPENAI_KEY_VARIABLE if spec else None, os.environ)
    except MissingKeyError:
        raise MissingCredentialError(OPENAI_KEY_VARIABLE, "OpenAI's endpoint needs a key") from None
    except PolicyError as error:
        raise InputError(str(error).replace("--base-url", "--endpoint")) from None
    status_code, cause, model_ids = None, "its answer lists none", []
    try:
        model_ids = list_models(Transport(resolved, timeout_seconds=30 if spec else 3, retry_count=0))
        status_code = 200
    except PolicyError as error:
        status_code, cause = error.status_code if isinstance(error, HttpStatusError) else None, str(error)

    if model_ids:
        model = model or model_ids[0]
        if not is_model_listed(model, model_ids):
            examples = ", ".join(model_ids[:10])
            raise InputError(f"the endpoint at {resolved.host} has no model {model!r}; it has: {examples}")
    elif not spec:
        advice = " Name it with --endpoint to send it OPENAI_API_KEY." if status_code == 401 else ""
        return None, f"No model answered at the default address, {resolved.host}.{advice}"
    elif status_code in (401, 403):
        raise MissingCredentialError(OPENAI_KEY_VARIABLE, f"the endpoint at {resolved.host} answered {status_code}")
    elif not model or status_code not in (200, 404, 405):  # some servers list no models
        raise InputError(f"--endpoint gave no list of models ({cause}); check the URL, or pass --model")
    model_name = PurePath(model).name if os.path.isabs(model) else model
    return Endpoint(resolved.base_url, model, api_key), f"{model_name} answered at {resolved.host}."
