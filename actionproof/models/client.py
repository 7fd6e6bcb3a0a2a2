"""The chat client that policies, judges, readers and audits share."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from pydantic import ValidationError

from actionproof.episodes.policy import Message
from actionproof.errors import PolicyError, ProviderError, RejectedRequestError
from actionproof.models.chat_completions import ChatCompletionsFormat
from actionproof.models.endpoint import OPENAI_KEY_VARIABLE, is_openai_host, resolve_endpoint, select_api
from actionproof.models.messages import ModelTurn, get_message_text
from actionproof.models.options import ModelOptions
from actionproof.models.responses import ResponsesFormat
from actionproof.models.transport import HttpStatusError, Transport
from actionproof.runtime.redaction import Redactor

# These statuses reject one request, such as one that is too long. Past the count, they indicate a permanent cause.
REJECTION_STATUSES = (400, 413, 422)
MAX_ISOLATED_REJECTIONS = 4

_NAMES_RESPONSES_API = re.compile(r"v1/responses|responses api", re.IGNORECASE)
_NAMES_MAX_TOKENS = re.compile(r"(?:support|use).*max_completion_tokens|max_tokens.*support", re.IGNORECASE)
_NAMES_ENCRYPTED_CONTENT = re.compile(r"encrypted.content.{0,40}support|\binclude\b", re.IGNORECASE)


class ChatClient:
    """A model behind an OpenAI-compatible endpoint, through Chat Completions or the Responses API. It is thread-safe.

    No turn, setting or error holds a credential of the endpoint, or more of its URL than the host and the port.

    Args:
        model: The model's name at the endpoint.
        base_url: The root of the API. None selects `OPENAI_BASE_URL`, else OpenAI's own.
        options: The sampling parameters, the API, the deadline of an attempt and the retry count.
        key_variable: The environment variable that holds the key, or None to send no key.
        prefers_greedy: Whether to request temperature 0 where `options` sets none and the model accepts it.

    Attributes:
        model_name: The model's name, without the directories of a local path.
        settings: What shapes the answers, for the identity of a run.

    Raises:
        PolicyError: The URL or the key is malformed or missing.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None,
        options: ModelOptions,
        key_variable: str | None = OPENAI_KEY_VARIABLE,
        prefers_greedy: bool = False,
    ) -> None:
        self._endpoint = resolve_endpoint(base_url, key_variable, os.environ)
        self._transport = Transport(self._endpoint, options.timeout, options.retries)
        self._key_variable, self._options = key_variable or OPENAI_KEY_VARIABLE, options
        self._api = select_api(self._endpoint.base_url, options.api)
        self._format = ResponsesFormat() if self._api == "responses" else ChatCompletionsFormat()
        self._parameters = self._build_parameters(model, prefers_greedy)
        self._rejection_counter, self._has_succeeded = itertools.count(1), False
        self.model_name = PurePath(model).name if os.path.isabs(model) else model
        self.settings: dict[str, object] = {
            "temperature": options.temperature,
            "max_tokens": options.max_tokens,
            "endpoint_hash": hashlib.sha256(f"{self._endpoint.base_url} {model}".encode()).hexdigest()[:16],
        }
        if self._api == "responses":
            self.settings["api"] = self._api

    def generate_turn(self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = ()) -> ModelTurn:
        """Request the model's next turn.

        Args:
            messages: The conversation, in Chat Completions form.
            tools: The tools, in Chat Completions form.

        Returns:
            The turn. Its `error` is set if the answer is truncated, filtered, aborted or empty.

        Raises:
            ProviderError: This request failed, and a later one may succeed.
            PolicyError: Every request would fail, as with a wrong key, model or parameter.
        """
        conversation = self._format.build_body(messages, tools)
        try:
            message, usage, failure = self._format.parse_response(self._send_request(conversation))
        except ValidationError:
            description = f"sent something that is not {self._format.response_name}"
            raise ProviderError(self._transport.format_error(description)) from None
        self._has_succeeded, error = True, None
        if failure:
            is_truncated = "length" in failure or "max_output_tokens" in failure
            advice = "; raise --max-tokens" if is_truncated else ""
            error = self._transport.format_error(f"sent an incomplete answer ({failure}){advice}")
        elif not message.get("tool_calls") and not get_message_text(message).strip():
            error = self._transport.format_error("sent an empty answer")
        return ModelTurn(self._redact_message(message, conversation), usage, error)

    def generate_text(self, messages: Sequence[Message]) -> str:
        """Request an answer without tools, and return its text.

        Raises:
            ProviderError: The request failed, or the answer is truncated, filtered, aborted or empty.
            PolicyError: Every request would fail.
        """
        turn = self.generate_turn(messages)
        if turn.error:
            raise ProviderError(turn.error, is_unavailable=False)
        return get_message_text(turn.message)

    def _build_parameters(self, model: str, prefers_greedy: bool) -> dict[str, object]:
        temperature = 0 if prefers_greedy and self._options.temperature is None else self._options.temperature
        parameters: dict[str, object] = {"model": model, "temperature": temperature}
        if self._api == "responses":
            # With store=False the provider retains nothing, so reasoning makes the round trip in encrypted form.
            parameters |= {"store": False, "include": ["reasoning.encrypted_content"]}
            parameters["max_output_tokens"] = self._options.max_tokens
        elif is_openai_host(self._endpoint.base_url):
            parameters["max_completion_tokens"] = self._options.max_tokens
        else:  # some servers ignore the newer name, so it is sent only after this one is rejected
            parameters["max_tokens"] = self._options.max_tokens
        return {name: value for name, value in parameters.items() if value is not None}

    def _send_request(self, conversation: dict[str, Any]) -> str:
        parameters = self._parameters
        while True:
            try:
                return self._transport.send_request(self._format.path, parameters | conversation)
            except HttpStatusError as error:
                adapted_parameters = self._adapt_parameters(parameters, error)
                if adapted_parameters == parameters:
                    raise self._classify_error(error) from None
                self._parameters = parameters = adapted_parameters

    def _adapt_parameters(self, parameters: dict[str, object], error: HttpStatusError) -> dict[str, object]:
        """Rename or remove a parameter that `error` rejects, where that overrides no choice of the user."""
        adapted_parameters, reason = dict(parameters), str(error)
        if error.status_code not in REJECTION_STATUSES:
            return adapted_parameters
        if "max_tokens" in parameters and _NAMES_MAX_TOKENS.search(reason):
            adapted_parameters["max_completion_tokens"] = adapted_parameters.pop("max_tokens")
        if self._options.temperature is None and "temperature" in reason.lower():
            adapted_parameters.pop("temperature", None)
        if _NAMES_ENCRYPTED_CONTENT.search(reason):
            adapted_parameters.pop("include", None)
        return adapted_parameters

    def _classify_error(self, error: HttpStatusError) -> PolicyError:
        status_code, reason = error.status_code, str(error)
        if status_code in (401, 403):
            return PolicyError(
                self._transport.format_error(f"refused access ({status_code}); check {self._key_variable}")
            )
        if status_code in (404, *REJECTION_STATUSES) and self._api == "chat" and _NAMES_RESPONSES_API.search(reason):
            return PolicyError(f"{reason}; this model needs the Responses API, so pass --api responses")
        if status_code == 404:
            advice = "check the model's name, and that --base-url ends as the API's root does, such as /v1"
            if self._api == "responses":
                advice += "; for a server without the Responses API, pass --api chat"
            return PolicyError(f"{reason}; {advice}")
        if status_code not in REJECTION_STATUSES:
            return ProviderError(reason)
        if self._options.temperature is not None and "temperature" in reason.lower() and not self._has_succeeded:
            return PolicyError(f"{reason}; this model rejects temperature={self._options.temperature:g}, so omit it")
        return RejectedRequestError(reason, is_unavailable=next(self._rejection_counter) > MAX_ISOLATED_REJECTIONS)

    def _redact_message(self, message: Message, conversation: dict[str, Any]) -> Message:
        """Mask the credentials that the endpoint echoed."""
        # A value that the conversation itself contains is task data. Masking it would corrupt a correct tool call.
        conversation_text = json.dumps(conversation, ensure_ascii=False)
        secrets = self._endpoint.secrets - self._endpoint.placeholders
        redactor = Redactor((secret for secret in secrets if secret not in conversation_text), redacts_urls=False)
        text = get_message_text(message)
        if redactor.redact_text(text) != text:  # a secret may span two content parts
            message = message | {"content": text}
        redacted_message: Message = redactor.redact_document(message)
        return redacted_message
