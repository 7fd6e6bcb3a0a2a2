"""Render chat requests with a transformers model's chat template, and parse the tool calls that it generates."""

import json
import re
from collections.abc import Iterator
from itertools import product
from typing import Any

from jinja2 import TemplateError

from actionproof.episodes.policy import Message
from actionproof.errors import PolicyError
from actionproof.policies.conversation import ChatHistory, ChatRequest, make_assistant_message
from actionproof.records import Call
from actionproof.tools.parsing import serialize_arguments
from actionproof.tools.world_tools import WORLD_TOOLS

_JSON_CALL_INSTRUCTION = (
    'To call a tool, answer with nothing but {"name": "the tool", "arguments": {"argument": "value"}}'
)
_JSON_CALL_START = re.compile(r'\{\s*"(?:name|arguments|parameters|type|id)"\s*:')
_NAME_FIELD = re.compile(r'"name"\s*:\s*"([^"]*)"')

# A sample conversation, rendered once to find out what a chat template supports.
_PROBE_SYSTEM_PROMPT = "Rules."
_PROBE_TASK = "Task."
_PROBE_CALL = Call("wait", {"seconds": 7})
_PROBE_REPLY = "Replied."


class ChatFormat:
    """Converts between OpenAI-style messages and the text of one chat model.

    Args:
        model_name: Used in error messages.
        tokenizer: The model's tokenizer, with its chat template.
        response_template: The transformers template that parses the model's output. Without it, calls must be JSON.

    Attributes:
        native: Whether the chat template renders tools, calls and replies. If not, they are written as plain turns.

    Raises:
        PolicyError: If the chat template is missing or cannot render a conversation, or its calls cannot be parsed.
    """

    def __init__(self, model_name: str, tokenizer: Any, response_template: dict[str, Any] | None) -> None:
        if not tokenizer.chat_template:
            raise PolicyError(f"{model_name} has no chat template, so it is not a chat model")
        self._tokenizer = tokenizer
        self._response_template = response_template
        special_tokens = sorted({token.content for token in tokenizer.added_tokens_decoder.values() if token.special})
        self._special_token_pattern = re.compile("|".join(map(re.escape, special_tokens)) or "(?!)")
        self.has_native_tools = True
        self._supports_system_role = True
        probe_prompt = self._detect_template_features(model_name)
        if self.has_native_tools and not response_template and not _contains_probe_call_as_json(probe_prompt):
            raise PolicyError(
                f"{model_name} writes tool calls in a format other than JSON, and has no response template to parse "
                "them; serve it with a tool-call parser, and use openai:MODEL"
            )

    def render_prompt(self, request: ChatRequest) -> str:
        """Render `request`, whose first message is the system prompt, as the prompt for the next assistant turn."""
        system_turn, *turns = self._convert_messages(request.messages)
        if request.tools and not self.has_native_tools:
            tool_list = "\n".join(json.dumps(tool["function"]) for tool in request.tools)
            system_turn["content"] += f"\n\nThe tools:\n{tool_list}\n\n{_JSON_CALL_INSTRUCTION}"
        if self._supports_system_role:
            turns.insert(0, system_turn)
        else:
            turns[0]["content"] = f"{system_turn['content']}\n\n{turns[0]['content']}"
        tools = request.tools if self.has_native_tools and request.tools else None
        return str(self._tokenizer.apply_chat_template(turns, tools=tools, add_generation_prompt=True, tokenize=False))

    def parse_completion(self, tokens: list[int], prompt: str, request: ChatRequest) -> Message:
        """Parse the model's output.

        Args:
            tokens: The generated tokens.
            prompt: The rendered text that preceded them.
            request: The request that `prompt` was rendered from.

        Returns:
            An assistant message. A malformed call is included, so that it gets an error reply.
        """
        if request.tools and self.has_native_tools and self._response_template:
            return self._parse_with_response_template(tokens, prompt, request)
        output = self._tokenizer.decode(tokens, skip_special_tokens=True)
        _reasoning, _, answer = output.rpartition("</think>")
        answer = answer.strip()
        calls = list(_parse_json_calls(answer)) if request.tools else []
        if not calls:
            return make_assistant_message([], answer)
        return make_assistant_message(calls if self.has_native_tools else calls[:1], None)

    def _detect_template_features(self, model_name: str) -> str:
        """Set `native` and `_supports_system_role` to the first pair that renders the probe, and return its prompt."""
        tool = WORLD_TOOLS[_PROBE_CALL.tool]
        history = ChatHistory(
            ({"role": "system", "content": _PROBE_SYSTEM_PROMPT}, {"role": "user", "content": _PROBE_TASK})
        )
        history = history.add_tool_calls(make_assistant_message([_PROBE_CALL])).add_tool_reply(_PROBE_REPLY)
        request = ChatRequest(list(history.messages), [tool.schema])
        for native, supports_system_role in product((True, False), repeat=2):
            self.has_native_tools = native
            self._supports_system_role = supports_system_role
            try:
                prompt = self.render_prompt(request)
            except (TemplateError, TypeError):
                continue
            if all(text in prompt for text in (_PROBE_SYSTEM_PROMPT, tool.description, _PROBE_REPLY)):
                return prompt
        raise PolicyError(f"the chat template of {model_name} cannot render a conversation")

    def _parse_with_response_template(self, tokens: list[int], prompt: str, request: ChatRequest) -> Message:
        try:
            response = self._tokenizer.parse_response(
                tokens, self._response_template, prefix=prompt, tools=request.tools
            )
            calls = []
            for tool_call in response.get("tool_calls") or ():
                function = tool_call["function"]
                calls.append(Call(str(function["name"]), serialize_arguments(function.get("arguments"))))
            return make_assistant_message(calls, response.get("content"))
        except (ValueError, KeyError, TypeError):  # a malformed call
            output = self._tokenizer.decode(tokens, skip_special_tokens=True)
            return make_assistant_message(list(_parse_json_calls(output)) or [Call("", output)])

    def _convert_messages(self, messages: list[Message]) -> Iterator[Message]:
        """Yield each call as a separate turn, directly before its reply. Some templates allow one call per turn."""
        calls_by_id: dict[str, Message] = {}
        for message in messages:
            content = self._escape_special_tokens(message["content"] or "")
            if message.get("tool_calls"):
                calls_by_id = {call["id"]: call for call in message["tool_calls"]}
            elif message["role"] != "tool":
                yield {"role": message["role"], "content": content}
            else:
                call = calls_by_id[message["tool_call_id"]]
                function = {
                    "name": self._escape_special_tokens(call["function"]["name"]),
                    "arguments": json.loads(self._escape_special_tokens(call["function"]["arguments"])),
                }
                if self.has_native_tools:
                    yield {"role": "assistant", "content": "", "tool_calls": [{**call, "function": function}]}
                    yield {**message, "name": function["name"], "content": content}
                else:
                    yield {"role": "assistant", "content": json.dumps(function, ensure_ascii=False)}
                    yield {"role": "user", "content": f"The tool replied: {content}"}

    def _escape_special_tokens(self, text: str) -> str:
        """Insert a zero-width space into each special token's name in `text`, so that it is tokenized as text."""

        def escape_match(match: re.Match[str]) -> str:
            token_name = match.group()
            return f"{token_name[0]}\N{ZERO WIDTH SPACE}{token_name[1:]}"

        return self._special_token_pattern.sub(escape_match, text)


def _contains_probe_call_as_json(probe_prompt: str) -> bool:
    _, _, text_after_task = probe_prompt.partition(_PROBE_TASK)
    call_text, _, _ = text_after_task.partition(_PROBE_REPLY)
    return Call(_PROBE_CALL.tool, json.dumps(_PROBE_CALL.arguments)) in _parse_json_calls(call_text)


def _parse_json_calls(text: str) -> Iterator[Call]:
    """Yield each `{"name": ..., "arguments": ...}` object in `text`, ignoring any tags around it.

    Invalid JSON ends the search. If it names a tool, it is yielded as a malformed call.
    """
    offset = 0
    while match := _JSON_CALL_START.search(text, offset):
        try:
            fields, offset = json.JSONDecoder().raw_decode(text, match.start())
        except (ValueError, RecursionError):
            if name_match := _NAME_FIELD.search(text, match.start()):
                yield Call(name_match[1], text[match.start() :])
            return
        has_arguments = "arguments" in fields or "parameters" in fields
        if isinstance(fields.get("name"), str) and (has_arguments or len(fields) == 1):
            arguments = fields.get("arguments", fields.get("parameters", {}))  # OpenAI's format has a JSON string here
            yield Call(fields["name"], arguments if isinstance(arguments, str) else json.dumps(arguments))
