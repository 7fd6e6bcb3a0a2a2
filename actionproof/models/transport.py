"""HTTP requests to an endpoint: a total deadline, retries, and errors that hold no secret."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx2
import openai

from actionproof.errors import PolicyError, ProviderError
from actionproof.models.endpoint import Endpoint
from actionproof.runtime.redaction import Redactor
from actionproof.runtime.timeouts import run_with_timeout

MAX_REASON_LENGTH = 400


class HttpStatusError(PolicyError):
    """The endpoint answered with an HTTP error status. `ChatClient` decides what that means for a run.

    Attributes:
        status_code: The HTTP status.
    """

    def __init__(self, message: str, status_code: int) -> None:
        super().__init__(message)
        self.status_code = status_code


class _DeadlineHttpClient(openai.DefaultHttpxClient):
    """Limits each attempt as a whole. The timeouts of httpx restart with every byte that arrives."""

    def __init__(self, deadline_seconds: float) -> None:
        super().__init__()
        self._deadline_seconds = deadline_seconds

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        options["stream"] = False  # so that the deadline covers the body
        send_and_read = partial(super().send, request, **options)
        try:
            future = run_with_timeout(self._deadline_seconds, send_and_read)
        except TimeoutError:
            raise httpx2.ReadTimeout("the deadline passed", request=request) from None
        return future.result()


class Transport:
    """Sends requests through the `openai` package, which retries with backoff and honours `Retry-After`.

    Args:
        endpoint: The URL and the credentials.
        timeout_seconds: The deadline of each attempt, from connecting to the last byte.
        retry_count: The number of further attempts after a retryable failure.
    """

    def __init__(self, endpoint: Endpoint, timeout_seconds: float, retry_count: int) -> None:
        self._host, self._timeout_seconds = endpoint.host, timeout_seconds
        self._redactor = Redactor(endpoint.secrets)
        # Headers of a request override those that the package reads from the environment.
        self._headers = {name: openai.omit if value is None else value for name, value in endpoint.headers.items()}
        if endpoint.query:  # httpx logs each URL
            logging.getLogger("httpx2").addFilter(lambda record: endpoint.host not in record.getMessage())
        self._client = openai.OpenAI(
            base_url=endpoint.base_url,
            api_key="unused",
            default_query=endpoint.query,
            timeout=timeout_seconds + 1,  # releases the thread of an attempt that passed its deadline
            max_retries=retry_count,
            http_client=_DeadlineHttpClient(timeout_seconds),
        )

    def send_request(self, path: str, body: Mapping[str, object] | None = None) -> str:
        """POST `body` as JSON to `path`, or GET `path` if `body` is None.

        Returns:
            The response body.

        Raises:
            HttpStatusError: The last attempt had an error status.
            ProviderError: The last attempt timed out or had no response.
        """
        options: openai.RequestOptions = {"headers": self._headers}
        # Exceptions are not chained: those of the package hold the request, with its key.
        try:
            if body is None:
                return self._client.get(path, cast_to=str, options=options)
            return self._client.post(path, body=body, cast_to=str, options=options)
        except openai.APIStatusError as error:
            message = self.format_error(f"answered {error.status_code}: {_get_reason(error.body)}")
            raise HttpStatusError(message, error.status_code) from None
        except openai.APITimeoutError:
            raise ProviderError(self.format_error(f"timed out after {self._timeout_seconds:g} s")) from None
        except openai.OpenAIError as error:
            raise ProviderError(self.format_error(f"could not be reached: {error.__cause__ or error}")) from None

    def format_error(self, description: str) -> str:
        """Format a one-line message that names the endpoint and holds no secret."""
        single_line = " ".join(self._redactor.redact_text(description).split())
        return f"the endpoint at {self._host} {single_line[:MAX_REASON_LENGTH]}"


def _get_reason(body: object) -> object:
    if isinstance(body, dict):
        return body.get("message") or body.get("detail") or body or "no reason given"
    return body or "no reason given"
