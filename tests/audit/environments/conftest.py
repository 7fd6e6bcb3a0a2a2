"""Every address that an audit may call is pointed at a server of the tests' own."""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from actionproof.audit.environments.access import SetupError
from actionproof.audit.environments.sandbox import Sandbox, verify_sandbox
from actionproof.cli import run_cli


class RouteHandler(BaseHTTPRequestHandler):
    def send_route_response(self):
        path = self.path.partition("?")[0]
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((path, self.headers.get("Authorization")))
        route = self.server.routes.get(path, (404, {"detail": "Environment not found"}))
        status, body, *headers = route(json.loads(request_body or "null"), self.headers) if callable(route) else route
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (
            {"Content-Type": "application/json", "Content-Length": len(content)} | dict(headers)
        ).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = send_route_response

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), RouteHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTIONPROOF_CACHE", os.environ.get("ACTIONPROOF_CACHE") or str(tmp_path_factory.mktemp("cache")))
        patch.setenv("UV_PYTHON_DOWNLOADS", "never")
        yield


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    """The default sandbox, which is disabled on a machine where bubblewrap cannot run."""
    try:
        verify_sandbox(tmp_path_factory.mktemp("sandbox"))
    except SetupError:
        return Sandbox(is_enabled=False)
    return Sandbox()


@pytest.fixture(autouse=True)
def mock_server(server, cache_directory, monkeypatch, tmp_path):
    """Mocks the Hub and the default endpoint. `routes` maps a path to a status, a body and any headers."""
    server.routes, server.requests = {}, []
    monkeypatch.setenv("ACTIONPROOF_DEFAULT_ENDPOINT", f"{server.url}/v1")
    monkeypatch.setenv("ACTIONPROOF_HUB_URL", f"{server.url}/hub")
    for name in ("OPENAI_API_KEY", "PRIME_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return server


@pytest.fixture
def serve_model(mock_server):
    """Serves a model that gives `reply(request)`, a text or a message."""

    def register_model(generate_reply):
        def create_completion(request, headers):
            reply = generate_reply(request)
            message = {"role": "assistant"} | (reply if isinstance(reply, dict) else {"content": reply})
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            usage = {"prompt_tokens": 30, "completion_tokens": 5, "total_tokens": 35}
            metadata = {"id": "1", "object": "chat.completion", "created": 0, "model": "tiny"}
            return 200, metadata | {"choices": [choice], "usage": usage}

        mock_server.routes |= {
            "/v1/models": (200, {"data": [{"id": "tiny"}]}),
            "/v1/chat/completions": create_completion,
        }
        return f"{mock_server.url}/v1"

    return register_model


@pytest.fixture
def run_audit(capsys, sandbox):
    """Runs the command, and returns its exit code, stdout and stderr."""

    def run_command(*arguments):
        options = [] if sandbox.is_enabled else ["--unsandboxed"]
        return run_cli(["audit", "env", *map(str, arguments), *options]), *capsys.readouterr()

    return run_command


@pytest.fixture
def audit_source(run_audit, tmp_path, monkeypatch):
    """Audits a module that gets no further than its own import, so a stub of verifiers is enough."""
    (stub_directory := tmp_path / "stubs").mkdir()
    (stub_directory / "verifiers.py").write_text("__version__ = '0'")
    monkeypatch.setenv("PYTHONPATH", str(stub_directory))

    def run_command(source, *options):
        (directory := tmp_path / "sums").mkdir(exist_ok=True)
        (directory / "sums.py").write_text(source)
        return run_audit(directory, "--problem", "Add two numbers", "--python", sys.executable, *options)

    return run_command
