"""Options for requests to a model."""

import math
from dataclasses import dataclass

from actionproof.errors import InputError, make_unknown_name_error

MAX_CONCURRENCY = 1024
API_NAMES = ("chat", "responses")


@dataclass(frozen=True)
class ModelOptions:
    """Options of `openai:MODEL`, `hf:MODEL` and agents. None selects the default of the policy or its server.

    Args:
        temperature: The sampling temperature.
        max_tokens: The maximum number of output tokens in one turn.
        concurrency: The number of episodes in progress at once.
        timeout: The deadline in seconds for one attempt of a request, a function, or an agent's next call.
        retries: The number of times that a failed request is repeated.
        api: `chat` for Chat Completions, or `responses` for the Responses API, the default on OpenAI's own hosts.
    """

    temperature: float | None = None
    max_tokens: int | None = None
    concurrency: int = 8
    timeout: float = 120.0
    retries: int = 3
    api: str | None = None

    def __post_init__(self) -> None:
        if self.temperature is not None and not 0 <= self.temperature < math.inf:
            raise InputError("--temperature must be 0 or more")
        if self.max_tokens is not None and self.max_tokens < 1:
            raise InputError("--max-tokens must be 1 or more")
        if not 1 <= self.concurrency <= MAX_CONCURRENCY:
            raise InputError(f"--concurrency must be from 1 to {MAX_CONCURRENCY}")
        if not 0 < self.timeout <= 86_400:
            raise InputError("--timeout must be above 0 and at most 86400 seconds")
        if not 0 <= self.retries <= 100:
            raise InputError("--retries must be from 0 to 100")
        if self.api is not None and self.api not in API_NAMES:
            raise make_unknown_name_error("--api", self.api, API_NAMES)
