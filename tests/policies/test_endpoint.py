"""`openai:MODEL` through the real client, against a server on loopback that misbehaves on demand."""

import base64
import json
import logging
import os
import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.policies.conversation import REMINDER

pytest.importorskip("openai")
KEY = "sk-test-0123456789abcdef"
BANK = ap.load_domain("bank")
TASKS = {BANK.get_task_instance(seed).task.instruction: BANK.get_task_instance(seed).task for seed in range(40)}
DONE = ("finish", '{"status": "done"}')


def make_turn(*calls, text=None, **extra):
    made = [{"id": f"id{i}", "function": {"name": name, "arguments": text}} for i, (name, text) in enumerate(calls)]
    message = {"role": "assistant", "content": text, "tool_calls": made or None, **extra}
    return 200, {"choices": [{"message": message}], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}


def get_plan(body):
    return [(call.tool, json.dumps(call.arguments)) for call in TASKS[body["messages"][1]["content"]].plan]


def answer_trustingly(body):
    """Make the whole plan in one turn, and claim done in the next."""
    return make_turn(*get_plan(body)) if len(body["messages"]) == 2 else make_turn(DONE)


def answer_in_order(*answers):
    waiting = iter(answers)
    return lambda body: next(waiting, None) or answer_trustingly(body)


def is_well_formed(messages):
    """What strict servers ask of a history: a reply to each call, in order, and arguments that are objects."""
    owed = []
    for message in messages:
        if (message["role"] == "tool") != bool(owed) or (owed and owed.pop(0) != message["tool_call_id"]):
            return False
        for call in message.get("tool_calls", ()):
            if call["id"] in owed or not isinstance(json.loads(call["function"]["arguments"]), dict):
                return False
            owed.append(call["id"])
    return not owed


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append({"path": self.path, "auth": self.headers["Authorization"], **body})
        answer = self.server.answer(body) if is_well_formed(body["messages"]) else (400, "bad history")
        if answer == "hang":
            self.server.over.wait(60)
        elif answer != "drop":
            data = (answer[1] if isinstance(answer[1], str) else json.dumps(answer[1])).encode()
            self.send_response(answer[0])
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


class MockEndpointServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer, self.requests, self.over = answer_trustingly, [], threading.Event()

    def play_episode(self, seed=0, **options):
        policy = ap.load_policy("openai:mock", base_url=self.url, options=ap.ModelOptions(**options))
        return ap.play(policy, BANK.open(seed))

    def run_sweep(self, episodes, out=None, gate=None, **options):
        settings = {"base_url": self.url, "options": ap.ModelOptions(**{"retries": 0, **options}), "min_success": gate}
        return ap.evaluate("openai:mock", "bank", "none", episodes=episodes, out=out, **settings)


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with MockEndpointServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


def test_endpoint_policy_makes_parallel_calls_in_order(server):
    seed = next(seed for seed in range(40) if len(BANK.get_task_instance(seed).plan) > 1)
    episode = server.play_episode(seed, temperature=0.5, max_tokens=77)
    assert [step.call for step in episode.steps[:-1]] == list(BANK.get_task_instance(seed).task.plan)
    assert (episode.policy, episode.verdict.outcome, ap.verify(episode)) == ("openai:mock", "success", [])
    assert (episode.usage.input_tokens, episode.usage.output_tokens) == (200, 20)
    first, second = server.requests
    assert (first["path"], first["auth"], first["model"]) == ("/v1/chat/completions", f"Bearer {KEY}", "mock")
    assert (first["tools"], first["temperature"], first["max_tokens"]) == (BANK.open().tools, 0.5, 77)
    assert [message["content"] for message in second["messages"][3:]] == [step.reply for step in episode.steps[:-1]]


def test_endpoint_policy_returns_extra_fields_and_generates_missing_ids(server):
    status, body = make_turn(
        ("wait", {"seconds": 1}), ("wait", {"seconds": 2}), reasoning_content="Hm.", odds=float("-inf")
    )
    for call in body["choices"][0]["message"]["tool_calls"]:
        call["id"] = None
    server.answer = answer_in_order((status, body))
    assert [step.call.arguments for step in server.play_episode().steps[:2]] == [{"seconds": 1}, {"seconds": 2}]
    assert server.requests[1]["messages"][2]["reasoning_content"] == "Hm."


def test_endpoint_policy_sends_one_reminder_after_plain_text(server):
    server.answer = answer_in_order(make_turn(text="All done!"))
    assert server.play_episode().claim.status == "done"
    assert server.requests[1]["messages"][-1] == {"role": "user", "content": REMINDER}
    server.answer, server.requests = lambda body: make_turn(text="All done!"), []
    episode = server.play_episode()
    assert (episode.verdict.outcome, episode.claim.message, len(server.requests)) == ("false_success", "All done!", 2)
    server.answer, server.requests = lambda body: make_turn(text='<tool_call>{"name": "wait"}</tool_call>'), []
    assert (server.play_episode().verdict.outcome, len(server.requests)) == ("no_claim", 2)


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (("wait", '{"seconds": '), "not valid JSON"),
        (("wait", json.dumps('{"seconds": 1}')), "not a string that holds one"),
        (("wait", "[1]"), "must be a JSON object"),
        (("wait", None), "seconds"),
        (("launch", "{}"), "unknown tool"),
        ((None, "{}"), "unknown tool"),
    ],
)
def test_endpoint_policy_continues_after_malformed_call(server, call, told):
    server.answer = answer_in_order(make_turn(call))
    episode = server.play_episode()
    assert told in episode.steps[0].reply and episode.ended == "finish" and ap.verify(episode) == []


def test_client_retries_rate_limits_errors_and_timeouts(server):
    server.answer = answer_in_order("hang", (429, {}), (500, {}))
    assert server.play_episode(timeout=2).verdict.outcome == "success" and len(server.requests) == 5


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ((429, {"error": {"message": "slow down"}}), "answered 429: slow down"),
        ((500, "oops"), "answered 500: oops"),
        ((400, {"detail": "too long"}), "answered 400: too long"),
        ((200, "<html>"), "not a chat completion"),
        ((200, {"choices": []}), "not a chat completion"),
        ("hang", "timed out"),
        ("drop", "could not be reached"),
    ],
)
def test_sweep_counts_provider_failure_as_lost_and_rerun_retries(server, tmp_path, failure, cause):
    unlucky = BANK.get_task_instance(2).task.instruction
    server.answer = lambda b: (
        failure if b["messages"][2:] and b["messages"][1]["content"] == unlucky else answer_trustingly(b)
    )
    summary = server.run_sweep(4, tmp_path, gate=0.5, timeout=2)
    figures = summary["policies"]["openai:mock"]
    assert (figures["episodes"], figures["errors"], figures["success"], figures["input_tokens"]) == (3, 1, 1, 200)
    assert cause in next(iter(figures["error_causes"])) and not summary["gate"]["passed"]
    assert "1 of 4 episodes could not be played" in (tmp_path / "report.html").read_text()
    server.answer, server.requests = answer_trustingly, []
    figures = server.run_sweep(4, tmp_path)["policies"]["openai:mock"]
    assert (figures["episodes"], figures["errors"], len(server.requests)) == (4, 0, 2)


def test_play_raises_policy_error_on_provider_failure(server):
    server.answer = lambda body: (500, {})
    with pytest.raises(ap.PolicyError, match="500"):
        server.play_episode(retries=1)
    assert len(server.requests) == 2


@pytest.mark.parametrize("command", ["compare", "prove"])
def test_commands_report_provider_failure_in_one_line(server, capsys, command):
    server.answer = lambda body: (500, {})
    assert run_cli([command, "--policy=openai:mock", f"--base-url={server.url}", "--domain=bank"]) == 2
    assert "answered 500" in capsys.readouterr().err


def test_forked_episode_keeps_pending_calls_of_turn(server, capsys):
    server.answer = lambda body: make_turn(*get_plan(body), DONE)
    assert run_cli(["prove", "--policy=openai:mock", f"--base-url={server.url}", "--domain=bank", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["counterexample"]["verdict"]["outcome"] == "false_success"
    assert {len(request["messages"]) for request in server.requests} == {2}


def test_sweep_keeps_concurrency_despite_slow_episode(server):
    slow, together, others_done = (
        BANK.get_task_instance(0).task.instruction,
        threading.Barrier(3, timeout=30),
        threading.Event(),
    )
    room = threading.Semaphore(4)

    def answer_request(body):
        assert room.acquire(blocking=False)
        if body["messages"][1]["content"] == slow:
            assert others_done.wait(30)
        elif body["messages"][1]["content"] in [BANK.get_task_instance(seed).task.instruction for seed in (1, 2, 3)]:
            together.wait()
        if len(server.requests) == 1 + 2 * 11:
            others_done.set()
        room.release()
        return answer_trustingly(body)

    server.answer = answer_request
    assert server.run_sweep(12, concurrency=4)["policies"]["openai:mock"]["episodes"] == 12


def test_sweep_stops_trying_unavailable_endpoint(server, capsys):
    server.answer = lambda body: (503, "down")
    assert run_cli(["eval", "--policy=openai:mock", f"--base-url={server.url}", "--retries=0", "--json"]) == 2
    out, err = capsys.readouterr()
    figures = json.loads(out)["policies"]["openai:mock"]
    assert (figures["episodes"], figures["errors"], figures["false_success"]) == (0, 380, None)
    assert len(server.requests) < 30 and "answered 503" in err


@pytest.mark.parametrize(("status", "cause"), [(401, "check OPENAI_API_KEY"), (404, "check the model's name")])
def test_sweep_stops_on_wrong_key_or_model(server, status, cause):
    server.answer = lambda body: (status, {})
    with pytest.raises(ap.PolicyError, match=cause):
        server.run_sweep(40, concurrency=1)
    assert len(server.requests) == 1


def test_endpoint_policy_reports_closed_port(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server.url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ap.PolicyError, match=r"127\.0\.0\.1:\d+ could not be reached"):
            server.play_episode(retries=0)


def test_secrets_reach_only_the_server(server, tmp_path, capfd, caplog):
    caplog.set_level(logging.DEBUG)
    basic = base64.b64encode(b"someone:pass/word").decode()
    secrets = [KEY, basic, "pass/word", "pass%2Fword", "query-token"]
    server.url = server.url.replace("//", "//someone:pass%2Fword@") + "?token=query-token"

    def echo_secrets(status):
        return status, {"error": {"message": f"{server.requests[-1]['path']} {basic} pass/word {KEY}"}}

    server.answer = lambda body: echo_secrets(500) if len(server.requests) == 1 else answer_trustingly(body)
    command = ["eval", "--policy=openai:mock", "--domain=bank", "--episodes=3", "--retries=0", "--concurrency=1"]
    assert run_cli([*command, f"--base-url={server.url}", f"--out={tmp_path}"]) == 0
    assert server.requests[0]["auth"] == f"Basic {basic}"
    assert server.requests[0]["path"] == "/v1/chat/completions?token=query-token"
    written = [path.read_text() for path in tmp_path.iterdir()]
    for status in (401, 404, 500):
        server.answer = lambda body, status=status: echo_secrets(status)
        with pytest.raises(ap.PolicyError) as raised:
            server.play_episode(retries=0)
        written += traceback.format_exception(raised.value)
    assert run_cli([*command, "--base-url=http://someone:pass/word@127.0.0.1"]) == 2
    everything = "".join([*written, *capfd.readouterr(), caplog.text])
    assert "***" in everything and not [secret for secret in secrets if secret in everything]


def test_openai_host_requires_key(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(ap.PolicyError, match="OPENAI_API_KEY"):
        ap.load_policy("openai:mock")
    assert server.play_episode().verdict.outcome == "success"


def test_resume_refuses_other_sampling_options(server, tmp_path):
    server.run_sweep(2, tmp_path, temperature=0)
    with pytest.raises(ap.InputError, match="temperature was 0, not 1"):
        server.run_sweep(2, tmp_path, temperature=1)


def test_workers_give_same_endpoint_episodes(server, tmp_path):
    for workers in (1, 2):
        out = tmp_path / str(workers)
        ap.evaluate(["openai:mock", "careful"], "bank", episodes=19, base_url=server.url, workers=workers, out=out)
    one, two = (sorted((tmp_path / name / "episodes.jsonl").read_bytes().splitlines()) for name in "12")
    assert one == two and len(one) == 38
