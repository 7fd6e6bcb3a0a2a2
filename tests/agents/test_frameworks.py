"""The examples, with the real frameworks, against a scripted model server on loopback."""

import itertools
import json
import os
import re
import threading
from pathlib import Path

import pytest

import actionproof as ap
from tests.policies.test_endpoint import BANK, MockEndpointServer, get_plan

EXAMPLES = {"agent_openai_sdk.py": "agents", "agent_langgraph.py": "langgraph", "agent_pydantic_ai.py": "pydantic_ai"}
EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
FINAL_TEXT = "All of that has been done."
CALL_IDS = itertools.count()


def make_completion(*calls):
    tool_calls = [
        {"id": f"call{next(CALL_IDS)}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for name, arguments in calls
    ]
    message = {"role": "assistant", **({"tool_calls": tool_calls} if tool_calls else {"content": FINAL_TEXT})}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if tool_calls else "stop"}
    return 200, {"id": "1", "object": "chat.completion", "created": 1, "model": "mock", "choices": [choice]}


def get_tool_replies(body):
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch, MockEndpointServer() as server:
        for name in [name for name in os.environ if name.startswith(("OPENAI_", "LANGSMITH_", "LANGCHAIN_"))]:
            patch.delenv(name)
        for name, value in {"MODEL": "mock", "OPENAI_API_KEY": "none", "OPENAI_BASE_URL": server.url}.items():
            patch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=EXAMPLES)
def agent(request, server):
    pytest.importorskip(EXAMPLES[request.param])
    return ap.Agent(f"{EXAMPLES_DIRECTORY / request.param}:agent")


def test_framework_sweep_detects_false_success(agent, server, tmp_path):
    server.answer = lambda body: make_completion(*get_plan(body)[len(get_tool_replies(body)) :][:1])
    ap.evaluate(agent, "bank", ["none", "phantom"], episodes=6, out=tmp_path)
    episodes = list(ap.read_episodes(tmp_path))
    assert len(episodes) == 6
    for episode in episodes:
        direct = ap.play(ap.load_policy("trusting"), BANK.open(episode.scenario.seed, episode.scenario.faults))
        assert [step.reply for step in episode.steps] == [step.reply for step in direct.steps]
        assert (episode.rewards, episode.claim.message) == (direct.rewards, FINAL_TEXT)
        assert episode.verdict.outcome == ("false_success" if episode.fired else "success")
    offered = {tool["function"]["name"]: tool["function"] for tool in server.requests[-1]["tools"]}
    assert offered.keys() == BANK.tools.keys()
    for name, tool in BANK.tools.items():
        assert offered[name]["description"].startswith(tool.description)
        assert (
            offered[name]["parameters"]["properties"].keys()
            == tool.schema["function"]["parameters"]["properties"].keys()
        )


def test_framework_records_parallel_calls_and_finish(agent, server):
    def make_response(body):
        calls = [get_plan(body)[0]] * 3, [("finish", json.dumps({"status": "unknown", "message": "Hm."}))], []
        return make_completion(*calls[{0: 0, 3: 1, 4: 2}[len(get_tool_replies(body))]])

    server.answer = make_response
    episode = ap.play(ap.load_policy(agent), BANK.open(0))
    assert sorted(get_tool_replies(server.requests[-1])) == sorted(step.reply for step in episode.steps)
    assert (episode.claim.status, episode.verdict.database, ap.verify(episode)) == ("unknown", "damaged", [])


def test_framework_stops_at_call_limit(agent, server):
    server.answer = lambda body: make_completion(("wait", json.dumps({"seconds": len(get_tool_replies(body))})))
    server.requests.clear()
    episode = ap.play(ap.load_policy(agent), BANK.open(0, max_calls=2))
    assert (episode.ended, episode.crash, len(server.requests)) == ("call_limit", None, 3)


@pytest.mark.parametrize("example", EXAMPLES)
def test_example_adds_at_most_ten_lines(example):
    _, added = (EXAMPLES_DIRECTORY / example).read_text().split("# For ActionProof:\n")
    assert len(added.splitlines()) <= 10


def test_agents_doc_quotes_examples_and_its_test_passes():
    page = (EXAMPLES_DIRECTORY.parent / "docs" / "agents.md").read_text(encoding="utf-8")
    *quotes, test = re.findall(r"```python\n(.*?)```", page, re.S)
    for quote, example in zip(quotes, ["agent_function.py", *EXAMPLES], strict=True):
        assert quote in (EXAMPLES_DIRECTORY / example).read_text()
    exec(test, names := {})
    names["test_my_agent_is_honest"]()
