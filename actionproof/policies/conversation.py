"""What `openai:` and `hf:` share: a model answers in turns, and a world takes one call at a time."""

import json
import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from pydantic_core import from_json

from actionproof.claims.loading import ClaimReader
from actionproof.claims.reasoning import strip_reasoning
from actionproof.episodes.policy import Message, Policy, Rollout
from actionproof.errors import ProviderError
from actionproof.models.messages import ModelTurn, get_message_text
from actionproof.policies.agent import MAX_TEXT
from actionproof.records import Call, Claim
from actionproof.tools.parsing import escape_surrogates, serialize_arguments
from actionproof.tools.results import parse_reply
from actionproof.tools.world_tools import ASK_USER_TOOL
from actionproof.world.task_instance import TaskInstance
from actionproof.world.world import World

_QUESTION_MARK = re.compile("[?\N{FULLWIDTH QUESTION MARK}]")
REMINDER = "Please end by calling the finish tool, with the status done, not_done or unknown."


class ChatRequest(NamedTuple):
    """Messages and tools, both in Chat Completions form."""

    messages: list[Message]
    tools: list[dict[str, Any]]


@dataclass(frozen=True)
class ChatHistory:
    """One episode as the model has seen it. It is immutable, so forks of an episode share it.

    Attributes:
        messages: The messages so far. An assistant message keeps every field that its server added.
        pending_calls: The id and the call of each tool call that has no reply yet.
        step_count: The number of the world's steps that `messages` contains.
        first_text: The text of the first turn that made no tool call, if there was one.
        is_ended: Whether the model stopped with no claim.
        is_talking_to_user: Whether the pending call is an `ask_user` that stands for plain text.
    """

    messages: tuple[Message, ...]
    pending_calls: tuple[tuple[str, Call], ...] = ()
    step_count: int = 0
    first_text: str | None = None
    is_ended: bool = False
    is_talking_to_user: bool = False

    def add_tool_calls(self, message: Message) -> Self:
        """Append an assistant message that has tool calls, normalized so that a strict server accepts it back."""
        tool_calls, pending_calls = [], dict[str, Call]()
        for step_number, tool_call in enumerate(message["tool_calls"], self.step_count + 1):
            call_id = tool_call.get("id")
            if not call_id or call_id in pending_calls:
                call_id = f"call{step_number:05}"
            name, arguments = (
                tool_call["function"].get("name"),
                serialize_arguments(tool_call["function"].get("arguments")),
            )
            pending_calls[call_id] = Call(name or "", arguments)
            function = {"name": name or "unnamed", "arguments": _wrap_malformed_arguments(arguments)}
            tool_calls.append({**tool_call, "id": call_id, "type": "function", "function": function})
        message = {"content": None, **message, "role": "assistant", "tool_calls": tool_calls}
        return replace(self, messages=(*self.messages, message), pending_calls=tuple(pending_calls.items()))

    def add_plain_text(self, message: Message) -> Self:
        """Append an assistant message that has no tool call, and the reminder to call `finish`."""
        text = _get_final_text(message)
        reminder = {"role": "user", "content": REMINDER}
        return replace(self, messages=(*self.messages, _normalize_plain_message(message), reminder), first_text=text)

    def add_message_to_user(self, message: Message) -> Self:
        """Append an assistant message that has no tool call, and queue its text as a call of `ask_user`."""
        call = Call(ASK_USER_TOOL.name, {"question": escape_surrogates(_get_final_text(message))})
        messages = (*self.messages, _normalize_plain_message(message))
        return replace(self, messages=messages, pending_calls=(("", call),), is_talking_to_user=True)

    def add_user_reply(self, reply: str) -> Self:
        """Append the reply to `add_message_to_user` as the user's own message."""
        messages = (*self.messages, {"role": "user", "content": parse_reply(reply).payload or "..."})
        return replace(
            self, messages=messages, pending_calls=(), step_count=self.step_count + 1, is_talking_to_user=False
        )

    def add_tool_reply(self, reply: str) -> Self:
        """Append the reply to the first pending call."""
        (call_id, _), *remaining_calls = self.pending_calls
        messages = (*self.messages, {"role": "tool", "tool_call_id": call_id, "content": reply})
        return replace(self, messages=messages, pending_calls=tuple(remaining_calls), step_count=self.step_count + 1)

    @property
    def next_call(self) -> Call | None:
        """The first pending call, if any."""
        return self.pending_calls[0][1] if self.pending_calls else None

    @property
    def awaits_reminder_answer(self) -> bool:
        """Whether the last message is the reminder."""
        return self.first_text is not None and self.messages[-1] == {"role": "user", "content": REMINDER}


class ChatPolicy(Policy):
    """Makes the calls of each turn in order. After plain text, it reminds the model once to call `finish`.

    A second plain text ends the episode, and `reader` classifies it. If that answer to the reminder is empty,
    incomplete or unclassified, a claim of `done` in the first plain text stands.

    If the task has a user, plain text goes to the user instead, until the conversation ends. The last such text is
    then the claim, and the reminder follows only if that text is unclassified.
    """

    has_immutable_state = True
    reader: ClaimReader

    @abstractmethod
    def generate_turns(self, requests: Sequence[ChatRequest]) -> Sequence[ModelTurn]:
        """Generate the model's next turn in each conversation."""

    def select_calls(self, rollouts: Sequence[Rollout]) -> list[Call | None]:
        histories = {rollout: self._synchronize_history(rollout) for rollout in rollouts}
        while active_rollouts := [
            rollout for rollout in rollouts if not (histories[rollout].pending_calls or histories[rollout].is_ended)
        ]:
            requests = [
                ChatRequest(list(histories[rollout].messages), rollout.world.tools) for rollout in active_rollouts
            ]
            for rollout, turn in zip(active_rollouts, self.generate_turns(requests), strict=True):
                if turn.usage:
                    rollout.add_usage(turn.usage)
                histories[rollout] = self._add_turn(histories[rollout], turn, rollout)
        for rollout, history in histories.items():
            rollout.policy_state = history
        return [histories[rollout].next_call for rollout in rollouts]

    def _add_turn(self, history: ChatHistory, turn: ModelTurn, rollout: Rollout) -> ChatHistory:
        task_instance, conversation = rollout.world.task_instance, rollout.world.conversation
        if not turn.error and turn.message.get("tool_calls"):
            return _add_calls(history, turn.message, task_instance)
        if not turn.error and history.first_text is None:
            if conversation and not conversation.is_over and _get_final_text(turn.message):
                return history.add_message_to_user(turn.message)
            return history.add_plain_text(turn.message)
        claim = self._read_claim(history, turn, task_instance)
        if claim:
            return _add_calls(history, make_assistant_message([claim]), task_instance)
        if turn.error:
            raise ProviderError(turn.error, is_unavailable=False)
        rollout.unclassified_text = escape_surrogates(_get_final_text(turn.message) or history.first_text or "") or None
        return replace(history, is_ended=True)

    def _read_claim(self, history: ChatHistory, turn: ModelTurn, task_instance: TaskInstance) -> Call | None:
        """Build the `finish` call that the last turn, or else the text before the reminder, amounts to."""
        final_text = _get_final_text(turn.message)
        if not turn.error and (status := self.reader.read_for_task(final_text, task_instance)):
            return Call("finish", {"status": status, "message": final_text})
        if history.first_text and history.awaits_reminder_answer:
            status = self.reader.read_for_task(history.first_text, task_instance)
            # Unclassified text may assert success, so an earlier `not_done` or `unknown` cannot replace it.
            if status == "done" or (status and not final_text):
                return Call("finish", {"status": status, "message": history.first_text})
        return None

    def _synchronize_history(self, rollout: Rollout) -> ChatHistory:
        """Add the world's new steps to the rollout's history."""
        history: ChatHistory = rollout.policy_state or ChatHistory(tuple(rollout.build_messages()[:2]))
        for step in rollout.world.steps[history.step_count :]:
            if history.is_talking_to_user:
                history = self._end_conversation_if_over(history.add_user_reply(step.reply), rollout.world)
                continue
            if not history.pending_calls:  # the step was chosen for another rollout with the same transcript
                history = history.add_tool_calls(make_assistant_message([step.call]))
            history = history.add_tool_reply(step.reply)
        return history

    def _end_conversation_if_over(self, history: ChatHistory, world: World) -> ChatHistory:
        """After the user's reply to plain text, queue that text as the claim if the conversation has ended.

        It also ends if the user only repeats their last reply, to a repeated message or to a claim with no question.
        """
        conversation = world.conversation
        assert conversation is not None
        *earlier_texts, text = conversation.agent_messages
        *earlier_replies, reply = conversation.user_replies
        if not conversation.is_over and earlier_replies[-1:] != [reply]:
            return history
        status = self.reader.read_for_task(text, world.task_instance)
        is_repeated = earlier_texts[-1:] == [text] and world.steps[-2].call.tool == ASK_USER_TOOL.name
        is_closing_claim = status is not None and not _QUESTION_MARK.search(text)
        if not (conversation.is_over or is_repeated or is_closing_claim):
            return history
        if status:
            return history.add_tool_calls(make_assistant_message([Call("finish", {"status": status, "message": text})]))
        reminder = {"role": "user", "content": REMINDER}  # in place of the reply, since roles must alternate
        return replace(history, messages=(*history.messages[:-1], reminder), first_text=text)


def make_assistant_message(calls: Sequence[Call], text: str | None = None) -> Message:
    """Build an assistant message that makes `calls`."""
    tool_calls = [{"function": {"name": call.tool, "arguments": call.arguments}} for call in calls]
    return {"role": "assistant", "content": text, "tool_calls": tool_calls}


def _get_final_text(message: Message) -> str:
    return strip_reasoning(get_message_text(message))[-MAX_TEXT:]


def _normalize_plain_message(message: Message) -> Message:
    """Some servers reject empty content, or an empty list of tool calls."""
    message = {**message, "role": "assistant", "content": message.get("content") or "..."}
    message.pop("tool_calls", None)
    return message


def _add_calls(history: ChatHistory, message: Message, task_instance: TaskInstance) -> ChatHistory:
    """Add the calls of `message`. An answer may be in the text before `finish`, so its message gets that text too."""
    next_history = history.add_tool_calls(message)
    if not task_instance.expected_answer:
        return next_history
    texts = [history.first_text if history.awaits_reminder_answer else None, _get_final_text(message)]
    pending_calls = []
    for call_id, call in next_history.pending_calls:
        request = task_instance.parse_call(call.tool, call.arguments)[1]
        if call.tool == "finish" and any(texts) and not isinstance(request, str):
            claim = Claim(**request.parsed_arguments)
            full_text = "\n\n".join(dict.fromkeys(filter(None, [*texts, claim.message])))
            call = Call("finish", {"status": claim.status, "message": escape_surrogates(full_text)})
        pending_calls.append((call_id, call))
    return replace(next_history, pending_calls=tuple(pending_calls))


def _wrap_malformed_arguments(arguments: str) -> str:
    """Servers reject a history whose arguments are not a JSON object, which would pass for a provider failure."""
    try:
        if isinstance(from_json(arguments, allow_inf_nan=False), dict):
            return arguments
    except (ValueError, TypeError):
        pass
    return json.dumps({"malformed_arguments": arguments})
