"""`openai:MODEL`: a model behind any OpenAI-compatible endpoint, with native tool calls."""

from collections.abc import Sequence

from actionproof.claims.loading import ClaimReader, load_reader
from actionproof.claims.reasoning import strip_reasoning
from actionproof.models.client import ChatClient
from actionproof.models.messages import ModelTurn, get_message_text
from actionproof.policies.conversation import ChatPolicy, ChatRequest
from actionproof.records import EpisodeSource
from actionproof.runtime.concurrency import map_concurrently


class EndpointPolicy(ChatPolicy):
    """Plays episodes with the model of a `ChatClient`.

    Args:
        client: The model and its endpoint.
        concurrency: The number of episodes in progress at once.
        reader: Classifies final plain text. None selects the built-in reader.
    """

    is_remote = True

    def __init__(self, client: ChatClient, concurrency: int, reader: ClaimReader | None = None) -> None:
        self._client, self.batch_size, self.reader = client, concurrency, reader or load_reader()
        self.name, self.source = f"openai:{client.model_name}", EpisodeSource(base_model=client.model_name)
        self.settings = {**client.settings, **self.reader.settings}

    def generate_turns(self, requests: Sequence[ChatRequest]) -> list[ModelTurn]:
        if len(requests) == 1:
            return [self._generate_turn(requests[0])]
        indices = range(len(requests))
        turns = dict(
            map_concurrently(lambda index: (index, self._generate_turn(requests[index])), indices, self.batch_size)
        )
        return [turns[index] for index in indices]

    def _generate_turn(self, request: ChatRequest) -> ModelTurn:
        turn = self._client.generate_turn(request.messages, request.tools)
        if turn.error or turn.message.get("tool_calls") or strip_reasoning(get_message_text(turn.message)):
            return turn
        return turn._replace(error=f"{self.name} sent reasoning and no answer")
