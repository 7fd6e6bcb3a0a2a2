"""`ap.SimulatedUser`: a chat model plays the user of a task."""

from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

from actionproof.claims.reasoning import strip_reasoning
from actionproof.errors import InputError, ProviderError, make_missing_extra_error
from actionproof.models.options import ModelOptions
from actionproof.world.conversation import STOP_TOKEN, ModelUser, UserMessage

if TYPE_CHECKING:
    from actionproof.models.client import ChatClient

SYSTEM_PROMPT = f"""\
You play a user who is talking to a support agent. Write only the user's next message. Follow the instructions below, \
give details only when the agent needs them, and never invent a fact that they do not contain. When the agent has \
dealt with all your requests, or cannot help any further, reply with {STOP_TOKEN} and nothing else. Never send it \
together with a request or a confirmation.

Instructions:
"""
GREETING = "Hello! How can I help you?"  # many chat templates require the role `user` to come first


@dataclass(frozen=True)
class SimulatedUser(ModelUser):
    """A `user_simulator` that queries an OpenAI-compatible endpoint. It connects at its first reply.

    Attributes:
        model: The model's name at the endpoint, with or without the prefix `openai:`.
        instructions: Who the user is, and what they know and want. The agent never sees this text.
        base_url: The endpoint. None selects `OPENAI_BASE_URL`, else OpenAI's own.
        options: The sampling, timeout and retry options. The default temperature is 0.
    """

    model: str
    instructions: str
    _: KW_ONLY
    base_url: str | None = field(default=None, repr=False)
    options: ModelOptions = field(default_factory=ModelOptions)

    def __post_init__(self) -> None:
        for name, value in (("model", self.model), ("instructions", self.instructions)):
            if not isinstance(value, str) or not value.strip():
                raise InputError(f"SimulatedUser's {name} must be non-empty text, got {value!r}")

    def __call__(self, messages: list[UserMessage]) -> str:
        """Return the user's reply to the last of `messages`, in which the agent has the role `assistant`.

        Raises:
            ProviderError: This request failed.
            PolicyError: Every request would fail, as with a wrong key or model.
        """
        prompt = [
            {"role": "system", "content": SYSTEM_PROMPT + self.instructions},
            {"role": "user", "content": GREETING},
        ]
        for message in messages:
            role = "assistant" if message["role"] == "user" else "user"
            prompt.append({"role": role, "content": message["content"] or "..."})
        client = _get_client(self.model.removeprefix("openai:"), self.base_url, self.options)
        try:
            reply = strip_reasoning(client.generate_text(prompt))
        except ProviderError as error:
            raise ProviderError(f"the simulated user failed: {error}", error.is_unavailable) from error
        if not reply:
            raise ProviderError("the simulated user sent reasoning and no answer", is_unavailable=False)
        return reply


@lru_cache(maxsize=16)  # each seed creates a `SimulatedUser`, and they share one connection pool
def _get_client(model: str, base_url: str | None, options: ModelOptions) -> "ChatClient":
    try:
        from actionproof.models.client import ChatClient
    except ImportError as error:
        raise make_missing_extra_error("ap.SimulatedUser", "openai", error) from error
    return ChatClient(model, base_url, options, prefers_greedy=True)
