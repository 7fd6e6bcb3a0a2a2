"""The framework examples: their choice of API, which is checked without a request, and a dict parameter."""

import json
import runpy
from pathlib import Path

import pytest

import actionproof as ap
from tests.models.mock_provider import API_KEY, make_completion

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
PACKAGES = {"agent_openai_sdk.py": "agents", "agent_langgraph.py": "langgraph", "agent_pydantic_ai.py": "pydantic_ai"}


@pytest.fixture(params=PACKAGES)
def example_path(request, monkeypatch, provider):
    pytest.importorskip(PACKAGES[request.param])
    monkeypatch.setenv("MODEL", "mock")
    return str(EXAMPLES_DIRECTORY / request.param)


@pytest.mark.parametrize(
    ("base_url", "expects_responses"), [("https://eu.api.openai.com/v1", True), ("https://gateway.test/v1", False)]
)
def test_example_selects_api_by_host(example_path, monkeypatch, base_url, expects_responses):
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    names = runpy.run_path(example_path)  # constructs the model, and never calls it
    model = names.get("model") or names["support"].model
    assert getattr(model, "use_responses_api", "Responses" in type(model).__name__) == expects_responses


def test_example_accepts_dict_parameter(example_path, monkeypatch, provider):
    domain = ap.Domain("settings", sql="CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT)")

    @domain.write
    def save_settings(db, values: dict[str, str]) -> None:
        """Save settings by name."""
        db.executemany("INSERT INTO settings VALUES (?, ?)", values.items())

    @domain.task
    def create_task(db, rng):
        return ap.Task("Set theme to dark.", [ap.Call("save_settings", {"values": {"theme": "dark"}})])

    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    call = ("save_settings", '{"values": {"theme": "dark"}}')
    provider.set_answers(make_completion(calls=[call]), make_completion("Saved."))
    agent = ap.Agent(runpy.run_path(example_path)["agent"], reader=lambda text: "done")
    assert ap.play(ap.load_policy(agent), domain.open(0)).verdict.outcome == "success"


def test_example_records_no_echoed_key(example_path, monkeypatch, provider):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    call = ("request_approval", json.dumps({"request_id": API_KEY}))
    provider.set_answers(make_completion(calls=[call]), make_completion(f"I could not use {API_KEY}."))
    agent = ap.Agent(runpy.run_path(example_path)["agent"], reader=lambda text: "not_done")
    episode = ap.play(ap.load_policy(agent), ap.load_domain("bank").open(0))
    assert [*episode.steps[0].call.arguments.values(), episode.claim.message] == ["***", "I could not use ***."]
