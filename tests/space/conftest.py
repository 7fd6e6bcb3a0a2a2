import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.app import support


@pytest.fixture(scope="session")
def replays(tmp_path_factory):
    return support.record_replays(tmp_path_factory.mktemp("replays"))


@pytest.fixture(scope="session")
def json_server():
    """Serve `get_response(path, query, body) -> (status, document)` on loopback."""

    @contextmanager
    def serve_json(get_response):
        class Handler(BaseHTTPRequestHandler):
            def send_json(self):
                url_parts, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0)))
                status, document = get_response(url_parts.path, dict(parse_qsl(url_parts.query)), body)
                self.send_response(status)
                self.send_header("content-type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(document).encode())

            do_GET = do_POST = send_json

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}"
            server.shutdown()

    return serve_json
