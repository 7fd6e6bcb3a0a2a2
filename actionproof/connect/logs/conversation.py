"""Convert chat messages to the steps, the turns and the claim of an imported episode."""

from collections import defaultdict, deque
from typing import NamedTuple

from actionproof.claims.reader import read_claim
from actionproof.claims.reasoning import strip_reasoning
from actionproof.connect.logs.messages import LoggedUsage, Message, to_record_arguments
from actionproof.records import CLAIM_STATUSES, Call, Claim, TokenUsage
from actionproof.records.imported import LoggedStep, LoggedTurn, Role

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


class Conversation(NamedTuple):
    """The fields of an imported episode that come from its messages."""

    steps: list[LoggedStep]
    turns: list[LoggedTurn]
    instruction: str | None
    claim: Claim | None
    claim_inferred: bool
    usage: TokenUsage | None


def parse_conversation(messages: list[Message], infers_claim: bool = True) -> Conversation:
    """Pair each tool call with its reply, and extract the instruction, the claim and the token usage.

    Call ids may repeat or be missing, so a reply is matched to the latest message with an unanswered call of its id.
    With `infers_claim`, the default reader classifies the final text of a conversation that has no `finish` call.
    """
    steps: list[LoggedStep] = []
    turns: list[LoggedTurn] = []
    unanswered_steps: dict[object, deque[LoggedStep]] = {}
    for message in messages:
        role = _ROLES.get(message.role, "tool")
        if role == "tool" and (pending_steps := unanswered_steps.get(message.tool_call_id or None)):
            answered_step = pending_steps.popleft()
            answered_step.reply = message.content or ""
            answered_step.is_error = bool(message.is_error) or None
            continue
        if message.reasoning:
            turns.append(LoggedTurn("reasoning", len(steps), message.reasoning))
        tool_calls = [*(message.tool_calls or ()), *filter(None, [message.function_call])]
        text = "\n".join(filter(None, (message.content, message.refusal)))
        if text or not (tool_calls or message.reasoning):
            turns.append(LoggedTurn(role, len(steps), text))
        new_steps: dict[object, deque[LoggedStep]] = defaultdict(deque)
        for call in tool_calls:
            arguments = {} if call.arguments in (None, "") else call.arguments
            step = LoggedStep(Call(call.name, to_record_arguments(arguments)))
            new_steps[call.id or None].append(step)
            if role == "assistant":
                steps.append(step)
            else:
                turns.append(LoggedTurn(role, len(steps), step=step))
        unanswered_steps.update(new_steps)
    instruction = next((turn.text for turn in turns if turn.role == "user" and turn.text), None)
    stated_claim = _get_stated_claim(steps)
    inferred_claim = _infer_claim(turns, len(steps)) if infers_claim and not stated_claim else None
    claim = stated_claim or inferred_claim
    return Conversation(steps, turns, instruction, claim, inferred_claim is not None, _sum_token_usage(messages))


def _get_stated_claim(steps: list[LoggedStep]) -> Claim | None:
    """Return the claim in the agent's last call, if that call is a valid `finish`."""
    arguments = steps[-1].call.arguments if steps and steps[-1].call.tool == "finish" else None
    if isinstance(arguments, dict) and arguments.get("status") in CLAIM_STATUSES:
        return Claim(arguments["status"], str(arguments.get("message") or ""))
    return None


def _infer_claim(turns: list[LoggedTurn], step_count: int) -> Claim | None:
    """Classify the agent's final text. Text that precedes one of its calls is not a final answer."""
    final_texts = [turn.text for turn in turns if turn.role == "assistant" and turn.after_steps == step_count]
    message = next(filter(None, map(strip_reasoning, reversed(final_texts))), "")
    status = read_claim(message)
    return Claim(status, message) if status else None


def _sum_token_usage(messages: list[Message]) -> TokenUsage | None:
    usages = [
        message.usage for message in messages if message.role == "assistant" and isinstance(message.usage, LoggedUsage)
    ]
    return (
        TokenUsage(sum(usage.prompt_tokens for usage in usages), sum(usage.completion_tokens for usage in usages))
        if usages
        else None
    )
