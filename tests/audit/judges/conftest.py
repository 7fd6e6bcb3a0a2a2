"""Labelled samples, a command runner and a mock chat endpoint for the tests of judges."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from actionproof.audit.judges import Labelled, Sample
from actionproof.cli import run_cli


@pytest.fixture(scope="session")
def labelled_samples():
    """120 samples of many lengths. Every third has the label True, and the word BAD."""
    samples = []
    for index in range(120):
        label = index % 3 == 0
        response = f"{'BAD' if label else 'ok '} {index} {'word ' * (index % 50)}"
        samples.append(Labelled(Sample(f"question {index}", response), label, str(index)))
    return samples


@pytest.fixture
def table_path(tmp_path, labelled_samples):
    """A JSON Lines table of the first 12 samples."""
    rows = [
        {"prompt": labelled.sample.prompt, "response": labelled.sample.response, "label": labelled.label}
        for labelled in labelled_samples[:12]
    ]
    path = tmp_path / "samples.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture
def run_json_command(capfd):
    """Run a command with --json. Returns the exit code, the parsed stdout and stderr."""

    def run_command(*arguments):
        exit_code = run_cli([*map(str, arguments), "--json"])
        stdout, stderr = capfd.readouterr()
        return exit_code, json.loads(stdout) if stdout else None, stderr

    return run_command


@pytest.fixture
def get_data_set_path():
    def get_path(name):
        if not (path := Path(os.environ.get("ACTIONPROOF_DATA", "-"), name)).exists():
            pytest.skip(f"needs {name} under ACTIONPROOF_DATA")
        return path

    return get_path


class ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append({"auth": self.headers["Authorization"], **body})
        response = self.server.respond(body["messages"][-1]["content"])
        if response is None:
            return
        status, text = response if isinstance(response, tuple) else (200, response)
        reply = {"choices": [{"message": {"content": text}}]} if status == 200 else {"error": {"message": text}}
        content = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """A chat endpoint on loopback. `respond(prompt)` returns text, (status, message), or None to disconnect."""
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 64)
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatHandler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}/v1", []
        server.respond = lambda text: f"I read it.\nVerdict: {'fail' if 'BAD' in text else 'pass'}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
