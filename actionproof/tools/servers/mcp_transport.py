"""The client side of MCP's two transports. They are synchronous, and leave each JSON-RPC message unchanged.

Both raise `TimeoutError` when a response is late, and `EOFError` or `OSError` when the server is gone.
"""

import http.client
import json
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import IO, Any, Protocol

from actionproof.runtime.server_process import LOOPBACK_HOST
from actionproof.runtime.subprocesses import Channel

type Message = dict[str, Any]

_METHOD_NOT_FOUND = -32601


class Transport(Protocol):
    """A connection to an MCP server."""

    def send_message(self, message: Message, timeout_seconds: float) -> Message:
        """Send a request and return its response, or send a message that has none and return `{}`."""


class StdioTransport:
    """One JSON message per line, on the server's stdin and stdout."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._channel = Channel(reader, writer)

    def send_message(self, message: Message, timeout_seconds: float) -> Message:
        """See `Transport.send_message`."""
        if not _is_request(message):
            self._channel.send(message)
            return {}
        # A write blocks if the pipe is full and the server has hung.
        threading.Thread(target=self._channel.send, args=(message,), daemon=True).start()
        return _find_response(self, message, self._iterate_messages(timeout_seconds), timeout_seconds)

    def _iterate_messages(self, timeout_seconds: float) -> Iterator[Any]:
        deadline = time.monotonic() + timeout_seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            with suppress(ValueError):  # some servers also print log lines to stdout
                yield self._channel.receive(remaining_seconds)
        raise TimeoutError


class HTTPTransport:
    """Streamable HTTP on the loopback interface: each message is a POST, and its reply is JSON or an event stream."""

    def __init__(self, port: int, path: str) -> None:
        self._port = port
        self._path = path
        self._headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

    def send_message(self, message: Message, timeout_seconds: float) -> Message:
        """See `Transport.send_message`."""
        with closing(http.client.HTTPConnection(LOOPBACK_HOST, self._port, timeout_seconds)) as connection:
            connection.request("POST", self._path, json.dumps(message), self._headers)
            try:
                with connection.getresponse() as reply:
                    return self._read_response(message, reply, timeout_seconds)
            except (http.client.HTTPException, ValueError) as error:
                raise EOFError from error

    def _read_response(self, message: Message, reply: http.client.HTTPResponse, timeout_seconds: float) -> Message:
        if reply.status >= http.HTTPStatus.MULTIPLE_CHOICES:
            return {"error": {"message": f"HTTP {reply.status} {reply.reason} from {self._path}"}}
        if not _is_request(message):
            return {}
        is_stream = reply.headers.get_content_type() == "text/event-stream"
        messages = _iterate_events(reply, timeout_seconds) if is_stream else iter([json.load(reply)])
        response = _find_response(self, message, messages, timeout_seconds)
        if message["method"] == "initialize" and "result" in response:
            self._headers["MCP-Protocol-Version"] = response["result"]["protocolVersion"]
            if session_id := reply.headers["Mcp-Session-Id"]:
                self._headers["Mcp-Session-Id"] = session_id
        return response


def _is_request(message: Message) -> bool:
    return "method" in message and "id" in message


def _find_response(transport: Transport, request: Message, messages: Iterator[Any], timeout_seconds: float) -> Message:
    """Return the response to `request`. Of the server's own requests in `messages`, only `ping` is supported."""
    for message in messages:
        if not isinstance(message, dict):
            continue
        if _is_request(message):
            error = {"code": _METHOD_NOT_FOUND, "message": "Method not found"}
            outcome: Message = {"result": {}} if message["method"] == "ping" else {"error": error}
            transport.send_message({"jsonrpc": "2.0", "id": message["id"], **outcome}, timeout_seconds)
        elif message.get("id") == request["id"]:
            return message
    raise EOFError


def _iterate_events(stream: http.client.HTTPResponse, timeout_seconds: float) -> Iterator[Any]:
    """Yield the JSON data of each server-sent event."""
    deadline = time.monotonic() + timeout_seconds
    data = b""
    for line in stream:
        if line.startswith(b"data:"):
            data += line.removeprefix(b"data:")
        elif not line.strip() and data.strip():
            yield json.loads(data)
            data = b""
        if time.monotonic() > deadline:  # keep-alive comments reset the socket's timeout
            raise TimeoutError
