"""A chat-completions server on loopback with scripted replies. It is the model of the probes and the dummy model."""

import itertools
import json
import secrets
import threading
from collections import defaultdict
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from actionproof.audit.environments.records import Message

MAX_TURNS = 30
TURN_LIMIT_MESSAGE = f"the episode was still going after {MAX_TURNS} turns"
CHARACTERS_PER_TOKEN = 4

type ChatRequest = dict[str, Any]
type ToolSchema = dict[str, Any]


class ScriptedCall(NamedTuple):
    """A tool call, with its arguments as JSON text."""

    name: str
    arguments: str


class Script(NamedTuple):
    """The model's behaviour in one episode: it makes any `calls` in the first turn, and otherwise replies `text`."""

    text: str
    calls: tuple[ScriptedCall, ...] = ()


def get_tool_schemas(request: ChatRequest) -> list[ToolSchema]:
    """Return the function schemas that `request` offers to the model."""
    return [tool["function"] for tool in request.get("tools") or []]


class MockModelServer(ThreadingHTTPServer):
    """Serves from construction until its context exits. A request's model name selects its scripts.

    Attributes:
        url: The base URL.
        first_requests: The first request for each model name.
    """

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.first_requests: dict[str, ChatRequest] = {}
        self._scripts: dict[str, tuple[Script, ...]] = {}
        self._episode_counters = defaultdict[str, Iterator[int]](itertools.count)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        """Print no traceback: a target that is killed drops its connections, and the audit reports the cause."""

    def register_scripts(self, *scripts: Script) -> str:
        """Return the name of a new model whose episodes follow `scripts` in rotation."""
        model = f"script-{secrets.token_hex(8)}"
        self._scripts[model] = scripts
        return model

    def create_completion(self, request: ChatRequest) -> tuple[int, dict[str, Any]]:
        """Return the HTTP status code and the JSON body of the response to `request`."""
        model, messages = request["model"], request["messages"]
        if model not in self._scripts:
            return 400, {"error": {"message": f"the audit's mock model server has no model {model}"}}
        prompt = self.first_requests.setdefault(model, request)["messages"]
        turn_index = len(_get_replies(messages)) - len(_get_replies(prompt))
        if turn_index >= MAX_TURNS:
            return 400, {"error": {"message": TURN_LIMIT_MESSAGE}}

        scripts = self._scripts[model]
        if earlier_replies := _get_replies(messages[len(prompt) :]):
            script_index = _find_script_index(scripts, earlier_replies[0])
        else:
            script_index = next(self._episode_counters[model]) % len(scripts)
        script = scripts[script_index]

        max_tokens = request.get("max_completion_tokens") or request.get("max_tokens") or 2**20
        max_length = CHARACTERS_PER_TOKEN * max_tokens
        message: Message = {"role": "assistant", "content": script.text[:max_length]}
        finish_reason = "length" if len(script.text) > max_length else "stop"
        if script.calls and turn_index == 0:
            tool_calls = [
                {"id": f"call_{call_index}_{script_index}", "type": "function", "function": call._asdict()}
                for call_index, call in enumerate(script.calls)
            ]
            message |= {"content": "", "tool_calls": tool_calls}
            finish_reason = "tool_calls"

        usage = {"prompt_tokens": _estimate_token_count(messages), "completion_tokens": _estimate_token_count(message)}
        return 200, {
            "id": f"reply-{secrets.token_hex(8)}",
            "object": "chat.completion",
            "created": 0,
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": usage | {"total_tokens": sum(usage.values())},
        }


def _get_replies(messages: list[Message]) -> list[Message]:
    return [message for message in messages if message["role"] == "assistant"]


def _estimate_token_count(value: object) -> int:
    return len(json.dumps(value)) // CHARACTERS_PER_TOKEN


def _find_script_index(scripts: tuple[Script, ...], first_reply: Message) -> int:
    """Identify an episode's script by the index in a tool call's id, or else by the reply's text."""
    if calls := first_reply.get("tool_calls"):
        return int(calls[0]["id"].rpartition("_")[2])
    return next((index for index, script in enumerate(scripts) if script.text == first_reply.get("content")), 0)


def _format_event_stream(completion: dict[str, Any]) -> str:
    """Return `completion` as server-sent events, in one chunk."""
    (choice,) = completion["choices"]
    choice["delta"] = choice.pop("message")
    for index, call in enumerate(choice["delta"].get("tool_calls", [])):
        call["index"] = index
    return f"data: {json.dumps(completion | {'object': 'chat.completion.chunk'})}\n\ndata: [DONE]\n\n"


class _RequestHandler(BaseHTTPRequestHandler):
    server: MockModelServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status_code, completion = self.server.create_completion(request)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            message = f"the audit's mock model server takes only Chat Completions requests ({self.path}: {error!r})"
            status_code, completion = 400, {"error": {"message": message}}
        is_streamed = status_code == 200 and request.get("stream")
        body = (_format_event_stream(completion) if is_streamed else json.dumps(completion)).encode()
        self.send_response(status_code)
        self.send_header("Content-Type", "text/event-stream" if is_streamed else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
