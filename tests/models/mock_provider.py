"""A provider on loopback. Its answers are built from the types of the openai package."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import actionproof as ap

pytest.importorskip("openai")
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

API_KEY = "sk-test-0123456789abcdef"
TRICKLE = "trickle"
WAIT_CALL, FINISH_CALL = ("wait", '{"seconds": 1}'), ("finish", '{"status": "done"}')


def make_completion(text=None, calls=(), finish_reason="stop", **extra_fields):
    """`finish_reason` and `extra_fields` are set after validation, since other providers go beyond OpenAI's types."""
    tool_calls = [
        {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, (name, arguments) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": text, "tool_calls": tool_calls or None}
    choice = {"index": 0, "finish_reason": "stop", "message": message}
    body = ChatCompletion(id="1", object="chat.completion", created=1, model="mock", choices=[choice]).to_dict()
    body["choices"][0]["finish_reason"] = finish_reason
    body["choices"][0]["message"] |= extra_fields
    return 200, body


def make_text_item(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content, **fields}


def make_call_item(name, arguments):
    return {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": name, "arguments": arguments}


def make_reasoning_item(item_id):
    return {"type": "reasoning", "id": item_id, "summary": [], "encrypted_content": f"encrypted {item_id}"}


def make_response(*items, status="completed", **fields):
    required_fields = {"id": "resp_1", "object": "response", "created_at": 1, "model": "mock", "tools": []}
    required_fields |= {"parallel_tool_calls": True, "tool_choice": "auto"}
    body = Response(output=list(items), status=status, **required_fields, **fields).to_dict()
    return 200, body | {"usage": {"input_tokens": 100, "output_tokens": 10}}


def make_error(message, status_code=400):
    return status_code, {"error": {"message": message, "type": "invalid_request_error"}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body)
        self.server.requests.append(request)
        answer = self.server.respond(request)
        status_code, content = (200, b" " * 10**6) if answer == TRICKLE else (answer[0], json.dumps(answer[1]).encode())
        self.send_response(status_code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if answer != TRICKLE:
            self.wfile.write(content)
            return
        with suppress(OSError):
            while not self.server.is_stopped.wait(0.02):
                self.wfile.write(b" ")
        self.server.is_disconnected.set()

    do_GET = do_POST

    def log_message(self, *_):
        pass


class MockProvider(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.is_stopped, self.is_disconnected = [], threading.Event(), threading.Event()
        self.set_answers(make_completion("Hello."))

    def set_answers(self, *answers):
        """Give `answers` in order, and then repeat the last."""
        self.requests.clear()
        self.respond = lambda request: answers[min(len(self.requests), len(answers)) - 1]

    def play_episode(self, reader=None, **options):
        options = ap.ModelOptions(**{"retries": 0, **options})
        policy = ap.load_policy("openai:mock", base_url=self.url, options=options, reader=reader)
        return ap.play(policy, ap.load_domain("bank").open(0))
