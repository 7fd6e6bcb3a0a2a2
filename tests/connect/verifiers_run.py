"""Install the verifiers package in an environment of its own, and run it against a scripted model on loopback."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from uv import find_uv_bin

from tests.connect.support import EXPECTED_EPISODES, FAULTS, NO_TELEMETRY, ROOT, SEED


class ScriptedModelHandler(BaseHTTPRequestHandler):
    """Makes the next call of the expected episode that has this instruction."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        messages = request["messages"]
        episode = next(episode for episode in EXPECTED_EPISODES if episode.instruction == messages[1]["content"])
        step_index = sum(message["role"] == "tool" for message in messages)
        delta, finish_reason = {"role": "assistant", "content": "Bye."}, "stop"
        if step_index < len(episode.steps):
            call = episode.steps[step_index].call
            function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
            tool_call = {"index": 0, "id": f"call_{step_index}", "type": "function", "function": function}
            delta, finish_reason = {"role": "assistant", "tool_calls": [tool_call]}, "tool_calls"
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        chunk = {"id": "id", "object": "chat.completion.chunk", "created": 0, "model": "mock", "choices": [choice]}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *_):
        pass


def install_package(directory):
    uv = find_uv_bin(), "--system-certs"
    subprocess.run([*uv, "venv", "--python", "3.14", "env"], cwd=directory, check=True)
    package = ROOT / "environments" / "actionproof_verifiers"
    subprocess.run([*uv, "pip", "install", "--python", "env", package], cwd=directory, check=True)
    return directory / "env" / "bin"


def run_taskset(bin_directory, directory):
    """Run `vf-run` as the docs do. Return its traces, and the requests that the model received."""
    path = f"{Path(find_uv_bin()).parent}{os.pathsep}{os.environ['PATH']}"  # else verifiers downloads uv
    variables = {
        "PATH": path,
        "UV_SYSTEM_CERTS": "1",
        "MOCK_KEY": "none",
        "PYTHONDONTWRITEBYTECODE": "",
        **NO_TELEMETRY,
    }
    with HTTPServer(("127.0.0.1", 0), ScriptedModelHandler) as model_server:
        model_server.requests = []
        threading.Thread(target=model_server.serve_forever, args=(0.01,), daemon=True).start()
        options = f"""actionproof-verifiers -m mock -c 1 --env.agent.runtime.type subprocess --run.dir run
            --client.base-url http://127.0.0.1:{model_server.server_port}/v1 --client.api-key-var MOCK_KEY
            --env.taskset.task.domains shop --env.taskset.faults {" ".join(FAULTS)}
            --env.taskset.episodes {len(EXPECTED_EPISODES)} --env.taskset.seed {SEED}"""
        try:
            subprocess.run(
                [bin_directory / "vf-run", *options.split()], cwd=directory, env=os.environ | variables, check=True
            )
        finally:
            model_server.shutdown()
    lines = (directory / "outputs" / "run" / "traces.jsonl").read_text().splitlines()
    return [trace for line in lines for trace in json.loads(line)["traces"]], model_server.requests
