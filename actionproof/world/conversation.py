"""The conversation between an agent and a task's simulated user."""

import json
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from actionproof.errors import USER_CODE_EXCEPTIONS, PolicyError, format_exception_with_location
from actionproof.records import Step
from actionproof.runtime.watchdog import WATCHDOG, LimitExceededError
from actionproof.tools.functions import TIMEOUT_HINT
from actionproof.tools.parsing import escape_surrogates
from actionproof.tools.results import ToolResult, get_reply_status, parse_reply
from actionproof.tools.world_tools import ASK_USER_TOOL

type UserMessage = dict[str, str]  # in OpenAI chat form; the agent has the role `assistant`
type UserFunction = Callable[[list[UserMessage]], str | None]

STOP_TOKEN = "###STOP###"  # a reply that contains it ends the conversation


class ModelUser(ABC):
    """A user simulator that queries a model. It enforces its own timeout, and its replies can change between runs."""

    @abstractmethod
    def __call__(self, messages: list[UserMessage]) -> str | None:
        """Return the user's reply to the last of `messages`."""


class UserReplyCache:
    """Queries a task's simulator once for each distinct conversation, so that an episode can be played again.

    Args:
        simulator: `Task.user_simulator`.
        timeout_seconds: The time limit for a simulator that is a plain function.
        make_error: Returns the error that attributes a message to the task.
    """

    def __init__(self, simulator: UserFunction, timeout_seconds: float, make_error: Callable[[str], Exception]) -> None:
        if not callable(simulator):
            raise make_error(f"user_simulator must be a function or an ap.SimulatedUser, got {simulator!r}")
        self._simulator = simulator
        self._timeout_seconds = timeout_seconds
        self._make_error = make_error
        self._replies: dict[tuple[str, ...], str] = {}

    @property
    def reply_count(self) -> int:
        """The number of cached replies."""
        return len(self._replies)

    def get_reply(self, texts: tuple[str, ...]) -> str:
        """Return the user's next text, where `texts` alternates between the user and the agent.

        Raises:
            ProviderError: If the simulator's provider failed.
            DomainError: If the simulator has a bug.
        """
        if texts in self._replies:
            return self._replies[texts]
        messages = [{"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(texts)]
        reply = self._call_simulator(messages)
        if not isinstance(reply, str | None):
            raise self._make_error(f"its user_simulator must return text or None, got {type(reply).__name__}")
        return self._replies.setdefault(texts, STOP_TOKEN if reply is None else escape_surrogates(reply))

    def _call_simulator(self, messages: list[UserMessage]) -> object:
        if isinstance(self._simulator, ModelUser):
            return self._simulator(messages)
        try:
            return WATCHDOG.run_with_limits("user_simulator", lambda: self._simulator(messages), self._timeout_seconds)
        except PolicyError:  # from a `SimulatedUser` that the function wraps
            raise
        except LimitExceededError as error:
            raise self._make_error(f"its user_simulator {error}; {TIMEOUT_HINT}") from error
        except USER_CODE_EXCEPTIONS as error:
            raise self._make_error(f"its user_simulator raised {format_exception_with_location(error)}") from error


class Conversation:
    """What the user and the agent have said in one episode.

    Args:
        instruction: The user's first message.
        reply_cache: The source of the user's replies.
    """

    def __init__(self, instruction: str, reply_cache: UserReplyCache) -> None:
        self._texts: tuple[str, ...] = (instruction,)
        self._reply_cache = reply_cache
        self._recorded_replies: deque[str] | None = None

    @property
    def agent_messages(self) -> Sequence[str]:
        """What the agent has said to the user."""
        return self._texts[1::2]

    @property
    def user_replies(self) -> Sequence[str]:
        """The user's reply to each of `agent_messages`."""
        return self._texts[2::2]

    @property
    def is_over(self) -> bool:
        """Whether the user has ended the conversation."""
        return len(self._texts) > 1 and STOP_TOKEN in self._texts[-1]

    @contextmanager
    def use_recorded_replies(self, steps: Iterable[Step]) -> Iterator[None]:
        """Inside the block, take the user's replies from `steps`, and never query the simulator."""
        replies = (step.reply for step in steps if step.call.tool == ASK_USER_TOOL.name)
        self._recorded_replies = deque(_decode_reply(reply) for reply in replies if get_reply_status(reply) == "ok")
        try:
            yield
        finally:
            self._recorded_replies = None

    def ask_user(self, question: str) -> ToolResult:
        """Send `question` to the user, and return the result of the call.

        Raises:
            ProviderError: If the simulator's provider failed. The conversation is then unchanged.
            DomainError: If the simulator has a bug.
        """
        texts = (*self._texts, question)
        if self.is_over:
            reply = STOP_TOKEN
        elif self._recorded_replies is not None:
            reply = self._recorded_replies.popleft() if self._recorded_replies else STOP_TOKEN
        else:
            reply = self._reply_cache.get_reply(texts)
        self._texts = (*texts, reply)
        return ToolResult("ok", json.dumps(reply, ensure_ascii=False))


def _decode_reply(reply: str) -> str:
    try:
        return str(parse_reply(reply).payload)
    except ValueError:  # a corrupt record, which `verify` then reports as a differing reply
        return ""
